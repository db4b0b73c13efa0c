"""Samplers of continuous distributions. Invalid parameters give NaN."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxmle.numerics.elementary import log, unchecked_log
from jaxmle.numerics.random.arguments import Shape, draw, float_dtype
from jaxmle.numerics.random.standard_gamma import gamma_factors, standard_gamma
from jaxmle.numerics.random.stream import (
    Purpose,
    element_indices,
    open_uniform,
    random_words,
    standard_normal,
)


def uniform(
    key: Array,
    shape: Shape = (),
    dtype: DTypeLike | None = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
) -> Array:
    """Uniform draws between `minval` and `maxval`."""
    dtype = float_dtype(dtype)
    if dtype != np.float64:  # rounding a float64 draw could give maxval itself
        return jax.random.uniform(key, np.broadcast_shapes(shape), dtype, minval, maxval)
    return draw(_uniform, key, shape, dtype, minval, maxval)


def normal(key: Array, shape: Shape = (), dtype: DTypeLike | None = None) -> Array:
    """Standard normal draws."""
    return draw(_normal, key, shape, float_dtype(dtype))


def exponential(key: Array, shape: Shape = (), dtype: DTypeLike | None = None) -> Array:
    """Exponential draws with mean one."""
    return draw(_exponential, key, shape, float_dtype(dtype))


def gamma(key: Array, a: ArrayLike, shape: Shape | None = None, dtype: DTypeLike | None = None) -> Array:
    """Gamma draws with shape `a` and scale one. Below a = 0.05 some underflow to zero: see `loggamma`."""
    return draw(standard_gamma, key, shape, float_dtype(dtype), a)


def loggamma(key: Array, a: ArrayLike, shape: Shape | None = None, dtype: DTypeLike | None = None) -> Array:
    """The logarithms of `gamma`'s draws, finite even where those underflow."""
    return draw(_loggamma, key, shape, float_dtype(dtype), a)


def chisquare(key: Array, df: ArrayLike, shape: Shape | None = None, dtype: DTypeLike | None = None) -> Array:
    """Chi-square draws with `df` degrees of freedom."""
    return draw(_chisquare, key, shape, float_dtype(dtype), df)


def beta(
    key: Array, a: ArrayLike, b: ArrayLike, shape: Shape | None = None, dtype: DTypeLike | None = None
) -> Array:
    """Beta draws with mean a / (a + b)."""
    return draw(_beta, key, shape, float_dtype(dtype), a, b)


def t(key: Array, df: ArrayLike, shape: Shape | None = None, dtype: DTypeLike | None = None) -> Array:
    """Student's t draws with `df` degrees of freedom, which may be infinite."""
    return draw(_t, key, shape, float_dtype(dtype), df)


def _uniform(keys: Array, shape: tuple[int, ...], low: Array, high: Array) -> Array:
    words = random_words(keys, Purpose.UNIFORM, element_indices(shape))
    return low + (high - low) * open_uniform(*words[:2])


def _normal(keys: Array, shape: tuple[int, ...]) -> Array:
    return standard_normal(*random_words(keys, Purpose.NORMAL, element_indices(shape))[:3])


def _exponential(keys: Array, shape: tuple[int, ...]) -> Array:
    return -unchecked_log(open_uniform(*random_words(keys, Purpose.EXPONENTIAL, element_indices(shape))[:2]))


@jax.custom_jvp
def _differentiable_log(x: Array) -> Array:
    return log(x)


_differentiable_log.defjvps(lambda tangent, _, x: tangent / x)


def _loggamma(keys: Array, shape: tuple[int, ...], a: Array) -> Array:
    factor, log_boost = gamma_factors(keys, shape, a)
    return _differentiable_log(factor) + log_boost


def _chisquare(keys: Array, shape: tuple[int, ...], df: Array) -> Array:
    return 2.0 * standard_gamma(keys, shape, 0.5 * df)


def _beta(keys: Array, shape: tuple[int, ...], a: Array, b: Array) -> Array:
    first, first_boost = gamma_factors(keys, shape, a)
    second, second_boost = gamma_factors(keys, shape, b, Purpose.SECOND_GAMMA)
    # Only the ratio of the boosts matters, so scale the larger to one.
    gap = first_boost - second_boost
    first, second = first * lax.exp(jnp.minimum(gap, 0.0)), second * lax.exp(jnp.minimum(-gap, 0.0))
    # Forming the smaller share rounds a draw near one once, not twice.
    share = jnp.minimum(first, second) / (first + second)
    return jnp.where((a > 0.0) & (b > 0.0), jnp.where(first < second, share, 1.0 - share), np.nan)


def _t(keys: Array, shape: tuple[int, ...], df: Array) -> Array:
    half = 0.5 * jnp.minimum(df, 1e40)  # from here on, t and the normal agree in every digit
    factor, log_boost = gamma_factors(keys, shape, jnp.where(df > 0.0, half, np.nan))
    return _normal(keys, shape) * lax.sqrt(half / factor) * lax.exp(-0.5 * log_boost)
