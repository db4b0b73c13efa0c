"""The error function and its complement, in float64 code that vectorises on a CPU."""

import math

from jax import Array, lax

from jaxmle.numerics.elementwise import choose, leading_bits, polynomial, with_sign_of
from jaxmle.numerics.exponential import exp

_ERF_POLYNOMIAL_BELOW = 0.75
_UNDERFLOW_FROM = 28.0

# erf(x) / x - 1 in x², for |x| ≤ 3/4; error 3e-17.
_ERF = (
    0.1283791670955126, -0.37612638903183715, 0.11283791670952614, -0.026866170644432634,
    0.005223977615468456, -0.0008548326191937064, 0.00012055289695813212, -1.49241995108526e-05,
    1.6430732584664375e-06, -1.594047158458334e-07, 1.1473938021612258e-08,
)  # fmt: skip

# exp(a²) erfc(a), for 0 ≤ a ≤ 28, with the nodes placed in a / (a + 3); error 3e-17.
_SCALED_ERFC_NUMERATOR = (
    1.0, 2.3408624224283003, 2.71649018181991, 2.019282057988187,
    1.0548377336600805, 0.40278300596393884, 0.11370086468940693, 0.023458898009967234,
    0.0033984766037115878, 0.00031436302817926666, 1.4273417350921728e-05,
)  # fmt: skip
_SCALED_ERFC_DENOMINATOR = (
    1.0, 3.469241589523813, 5.6311101170598885, 5.656320590239492,
    3.915948556529961, 1.9674357319563864, 0.7344256024281086, 0.2045287073524637,
    0.041858411098976686, 0.006036292430164059, 0.0005571939598796093, 2.5298973549217084e-05,
)  # fmt: skip


def _scaled_erfc_near(a: Array) -> Array:
    return polynomial(a, _SCALED_ERFC_NUMERATOR) / polynomial(a, _SCALED_ERFC_DENOMINATOR)


def scaled_erfc(a: Array) -> Array:
    """exp(a²) erfc(a) for a ≥ 0. Far out, by its asymptotic series."""
    inverse = 1.0 / a
    series = polynomial(inverse * inverse / 2, (1.0, -1.0, 3.0, -15.0, 105.0, -945.0, 10395.0))
    return choose(a > _UNDERFLOW_FROM, series * inverse / math.sqrt(math.pi), _scaled_erfc_near(a))


def _erfc_of_size(x: Array) -> Array:
    """erfc |x|."""
    a = lax.abs(x)
    a = choose(a > _UNDERFLOW_FROM, _UNDERFLOW_FROM, a)
    # Rounding a² would cost a² ulp. The head's square is exact, and a Taylor series covers the rest.
    head = leading_bits(a, 26)
    rest = (head - a) * (head + a)
    scaled = _scaled_erfc_near(a)
    return exp(-(head * head)) * (scaled + scaled * polynomial(rest, (0.0, 1.0, 1 / 2, 1 / 6)))


def erf(x: Array) -> Array:
    a = lax.abs(x)
    near = a + a * polynomial(a * a, _ERF)
    return with_sign_of(x, choose(a < _ERF_POLYNOMIAL_BELOW, near, 1.0 - _erfc_of_size(x)))


def erfc(x: Array) -> Array:
    tail = _erfc_of_size(x)
    return choose(x < 0.0, 2.0 - tail, tail)
