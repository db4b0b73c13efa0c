"""Linear algebra for the small matrices of a likelihood."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

# Up to this order plain array code beats a call into LAPACK, which can also deadlock on a batch.
LARGEST_SWEPT = 48
_UNROLLED = 3


def matvec(matrix: Array, vector: Array) -> Array:
    """`matrix @ vector`, spelt so that XLA fuses it with its neighbours."""
    return (matrix * vector).sum(-1)


def invert_positive_definite(matrix: Array) -> tuple[Array, Array]:
    """The inverse of a symmetric matrix, and whether the matrix is positive definite.

    Small matrices go through the sweep operator, whose pivots are the squares of Cholesky's diagonal.
    """
    order = matrix.shape[0]
    if order > LARGEST_SWEPT:
        factor = jnp.linalg.cholesky(matrix)
        return cho_solve((factor, True), jnp.eye(order)), jnp.isfinite(factor).all()

    def sweep(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        swept, positive = carry
        row = lax.dynamic_index_in_dim(swept, k, keepdims=False, allow_negative_indices=False)
        pivot = lax.dynamic_index_in_dim(row, k, keepdims=False, allow_negative_indices=False)
        on_pivot = lax.iota(k.dtype, order) == k
        row = jnp.where(on_pivot, -1.0, row)
        kept = jnp.where(on_pivot[:, None] | on_pivot, 0.0, swept)
        return kept - row[:, None] * row * (1 / pivot), positive & (pivot > 0)

    swept, positive = lax.fori_loop(0, order, sweep, (matrix, jnp.bool_(True)), unroll=order <= _UNROLLED)
    return -swept, positive


def diagonal(matrix: Array) -> Array:
    """The diagonal, as a strided slice: `jnp.diagonal` costs a gather."""
    return lax.slice(matrix.ravel(), (0,), (matrix.size,), (matrix.shape[0] + 1,))
