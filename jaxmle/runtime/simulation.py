"""Drawing datasets. A replication is a function of the seed, n and its index, and of nothing else."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr
from jax.tree_util import Partial

from jaxmle.compiler.machine import on_cpu, one_kernel
from jaxmle.model.model import Distribution
from jaxmle.runtime.devices import (
    block_capacity,
    element,
    in_sequence,
    map_block,
    on_every_core,
    power_of_two,
    require_memory,
    spans,
)
from jaxmle.runtime.intake import BARE, Table, label, with_shared
from jaxmle.runtime.once import Once
from jaxmle.runtime.reading import explained

_KEPT = 32  # compiled samplers


def whole_number(value: Any, name: str, least: int = 1, most: int = 2**32 - 1) -> int:
    try:
        number = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}.") from None
    if not least <= number <= most:
        raise ValueError(
            f"{name} must be {f'at least {least}' if number < least else f'at most {most:,}'}, not {number}."
        )
    return number


def read_design(shared: Any) -> dict[Hashable, np.ndarray]:
    """The numeric columns of a fixed design, from a dict or a frame; empty for None."""
    design = with_shared(Table(), shared)[0].arrays
    if shared is not None and not design:
        raise ValueError("shared= has no numeric column.")
    if len({len(column) for column in design.values()}) > 1:
        lengths = ", ".join(f"{len(x)} in {label(name)}" for name, x in design.items())
        raise ValueError(f"The columns of shared= differ in their numbers of rows ({lengths}).")
    return {name: x.astype(float, copy=False) if x.dtype.kind == "f" else x for name, x in design.items()}


def rows_in(design: Mapping[Hashable, np.ndarray]) -> int:
    return len(next(iter(design.values())))


def as_partial(function: Any) -> Partial:
    return function if isinstance(function, Partial) else Partial(function)


def _on_design(sample: Partial, design: dict[Hashable, Array], key: Array, n: int) -> dict[Hashable, Array]:
    drawn = sample(key, n, dict(design))
    if not isinstance(drawn, Mapping):
        raise TypeError("with shared=, it must return a dict of the remaining columns, such as {'y': y}")
    own = {name: x for name, x in drawn.items() if x is not design.get(name)}
    if twice := own.keys() & design.keys():
        raise ValueError(f"it draws column {twice.pop()!r}, which shared= holds fixed")
    return own


def _columns(sample: Partial, key: Array, n: int) -> list[tuple[Hashable, Array]]:
    drawn = sample(key, n)
    return [
        (name, jnp.asarray(x))
        for name, x in (drawn.items() if isinstance(drawn, Mapping) else [(BARE, drawn)])
    ]


@functools.lru_cache(_KEPT)
def _traced(
    structure: Any, leaves: tuple[jax.ShapeDtypeStruct, ...], n: int
) -> tuple[dict[Hashable, Any], ClosedJaxpr]:
    shapes: dict[Hashable, Any] = {}

    def record(sample: Partial) -> list[Array]:
        columns = dict(_columns(sample, jax.random.key(0), n))
        shapes.update({name: jax.typeof(x) for name, x in columns.items()})
        return list(columns.values())

    with explained("sample"):
        closed = jax.make_jaxpr(record)(jax.tree.unflatten(structure, leaves))
    for name, shape in shapes.items():
        if shape.shape[:1] != (n,):
            raise ValueError(
                f"sample must draw n rows, but with n = {n} {label(name)} has shape {shape.shape}."
            )
    return shapes, closed


@functools.lru_cache(_KEPT)
def _compiled(structure: Any, n: int, capacity: int) -> Once:
    # Keyed by the sampler's structure, so that its program is dropped along with this entry.
    def draw(count: Array, reps: Array, seed: Array, sample: Partial) -> list[Array]:
        root = jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), n)

        def one(i: Array) -> list[Array]:
            return [x for _, x in _columns(sample, jax.random.fold_in(root, element(reps, i)), n)]

        return map_block(one, count, capacity)

    return Once(one_kernel(draw) if on_cpu() else draw)


class Simulator:
    """The replications of one generator, seed and n, on a fixed design if there is one."""

    def __init__(self, q: Distribution, n: int, reps: int, seed: int, shared: Any = None) -> None:
        if not isinstance(q, Distribution):
            raise TypeError(f"Expected a Distribution, such as model.at(params), not {type(q).__name__}.")
        if q.sample is None:
            raise ValueError("Simulating needs a sampler: give the model sample=(key, params, n) -> dataset.")
        self.n, self.reps = whole_number(n, "n"), whole_number(reps, "reps")
        self.seed = whole_number(seed, "seed", 0, 2**63 - 1)
        self.q, self.design = q, read_design(shared)
        self._sample = as_partial(q.sample)
        if self.design:
            if rows_in(self.design) != self.n:
                raise ValueError(
                    f"shared= has {rows_in(self.design)} rows, but n is {self.n}. In a study of several "
                    "sizes, make shared a function of n."
                )
            self._sample = Partial(_on_design, self._sample, jax.device_put(self.design))
        leaves, structure = jax.tree.flatten(self._sample)
        structs = tuple(jax.ShapeDtypeStruct(np.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)
        self._signature = structure, structs, self.n
        self.shapes, self.trace = _traced(*self._signature)
        self.bytes_each = 8 * sum(shape.size for shape in self.shapes.values())
        require_memory(4 * self.bytes_each, f"A dataset of {self.n:,} rows")
        self.capacity = block_capacity(self.bytes_each, self.reps)
        self._draw = functools.partial(_compiled, structure, self.n)

    def traced_anew(self) -> ClosedJaxpr:
        """Differs from `trace` if the sampler reads something that has changed since it was compiled."""
        return _traced.__wrapped__(*self._signature)[1]

    def empty_table(self, count: int = 0) -> Table:
        return Table({name: np.empty((count, *x.shape), x.dtype) for name, x in self.shapes.items()})

    def draw(self, reps: np.ndarray) -> dict[Hashable, np.ndarray]:
        """The drawn columns of the replications with these indices; the design is not among them."""
        if len(reps) > self.capacity:
            parts = [self.draw(reps[i : i + self.capacity]) for i in range(0, len(reps), self.capacity)]
            return {name: np.concatenate([part[name] for part in parts]) for name in self.shapes}
        return {name: np.asarray(x)[: len(reps)] for name, x in self._block(reps).items()}

    def draw_on_device(self, reps: np.ndarray) -> dict[Hashable, Any]:
        """`draw`, without the trip to the host that an accelerator's datasets would make."""
        if on_cpu() or len(reps) > self.capacity:
            return self.draw(reps)
        return {name: x[: len(reps)] for name, x in self._block(reps).items()}

    def _block(self, reps: np.ndarray) -> dict[Hashable, Array]:
        # On an accelerator, unused places cost as much as the rest.
        padded = np.zeros(self.capacity if in_sequence() else power_of_two(max(len(reps), 1)), np.uint32)
        padded[: len(reps)] = reps
        drawn = self._draw(len(padded))(len(reps), padded, self.seed, self._sample)
        return dict(zip(self.shapes, drawn, strict=True))

    def each_block(self, function: Callable[..., Any], reps: np.ndarray | None = None) -> list[Any]:
        """`function(indices, columns)` for each block of those replications, or of all, on every core."""
        reps = np.arange(self.reps) if reps is None else reps
        blocks = [reps[span] for span in spans(len(reps), self.capacity)]
        return on_every_core(lambda some: function(some, self.draw(some)), blocks)

    def draw_all(self) -> dict[Hashable, np.ndarray]:
        require_memory(self.reps * self.bytes_each, f"Keeping {self.reps:,} datasets of {self.n:,} rows")
        columns = self.empty_table(self.reps).arrays

        def fill(reps: np.ndarray, drawn: Mapping[Hashable, np.ndarray]) -> None:
            for name, values in drawn.items():
                columns[name][reps[0] : reps[-1] + 1] = values

        self.each_block(fill)
        return columns


def as_drawn(columns: Mapping[Hashable, Any]) -> Any:
    """In the form that the sampler gave: one array, or a dict."""
    return columns[BARE] if BARE in columns else dict(columns)


def simulate(q: Distribution, n: int, reps: int, *, seed: int = 0, shared: Any = None) -> Any:
    """The batch of datasets that a study with this seed sees: arrays of shape (reps, n, ...).

    With a fixed design in `shared`, `sample` gets it as a last argument and draws the remaining columns.
    Only those are returned, as `fit_batch(model, data, shared=shared)` takes them.
    """
    return as_drawn(Simulator(q, n, reps, seed, shared).draw_all())
