"""Derivatives of each contribution to a likelihood, with the contributions on the last axis."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxmle.compiler.jaxprs import replay
from jaxmle.compiler.likelihood import Likelihood
from jaxmle.compiler.objective import has_reverse_rule, value_and_gradient


def row_values(likelihood: Likelihood, params: Array, columns: Sequence[Array]) -> Array:
    return jnp.atleast_1d(likelihood.contributions(params, columns))


def row_scores(likelihood: Likelihood, params: Array, columns: Sequence[Array]) -> Array:
    def score(*row: Array) -> Array:
        return value_and_gradient(likelihood, lambda x: replay(likelihood.closed, [x, *row])[0])(params)[1]

    if likelihood.by_row:
        return jax.vmap(score, out_axes=-1)(*columns)
    jacobian = jax.jacrev if has_reverse_rule(likelihood) else jax.jacfwd
    return jacobian(partial(row_values, likelihood, columns=columns))(params).T


def row_scores_and_hessians(likelihood: Likelihood, params: Array, columns: Sequence[Array]) -> Array:
    """The score, and below it the Hessian's elements."""
    hessians, scores = jax.jacfwd(lambda x: (row_scores(likelihood, x, columns),) * 2, has_aux=True)(params)
    return jnp.concatenate([scores, jnp.moveaxis(hessians, -1, 0).reshape(params.size**2, -1)])
