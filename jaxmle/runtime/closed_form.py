"""Fits that need no search: a model's closed form, tested against its log-density on each dataset."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle.compiler.jaxprs import under_rules
from jaxmle.compiler.likelihood import Dataset
from jaxmle.compiler.machine import CPU_SWAPS, on_cpu
from jaxmle.model.declarations import Interval
from jaxmle.model.space import Space
from jaxmle.numerics.linalg import diagonal, invert_positive_definite, matvec
from jaxmle.runtime.findings import finding_type
from jaxmle.runtime.once import Once
from jaxmle.runtime.program import Program
from jaxmle.runtime.reading import explained
from jaxmle.solver.status import Status
from jaxmle.solver.tolerances import FLOAT64
from jaxmle.solver.verdict import patternless

_PROBE = 1e-2  # standard errors; values need a longer way than scores do
_TOLERANCE = 0.02  # of the fall over that distance
_ROUNDING = 2.0**-44  # relative
_BESIDE = 2.0**-40  # relative; far enough to be on one side of a kink or an edge
_COUPLING = 0.1  # as in the second pass, which withholds the errors of what is tied more closely to a kink


def _smooth_directions(space: Space, rough: np.ndarray) -> Any:
    """Columns that span the moves of the smooth elements. Every declared range is flat, so they are fixed."""
    directions, nothing = [], np.full(space.size, np.nan)
    free, held = space.free_start, space.held(nothing)
    for declaration, at, own in space.parts.values():
        if isinstance(declaration, Interval):
            directions += [np.eye(1, space.size, i)[0] for i in range(at.start, at.stop) if not rough[i]]
        else:
            moved = free + np.eye(space.free_size)[own][~held[own]]
            directions += list(space.constrain(np, moved, nothing) - space.constrain(np, free, nothing))
    return np.reshape(directions, (-1, space.size)).T


def _product(a: Any, b: Any) -> Array:
    return matvec(a[:, None], b.T)


def _is_parabola(loglik: Callable[[Array], Array], params: Array, cov: Array, smooth: Any) -> Any:
    """The log-likelihood, and whether it falls away on both sides of `params` as `cov` says."""
    mix = patternless(params.size) * smooth
    pull = jnp.where(smooth, mix / jnp.sqrt(diagonal(cov)), 0.0)
    direction = matvec(cov, pull)
    # The second term is lost in the first, unless the estimate's last digits matter, as near a pole.
    step = _PROBE * direction / jnp.sqrt((direction * pull).sum()) + _ROUNDING * np.abs(mix) * params
    centre, *sides = lax.map(loglik, params + np.array([[0.0], [1], [-1]]) * step)
    falls = (centre - jnp.stack(sides)) / (_PROBE**2 / 2)
    return centre, (jnp.abs(falls - 1) < _TOLERANCE).all()


class ClosedFormProgram(Program):
    """Evaluates a block's closed forms and their tests in one kernel, which has no solver in it."""

    def findings(self, count: int, load: Callable[[Any], Mapping[Hashable, np.ndarray]]) -> np.ndarray:
        """A finding for each dataset; NO_CONVERGENCE where the closed form is not to be believed."""
        findings = np.empty(count, finding_type(self.space.size))
        status = Status.NONSMOOTH if self._rough.any() else Status.CONVERGED
        kernel = self._kernel

        def fill(span: slice) -> None:
            some = findings[span]
            holds, some["loglik"], some["params"], some["cov"] = (
                np.asarray(x)[: len(some)] for x in kernel(len(some), self.stage(load(span), None))
            )
            some["status"], some["culprits"] = np.where(holds, status, Status.NO_CONVERGENCE), self._rough

        self.each_block(fill, count)
        return findings

    @functools.cached_property
    def _rough(self) -> np.ndarray:
        return self.reading.closed_form.rough(self.space)

    @functools.cached_property
    def _kernel(self) -> Once:
        return Once(
            self._per_block(lambda i, block: self._tested(self._pick(block, i)), self.layout.capacity)
        )

    def _tested(self, data: Dataset) -> tuple[Array, Array, Array, Array]:
        space, reading, rough = self.space, self.reading, self._rough
        assert reading.start is not None
        params, used = reading.start(data), data._replace(columns=data.columns[: reading.used])
        if reading.closed_form.cov is None:
            prepared = self.objective.prepare(used)
            holds, loglik, cov = self._by_hessian(lambda x: self.objective.expand(x, prepared), params)
        else:
            total, cov = functools.partial(reading.likelihood.total, data=used), self._stated_cov(params)
            loglik, holds = _is_parabola(under_rules(total, CPU_SWAPS if on_cpu() else {}), params, cov, True)
        # Infinite free coordinates mean an end of a range, and NaN a value outside it.
        holds &= jnp.isfinite(loglik + space.unconstrain(params, np.full(space.size, np.nan), jnp).sum())
        for column in data.columns:
            holds &= jnp.where(column != column, 1.0, 0.0).sum() == 0
        return holds, loglik, params, jnp.where(rough[:, None] | rough, jnp.nan, cov)

    def _stated_cov(self, params: Array) -> Array:
        size = self.space.size
        with explained("The closed form's cov", self.space.parts):
            cov = jnp.asarray(
                self.reading.closed_form.cov(self.space.unflatten(params), self.reading.n), float
            )
        if cov.size != size**2:
            raise ValueError(f"The closed form's cov must have shape ({size}, {size}), not {cov.shape}.")
        return cov.reshape(size, size)

    def _by_hessian(self, expand: Callable[[Array], Any], params: Array) -> tuple[Array, Array, Array]:
        """Whether `params` is a maximum; the log-likelihood; and the covariance, given the rough elements."""
        rough, basis = np.flatnonzero(self._rough), _smooth_directions(self.space, self._rough)
        axes = (np.arange(params.size) == rough[:, None]) * np.array([-1.0, 1])[:, None, None]  # side first
        near = axes.reshape(-1, params.size) * (_BESIDE * jnp.abs(params) + 1e-150)
        values, scores, hessians = lax.map(expand, params + jnp.concatenate([0 * params[None], near]))

        # Just beside the estimate in each rough element, the likelihood has ended or does not rise.
        walled = ~(values[1:] > -jnp.inf).reshape(2, -1)
        outward = (scores[1:].reshape(axes.shape) * axes).sum(-1)
        holds = (walled | (outward <= 0)).all() & ~(walled[::-1] & (walled | (outward == 0))).any()
        if not basis.size:
            return holds, values[0], jnp.zeros_like(hessians[0])

        slope, bends = matvec(basis.T, scores[0]), -_product(basis.T, hessians[0])
        information = _product(bends, basis)
        inverse, positive = invert_positive_definite(information)
        holds &= positive & ((slope * matvec(inverse, slope)).sum() < FLOAT64.decrement)
        holds &= (diagonal(inverse) * diagonal(information)).max() < FLOAT64.inflation
        cov = _product(_product(basis, inverse), basis.T)

        def loglik(x: Array) -> Array:
            return expand(x).value

        holds &= _is_parabola(loglik, params, cov, ~self._rough)[1]
        if len(rough):
            # The other errors stand only if a kink is located too sharply to move the other estimates.
            tie = jnp.stack([(bends[:, k] ** 2 / diagonal(information)).max() for k in rough])
            reach = jnp.sqrt(_COUPLING / (4 * len(rough) * tie))[:, None]
            far = lax.map(loglik, (params + jnp.where(axes != 0, axes * reach, 0.0)).reshape(near.shape))
            holds &= (walled.any(0) | ~(far.reshape(2, -1) >= values[0] - 0.5)).all()
        return holds, values[0], cov
