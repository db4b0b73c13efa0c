"""Exact, fast samplers with the signatures of `jax.random`. A draw depends on its key and arguments only."""

from jaxmle.numerics.random.continuous import (
    beta,
    chisquare,
    exponential,
    gamma,
    loggamma,
    normal,
    t,
    uniform,
)
from jaxmle.numerics.random.discrete import binomial, negative_binomial, poisson

__all__ = [
    "beta",
    "binomial",
    "chisquare",
    "exponential",
    "gamma",
    "loggamma",
    "negative_binomial",
    "normal",
    "poisson",
    "t",
    "uniform",
]
