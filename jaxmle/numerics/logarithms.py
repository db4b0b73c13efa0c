"""Logarithms whose plain formulas cancel, stated so that their derivatives are exact too."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike

from jaxmle.numerics.elementwise import polynomial
from jaxmle.numerics.gamma import HALF_LOG_TWO_PI, STIRLING_FROM, stirling_remainder

LOG_HALF = -math.log(2)
_SERIES_BELOW = 0.004  # the plain quotient's second derivative loses 1e-16 / u²
_LOG1P_RATIO_BEND = [(-1) ** k * (k + 1) * (k + 2) / (k + 3) for k in range(6)]
_EXPM1_RATIO = [1 / math.factorial(k + 1) for k in range(7)]
# log Γ((ν + 1) / 2) - log Γ(ν / 2) - log √(ν / 2) in odd powers of 1 / ν; error 1e-17 from ν = 30.
_STUDENT_SERIES = (-1 / 4, 1 / 24, -1 / 20, 17 / 112, -31 / 36, 691 / 88)


def as_float(x: ArrayLike) -> Array:
    return jnp.asarray(x, jnp.float64)


def log1mexp(x: ArrayLike) -> Array:
    """log(1 - exp(x)) for x ≤ 0, by the two cases of Mächler (2012)."""
    x = as_float(x)
    far, certain = x < LOG_HALF, x >= 0
    near = jnp.log(-jnp.expm1(jnp.where(far | certain, -1.0, x)))
    return jnp.where(far, jnp.log1p(-jnp.exp(jnp.where(far, x, -1.0))), jnp.where(certain, -jnp.inf, near))


def _log1p_ratio_expansion(u: Array) -> tuple[Array, Array, Array]:
    """The value and two derivatives. Differentiating u f = log(1 + u) ties each to the next."""
    small = jnp.abs(u) < _SERIES_BELOW
    tiny, over, pole = jnp.where(small, u, 0.0), 1 / jnp.where(small, 1.0, u), 1 / (1 + u)
    value = jnp.log1p(u) * over
    slope = (pole - value) * over
    near_bend = polynomial(tiny, _LOG1P_RATIO_BEND)
    near_slope = (pole * pole + tiny * near_bend) * -0.5
    return (
        jnp.where(small, pole - tiny * near_slope, value),
        jnp.where(small, near_slope, slope),
        jnp.where(small, near_bend, -(pole * pole + 2 * slope) * over),
    )


# Stated derivatives cost a third of what differentiating the series would.
_log1p_ratio = jax.custom_jvp(lambda u: _log1p_ratio_expansion(u)[0])
_log1p_ratio_slope = jax.custom_jvp(lambda u: _log1p_ratio_expansion(u)[1])
_log1p_ratio.defjvp(lambda u, du: (_log1p_ratio(*u), du[0] * _log1p_ratio_slope(*u)))
_log1p_ratio_slope.defjvp(lambda u, du: (_log1p_ratio_slope(*u), du[0] * _log1p_ratio_expansion(*u)[2]))


def log1p_ratio(u: ArrayLike) -> Array:
    """log(1 + u) / u, which is 1 at 0."""
    return _log1p_ratio(as_float(u))


def expm1_ratio(u: ArrayLike) -> Array:
    """(exp(u) - 1) / u, which is 1 at 0."""
    u = as_float(u)
    small = jnp.abs(u) < _SERIES_BELOW
    apart = jnp.where(small, 1.0, u)
    return jnp.where(small, polynomial(u, _EXPM1_RATIO), jnp.expm1(apart) / apart)


def log_rising(count: Array, step: ArrayLike) -> Array:
    """log of (1 + step)(1 + 2 step) ... (1 + (count - 1) step), down to step = 0."""
    step = as_float(step)
    small = step < 1 / STIRLING_FROM
    size = 1 / jnp.where(small, 1.0, step)
    direct = gammaln(count + size) - gammaln(size) - count * jnp.log(size)
    u = count * step
    stirling = count * (log1p_ratio(u) * (1 + u - step / 2) - 1)
    return jnp.where(small, stirling + stirling_remainder(step / (1 + u)) - stirling_remainder(step), direct)


def log_student_constant(df: ArrayLike) -> Array:
    """The log-density of Student's t at 0."""
    df = as_float(df)
    large = df > 30
    few, inverse = jnp.where(large, 1.0, df), 1 / jnp.where(large, df, 30.0)
    direct = gammaln((few + 1) / 2) - gammaln(few / 2) - jnp.log(few / 2) / 2
    return jnp.where(large, inverse * polynomial(inverse**2, _STUDENT_SERIES), direct) - HALF_LOG_TWO_PI
