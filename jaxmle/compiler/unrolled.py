"""`lax.scan` over columns. Its own unrolling would fold each in two dimensions, which XLA is slow to read."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core


def unrolled_scan(step: Any, carry: Any, columns: list[Array], rows: int, reverse: bool, unroll: int) -> Any:
    body, (_, shapes) = jax.make_jaxpr(step, return_shape=True)(carry, [column[0] for column in columns])

    def steps(done: Any, count: int, carry: Any, histories: list[Array]) -> Any:
        first, kept = rows - done - count if reverse else done, {}
        parts = [lax.dynamic_slice(x, [first], [count], allow_negative_indices=False) for x in columns]
        for i in range(count)[:: -1 if reverse else 1]:
            results = core.jaxpr_as_fun(body)(
                *carry, *(lax.index_in_dim(x, i, keepdims=False) for x in parts)
            )
            carry, kept[i] = results[: len(carry)], results[len(carry) :]
        return carry, [
            lax.dynamic_update_slice(history, jnp.stack(new), [first], allow_negative_indices=False)
            for history, *new in zip(histories, *(kept[i] for i in range(count)), strict=True)
        ]

    turns, odd = divmod(rows, unroll)
    state = carry, [lax.empty((rows,), shape.dtype) for shape in shapes]
    state = lax.fori_loop(0, turns, lambda turn, state: steps(turn * unroll, unroll, *state), state)
    return steps(rows - odd, odd, *state) if odd else state
