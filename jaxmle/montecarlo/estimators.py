"""What a study applies to each dataset. A chunk of results depends on its replications' indices alone."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxmle.inference.bias import SCHEMES
from jaxmle.inference.delta import delta
from jaxmle.inference.estimates import one_of
from jaxmle.inference.fitting import fit_of
from jaxmle.inference.result import INTERVAL_METHODS, Fit
from jaxmle.inference.spread import read_spread
from jaxmle.model.model import Model, in_edition
from jaxmle.montecarlo.answers import AnswerReader, Shapes
from jaxmle.montecarlo.sameness.code import read_code
from jaxmle.montecarlo.sameness.digests import trace_digest
from jaxmle.runtime.batch import Drawn
from jaxmle.runtime.devices import on_every_core, spans, threads
from jaxmle.runtime.intake import Table
from jaxmle.runtime.once import Once
from jaxmle.runtime.reading import explained
from jaxmle.runtime.simulation import Simulator, as_drawn
from jaxmle.runtime.submission import plan, read_with
from jaxmle.solver.status import Status

Chunk = dict[str, np.ndarray]  # each with a first axis of replications
Functions = Mapping[str, Callable[..., Any]]

STATISTIC = "statistic:"  # begins the key of a user's statistic in a chunk
IS_TEST = "is_test:"  # likewise, of a column of True where that statistic is a test's p-value
_BLOCKS_IN_CHUNK = 8  # for each thread


def element_names(shapes: Shapes, model: Model) -> list[str]:
    """What has the name and shape of one of the model's parameters has its labels too."""
    names: list[str] = []
    for name, shape in shapes.items():
        part = model.space.parts.get(name)
        if part and part.declaration.shape == shape:
            names += model.space.names[part.flat]
        else:
            names += [f"{name}[{','.join(map(str, at))}]" if at else name for at in np.ndindex(shape)]
    return names


def copied(columns: Mapping[Any, np.ndarray]) -> dict[Any, np.ndarray]:
    """For a user's function, which may edit its data in place."""
    return {name: np.array(x) for name, x in columns.items()}


def _side_by_side(arrays: Any, count: int) -> np.ndarray:
    return np.concatenate([np.asarray(x, float).reshape(count, -1) for x in arrays], 1)


def derived_shapes(derived: Functions, given: Shapes, strict: bool) -> Shapes:
    """The shape of each derived quantity; unless `strict`, only of those that `given` is enough for."""
    params, shapes = {name: jax.ShapeDtypeStruct(shape, float) for name, shape in given.items()}, {}
    for name, function in derived.items():
        if name in given and strict:
            raise ValueError(f"derived= uses the name {name!r}, which a parameter has.")
        try:
            with explained(f"derived[{name!r}]", given):
                shapes[name] = jax.eval_shape(lambda p, f=function: jax.numpy.asarray(f(p)), params).shape
        except ValueError:
            if strict:
                raise
    return {name: shape for name, shape in shapes.items() if name not in given}


