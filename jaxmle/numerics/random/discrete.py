"""Samplers of counts: inversion for small means, transformed rejection for the rest.

The hats are PTRS and BTRS from two 1993 papers by Hörmann, "The transformed rejection method for generating
Poisson random variables" and "The generation of binomial random variates". Their squeezes are left out,
because a vector of draws pays for the full test anyway.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxmle.numerics.elementary import log1p, log1p_minus_x
from jaxmle.numerics.elementwise import choose
from jaxmle.numerics.gamma import HALF_LOG_TWO_PI, STIRLING_FROM, stirling_remainder
from jaxmle.numerics.random.arguments import Shape, count_dtype, draw
from jaxmle.numerics.random.rejection import first_accepted
from jaxmle.numerics.random.standard_gamma import standard_gamma
from jaxmle.numerics.random.stream import Purpose, Words, element_indices, open_uniform, random_words

INVERSION_BELOW = 30.0
_TERMS_PER_PASS = 8
_NEGLIGIBLE_MASS = 2.0**-70  # below P(0) for every mean that is inverted

_Search = tuple[Array, Array, Array, Array]


def poisson(key: Array, lam: ArrayLike, shape: Shape | None = None, dtype: DTypeLike | None = None) -> Array:
    """Poisson draws with mean `lam`, as int64. An invalid mean, or a draw too large for `dtype`, gives -1."""
    return draw(_poisson, key, shape, count_dtype(dtype, np.int64), lam)


def binomial(
    key: Array, n: ArrayLike, p: ArrayLike, shape: Shape | None = None, dtype: DTypeLike | None = None
) -> Array:
    """Successes in floor(n) trials of chance `p`, as float64 like `jax.random`. Invalid input gives NaN."""
    return draw(_binomial, key, shape, count_dtype(dtype, np.float64), n, p)


def negative_binomial(
    key: Array, n: ArrayLike, p: ArrayLike, shape: Shape | None = None, dtype: DTypeLike | None = None
) -> Array:
    """Failures before `n` successes of chance `p`, as int64. The mean is n (1 - p) / p, for real n > 0."""
    return draw(_negative_binomial, key, shape, count_dtype(dtype, np.int64), n, p)


def _poisson(keys: Array, shape: tuple[int, ...], mean: Array) -> Array:
    mean = lax.stop_gradient(mean)
    valid, small = (mean >= 0.0) & (mean < math.inf), mean < INVERSION_BELOW
    inverted = _invert(keys, shape, valid & small, lax.exp(-mean), lambda k: mean)
    accepted = first_accepted(
        _propose_poisson, keys, Purpose.REJECTION, shape, valid & ~small, mean, *poisson_hat(mean)
    )
    return jnp.where(valid, inverted + accepted, np.nan)


def _binomial(keys: Array, shape: tuple[int, ...], n: Array, p: Array) -> Array:
    n, p = lax.stop_gradient((lax.floor(n), p))
    valid = (n >= 0.0) & (n < math.inf) & (p >= 0.0) & (p <= 1.0)
    rarer = jnp.minimum(p, 1.0 - p)
    small, odds = n * rarer < INVERSION_BELOW, rarer / (1.0 - rarer)
    inverted = _invert(keys, shape, valid & small, lax.exp(n * log1p(-rarer)), lambda k: (n - k) * odds)
    accepted = first_accepted(
        _propose_binomial, keys, Purpose.REJECTION, shape, valid & ~small, n, rarer, *binomial_hat(n, rarer)
    )
    count = inverted + accepted
    return jnp.where(valid, jnp.where(p > 0.5, n - count, count), np.nan)


def _negative_binomial(keys: Array, shape: tuple[int, ...], n: Array, p: Array) -> Array:
    scale = jnp.where((p > 0.0) & (p <= 1.0), (1.0 - p) / p, np.nan)
    return _poisson(keys, shape, standard_gamma(keys, shape, n) * scale)


def _invert(
    keys: Array, shape: tuple[int, ...], wanted: Array, mass_at_zero: Array, growth: Callable[[Array], Array]
) -> Array:
    """Count the values of the CDF below a uniform, where P(k + 1) = P(k) growth(k) / (k + 1)."""
    uniform = open_uniform(*random_words(keys, Purpose.INVERSION, element_indices(shape))[:2])

    def unfinished(state: _Search) -> Array:
        _, mass, cdf, _ = state
        # Rounding can leave the last CDF a hair below the uniform, so stop when the mass is spent.
        return ((uniform > cdf) & (mass > _NEGLIGIBLE_MASS)).any()

    def add_terms(state: _Search) -> _Search:
        k, mass, cdf, count = state
        for _ in range(_TERMS_PER_PASS):
            mass = mass * growth(k) * (1.0 / (k + 1.0))
            count += choose((uniform > cdf) & (mass > _NEGLIGIBLE_MASS), 1.0, 0.0)
            k, cdf = k + 1.0, cdf + mass
        return k, mass, cdf, count

    mass = jnp.where(wanted, mass_at_zero, 0.0)
    return lax.while_loop(unfinished, add_terms, (jnp.zeros(()), mass, mass, jnp.zeros(shape)))[3]


class Hat(NamedTuple):
    """The proposal floor(centre + (2a / (1/2 - |u|) + b) u), for u uniform on (-1/2, 1/2)."""

    a: Array
    b: Array
    centre: Array
    area: Array

    def transform(self, u: Array) -> tuple[Array, Array]:
        """The proposed count, and the hat's height there."""
        edge = 1.0 / (0.5 - lax.abs(u))
        whole = lax.floor(self.centre)  # added last, so that a huge centre rounds nothing away
        count = whole + lax.floor((2.0 * self.a * edge + self.b) * u + (self.centre - whole))
        return count, self.area / (self.a * edge * edge + self.b)


