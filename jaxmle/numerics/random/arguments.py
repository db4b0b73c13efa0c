"""Checks on a sampler's arguments, and its compiled call."""

import functools
import operator
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxmle.numerics.random.stream import round_keys

Shape = Sequence[int] | int


def float_dtype(dtype: DTypeLike | None) -> np.dtype:
    dtype = np.dtype(np.float64 if dtype is None else dtype)
    if not jnp.issubdtype(dtype, np.floating):
        raise ValueError(f"This sampler needs a floating-point dtype, not {dtype}.")
    return dtype


def count_dtype(dtype: DTypeLike | None, default: DTypeLike) -> np.dtype:
    """Counts need a dtype that can mark an invalid draw, with -1 or NaN."""
    dtype = np.dtype(default if dtype is None else dtype)
    if not (jnp.issubdtype(dtype, np.signedinteger) or jnp.issubdtype(dtype, np.floating)):
        raise ValueError(f"This sampler needs a signed integer or floating-point dtype, not {dtype}.")
    return dtype


def draw(
    sampler: Callable[..., Array], key: Array, shape: Shape | None, dtype: np.dtype, *params: ArrayLike
) -> Array:
    """Call `sampler(keys, shape, *params)` in float64, with params all scalar or all of that shape."""
    if not jax.config.read("jax_enable_x64"):
        raise RuntimeError("jaxmle's samplers need jax_enable_x64. For float32 draws, pass dtype=float32.")
    arrays = [jnp.asarray(param, np.float64) for param in params]
    joint = np.broadcast_shapes(*(array.shape for array in arrays))
    if shape is None:
        shape = joint
    shape = tuple(map(operator.index, shape)) if isinstance(shape, Sequence) else (operator.index(shape),)
    if np.broadcast_shapes(joint, shape) != shape:
        raise ValueError(f"Parameters of shape {joint} do not broadcast to the requested shape {shape}.")
    return _compiled(sampler, shape, dtype, key, *arrays)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _compiled(
    sampler: Callable[..., Array], shape: tuple[int, ...], dtype: np.dtype, key: Array, *params: Array
) -> Array:
    # Scalars stay scalars, so that what follows from them is computed once.
    if any(param.ndim for param in params):
        params = tuple(jnp.broadcast_to(param, shape) for param in params)
    values = sampler(round_keys(key), shape, *params)
    if jnp.issubdtype(dtype, np.integer):
        values = jnp.where(values < float(jnp.iinfo(dtype).max + 1), values, -1.0)  # NaN, or too large
    return values.astype(dtype)