class ByLikelihood:
    """A model's maximum likelihood estimate, with the options of `fit` and a kind of interval."""

    def __init__(
        self,
        model: Model,
        simulator: Simulator,
        options: Mapping[str, Any],
        derived: Functions,
        statistics: Functions,
        is_main: bool,
    ) -> None:
        self.model, self.simulator, self.options, self.statistics = model, simulator, options, statistics
        given: Any = {"options": options, "derived": derived, "statistics": statistics, "is_main": is_main}
        self.recipe = functools.partial(ByLikelihood, model, **given)  # the same, for another simulator
        self.interval = one_of(options["interval"], INTERVAL_METHODS, "interval=")
        self.correction = options["correct_bias"] and one_of(options["correct_bias"], SCHEMES, "correct_bias")
        if self.correction and self.interval != "wald":
            raise ValueError("A bias-corrected rival has only Wald intervals: give it 'interval': 'wald'.")
        own = {name: part.declaration.shape for name, part in model.space.parts.items()}
        more = derived_shapes(derived, own, is_main)
        self.shapes, self.derived = own | more, {name: derived[name] for name in more}
        shared = frozenset(simulator.design)
        reading = read_with(model, Table(simulator.empty_table().arrays | simulator.design), shared)
        if reading.columns.keys() <= shared:
            raise ValueError("The model reads only shared columns, so the datasets do not differ.")
        chosen = {name: options[name] for name in ("start", "fixed", "optimizer", "dtype")}
        load = Drawn(self._load, functools.partial(self._load, on_device=True))
        self.batch = plan(model, reading, shared, simulator.reps, load, **chosen)
        self.fixed = ~np.isnan(self.batch.fixed)
        first = np.arange(1)
        spread = read_spread(self.batch.select(first), options["cov"], self._cluster(first), options["lags"])
        self.cov = spread.kind
        # Short chunks where each replication is slow, or where its data must be kept for a statistic.
        blocks = 1 if self.interval != "wald" else 4 if statistics else _BLOCKS_IN_CHUNK
        self.chunk_size = self.batch.program.layout.capacity * threads() * blocks

    def _load(self, which: Any, on_device: bool = False) -> dict[Any, np.ndarray]:
        if isinstance(which, slice):
            which = np.arange(*which.indices(self.simulator.reps))
        draw = self.simulator.draw_on_device if on_device else self.simulator.draw
        return draw(which) | self.simulator.design

    def _cluster(self, reps: np.ndarray) -> Any:
        cluster = self.options["cluster"]
        if not isinstance(cluster, str):
            return cluster
        if cluster not in {*self.simulator.design, *self.simulator.shapes}:
            raise ValueError(f"cluster= names {cluster!r}, which is no numeric column of the data.")
        return self._load(reps)[cluster]

    def run(self, reps: np.ndarray) -> Chunk:
        options, count = self.options, len(reps)
        how = {name: options[name] for name in ("starts", "cov", "lags")}
        design = self.simulator.design or None
        fits = fit_of(self.model, self.batch.select(reps), cluster=self._cluster(reps), shared=design, **how)
        if self.correction:
            fits = fits.correct_bias(self.correction).corrected
        flat = fits.flat
        chunk = {"status": flat.status, "loglik": flat.loglik, "culprits": flat.culprits}
        chunk |= {"estimates": flat.params, "se": flat.se}
        if options["keep_cov"]:
            chunk["cov"] = fits.cov
        if self.interval != "wald":
            more = options["interval_options"] or {}
            chunk["low"], chunk["high"] = fits.interval_ends(options["level"], self.interval, **more)
        if self.derived:
            found = [delta(fits, function) for function in self.derived.values()]
            chunk["estimates"] = _side_by_side([flat.params, *(each.value for each in found)], count)
            chunk["se"] = _side_by_side([flat.se, *(each.se for each in found)], count)
        if self.statistics:
            chunk |= self._statistics(fits, self.simulator.draw(reps))
        return chunk

    def _statistics(self, fits: Fit, columns: Mapping[Any, np.ndarray]) -> Chunk:
        chunk = {}
        for name, function in self.statistics.items():
            result = function(fits, as_drawn(copied(columns)))
            values = np.asarray(getattr(result, "pvalue", result))
            if values.shape != (len(fits),) or values.dtype.kind not in "biuf":
                raise ValueError(
                    f"statistics[{name!r}] gets a batch of fits and must return one number for each, but for "
                    f"{len(fits)} fits it returned {values.dtype} of shape {values.shape}."
                )
            chunk[STATISTIC + name] = values.astype(bool if values.dtype == bool else float)
            if hasattr(result, "pvalue"):
                chunk[IS_TEST + name] = np.ones(len(fits), bool)
        return chunk


