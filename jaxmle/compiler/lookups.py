"""The pass for many parameters of which each row looks up a few, as with fixed effects or ratings.

Plain autodiff takes a pass over the rows for each parameter. Here each row's small Hessian, in the values
that it reads, is added into its places in the large one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from jaxmle.compiler.graph import FLOAT, Unsupported
from jaxmle.compiler.jaxprs import bind, replay, sources, variables
from jaxmle.compiler.likelihood import Dataset, Likelihood, without_absent_rows

_LOOKUPS = ("gather", "dynamic_slice")
_MOST_ELEMENTS = 2**26  # in the rows' Hessians, and in that of the tables


def _reads(closed: core.ClosedJaxpr) -> dict[core.Var, tuple[core.Var, core.JaxprEqn | None]]:
    """Where parameters enter a row: each such value, the table that it is from, and the lookup if any."""
    (from_params, from_data), reads = sources(closed), {}
    for eqn in closed.jaxpr.eqns:
        operands = variables(eqn.invars)
        tables = [var for var in operands if var in from_params and var not in from_data]
        if not from_data.isdisjoint(operands):
            indices = variables(eqn.invars[1:])
            if eqn.primitive.name in _LOOKUPS and tables and from_params.isdisjoint(indices):
                filler = eqn.params.get("fill_value")
                if filler is not None and filler == filler:
                    raise Unsupported("a number for indices out of range")
                reads[eqn.outvars[0]] = (tables[0], eqn)
            else:
                reads.update({var: (var, None) for var in tables})
    moving = {var: source for var, source in reads.items() if jnp.issubdtype(var.aval.dtype, jnp.inexact)}
    if any(var.aval.dtype != FLOAT for var in moving):
        raise Unsupported("parameters in another precision")
    return moving


def _end_to_end(arrays: list[Array]) -> Array:
    return jnp.concatenate([jnp.ravel(array) for array in arrays])


def by_lookups(likelihood: Likelihood, n: int) -> Callable[[Array, Dataset], tuple[Array, Array, Array]]:
    """The log-likelihood, score and Hessian. Raises `Unsupported` where a row reads most parameters."""
    closed, reads = likelihood.closed, _reads(likelihood.closed)
    tables = list(dict.fromkeys(table for table, _ in reads.values()))
    ends = np.cumsum([0, *(table.aval.size for table in tables)])
    width = sum(var.aval.size for var in reads)
    if not likelihood.by_row or not 0 < 2 * width < closed.in_avals[0].size:
        raise Unsupported("rows that read most parameters")
    if max(n * width**2, ends[-1] ** 2) > _MOST_ELEMENTS or closed.jaxpr.effects:
        raise Unsupported("large lookups")
    numbered: dict[core.Var, Any] = {
        table: (first + np.arange(table.aval.size, dtype=np.float64)).reshape(table.aval.shape)
        for table, first in zip(tables, ends, strict=False)
    }

    def one_row(params: Array, *row: Array) -> tuple[Array, ...]:
        def places(table: core.Var, eqn: Any) -> Array:
            return bind(eqn, numbered[table], *replay(closed, [params, *row], wanted=eqn.invars[1:]))[0]

        def log_density(read: Array) -> Array:
            parts = jnp.split(read, np.cumsum([var.aval.size for var in reads])[:-1])
            given = {var: part.reshape(var.aval.shape) for var, part in zip(reads, parts, strict=True)}
            return replay(closed, [params, *row], given=given)[0]

        def score(read: Array) -> tuple[Array, tuple[Array, Array]]:
            value, gradient = jax.value_and_grad(log_density)(read)
            return gradient, (value, gradient)

        read = _end_to_end(replay(closed, [params, *row], wanted=list(reads)))
        hessian, (value, gradient) = jax.jacfwd(score, has_aux=True)(read)
        where = _end_to_end([places(table, eqn) if eqn else numbered[table] for table, eqn in reads.values()])
        return value, gradient, hessian, jnp.nan_to_num(where).astype(int)

    def tabulate(params: Array) -> Array:
        return _end_to_end(replay(closed, [params, *[None] * (len(closed.in_avals) - 1)], wanted=tables))

    def expand(params: Array, data: Dataset) -> tuple[Array, Array, Array]:
        rows: Any = jax.vmap(lambda *row: one_row(params, *row))(*without_absent_rows(data))
        *terms, where = rows
        values, scores, hessians = terms if data.weights is None else ((x.T * data.weights).T for x in terms)
        score = jnp.zeros(ends[-1]).at[where].add(scores)
        hessian = jnp.zeros((ends[-1], ends[-1])).at[where[:, :, None], where[:, None]].add(hessians)
        # Tables are mostly slices of the parameters, so this costs far less than products of matrices.
        backwards = jax.vjp(tabulate, params)[1]
        each = jax.vmap(lambda vector: backwards(vector)[0])
        bending = jax.hessian(lambda params: tabulate(params) @ score)(params)
        return values.sum(), backwards(score)[0], each(each(hessian).T) + bending

    return expand
