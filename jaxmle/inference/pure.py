"""`estimate`: the maximum likelihood estimate as a pure JAX function."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.compiler.likelihood import Dataset
from jaxmle.inference.geometry import mirrors
from jaxmle.model.model import Model
from jaxmle.model.space import Space
from jaxmle.runtime.batch import reading_of, remembered
from jaxmle.runtime.group import NEWTON_STEPS
from jaxmle.runtime.intake import BARE, Table, read_table, read_weights
from jaxmle.runtime.reading import Column, Reading
from jaxmle.runtime.submission import require_model
from jaxmle.solver.implicit import maximiser
from jaxmle.solver.verdict import tail_threshold


def _is_traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def _table(data: Any) -> Table:
    if not _is_traced(data):
        return read_table(data)
    named: Mapping[Hashable, Any] = data if isinstance(data, Mapping) else {BARE: data}
    traced: dict[Hashable, Any] = {name: jnp.asarray(x) for name, x in named.items() if _is_traced(x)}
    # Stand-ins of the same shape get the checks that concrete data would.
    stand_ins = {**named, **{name: np.broadcast_to(0.0, x.shape) for name, x in traced.items()}}
    table = read_table(stand_ins.get(BARE, stand_ins))
    table.arrays.update({name: x for name, x in traced.items() if name in table.arrays})
    return table


def _flat(space: Space, values: Mapping[str, Any] | None, role: str) -> Any:
    """`space.read`, for values that may be traced."""
    if not isinstance(values, Mapping) or not _is_traced(values):
        return space.read(values, role)
    flat = jnp.asarray(space.read({name: x for name, x in values.items() if not _is_traced(x)}, role))
    for name, value in values.items():
        if _is_traced(value):
            places, value = space.positions(name, role), jnp.asarray(value, float)
            if value.shape not in (places.shape, ()):
                raise ValueError(f"{role} gives {name!r} shape {value.shape}; it has {places.shape}.")
            flat = flat.at[mirrors(space)[places]].set(value).at[places].set(value)
    return flat


def _estimate(space: Space, reading: Reading, data: Dataset, start: Array, fixed: Array) -> Array:
    def free_from(default: Any) -> Array:
        given = jnp.where(jnp.isnan(start), jnp.where(jnp.isnan(default), space.start, default), start)
        return space.unconstrain(jax.lax.stop_gradient(given), jax.lax.stop_gradient(fixed), jnp)

    free = free_from(space.start)
    if reading.start is not None:
        guess = free_from(reading.start(jax.lax.stop_gradient(data)))
        free = jnp.where(jnp.isfinite(guess), guess, free)
    rows = reading.n if data.weights is None else data.weights.sum()
    used = data._replace(columns=data.columns[: reading.used])
    return maximiser(space, reading.likelihood, used, free, fixed, NEWTON_STEPS, tail_threshold(jnp, rows))


def estimate(
    model: Model,
    data: Any,
    *,
    start: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    weights: Any = None,
) -> dict[str, Array]:
    """The estimate alone, as a dict of JAX arrays. Works under `jit`, `vmap`, `grad` and `hessian`.

    It is differentiable in the data, the weights, fixed values, and values that the model's functions close
    over. It has no second pass: wherever `fit` would need one to rescue or diagnose, it gives NaN.
    """
    require_model(model)
    space, table = model.space, _table(data)
    described = tuple(Column(name, x.shape, x.dtype.kind) for name, x in table.arrays.items())
    reading = reading_of(model, described, table.unusable)
    first, held = _flat(space, start, "start="), _flat(space, fixed, "fixed=")
    if start and not _is_traced((first, held)):
        space.check_start(np.where(np.isnan(first), space.start, first), held)
    if weights is not None:
        if not reading.likelihood.by_row and reading.likelihood.output_shape != (reading.n,):
            raise ValueError(
                f"weights= needs log_likelihood to return a contribution for each of {reading.n} rows."
            )
        traced = _is_traced(weights)
        checked = read_weights(np.ones(jnp.asarray(weights).shape) if traced else weights, reading.n, None)
        weights = jnp.asarray(weights, float) if traced else checked
    columns = tuple(jnp.asarray(table.arrays[name], struct.dtype) for name, struct in reading.columns.items())
    solve = remembered(model, (_estimate, reading), lambda: jax.jit(partial(_estimate, space, reading)))
    return space.unflatten(solve(Dataset(columns, weights), first, held))