@functools.lru_cache(32)
def _over_datasets(function: Callable[..., Any], trace: str | None) -> Once:
    """`trace` is a digest of what the function now computes, and serves only as a key."""

    def answer(own: Any, design: Any) -> Any:
        found = function(as_drawn(own | design))

        def is_array(x: Any) -> bool:
            return isinstance(x, list) or (isinstance(x, tuple) and x is not found)

        return jax.tree.map(jax.numpy.asarray, found, is_leaf=is_array)

    return Once(jax.vmap(answer, (0, None)))


def _compiled(function: Callable[..., Any], dataset: Mapping[Any, Any]) -> Once | None:
    """None if JAX cannot trace it."""
    trace = trace_digest(lambda data: function(as_drawn(data)), dataset)
    if trace is None:
        try:
            jax.eval_shape(lambda data: function(as_drawn(data)), dataset)
        except Exception:
            return None
    return _over_datasets(function, trace)


class ByFunction:
    """A user's `function(data)`, which returns estimates by name, or a pair of those and their errors.

    It is compiled if JAX can trace it, and otherwise called on one NumPy dataset after another.
    """

    def __init__(
        self, name: str, function: Callable[..., Any], model: Model, simulator: Simulator, derived: Functions
    ) -> None:
        self.name, self.model, self.simulator = name, model, simulator
        self.function = in_edition(function, read_code(function).exact)
        self.recipe = functools.partial(ByFunction, name, function, model, derived=derived)
        parameters = {key: part.declaration.shape for key, part in model.space.parts.items()}
        self._reader = AnswerReader(name, parameters)
        first = {name: x[0] for name, x in simulator.draw(np.arange(1)).items()} | simulator.design
        self._compiled = _compiled(self.function, first)
        self._own = self._reader.shapes(self._answers(np.arange(1 if self._compiled else simulator.reps)))
        more = derived_shapes(derived, self._own, strict=False)
        self.shapes, self.derived = self._own | more, {name: derived[name] for name in more}
        self.chunk_size = simulator.capacity * (threads() * _BLOCKS_IN_CHUNK if self._compiled else 1)
        # So that a mistake in the standard errors is met before a store is bound to it.
        self._reader.read(next(self._answers(np.arange(1))), self._own, self.shapes)

    def _answers(self, reps: np.ndarray) -> Iterator[Any]:
        simulator = self.simulator
        for some in np.split(reps, range(1, len(reps), simulator.capacity)):  # the first is often enough
            drawn = simulator.draw(some)
            for i in range(len(some)):
                own = {name: x[i] for name, x in drawn.items()}
                yield self.function(as_drawn(copied(own | simulator.design)))

    def _apply(self, reps: np.ndarray) -> Any:
        simulator, read = self.simulator, self._reader.read
        if self._compiled:
            padded = simulator.draw(np.resize(reps, simulator.capacity))
            answer = self._compiled(padded, simulator.design)
            answer = jax.tree.map(lambda x: np.asarray(x)[: len(reps)], answer)
            return read(answer, self._own, self.shapes, len(reps))
        each = [read(answer, self._own, self.shapes) for answer in self._answers(reps)]
        return tuple({name: np.array([one[k][name] for one in each]) for name in each[0][k]} for k in (0, 1))

    def run(self, reps: np.ndarray) -> Chunk:
        blocks = [reps[span] for span in spans(len(reps), self.simulator.capacity)]
        parts = on_every_core(self._apply, blocks) if self._compiled else [*map(self._apply, blocks)]
        own, errors = jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)
        values = own | {name: jax.vmap(function)(own) for name, function in self.derived.items()}
        count = len(reps)
        failed = ~np.isfinite(_side_by_side(own.values(), count)).all(1)
        return {
            "status": np.where(failed, Status.NO_CONVERGENCE, Status.CONVERGED).astype(np.int8),
            "estimates": _side_by_side((values[name] for name in self.shapes), count),
            "se": _side_by_side((errors[name] for name in self.shapes), count),
        }


Estimator = ByLikelihood | ByFunction
