"""Distributions of one continuous variable. Each call returns the same model, so it compiles once."""

from __future__ import annotations

import functools

import jax.numpy as jnp
from jax import Array
from jax.scipy import stats

from jaxmle.model.declarations import positive, real
from jaxmle.model.model import Model
from jaxmle.numerics import random


@functools.cache
def normal() -> Model:
    """The normal distribution with mean `loc` and standard deviation `scale`."""
    return Model(
        lambda p, x: stats.norm.logpdf(x, p["loc"], p["scale"]),
        params={"loc": real(0.0), "scale": positive(1.0)},
        sample=lambda key, p, n: p["loc"] + p["scale"] * random.normal(key, (n,)),
        start=lambda x: {"loc": x.mean(), "scale": x.std()},
    )


@functools.cache
def gamma() -> Model:
    """The gamma distribution with `shape` and `rate`, whose mean is shape / rate."""

    def by_moments(x: Array) -> dict[str, Array]:
        rate = x.mean() / jnp.var(x)
        return {"shape": x.mean() * rate, "rate": rate}

    return Model(
        lambda p, x: stats.gamma.logpdf(x, p["shape"], scale=1 / p["rate"]),
        params={"shape": positive(1.0), "rate": positive(1.0)},
        sample=lambda key, p, n: random.gamma(key, p["shape"], (n,)) / p["rate"],
        start=by_moments,
    )
