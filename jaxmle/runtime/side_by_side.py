"""Small fits on a CPU. The solver's own step costs them as much as a pass, so many take it at once."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from jaxmle.compiler.lanes import LANES, for_all_lanes, in_lanes
from jaxmle.compiler.likelihood import Dataset
from jaxmle.compiler.machine import one_kernel
from jaxmle.compiler.objective import Expansion, Objective
from jaxmle.model.space import Space
from jaxmle.runtime.devices import element, map_block
from jaxmle.runtime.once import Once
from jaxmle.solver.problem import Problem

MOST_JOBS = 64 * LANES
MOST_PARAMS = 3  # with more, LLVM no longer vectorises the step
MOST_READ = 400  # numbers in a pass; beyond this the pass is what costs, and the lanes overflow the cache


def suits(space: Space, objective: Objective) -> bool:
    """The size of a batch has no say in this, so that it changes no digit of a fit."""
    small = space.elementwise and space.size <= MOST_PARAMS and objective.reads <= MOST_READ
    return small and objective.side_by_side is not None


def _each_active(active: Array, function: Callable[[Any], list[Array]], stacks: Any) -> list[Array]:
    """`function` of each lane's share of the stacks. It gives numbers, which are 0 where a lane is idle."""
    closed = jax.make_jaxpr(lambda i: function(jax.tree.map(lambda x: element(x, i), stacks)))(0)
    idle = [jnp.zeros((), aval.dtype) for aval in closed.out_avals]

    def one(i: Array) -> list[Array]:
        return lax.cond(element(active, i) > 0, core.jaxpr_as_fun(closed), lambda _: idle, i)

    return map_block(one, jnp.int64(LANES), LANES)


class SideBySide:
    """From a count, that many jobs and a block to their points, which the thread's next call writes over."""

    def __init__(
        self,
        objective: Objective,
        problem: Callable[[Array], Problem],
        read: Callable[[Array, Dataset], tuple[Dataset, Array]],  # a job's dataset, and its count of NaN
        width: int,  # of a point
    ) -> None:
        self._objective, self._problem, self._read, self._width = objective, problem, read, width
        self._compiled, self._kept = Once(self._solve, donated=0), threading.local()

    def __call__(self, count: int, requests: np.ndarray, block: Dataset) -> Array:
        # Fresh memory would cost more than a small call's fits.
        spare = vars(self._kept).pop("points", None)
        if spare is None:
            spare = jax.device_put(np.zeros((MOST_JOBS, self._width)), may_alias=False)
        self._kept.points = self._compiled(spare, count, requests, block)
        return self._kept.points

    def _solve(self, points: Array, count: Array, requests: Array, block: Dataset) -> Array:
        def fill(group: Array, points: Array) -> Array:
            first = group * LANES
            active, jobs, prepared = one_kernel(self._take)(first, count, requests, block)
            found = in_lanes(partial(self._solve_one, prepared), active, jobs)
            rows = one_kernel(lambda packed: packed.reshape(-1, LANES).T)(found)
            return lax.dynamic_update_slice(points, rows, [first, 0], allow_negative_indices=False)

        return lax.fori_loop(0, lax.div(count + LANES - 1, LANES), fill, points)

    def _take(self, first: Array, count: Array, requests: Array, block: Dataset) -> tuple[Array, Array, Any]:
        def prepare(i: Array) -> tuple[float, Array, Any]:
            job = element(requests, first + i)
            data, nans = self._read(job, block)
            return 1.0, jnp.append(job, nans), self._objective.prepare(data)

        active, jobs, prepared = map_block(prepare, jnp.minimum(count - first, LANES), LANES)
        return active, jobs.T.ravel(), prepared

    def _pass(self, prepared: Any, active: Array, *params: Array) -> list[Array]:
        assert self._objective.side_by_side is not None
        elements = self._objective.side_by_side(params, prepared, partial(_each_active, active))
        return [jnp.broadcast_to(x, LANES) for x in elements]

    def _solve_one(self, prepared: Any, job: Array) -> Array:
        def expand(params: Array) -> Expansion:
            size = params.size
            flat = for_all_lanes(partial(one_kernel(self._pass), prepared), params, 1 + size + size**2)
            return Expansion.of_flat(flat, size)

        problem = self._problem(job[:-1])
        return problem.point(problem.solve(expand), job[-1])
