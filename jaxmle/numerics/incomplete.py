"""Both tails of the gamma, beta and t distributions, in logarithms, with derivatives of every order.

The smaller tail is an elementary factor over a continued fraction, so it cannot underflow. The beta's
fraction is that of DiDonato and Morris (1992, ACM TOMS 708), the gamma's lower one is its limit, and the
gamma's upper one is Legendre's. Arguments are scalars strictly inside the support.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln

from jaxmle.numerics.logarithms import LOG_HALF, as_float, log1mexp, log_student_constant

Tails = tuple[Array, Array]
_MOST_TERMS = 20_000  # enough for shapes up to 1e10


def _reversible(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of scalars whose derivatives are all taken forwards, as a loop of unknown length needs."""
    wrapped = jax.custom_jvp(function)

    @wrapped.defjvp
    def jvp(args: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Any, Any]:
        # The value comes from the same loop as its slopes, so that any order needs one loop.
        both = jax.jacfwd(lambda *args: (function(*args),) * 2, range(len(args)), has_aux=True)
        slopes, value = _reversible(both)(*args)
        return value, jax.tree.map(
            lambda _, own: sum(slope * tangent for slope, tangent in zip(own, tangents, strict=True)),
            value,
            slopes,
        )

    return wrapped


def _log_fraction(terms: Callable[[Array], tuple[Array, Array]], shape: Array) -> Array:
    """log(b₀ + a₁ / (b₁ + a₂ / ...)), where `terms(m)` gives bₘ and aₘ₊₁.

    The depth is set beforehand: at a whole shape the value ends early, but its derivatives do not.
    """
    depth = jnp.minimum(64 + 9 * jnp.cbrt(jnp.nan_to_num(lax.stop_gradient(shape))), _MOST_TERMS).astype(int)

    def step(i: Array, below: Array) -> Array:
        b, a = terms(as_float(depth - 1 - i))
        return b + a / below

    return jnp.log(lax.fori_loop(0, depth, step, terms(as_float(depth))[0]))


def _lower_terms(m: Array, a: Array, x: Array, bx: Array, gap: Array) -> tuple[Array, Array]:
    """The beta's terms, given b x and a (1 - x) - b x. With x = 0 they are the gamma's at `bx`."""
    k = m + 1
    middle = m * (bx - m * x) / jnp.where(m == 0, 1.0, a + 2 * m - 1)
    above = 1 / (a + 2 * m + 1)
    b = m + middle + (a + m) * above * (gap + 1 + m * (2 - x))
    return b, (a + m) * above * k * (bx - k * x) * (((a + m) * x + bx) * above)


@_reversible
def _gamma_fraction(a: Array, x: Array) -> Array:
    def terms(m: Array) -> tuple[Array, Array]:
        lower, upper = _lower_terms(m, a, 0 * x, x, a - x), (x - a + 1 + 2 * m, (m + 1) * (a - m - 1))
        return jax.tree.map(lambda one, other: jnp.where(x < a + 1.5, one, other), lower, upper)

    return _log_fraction(terms, a)


@_reversible
def _beta_fraction(a: Array, b: Array, odds: Array) -> Array:
    x, y = odds / (1 + odds), 1 / (1 + odds)
    return _log_fraction(lambda m: _lower_terms(m, a, x, b * x, a * y - b * x), jnp.minimum(a, b))


def _both(is_lower: Array, log_tail: Array) -> Tails:
    other = log1mexp(log_tail)
    return jnp.where(is_lower, log_tail, other), jnp.where(is_lower, other, log_tail)


def gamma_tails(a: Any, x: Any) -> Tails:
    """log P(a, x) and log Q(a, x)."""
    a, x = as_float(a), as_float(x)
    return _both(x < a + 1.5, a * jnp.log(x) - x - gammaln(a) - _gamma_fraction(a, x))


def _smaller_beta_fraction(a: Any, b: Any, x: Any, y: Any) -> tuple[Array, Array]:
    a, b, x, y = map(as_float, (a, b, x, y))
    lower = x * (b + 1) < y * (a + 1)
    odds = jnp.where(lower, x, y) / jnp.where(lower, y, x)
    return lower, _beta_fraction(jnp.where(lower, a, b), jnp.where(lower, b, a), odds)


def beta_tails(a: Any, b: Any, x: Any, y: Any, log_factor: Array) -> Tails:
    """log Iₓ(a, b) and its complement, given x and y = 1 - x, or any multiple of the two.

    `log_factor` is log(xᵃ yᵇ / B(a, b)), which each caller has exactly from its own density.
    """
    lower, fraction = _smaller_beta_fraction(a, b, x, y)
    return _both(lower, log_factor - fraction)


def student_log_density(z: Array, df: Any) -> Array:
    return log_student_constant(df) - (df + 1) / 2 * jnp.log1p(z * z * (1 / df))


def student_tails(z: Array, df: Any) -> Tails:
    far, fraction = _smaller_beta_fraction(df / 2, 0.5, df, z * z)
    log_ratio = student_log_density(z, df) - fraction
    outer = _both(z < 0, LOG_HALF + jnp.log(jnp.abs(jnp.where(far, z, 1.0))) + log_ratio)
    central = jnp.where(far, 0.0, z * jnp.exp(log_ratio))  # P(|T| < |z|), with the sign of z
    inner = LOG_HALF + jnp.log1p(central), LOG_HALF + jnp.log1p(-central)
    return jnp.where(far, outer[0], inner[0]), jnp.where(far, outer[1], inner[1])