def poisson_hat(mean: Array) -> Hat:
    b = 0.931 + 2.53 * lax.sqrt(mean)
    # The published hat dips up to 0.5% below the mass near a mean of 30, so it is raised by 1%.
    return Hat(-0.059 + 0.02483 * b, b, mean + 0.43, 1.01 * (1.1239 + 1.1328 / (b - 3.4)))


def binomial_hat(n: Array, p: Array) -> Hat:
    spread = lax.sqrt(n * p * (1.0 - p))
    b = 1.15 + 2.53 * spread
    area = (2.83 + 5.1 / b) * spread * binomial_weight(lax.floor((n + 1.0) * p), n, p)
    return Hat(-0.0873 + 0.0248 * b + 0.01 * p, b, n * p + 0.5, area)


def _propose_poisson(words: Words, mean: Array, *hat: Array) -> Array:
    count, height = Hat(*hat).transform(open_uniform(*words[:2]) - 0.5)
    accepted = (count >= 0.0) & (open_uniform(*words[2:]) * height < poisson_mass(count, mean))
    return choose(accepted, count, np.nan)


def _propose_binomial(words: Words, n: Array, p: Array, *hat: Array) -> Array:
    count, height = Hat(*hat).transform(open_uniform(*words[:2]) - 0.5)
    below = open_uniform(*words[2:]) * height < binomial_weight(count, n, p)
    return choose((count >= 0.0) & (count <= n) & below, count, np.nan)


def poisson_mass(count: Array, mean: Array) -> Array:
    exponent, successor = _saddle_point(count, mean - count)
    return lax.exp(exponent - HALF_LOG_TWO_PI) * lax.sqrt(successor) * (1.0 / mean)


def binomial_weight(count: Array, n: Array, p: Array) -> Array:
    """The binomial mass up to a factor free of `count`: the Poisson masses of successes and failures."""
    shortfall = n * p - count
    successes, failures = _saddle_point(count, shortfall), _saddle_point(n - count, -shortfall)
    return lax.exp(successes[0] + failures[0]) * lax.sqrt(successes[1] / n * failures[1])


def _saddle_point(count: Array, shortfall: Array) -> tuple[Array, Array]:
    """Return E and z = count + 1, where the Poisson mass at mean = count + shortfall is e^E √(z / 2π) / mean.

    The usual k log λ - λ - log k! cancels every digit at λ = 1e15. This form cancels none: see Loader
    (2000), "Fast and accurate computation of binomial probabilities".
    """
    z = count + 1.0
    reciprocal = 1.0 / z
    remainder = stirling_remainder(reciprocal)
    for small in range(1, int(STIRLING_FROM)):
        exact = math.lgamma(small) - (small - 0.5) * math.log(small) + small - HALF_LOG_TWO_PI
        remainder = choose(lax.eq(z, float(small)), exact, remainder)
    return z * log1p_minus_x((shortfall - 1.0) * reciprocal) - remainder, z
