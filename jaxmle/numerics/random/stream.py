"""Random bits as a function of (key, purpose, element, attempt), in integer code that vectorises.

The generator is Philox4x32-10: Salmon, Moraes, Dror and Shaw (2011), "Parallel random numbers: as easy as
1, 2, 3". Each 32-bit word sits in a 64-bit lane, so that one multiplication yields both halves.
"""

import enum
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle.numerics.elementary import sin_pi_over_pi, unchecked_log

_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_OFFSETS = np.outer(range(10), [0x9E3779B9, 0xBB67AE85]).astype(np.uint64)
_LOW_HALF, _HALF_WIDTH = np.uint64(0xFFFFFFFF), np.uint64(32)

Words = tuple[Array, Array, Array, Array]


class Purpose(enum.IntEnum):
    """Part of the counter, which keeps the parts of a compound draw independent."""

    UNIFORM = 0
    NORMAL = 1
    EXPONENTIAL = 2
    GAMMA = 3
    SECOND_GAMMA = 4
    INVERSION = 5
    REJECTION = 6


def round_keys(key: Array) -> Array:
    """Philox's ten pairs of round keys, from one typed or raw JAX key."""
    data = jax.random.key_data(key)
    if data.ndim != 1:
        raise ValueError(f"Expected one key, got keys of shape {data.shape[:-1]}. Use jax.vmap for several.")
    if data.shape != (2,):
        data = jax.random.bits(key, (2,), np.uint32)
    return data.astype(np.uint64)[None] + _KEY_OFFSETS


def philox(keys: Array, counter: Sequence[Array]) -> Words:
    """Encrypt four 32-bit words, each an array of uint64."""
    a, b, c, d = counter
    for step in range(len(_KEY_OFFSETS)):
        first, second = (lax.squeeze(lax.slice(keys, (step, i), (step + 1, i + 1)), (0, 1)) for i in (0, 1))
        left, right = lax.mul(a, _MULTIPLIERS[0]), lax.mul(c, _MULTIPLIERS[1])
        a, b, c, d = _mix(right, b, first), right, _mix(left, d, second), left
    return a, lax.bitwise_and(b, _LOW_HALF), c, lax.bitwise_and(d, _LOW_HALF)


def _mix(product: Array, word: Array, key: Array) -> Array:
    high = lax.shift_right_logical(product, _HALF_WIDTH)
    return lax.bitwise_and(lax.bitwise_xor(lax.bitwise_xor(high, word), key), _LOW_HALF)


def element_indices(shape: tuple[int, ...]) -> Array:
    return lax.iota(np.uint64, math.prod(shape)).reshape(shape)


def random_words(keys: Array, purpose: Purpose, index: Array, attempt: Array | int = 0) -> Words:
    """128 random bits for each element of `index`."""
    # With the attempt in both multiplied words, XLA has no invariant rounds to hoist into extra kernels.
    tag = jnp.asarray(attempt, np.uint64) * len(Purpose) + purpose.value
    return philox(keys, (tag, index & _LOW_HALF, tag, index >> _HALF_WIDTH))


def _cell_midpoint(bits: Array, width: int) -> Array:
    """Read a `width`-bit integer as the midpoint of one of 2^width cells of (0, 1)."""
    one_to_two = lax.bitcast_convert_type(
        (bits << np.uint64(52 - width)) | np.uint64(0x3FF << 52), np.float64
    )
    return one_to_two - (1.0 - 2.0 ** -(width + 1))


def open_uniform(high: Array, low: Array) -> Array:
    """Uniform on (0, 1), from one word and the top 20 bits of another."""
    return _cell_midpoint((high << np.uint64(20)) | (low >> np.uint64(12)), 52)


def coarse_uniform(word: Array) -> Array:
    """Uniform on (0, 1) from one word: enough to accept or reject, too few digits for a variate."""
    return _cell_midpoint(word, 32)


def standard_normal(a: Array, b: Array, c: Array) -> Array:
    """The transform of Box and Muller (1958), with 52 bits for the radius and 44 for the angle."""
    radius = lax.sqrt(-2.0 * unchecked_log(open_uniform(a, b)))
    angle = _cell_midpoint((c << np.uint64(12)) | (b & np.uint64(0xFFF)), 44) - 0.5
    return radius * (math.pi * sin_pi_over_pi(angle))
