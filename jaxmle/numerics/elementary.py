"""Logarithms, and the functions made from them, in float64 code that vectorises on a CPU."""

import math

import numpy as np
from jax import Array, lax

from jaxmle.numerics.elementwise import TINY, choose, from_bits, polynomial, to_bits, with_sign_of

_SQRT_HALF_BITS = np.float64(math.sqrt(0.5)).view(np.int64)

# (f - log(1 + f)) / f², for √½ ≤ 1 + f ≤ √2; error 2e-17.
_SHORTFALL_NUMERATOR = (
    0.49999999999999994, 1.2821957004569078, 1.1919149811381253, 0.48444417618653357,
    0.08098904719572332, 0.003947199444255616,
)  # fmt: skip
_SHORTFALL_DENOMINATOR = (
    1.0, 3.2310580675804825, 4.037868673996531, 2.445271767913799,
    0.7323148297052844, 0.09731080085536395, 0.004028382619525776,
)  # fmt: skip

# (sin(πt) / (πt) - 1) / t² in t², for |t| ≤ 1/2; error 4e-17.
_SINC = (
    -1.6449340668482264, 0.8117424252833411, -0.1907518241215365, 0.02614784780604305,
    -0.0023460808988968965, 0.0001484278551453709, -6.972128942228935e-06, 2.4505527792289377e-07,
)  # fmt: skip


def split_exponent(x: Array) -> tuple[Array, Array]:
    """Return k and m with x = 2ᵏ m and √½ ≤ m < √2, for a positive, finite, normal x."""
    bits = to_bits(x)
    exponent = lax.shift_right_arithmetic(lax.sub(bits, _SQRT_HALF_BITS), np.int64(52))
    mantissa = from_bits(lax.sub(bits, lax.shift_left(exponent, np.int64(52))))
    # Only AVX-512 converts 64-bit integers a vector at a time.
    return lax.convert_element_type(lax.convert_element_type(exponent, np.int32), np.float64), mantissa


def _shortfall(f: Array) -> Array:
    """f - log(1 + f) for √½ ≤ 1 + f ≤ √2."""
    # The division comes last: XLA ends a kernel at any quotient that is used twice.
    numerator = lax.mul(lax.mul(f, f), polynomial(f, _SHORTFALL_NUMERATOR))
    return lax.div(numerator, polynomial(f, _SHORTFALL_DENOMINATOR))


def _log_from_parts(exponent: Array, f: Array) -> Array:
    """k log 2 + log(1 + f)."""
    return lax.add(lax.mul(exponent, math.log(2)), lax.sub(f, _shortfall(f)))


def _log_at_edges(x: Array) -> Array:
    return choose(lax.ge(x, TINY), math.inf, choose(lax.gt(x, -TINY), -math.inf, math.nan))


def _is_regular(x: Array) -> Array:
    return lax.bitwise_and(lax.ge(x, TINY), lax.lt(x, math.inf))


def unchecked_log(x: Array) -> Array:
    """log x for a positive, finite, normal x. Anything else gives a finite number with no meaning."""
    exponent, mantissa = split_exponent(x)
    return _log_from_parts(exponent, lax.sub(mantissa, 1.0))


def log(x: Array) -> Array:
    return choose(_is_regular(x), unchecked_log(x), _log_at_edges(x))


def log1p(x: Array) -> Array:
    shifted = lax.add(x, 1.0)
    exponent, mantissa = split_exponent(shifted)
    # Rounding 1 + x matters only near zero, where x itself is the reduced argument.
    f = choose(lax.eq(exponent, 0.0), x, lax.sub(mantissa, 1.0))
    value = choose(lax.lt(lax.abs(x), 2.0**-54), x, _log_from_parts(exponent, f))
    return choose(_is_regular(shifted), value, _log_at_edges(shifted))


def log1p_minus_x(x: Array) -> Array:
    """log(1 + x) - x for finite x > -1, without cancellation near zero."""
    exponent, mantissa = split_exponent(lax.add(x, 1.0))
    f = choose(lax.eq(exponent, 0.0), x, lax.sub(mantissa, 1.0))
    return (exponent * math.log(2) + (f - x)) - _shortfall(f)


def atanh(x: Array) -> Array:
    size = lax.abs(x)
    return with_sign_of(x, 0.5 * log1p((size + size) / (1.0 - size)))


def asinh(x: Array) -> Array:
    size = lax.abs(x)
    square = size * size
    huge = size > 2.0**60  # here asinh x = log 2x, and the square may overflow
    excess = choose(huge, size, size + square / (1.0 + lax.sqrt(1.0 + square)))
    return with_sign_of(x, log1p(excess) + choose(huge, math.log(2), 0.0))


def sin_pi_over_pi(t: Array) -> Array:
    """sin(πt) / π for |t| ≤ 1/2."""
    square = lax.mul(t, t)
    return lax.add(t, lax.mul(lax.mul(t, square), polynomial(square, _SINC)))
