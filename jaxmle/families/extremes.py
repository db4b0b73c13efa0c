"""Extreme-value distributions, smooth through shape 0. A positive shape is the heavy tail."""

from __future__ import annotations

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.families.bounded import GUMBEL_SD, hazard_tails, survival_tails
from jaxmle.families.continuous import location_scale
from jaxmle.families.rows import Params, tails_between, univariate, where_possible
from jaxmle.model.declarations import positive, real
from jaxmle.model.model import Model
from jaxmle.numerics import random
from jaxmle.numerics.incomplete import Tails
from jaxmle.numerics.logarithms import expm1_ratio, log1p_ratio


def _reduced(z: Array, shape: Array) -> tuple[Array, Array]:
    """log(1 + shape · z) / shape, and whether z is inside the support."""
    inside = shape * z > -1
    return z * log1p_ratio(jnp.where(inside, shape * z, 0.0)), inside


def _expanded(reduced: Array, shape: Array) -> Array:
    return reduced * expm1_ratio(shape * reduced)


@functools.cache
def gev() -> Model:
    """Generalised extreme values: F = exp(-(1 + `shape` (x - `loc`) / `scale`) ^ (-1 / shape))."""

    def log_density(z: Array, shape: Array) -> Array:
        t, inside = _reduced(z, shape)
        return where_possible(inside, -(1 + shape) * t - jnp.exp(-jnp.where(inside, t, 0.0)))

    def tails(z: Array, shape: Array) -> Tails:
        t, inside = _reduced(z, shape)
        above, below = hazard_tails(-t)
        return tails_between(~inside & (z < 0), ~inside & (z > 0), (below, above))

    def by_moments(x: Array) -> dict[str, Any]:
        # Rational fits to the skewness, spread and mean as functions of the shape; exact for the Gumbel.
        skewness = jnp.clip(((x - x.mean()) ** 3).mean() / x.std() ** 3, -0.5, 4.5)
        shape = (skewness - 1.1395) / (4.1 + 2 * skewness)
        scale = x.std() * (1 - 1.3 * shape) / GUMBEL_SD
        loc = x.mean() - np.euler_gamma * scale / (1 - 1.5 * shape)
        # Every value must be well inside the support.
        most = 0.4 * scale / jnp.maximum(loc - x.min(), 0.4 * scale)
        return {"loc": loc, "scale": scale, "shape": jnp.clip(shape, -0.9 * scale / (x.max() - loc), most)}

    def draw(key: Array, size: tuple[int, ...], shape: Array) -> Array:
        return _expanded(-jnp.log(random.exponential(key, size)), shape)

    return location_scale(log_density, tails, draw, by_moments, shape=real(0.0))


@functools.lru_cache(32)
def generalized_pareto(threshold: float = 0.0) -> Model:
    """Above a known threshold, with survival (1 + `shape` (x - threshold) / `scale`) ^ (-1 / shape)."""
    if not math.isfinite(threshold):
        raise ValueError(f"threshold must be a finite number, not {threshold}.")

    def log_prob(p: Params, x: Array) -> Array:
        t, inside = _reduced((x - threshold) * (1 / p["scale"]), p["shape"])
        return where_possible(inside & (x >= threshold), -(1 + p["shape"]) * t - jnp.log(p["scale"]))

    def tails(p: Params, x: Array) -> Tails:
        t, inside = _reduced(jnp.maximum(x - threshold, 0.0) / p["scale"], p["shape"])
        return tails_between(x <= threshold, ~inside, survival_tails(-t))

    def by_moments(x: Array) -> dict[str, Array]:
        mean = x.mean() - threshold
        shape = (1 - mean**2 / jnp.var(x)) / 2
        # Keep the end of the support beyond the data, and away from the pole that opens at shape -1.
        shape = jnp.maximum(shape, jnp.maximum(-0.5, -0.9 * mean / (x.max() - threshold)))
        return {"scale": mean * (1 - shape), "shape": shape}

    return univariate(
        log_prob,
        tails,
        by_moments,
        params={"scale": positive(1.0), "shape": real(0.0)},
        sample=lambda key, p, n: (
            threshold + p["scale"] * _expanded(random.exponential(key, (n,)), p["shape"])
        ),
    )
