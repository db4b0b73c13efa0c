"""The solver for datasets so long that their rows are shared out among the cores."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle.compiler.likelihood import Dataset
from jaxmle.compiler.machine import one_kernel
from jaxmle.compiler.objective import Expansion, build_objective
from jaxmle.runtime.devices import element, on_every_core
from jaxmle.runtime.once import Once
from jaxmle.runtime.program import Program
from jaxmle.solver.loop import Iterate, advance

FEWEST_ROWS = 2**16
_CHUNK_ROWS = 520  # its columns stay in the cache, and with no power of two they do not evict each other
_CHUNKS_IN_PART = 32  # a part is one task for a thread
_PILOT_CHUNKS = 2  # of each part


class Parted(NamedTuple):
    whole: Dataset
    parts: list[tuple[int, Any]]  # how many chunks, and what `prepare` made of them


class ChunkedProgram(Program):
    """Takes one dataset at a time. The loop runs in Python, and each pass is a sum over parts.

    Parts depend on the number of rows alone, so the answer does not depend on the number of threads.
    """

    pilots = False  # its own pilot is believed only where it is certified

    def stage(self, columns: Mapping[Hashable, np.ndarray], weights: np.ndarray | None) -> Any:
        whole = Dataset(tuple(columns[name] for name in self.reading.columns), weights)
        data, rows = self._pick(whole, 0), _CHUNK_ROWS * _CHUNKS_IN_PART
        dtypes = [struct.dtype for struct in self.reading.columns.values()]
        present = 0 if data.weights is None else np.argmax(data.weights > 0)

        def prepare(first: int) -> tuple[int, Any]:
            count = min(rows, self.reading.n - first)
            part_weights = self._buffer("weights", (rows,), float)
            part_weights[:count] = 1 if data.weights is None else data.weights[first : first + rows]
            part_weights[count:] = 0
            part = []
            for i, column in enumerate(data.columns[: self.reading.used]):
                part.append(self._buffer(i, (rows, *column.shape[1:]), dtypes[i]))
                part[i][:count] = column[first : first + rows]
                part[i][part_weights == 0] = column[present]
            return math.ceil(count / _CHUNK_ROWS), jax.block_until_ready(
                self._prepare(Dataset(tuple(part), part_weights))
            )

        return Parted(whole, on_every_core(prepare, range(0, self.reading.n, rows)))

    def _typed(self, block: Parted) -> Dataset:
        structs = self.reading.columns.values()
        columns = (
            np.asarray(column, struct.dtype)
            for column, struct in zip(block.whole.columns, structs, strict=True)
        )
        return block.whole._replace(columns=tuple(columns))

    def starts(self, block: Any, count: int) -> np.ndarray:
        return super().starts(self._typed(block), count)

    def dataset(self, block: Any, i: int) -> Dataset:
        return super().dataset(self._typed(block), i)

    def solve(self, block: Any, jobs: np.ndarray, optimizer: Any = None) -> np.ndarray:
        if optimizer is not None:
            return super().solve(self._typed(block), jobs, optimizer)
        if jobs["pilot"].any():
            jobs["pilot"] = 0
            sample = block._replace(
                parts=[(min(chunks, _PILOT_CHUNKS), part) for chunks, part in block.parts]
            )
            pilot = self.solve(sample, jobs)
            jobs["free"] = np.where(pilot["certified"][:, None] == 1, pilot["free"], jobs["free"])
        requests = jobs.view(float).reshape(len(jobs), -1)
        return np.stack([self._solve_job(block, job) for job in requests]).view(self.point_type)[:, 0]

    def each_block(self, function: Callable[[slice], Any], count: int) -> list[Any]:
        return [function(slice(i, i + 1)) for i in range(count)]

    def _solve_job(self, block: Parted, job: np.ndarray) -> np.ndarray:
        # The first turn only sets out from the start, so it is given nothing to look at.
        iterate, total, first = self._blank, np.zeros(1 + self.space.size + self.space.size**2), True
        while True:
            iterate, params, point = self._turn(job, first, iterate, total)
            if iterate.monitor.done:
                return np.asarray(point)
            total, first = self._pass(np.asarray(params), block.parts), False

    def _pass(self, params: np.ndarray, parts: list[tuple[int, Any]]) -> Any:
        return sum(on_every_core(lambda part: np.asarray(self._expand(params, *part)), parts))

    @functools.cached_property
    def _blank(self) -> Iterate:
        shapes = jax.eval_shape(lambda job: self._problem(job).begin(), np.zeros(self.job_type.itemsize // 8))
        return jax.tree.map(lambda shape: np.zeros(shape.shape, shape.dtype), shapes)

    @functools.cached_property
    def _chunk_objective(self) -> Any:
        return build_objective(self.reading.likelihood, _CHUNK_ROWS, weighted=True, fast=True)

    @functools.cached_property
    def _prepare(self) -> Once:
        def prepare(part: Dataset) -> Any:
            chunks = jax.tree.map(lambda x: x.reshape(_CHUNKS_IN_PART, _CHUNK_ROWS, *x.shape[1:]), part)
            return lax.map(self._chunk_objective.prepare, chunks)

        return Once(one_kernel(prepare))

    @functools.cached_property
    def _expand(self) -> Once:
        def expand(params: Array, chunks: Array, prepared: Any) -> Array:
            def add(i: Array, total: Array) -> Array:
                expansion = self._chunk_objective.expand(
                    params, jax.tree.map(lambda x: element(x, i), prepared)
                )
                return total + jnp.concatenate([jnp.ravel(x) for x in expansion])

            return lax.fori_loop(0, chunks, add, jnp.zeros(1 + params.size + params.size**2))

        return Once(one_kernel(expand))

    @functools.cached_property
    def _turn(self) -> Once:
        def turn(job: Array, first: Array, iterate: Iterate, total: Array) -> tuple[Iterate, Array, Array]:
            problem, loglik = self._problem(job), Expansion.of_flat(total, self.space.size)
            advanced = advance(problem.newton, iterate, problem.loss(iterate.trial, loglik))
            iterate = jax.tree.map(
                lambda a, b: jnp.where(first, a, b).astype(b.dtype), problem.begin(), advanced
            )
            return iterate, problem.constrain(iterate.trial), problem.point(iterate)

        return Once(one_kernel(turn))
