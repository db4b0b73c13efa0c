"""xʸ as exp(y log x), in float64 code that vectorises on a CPU.

The exponential magnifies the relative error of y log x by up to 709, so the logarithm and the product are
each carried as a short head, whose arithmetic is exact, and a small tail.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle.numerics.elementary import split_exponent
from jaxmle.numerics.elementwise import (
    TINY,
    choose,
    from_bits,
    leading_bits,
    nearest_integer,
    polynomial,
    to_bits,
)

# log 2 cut to 32 bits and 2/3 cut to 11, each with what the cut leaves.
_LOG2_HEAD, _LOG2_TAIL = 0.6931471803691238, 1.9082149292705877e-10
_TWO_THIRDS_HEAD, _TWO_THIRDS_TAIL = 1365 / 2048, 1 / 6144

# (2 atanh(s) - 2s - 2s³/3) / s⁵ in s², for |s| ≤ 3 - 2√2; error 2e-17 after that magnification.
_ATANH_TAIL = (
    0.4000000000000238, 0.28571428570050555, 0.22222222527682645, 0.18181783750470196,
    0.153867835757161, 0.13256245819961893, 0.13201346133360148,
)  # fmt: skip

# (exp(r) - 1 - r) / r², for |r| ≤ 0.347; error 5e-18.
_EXP = (
    0.5000000000000013, 0.16666666666666619, 0.041666666666510976, 0.0083333333333609,
    0.001388888894807011, 0.00019841269799174076, 2.4801488918496724e-05, 2.7557322963957838e-06,
    2.76316302783519e-07, 2.508389075898396e-08,
)  # fmt: skip


def power(x: Array, y: Array) -> Array:
    """`lax.pow`, with the special cases of IEEE 754. The exponent may have an integer type."""
    x, y = jnp.broadcast_arrays(x, lax.convert_element_type(y, np.float64))
    size = lax.abs(x)
    y = lax.clamp(-1e300, y, 1e300)  # an even integer that acts as infinity but can be split

    log_head, log_tail = _extended_log(size)
    y_head = leading_bits(y, 26)
    head = y_head * log_head
    value = _extended_exp(head, (y - y_head) * log_head + y * log_tail)

    edge = choose(size < TINY, -math.inf, size)
    rough = choose((size >= TINY) & (size < math.inf), head, y * edge)
    value = choose(lax.abs(rough) < 750.0, value, choose(rough < 0.0, 0.0, rough * math.inf))

    whole = lax.floor(y) == y
    odd = whole & (lax.floor(0.5 * y) != 0.5 * y)
    value = choose(odd & (to_bits(x) < 0), -value, value)
    value = choose((x <= -TINY) & (x > -math.inf) & ~whole, math.nan, value)
    return choose((y == 0.0) | (x == 1.0), 1.0, value)


def _extended_log(x: Array) -> tuple[Array, Array]:
    """log x = k log 2 + 2s + 2s³/3 + ..., as a 26-bit head and a tail, to about 63 bits in all."""
    exponent, mantissa = split_exponent(x)
    f = mantissa - 1.0
    reciprocal = 1.0 / (mantissa + 1.0)
    s = f * reciprocal
    s_head, f_head = leading_bits(s, 14), leading_bits(f, 26)
    s_tail = (((f - 2.0 * s_head) - s_head * f_head) - s_head * (f - f_head)) * reciprocal

    square, head_square = s * s, s_head * s_head
    head_cube = head_square * s_head
    octaves, linear, cubic = exponent * _LOG2_HEAD, 2.0 * s_head, _TWO_THIRDS_HEAD * head_cube
    rest = (
        s_tail * (2.0 + (2 / 3) * (square + s * s_head + head_square))
        + _TWO_THIRDS_TAIL * head_cube
        + exponent * _LOG2_TAIL
        + s * square * square * polynomial(square, _ATANH_TAIL)
    )
    head = leading_bits(octaves + linear + cubic + rest, 26)
    return head, (((octaves - head) + linear) + cubic) + rest


def _extended_exp(head: Array, tail: Array) -> Array:
    """exp(head + tail) for |head| < 750. Unlike XLA's exp, it is close enough to make 10³ exactly 1000."""
    octaves = nearest_integer(head * (1 / math.log(2)))
    r = (head - octaves * _LOG2_HEAD) + (tail - octaves * _LOG2_TAIL)
    mantissa = 1.0 + (r + r * r * polynomial(r, _EXP))
    half = lax.floor(0.5 * octaves)  # 2ⁿ alone can be out of range when the result is not
    return mantissa * _power_of_two(half) * _power_of_two(octaves - half)


def _power_of_two(n: Array) -> Array:
    # Adding 2⁵² leaves the biased exponent in the lowest bits.
    return from_bits(lax.shift_left(to_bits(n + (2.0**52 + 1023)), np.int64(52)))
