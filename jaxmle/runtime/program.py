"""The compiled solver for one model and one shape of data."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxmle.compiler.gram import picked
from jaxmle.compiler.lanes import LANES
from jaxmle.compiler.likelihood import Dataset
from jaxmle.compiler.machine import on_cpu, one_kernel
from jaxmle.compiler.objective import Objective, autodiff, build_objective, value_and_gradient
from jaxmle.model.space import Space
from jaxmle.runtime import side_by_side
from jaxmle.runtime.blas import load_lapack_for
from jaxmle.runtime.devices import aligned_empty, element, in_sequence, map_block, on_every_core, spans
from jaxmle.runtime.once import TRACING, Once
from jaxmle.runtime.reading import Reading
from jaxmle.runtime.windows import Window, in_place
from jaxmle.solver.loop import Iterate
from jaxmle.solver.problem import Problem, job_type, point_type
from jaxmle.solver.tolerances import FLOAT32, FLOAT64
from jaxmle.solver.verdict import patternless

_STRIDE = 7  # a pilot takes one row in so many
_FEWEST_SAMPLED = 128  # below this, a pass costs little more than the solver's own step
_USUAL_STEPS = 12
_SET_ASIDE = 32  # on an accelerator, a call for the slow jobs has this many times fewer places
_FEWEST_AT_ONCE = 16
_ANSWER_BYTES = 2**18  # a call clears this much, however few jobs it has


class Layout(NamedTuple):
    """Which arrays have an axis of datasets, and how long it is in a block."""

    shared: frozenset[Hashable]
    weights: int  # 0 for none, 1 if all datasets have the same, 2 if each has its own
    capacity: int
    float32: bool = False  # for the work on rows


class Program:
    """Solves jobs on a block of datasets. The first pass and all of the second run through one compile."""

    def __init__(self, space: Space, reading: Reading, layout: Layout) -> None:
        self.space, self.reading, self.layout = space, reading, layout
        self.job_type, self.point_type = job_type(space), point_type(space)
        self.most_jobs = layout.capacity
        if in_sequence():
            self.most_jobs = max(1, min(_ANSWER_BYTES // self.point_type.itemsize, 1024))
        self._own = Dataset(tuple(name not in layout.shared for name in reading.columns), layout.weights == 2)
        self.within = FLOAT32 if layout.float32 else FLOAT64
        start = reading.start
        self._starts = start and Once(
            self._per_block(lambda i, block: start(self._pick(block, i)), layout.capacity)
        )
        self._buffers = threading.local()
        load_lapack_for(reading.likelihood, space.free_size)
        self._solver = functools.lru_cache(8)(self._compile)

    def _objective(self, rows: int) -> Objective:
        dtype = np.dtype(np.float32 if self.layout.float32 else float)
        return build_objective(self.reading.likelihood, rows, self.layout.weights > 0, on_cpu(), dtype)

    @functools.cached_property
    def objective(self) -> Objective:
        return self._objective(self.reading.n)

    @functools.cached_property
    def pilots(self) -> bool:
        """Whether a job may take its early steps on a sample of the rows."""
        many = self.reading.n >= _STRIDE * max(_FEWEST_SAMPLED, 16 * self.space.free_size)
        return in_sequence() and self.reading.likelihood.by_row and many and self.objective.reads > 0

    @functools.cached_property
    def in_lanes(self) -> bool:
        with TRACING:
            return in_sequence() and side_by_side.suits(self.space, self.objective)

    def stage(self, columns: Mapping[Hashable, np.ndarray], weights: np.ndarray | None) -> Dataset:
        """Put a block's datasets where the solver reads them, in place of this thread's previous block."""

        def staged(key: Any, values: np.ndarray, dtype: Any, own: bool) -> Any:
            length = self.layout.capacity * math.prod(values.shape[1:]) if own else values.size
            if isinstance(values, jax.Array):  # drawn on the card
                return Window(
                    jnp.pad(values.astype(dtype).ravel(), (0, length - values.size)), 0, values.shape[1:]
                )
            window = in_place(values, dtype, length) if own else None
            if window is None:
                window = Window(self._buffer(key, (length,), dtype), 0, values.shape[1:])
                window.flat[: values.size].reshape(values.shape)[:] = values
            return window if own else window.flat.reshape(values.shape)

        block = Dataset(
            tuple(
                staged(i, columns[name], struct.dtype, self._own.columns[i])
                for i, (name, struct) in enumerate(self.reading.columns.items())
            ),
            None if weights is None else staged("weights", weights, float, self._own.weights),
        )
        return block if on_cpu() else jax.device_put(block)

    def starts(self, block: Dataset, count: int) -> np.ndarray:
        assert self._starts is not None
        return np.asarray(self._starts(count, block))[:count]

    def solve(self, block: Dataset, jobs: np.ndarray, optimizer: Any = None) -> np.ndarray:
        """The point at which each job ends: by Newton's method, after `optimizer` if there is one."""
        if optimizer is None and self.in_lanes:
            few, small_call, large_call = LANES, side_by_side.MOST_JOBS, side_by_side.MOST_JOBS
        elif in_sequence():
            return self._in_calls(block, jobs, optimizer, self.most_jobs)
        else:
            few = min(max(self.most_jobs // _SET_ASIDE, _FEWEST_AT_ONCE), self.most_jobs)
            small_call, large_call = few, self.most_jobs
        if len(jobs) <= few or optimizer is not None:
            return self._in_calls(block, jobs, optimizer, small_call if len(jobs) <= few else large_call)
        # Jobs that run at once wait for the slowest. So the slow ones are set aside, to start again together.
        hurried = jobs.view(float).copy().view(self.job_type)  # NumPy copies records field by field
        hurried["steps"] = np.minimum(jobs["steps"], _USUAL_STEPS)
        points = self._in_calls(block, hurried, None, large_call)
        slow = np.flatnonzero(points["steps"] > _USUAL_STEPS)
        slow = slow[(jobs["steps"][slow] > _USUAL_STEPS) & (points["certified"][slow] == 0)]
        if len(slow):
            at_once = small_call if len(slow) <= 4 * few else large_call
            points[slow] = self._in_calls(block, jobs[slow], None, at_once)
        return points

    def _in_calls(self, block: Dataset, jobs: np.ndarray, optimizer: Any, at_once: int) -> np.ndarray:
        solver, points = self._solver(optimizer, at_once), np.empty(len(jobs), self.point_type)
        requests = self._buffer(("jobs", at_once), (at_once, self.job_type.itemsize // 8), float)
        for first in range(0, len(jobs), at_once):
            some = jobs[first : first + at_once]
            requests[: len(some)] = some.view(float).reshape(len(some), -1)
            answers = np.asarray(solver(len(some), requests, block))
            points.view(float).reshape(len(jobs), -1)[first : first + len(some)] = answers[: len(some)]
        return points

    def each_block(self, function: Callable[[slice], Any], count: int) -> list[Any]:
        """`function` on each block of a batch of `count` datasets, with every core busy."""
        # A window onto the user's array begins a little before its first dataset, so one place stays free.
        return on_every_core(function, spans(count, max(self.layout.capacity - in_sequence(), 1)))

    def dataset(self, block: Dataset, i: int) -> Dataset:
        """One dataset of a staged block, as the likelihood takes it."""
        data = self._pick(block, i)
        return data._replace(columns=data.columns[: self.reading.used])

    @functools.cached_property
    def in_basis(self) -> Callable[..., Any]:
        """The loss's expansion in z at `free + basis @ z`, by plain autodiff along the basis.

        Where the basis nearly whitens the Hessian, this keeps the digits that forming it first would lose.
        """
        likelihood = self.reading.likelihood

        def expand(free: Array, basis: Array, fixed: Array, data: Dataset) -> Any:
            def loss(z: Array) -> Array:
                return -likelihood.total(self.space.constrain(jnp, free + basis @ z, fixed), data)

            return autodiff(likelihood, loss, 0 * free, self.reading.n)

        return Once(expand)

    @functools.cached_property
    def contributions(self) -> Callable[..., Any]:
        return jax.jit(self.reading.likelihood.contributions)

    def _buffer(self, key: Any, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """The calling thread's own. Kept between calls, since fresh memory is slow to touch."""
        buffers = vars(self._buffers)
        if key not in buffers:
            buffers[key] = aligned_empty(shape, dtype)
        return buffers[key]

    def _pick(self, block: Dataset, i: Any) -> Dataset:
        columns = tuple(c[i] if own else c for c, own in zip(block.columns, self._own.columns, strict=True))
        return Dataset(columns, block.weights[i] if self._own.weights else block.weights)

    def _per_block(self, function: Callable[..., Any], capacity: int) -> Callable[..., Any]:
        def over_block(count: Array, *args: Any) -> Any:
            return map_block(lambda i: function(i, *args), count, capacity)

        return one_kernel(over_block) if on_cpu() else over_block

    def _problem(self, job: Array) -> Problem:
        return Problem(self.space, job, not self.reading.likelihood.has_own_derivatives, self.within)

    def _compile(self, optimizer: optax.GradientTransformation | None, at_once: int) -> Callable[..., Array]:
        if optimizer is None and self.in_lanes:
            width = self.point_type.itemsize // 8
            return side_by_side.SideBySide(self.objective, self._problem, self._read, width)
        solve_one = self._solve_one if optimizer is None else functools.partial(self._descend, optimizer)

        def solve_job(i: Array, requests: Array, block: Dataset) -> Array:
            job = element(requests, i)
            problem, (data, nans) = self._problem(job), self._read(job, block)
            return problem.point(solve_one(problem, data), nans)

        return Once(self._per_block(solve_job, at_once))

    def _read(self, job: Array, block: Dataset) -> tuple[Dataset, Array]:
        """A job's dataset, and how many NaN it holds."""
        data = self._pick(block, self._problem(job).job["dataset"].astype(int))
        nans: Any = sum(jnp.where(jnp.isnan(x.ravel()), 1.0, 0.0).sum() for x in data.columns)
        return data._replace(columns=data.columns[: self.reading.used]), nans

    def _solve_one(self, problem: Problem, data: Dataset) -> Iterate:
        if not self.pilots:
            return problem.solve(self.objective.on(data))
        # One row of each run, at a place that follows no period that the data might have.
        runs = self.reading.n // _STRIDE
        rows = _STRIDE * np.arange(runs) + (_STRIDE * (np.abs(patternless(runs)) - 1)).astype(int)
        sample = jax.tree.map(lambda x: picked(x, rows), data)
        return problem.solve(self.objective.on(data), None, self._objective(runs).on(sample))

    def _descend(self, optimizer: optax.GradientTransformation, problem: Problem, data: Dataset) -> Iterate:
        likelihood = self.reading.likelihood
        loglik = functools.partial(likelihood.total, data=data)
        end = problem.descend(optimizer, loglik, functools.partial(value_and_gradient, likelihood))
        return problem.solve(self.objective.on(data), end)
