"""Rules, applied before differentiation, for derivatives that JAX lacks, gets wrong, or gets slowly."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.extend import core

from jaxmle.compiler.jaxprs import Rule, jax_function
from jaxmle.numerics.normal import scaled_erfc


def _one_sided(eqn: core.JaxprEqn, a: Array, b: Array) -> Any:
    """`max` or `min` that commits to one operand at a tie.

    JAX averages the two derivatives there, which is wrong for smooth functions that sort their
    arguments: it gives `betaln` a false Hessian at a == b.
    """
    if not jnp.issubdtype(eqn.outvars[0].aval.dtype, jnp.floating):
        return NotImplemented
    if isinstance(eqn.invars[0], core.Literal):
        a, b = b, a  # a variable at a constant counts as above it, as `abs` has it at 0
    takes_a = (a >= b) if eqn.primitive.name == "max" else (a < b)
    return jnp.where(takes_a | (a != a), a, b)


def _difference(function: Callable[..., Array], position: int, *args: Array) -> Array:
    """The derivative in a shape parameter, by sixth-order central differences."""
    shape = args[position]
    step = lax.stop_gradient(0.01 * jnp.minimum(shape, jnp.minimum(jnp.sqrt(shape), 1 + shape / 100)))
    offsets = jnp.array([1.0, 2, 3, -1, -2, -3]).reshape(-1, *[1] * jnp.ndim(shape))
    moved = jnp.broadcast_arrays(*args[:position], shape + offsets * step, *args[position + 1 :])
    values = function(*moved)
    rise = values[:3] - values[3:]
    return (45 * rise[0] - 9 * rise[1] + rise[2]) / (60 * step)


def _with_partials(function: Callable[..., Array], partials: list[Callable[..., Array]]) -> Any:
    wrapped = jax.custom_jvp(function)

    def jvp(args: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        moving = [(d, t) for d, t in zip(partials, tangents, strict=True) if not isinstance(t, SymbolicZero)]
        return wrapped(*args), sum(derivative(*args) * tangent for derivative, tangent in moving)

    wrapped.defjvp(jvp, symbolic_zeros=True)
    return wrapped


def _gamma_density(a: Array, x: Array) -> Array:
    return jnp.exp((a - 1) * jnp.log(x) - x - lax.lgamma(a))


def _beta_density(a: Array, b: Array, x: Array) -> Array:
    log_beta = lax.lgamma(a) + lax.lgamma(b) - lax.lgamma(a + b)
    return jnp.exp((a - 1) * jnp.log(x) + (b - 1) * jnp.log1p(-x) - log_beta)


def _smaller_tail_difference(position: int, a: Array, b: Array, x: Array) -> Array:
    # Differences of a probability near 1 lose its complement's digits, so difference the complement.
    upper = lax.stop_gradient(x > a / (a + b))
    direct = _difference(_betainc, position, a, b, x)
    return jnp.where(upper, -_difference(_betainc, 1 - position, b, a, 1 - x), direct)


_gamma_shape_slope: Any = _with_partials(
    lambda a, x: lax.igamma_grad_a(a, x),
    [
        partial(_difference, lax.igamma_grad_a, 0),
        lambda a, x: _gamma_density(a, x) * (jnp.log(x) - lax.digamma(a)),
    ],
)
_igamma = _with_partials(lambda a, x: lax.igamma(a, x), [_gamma_shape_slope, _gamma_density])
_igammac = _with_partials(
    lambda a, x: lax.igammac(a, x),
    [lambda a, x: -_gamma_shape_slope(a, x), lambda a, x: -_gamma_density(a, x)],
)
_betainc: Any = _with_partials(
    lambda a, b, x: lax.betainc(a, b, x),
    [partial(_smaller_tail_difference, 0), partial(_smaller_tail_difference, 1), _beta_density],
)


def _shares(gap: Array) -> tuple[Array, Array]:
    """The logistic function at ±gap, each to full precision, from the exponential that `logaddexp` has."""
    small = jnp.exp(-jnp.abs(gap))
    large = 1 / (1 + small)
    return jnp.where(gap > 0, large, small * large), jnp.where(gap > 0, small * large, large)


def _log_sum(a: Array, b: Array) -> Array:
    gap = a - b
    return jnp.where(gap != gap, a + b, jnp.maximum(a, b) + jnp.log1p(jnp.exp(-jnp.abs(gap))))


_share: Any = _with_partials(lambda gap: _shares(gap)[0], [lambda gap: _share(gap) * _other_share(gap)])
_other_share: Any = _with_partials(
    lambda gap: _shares(gap)[1], [lambda gap: -(_share(gap) * _other_share(gap))]
)
_logaddexp = _with_partials(_log_sum, [lambda a, b: _share(a - b), lambda a, b: _other_share(a - b)])


def _normal_tail(x: Array) -> tuple[Array, Array]:
    """log Φ(x) and φ(x) / Φ(x), without the cancellation that spoils JAX's curvature in the left tail."""
    scaled, bell = scaled_erfc(jnp.abs(x) * math.sqrt(0.5)) / 2, jnp.exp(-x * x / 2)
    log_cdf = jnp.where(x < 0, jnp.log(scaled) - x * x / 2, jnp.log1p(-scaled * bell))
    hazard = jnp.where(x < 0, 1.0, bell) / jnp.where(x < 0, scaled, 1 - scaled * bell)
    return log_cdf, hazard / math.sqrt(2 * math.pi)


_hazard: Any = _with_partials(lambda x: _normal_tail(x)[1], [lambda x: -_hazard(x) * (_hazard(x) + x)])
_log_ndtr = _with_partials(lambda x: _normal_tail(x)[0], [_hazard])
_RESTATED: dict[str | None, Any] = {"_logaddexp": _logaddexp, "log_ndtr": _log_ndtr}


def _restated(eqn: core.JaxprEqn, *args: Array) -> Any:
    function = _RESTATED.get(jax_function(eqn))
    if function is None or any(var.aval.dtype != jnp.float64 for var in eqn.invars):
        return NotImplemented
    return _replace_by(function)(eqn, *args)


def _replace_by(function: Callable[..., Array]) -> Rule:
    return lambda eqn, *args: function(*jnp.broadcast_arrays(*args))


REPAIRS: Mapping[str, Rule] = {
    "max": _one_sided,
    "min": _one_sided,
    "custom_jvp_call": _restated,
    "igamma": _replace_by(_igamma),
    "igammac": _replace_by(_igammac),
    "regularized_incomplete_beta": _replace_by(_betainc),
}
