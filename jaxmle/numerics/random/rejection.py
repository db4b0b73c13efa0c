"""The loop that every rejection sampler shares."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle.numerics.random.stream import Purpose, element_indices, random_words

# Every sampler accepts over 70% of its proposals, so no valid draw gets this far.
_MAX_ATTEMPTS = 100
# A retry redoes its whole block. Smaller blocks waste less, but pay the loop's overhead more often.
_BLOCK = 256


def first_accepted(
    propose: Callable[..., Array],
    keys: Array,
    purpose: Purpose,
    shape: tuple[int, ...],
    wanted: Array,
    *params: Array,
) -> Array:
    """Each element's first proposal that is not NaN, or zero where it is not `wanted`.

    `propose(words, *params)` is elementwise and marks a rejection with NaN: with one output, XLA makes it
    one kernel. An element's words depend on its index and the attempt, never on its neighbours.
    """

    def fill(index: Array, wanted: Array, *params: Array) -> Array:
        def unfinished(state: tuple[Array, Array]) -> Array:
            attempt, values = state
            return (attempt < _MAX_ATTEMPTS) & jnp.isnan(values).any()

        def retry(state: tuple[Array, Array]) -> tuple[Array, Array]:
            attempt, values = state
            words = random_words(keys, purpose, index, attempt)
            return attempt + 1, lax.select(jnp.isnan(values), propose(words, *params), values)

        pending = jnp.where(wanted, np.nan, jnp.zeros(index.shape))
        return lax.while_loop(unfinished, retry, (jnp.uint64(0), pending))[1]

    size = math.prod(shape)
    if size <= 2 * _BLOCK:
        return fill(element_indices(shape), wanted, *params)

    blocks = -(-size // _BLOCK)

    def in_blocks(array: Array) -> Array:
        if array.ndim == 0:
            return array
        return jnp.pad(array.ravel(), (0, blocks * _BLOCK - size)).reshape(blocks, _BLOCK)

    blocked = [in_blocks(array) for array in (wanted, *params)]

    def fill_block(block: Array) -> Array:
        index = block.astype(np.uint64) * _BLOCK + element_indices((_BLOCK,))
        return fill(index, *(array[block] if array.ndim else array for array in blocked))

    return lax.map(fill_block, jnp.arange(blocks, dtype=np.uint32)).ravel()[:size].reshape(shape)
