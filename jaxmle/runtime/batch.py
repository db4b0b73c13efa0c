"""A batch of datasets with the program that fits them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxmle.compiler.machine import on_cpu
from jaxmle.model.model import Model
from jaxmle.runtime.devices import block_capacity
from jaxmle.runtime.group import Group
from jaxmle.runtime.program import Layout, Program
from jaxmle.runtime.reading import Column, Reading, read
from jaxmle.runtime.row_chunks import FEWEST_ROWS, ChunkedProgram
from jaxmle.solver.verdict import tail_threshold

# Beyond this many parameters a Hessian costs more than the steps that it saves.
MOST_FOR_NEWTON = 200
_KEPT_FOR_MODEL = 64


def remembered(owner: Any, key: Any, make: Callable[[], Any]) -> Any:
    """What `make` gives, kept for as long as its owner, such as a model, lives and is using it."""
    kept = vars(owner).setdefault("_remembered", _Unpickled())
    kept[key] = found = kept.pop(key, None) or make()
    if len(kept) > _KEPT_FOR_MODEL:
        del kept[next(iter(kept))]
    return found


class _Unpickled(dict):
    """Compiled programs belong to this process, so a copy of their owner starts without them."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


def reading_of(model: Model, columns: tuple[Column, ...], unusable: Mapping[Hashable, str]) -> Reading:
    return remembered(model, columns, lambda: read(model, columns, unusable))


def program_for(
    model: Model, reading: Reading, shared: frozenset[Hashable], weights: int, count: int
) -> Program:
    own = sum(struct.size for name, struct in reading.columns.items() if name not in shared)
    bytes_each = 8 * max(own + reading.n * (weights == 2), model.space.free_size**2)
    chunked = on_cpu() and reading.likelihood.by_row and reading.n >= FEWEST_ROWS
    chunked &= model.space.free_size <= MOST_FOR_NEWTON  # each chunk yields a whole Hessian
    layout = Layout(shared, weights, 1 if chunked else block_capacity(bytes_each, count))
    kind = ChunkedProgram if chunked else Program
    return remembered(model, (reading, layout), lambda: kind(model.space, reading, layout))


@dataclass(frozen=True)
class Drawn:
    """A `Batch.load` of simulated datasets, which need not leave an accelerator to be fitted."""

    on_host: Callable[[Any], Any]
    on_device: Callable[[Any], Any]

    def __call__(self, which: Any) -> Any:
        return self.on_host(which)


@dataclass(frozen=True)
class Batch:
    """Datasets to fit, which need not all exist at once."""

    program: Program
    count: int
    load: Callable[[Any], Mapping[Hashable, np.ndarray]]  # from a slice or indices to those datasets' columns
    start: np.ndarray  # flat, NaN where the model's own start applies; may have a leading axis, like `fixed`
    fixed: np.ndarray
    weights: np.ndarray | None = None
    optimizer: Any = None
    float32: bool = False

    def select(self, indices: np.ndarray) -> Batch:
        """The batch of these datasets, which may repeat."""
        per_dataset = {name: getattr(self, name) for name in ("start", "fixed", "weights")}
        selected = {name: x[indices] for name, x in per_dataset.items() if np.ndim(x) == 2}
        load: Any = lambda which: self.load(indices[which])  # noqa: E731
        if isinstance(drawn := self.load, Drawn):
            load = Drawn(load, lambda which: drawn.on_device(indices[which]))
        return dataclasses.replace(self, count=len(indices), load=load, **selected)

    def laid_out(self, **changes: Any) -> Batch:
        """The same datasets, for a program with another `Layout`."""
        program, layout = self.program, self.program.layout._replace(**changes)
        other = remembered(program, layout, lambda: type(program)(program.space, program.reading, layout))
        return dataclasses.replace(self, program=other)

    def rows(self, which: Any = slice(None)) -> np.ndarray:
        """Each dataset's number of rows, or the sum of their weights."""
        if self.weights is not None and self.weights.ndim == 2:
            return self.weights[which].sum(-1)
        return self._common_rows[which]

    @functools.cached_property
    def _common_rows(self) -> np.ndarray:
        rows = self.program.reading.n if self.weights is None else self.weights.sum()
        return np.full(self.count, float(rows))

    def stage(self, which: Any, count: int) -> Group:
        """Those datasets, where the solver can read them."""
        program, space = self.program, self.program.space
        columns = (self.load.on_device if isinstance(self.load, Drawn) else self.load)(which)
        weights = self.weights[which] if program.layout.weights == 2 else self.weights  # type: ignore[index]
        block = program.stage(columns, weights)
        start, fixed = (x[which] if x.ndim == 2 else x for x in (self.start, self.fixed))
        if np.isnan(start).all() and np.isnan(fixed).all():
            free = space.free_start
        else:
            free = space.unconstrain(np.where(np.isnan(start), space.start, start), fixed)
            free[~np.isfinite(free)] = 0  # a declared start that a fixed neighbour has put out of range
        if program.reading.start is not None:
            guess = np.array(program.starts(block, count), order="F")  # NumPy is quicker along the long axis
            np.copyto(guess, space.start, where=np.isnan(guess))
            np.copyto(guess, start, where=~np.isnan(start))
            guess = space.unconstrain(guess, fixed)
            free = np.where(np.isfinite(guess), guess, free)
        return Group(
            program,
            block,
            places=np.arange(count),
            start=np.full((count, space.free_size), free, order="F"),
            fixed=np.full((count, space.size), fixed, order="F"),
            held=np.full((count, space.free_size), space.held(fixed), order="F"),
            tail=tail_threshold(np, self.rows(which)),
        )

    def holds_nan(self, span: slice) -> np.ndarray:
        """Whether each of those datasets has NaN in a row that counts. A slice of the data is no copy."""
        layout, columns = self.program.layout, self.load(span)
        weights = self.weights[span] if layout.weights == 2 else self.weights  # type: ignore[index]
        found = np.zeros(span.stop - span.start, bool)
        for name in self.program.reading.columns:
            missing = missing_rows(columns[name], name not in layout.shared, weights)
            if missing is not None:
                found |= missing.any(-1)
        return found


def missing_rows(column: np.ndarray, batched: bool, weights: np.ndarray | None) -> np.ndarray | None:
    """The rows that count and hold NaN; None where the column has no NaN at all."""
    if column.dtype.kind in "biu" or not np.isnan(column.min(initial=0)):
        return None
    missing = np.isnan(column).reshape(*column.shape[: 1 + batched], -1).any(-1)
    return missing if weights is None else missing & (weights > 0)
