"""A model together with the distribution that generates its data."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxmle.inference.expectation import DRAWS, Expectation, expect
from jaxmle.inference.expectation_information import LogDensity, log_density
from jaxmle.inference.expectation_rules import Columns
from jaxmle.model.model import Distribution, Model
from jaxmle.model.space import Space
from jaxmle.runtime.simulation import read_design, rows_in, whole_number
from jaxmle.runtime.submission import require_model

_MOST_ELEMENTS = 2**26


def at_size(value: Any, n: int | None) -> Any:
    """`value(n)` if it is a function of the sample size, and otherwise `value`."""
    if not callable(value):
        return value

    try:
        inspect.signature(value).bind(n)
    except TypeError:
        return value  # refused by whoever reads it, with advice of their own
    return value(n)


@dataclass(frozen=True, eq=False)
class Population:
    model: Model
    q: Distribution
    truth: np.ndarray | None  # flat parameters, where q was given as a member of the model
    design: Columns
    n: int | None

    @classmethod
    def of(cls, model: Any, truth: Any, shared: Any = None, n: int | None = None) -> Population:
        """From a user's arguments. With n, each may be a function of it."""
        if n is not None:
            n = whole_number(n, "n")
            model, truth, shared = (at_size(value, n) for value in (model, truth, shared))
        require_model(model)
        design = read_design(shared)
        n = rows_in(design) if design and n is None else n
        if isinstance(truth, Distribution):
            return cls(model, truth, None, design, n)
        if not isinstance(truth, Mapping):
            raise TypeError(
                f"truth must be a dict of parameters or a Distribution, not {type(truth).__name__}."
            )
        flat = model.space.read_all(truth, "truth")
        return cls(model, model.at(truth), flat, design, n)

    @property
    def whole(self) -> bool:
        """Whether the log-density takes a whole dataset, not a row."""
        return self.model.log_prob is None

    @property
    def rows_each(self) -> int:
        """The number of rows that one value of the log-density is about."""
        return self.n if self.whole and self.n else 1

    @property
    def has_room_for_information(self) -> bool:
        """Whether the information matrices of a design's rows can all be held at once."""
        return max(self.n if self.n and self.design else 1, 64) * self.model.space.size**2 <= _MOST_ELEMENTS

    @property
    def log_density(self) -> LogDensity:
        return log_density(self.model)

    def expect(
        self, function: Callable[..., Any], *args: Any, draws: int = DRAWS, seed: int = 0
    ) -> Expectation:
        shared = self.design or None
        return expect(
            self.q, function, *args, shared=shared, n=self.n, whole=self.whole, draws=draws, seed=seed
        )


def directions(space: Space, fixed: np.ndarray) -> np.ndarray:
    """A basis (size, free) of the ways in which the flat parameters can move.

    Every constraint is affine on the natural scale (a sum of 1, symmetry), so one basis serves all points.
    """
    moving = np.flatnonzero(~space.held(fixed))
    if space.elementwise:
        return np.eye(space.size)[:, moving]
    steps = np.r_[np.zeros((1, space.free_size)), 1e-3 * np.eye(space.free_size)[moving]]
    points = space.constrain(np, steps, np.broadcast_to(fixed, (len(steps), space.size)))
    return 1e3 * (points[1:] - points[0]).T


def inverse_along(basis: np.ndarray, information: np.ndarray) -> np.ndarray:
    """The inverse of an information matrix within these directions; NaN unless it is positive definite."""
    used = basis.any(1)
    reduced = basis[used].T @ information[np.ix_(used, used)] @ basis[used]
    if np.isfinite(reduced).all() and (np.diag(reduced) > 0).all():
        scale = np.outer(*[np.sqrt(np.diag(reduced))] * 2)
        if np.linalg.eigvalsh(reduced / scale).min(initial=1) > 1e-11:
            return basis @ (np.linalg.inv(reduced / scale) / scale) @ basis.T
    return np.full(information.shape, np.nan)


def admissible(space: Space, flats: np.ndarray) -> np.ndarray:
    """These points as parameters: a simplex is rescaled, and what lies outside its range becomes NaN."""
    nothing = np.full(flats.shape, np.nan)
    free = space.unconstrain(flats, nothing)
    inside = np.isfinite(free).all(-1, keepdims=True)
    mapped = flats if space.elementwise else space.constrain(np, np.where(inside, free, 0), nothing)
    return np.where(inside, mapped, np.nan)


def read_sizes(n: Any) -> list[int]:
    sizes = [whole_number(size, "n") for size in (n if np.ndim(n) else [n])]
    if not sizes or len(set(sizes)) < len(sizes):
        raise ValueError(f"n must be a sample size or a list of different ones, not {n}.")
    return sizes


def read_eps(eps: Any) -> float:
    if not isinstance(eps, numbers.Real) or not 0 < float(eps) < np.inf:
        raise ValueError(f"eps must be a distance above 0, not {eps!r}.")
    return float(eps)


def log_log_slope(sizes: Any, values: Any, errors: Any) -> tuple[float, float]:
    """The exponent in value ∝ n^slope from independent estimates, and its error, widened by any misfit."""
    sizes, values, errors = (np.asarray(x, float) for x in (sizes, values, errors))
    usable = np.isfinite(values) & (values > 0) & (errors > 0)
    if usable.sum() < 2:
        return np.nan, np.nan
    x, y, weights = np.log(sizes[usable]), np.log(values[usable]), (values / errors)[usable] ** 2
    x, y = (z - np.average(z, weights=weights) for z in (x, y))
    slope = (weights * x) @ y / (weights @ x**2)
    misfit = weights @ (y - slope * x) ** 2 / max(len(x) - 2, 1)
    return float(slope), float(np.sqrt(max(misfit, 1) / (weights @ x**2)))
