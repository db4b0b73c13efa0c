"""From the arguments of a call to a checked `Batch`. Whatever is wrong with them is raised here."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from jaxmle.model.model import Model
from jaxmle.runtime.batch import Batch, missing_rows, program_for, reading_of
from jaxmle.runtime.intake import Table, check_row_order, label, read_table, read_weights, with_shared
from jaxmle.runtime.reading import Column, Reading
from jaxmle.runtime.second_pass.starts import candidates_for_support

_PRECISIONS = {np.float32: "float32", np.float64: "float64"}


def submit(
    model: Model,
    data: Any,
    *,
    batched: bool,
    start: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    weights: Any = None,
    shared: Any = None,
    optimizer: Any = None,
    dtype: Any = None,
) -> Batch:
    """A batch of the user's datasets, or of their one dataset."""
    require_model(model)
    table, common = with_shared(read_table(data, batched), shared)
    if not batched:
        table.arrays = {name: x if name in common else x[None] for name, x in table.arrays.items()}
    reading = read_with(model, table, common)
    columns = {name: table.arrays[name] for name in reading.columns}
    counts = {name: len(column) for name, column in columns.items() if name not in common}
    if len(set(counts.values())) > 1:
        sizes = ", ".join(f"{count} in {label(name)}" for name, count in counts.items())
        raise ValueError(
            f"The columns hold different numbers of datasets ({sizes}). Put common ones in shared=."
        )
    if not counts and not (batched and np.ndim(weights) == 2):
        raise ValueError("The model reads only shared columns, so the datasets do not differ.")
    count = max(counts.values()) if counts else len(weights)
    if count == 0:
        raise ValueError("The batch is empty: it has no datasets.")

    indexes = {label(name): index for name, index in table.row_labels.items() if name in columns}
    check_row_order(
        indexes | ({"weights": weights.index} if hasattr(weights, "iloc") and weights.ndim == 1 else {})
    )

    def load(which: Any) -> dict[Hashable, np.ndarray]:
        return {name: column if name in common else column[which] for name, column in columns.items()}

    options = {"start": start, "fixed": fixed, "weights": weights, "optimizer": optimizer, "dtype": dtype}
    batch = plan(model, reading, common, count, load, per_dataset=batched, **options)
    if batch.weights is None or batch.weights.ndim == 1:
        for name in [name for name in columns if name in common or not batched]:
            missing = missing_rows(columns[name], name not in common, batch.weights)
            if missing is not None and missing.any():
                row = _row_name(np.flatnonzero(missing)[0], table.row_labels.get(name))
                others = f" and {missing.sum() - 1} more" if missing.sum() > 1 else ""
                raise ValueError(
                    f"NaN in {label(name)}, at {row}{others}. Drop such rows, or give them weight 0."
                )
    return batch


def _row_name(position: int, index: Any = None) -> str:
    return f"row {position}" + (
        "" if index is None or index[position] == position else f" (index {index[position]})"
    )


def require_model(model: Any) -> None:
    if not isinstance(model, Model):
        hint = " Call the family to get its model." if callable(model) else ""
        raise TypeError(f"The model must be a jaxmle.Model, not {type(model).__name__}.{hint}")


def read_with(model: Model, table: Table, shared: frozenset[Hashable]) -> Reading:
    """How the model reads a table whose columns, but for the shared ones, have an axis of datasets."""
    columns = (Column(name, x.shape[name not in shared :], x.dtype.kind) for name, x in table.arrays.items())
    return reading_of(model, tuple(columns), table.unusable)


def plan(
    model: Model,
    reading: Reading,
    shared: frozenset[Hashable],
    count: int,
    load: Any,
    *,
    per_dataset: bool = False,
    start: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    weights: Any = None,
    optimizer: Any = None,
    dtype: Any = None,
) -> Batch:
    """Check the options. With `per_dataset`, their values may have a leading axis of datasets."""
    space, leading = model.space, count if per_dataset else None
    flat_start, flat_fixed = space.read(start, "start=", leading), space.read(fixed, "fixed=", leading)
    if start:
        space.check_start(np.where(np.isnan(flat_start), space.start, flat_start), flat_fixed)
    if weights is not None:
        if reading.likelihood.output_shape != (reading.n,) and not reading.likelihood.by_row:
            shape = reading.likelihood.output_shape
            raise ValueError(
                f"weights= needs one contribution for each of the {reading.n} rows, but log_likelihood "
                f"returns {f'{shape[0]} of them' if shape else 'only their sum'}."
            )
        weights = read_weights(weights, reading.n, leading)
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer= must be an optax optimizer, such as optax.lbfgs(), not {optimizer!r}.")
    program = program_for(
        model, reading, shared & set(reading.columns), 0 if weights is None else weights.ndim, count
    )
    return Batch(
        program, count, load, flat_start, flat_fixed, weights, optimizer, precision(dtype) == "float32"
    )


def precision(dtype: Any) -> str:
    """The name of a float type, from a name in any letter case or a type."""
    try:
        return _PRECISIONS[np.dtype(dtype.lower() if isinstance(dtype, str) else dtype).type]
    except (TypeError, KeyError):
        raise ValueError(f"dtype must be 'float64' or 'float32', not {dtype!r}.") from None


def why_infeasible(batch: Batch) -> str:
    """For a dataset whose likelihood is nowhere finite, the row that is to blame."""
    group = batch.stage(slice(0, 1), 1)
    data, reading = batch.program.dataset(group.block, 0), batch.program.reading
    with np.errstate(all="ignore"):
        trials = group.params(candidates_for_support(group))
    bad = np.array([~np.isfinite(batch.program.contributions(params, data.columns)) for params in trials])
    advice = "Check the data against the model's support, or give a start= at which they are possible."
    if any(struct.dtype.kind == "i" for struct in reading.columns.values()):
        advice += " An index must lie within its array, counting from 0."
    if bad.shape[1:] != (reading.n,):
        return f"The log-likelihood is not finite at the start, or at any other point tried. {advice}"
    failures = (bad.sum(0) + bad[0]) * (1 if data.weights is None else np.asarray(data.weights) > 0)
    row = int(failures.argmax())
    values = ", ".join(
        ("" if name is None else f"{name}=") + np.array2string(np.asarray(column[row]), threshold=6)
        for name, column in zip(reading.columns, data.columns, strict=False)
    )
    return f"No parameters were found at which row {row} ({values}) is possible along with the rest. {advice}"
