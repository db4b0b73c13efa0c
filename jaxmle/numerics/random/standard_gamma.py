"""Gamma variates: Marsaglia and Tsang (2000), "A simple method for generating gamma variables"."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle.numerics.elementary import log1p_minus_x, unchecked_log
from jaxmle.numerics.elementwise import choose
from jaxmle.numerics.random.rejection import first_accepted
from jaxmle.numerics.random.stream import (
    Purpose,
    Words,
    coarse_uniform,
    element_indices,
    open_uniform,
    random_words,
    standard_normal,
)

_BOOST_ATTEMPT = 2**20  # a counter that the rejection loop never reaches


def standard_gamma(keys: Array, shape: tuple[int, ...], a: Array) -> Array:
    factor = _from_one_up(Purpose.GAMMA, shape, keys, _raised(a))
    return lax.cond(
        (a < 1.0).any(), lambda: factor * lax.exp(_log_boost(keys, shape, a, Purpose.GAMMA)), lambda: factor
    )


def gamma_factors(
    keys: Array, shape: tuple[int, ...], a: Array, purpose: Purpose = Purpose.GAMMA
) -> tuple[Array, Array]:
    """Return G and L with G exp(L) ~ Gamma(a), kept apart because exp(L) underflows for small a."""
    boost = lax.cond((a < 1.0).any(), lambda: _log_boost(keys, shape, a, purpose), lambda: jnp.zeros(shape))
    return _from_one_up(purpose, shape, keys, _raised(a)), boost


def _raised(a: Array) -> Array:
    """The method needs a ≥ 1. Below that, Gamma(a) is Gamma(a + 1) times the boost U^(1/a)."""
    return jnp.where(a >= 0.0, a + (a < 1.0), np.nan)


def _log_boost(keys: Array, shape: tuple[int, ...], a: Array, purpose: Purpose) -> Array:
    words = random_words(keys, purpose, element_indices(shape), _BOOST_ATTEMPT)
    return unchecked_log(open_uniform(*words[:2])) * jnp.where(a < 1.0, 1.0 / jnp.abs(a), 0.0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _from_one_up(purpose: Purpose, shape: tuple[int, ...], keys: Array, a: Array) -> Array:
    finite = jnp.isfinite(a)
    d = a - 1 / 3
    return jnp.where(finite, first_accepted(_propose, keys, purpose, shape, finite, d, lax.rsqrt(d) / 3), a)


@_from_one_up.defjvp
def _implicit_derivative(
    purpose: Purpose, shape: tuple[int, ...], primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    # Differentiating the accepted proposal would be biased: it ignores how a moves the acceptance.
    keys, a = primals
    values = _from_one_up(purpose, shape, keys, a)
    return values, lax.random_gamma_grad(jnp.broadcast_to(a, shape), values) * tangents[1]


def _propose(words: Words, d: Array, c: Array) -> Array:
    step = c * standard_normal(*words[:3])
    # The paper's x²/2 + d - dv + d log v, with the terms of order d and √d cancelled by hand.
    log_chance = d * (3.0 * log1p_minus_x(step) + step * step * (1.5 - step))
    accepted = (step > -1.0) & (unchecked_log(coarse_uniform(words[3])) < log_chance)
    root = 1.0 + step
    return choose(accepted, d * (root * root * root), np.nan)
