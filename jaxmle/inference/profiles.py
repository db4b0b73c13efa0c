"""Profile likelihoods: intervals, curves in one parameter, and surfaces in two."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmle.inference.anchors import finite_point
from jaxmle.inference.estimates import Estimates, FitWarning, normal_quantile
from jaxmle.inference.geometry import admitted, elements_named, generalized_inverse, mirrors, tangents
from jaxmle.inference.profile_ends import profile_ends
from jaxmle.inference.refits import HIGHER, holding, maximise, refits_at_once
from jaxmle.inference.source import Source, over_groups, source_of
from jaxmle.report.profile_plots import Surface, profile_contours, profile_curve
from jaxmle.report.tables import ShownAsTable, Table, number
from jaxmle.runtime.devices import require_memory
from jaxmle.runtime.group import Group
from jaxmle.runtime.simulation import whole_number

if TYPE_CHECKING:
    from jaxmle.inference.result import Fit

_GRID_REACH = 3.5  # in the signed root: beyond the 99% contour of two parameters


def _widening(fit: Fit, source: Source) -> np.ndarray:
    """In a wrong model, the signed root's spread is the sandwich's error over the model's (Kent 1982)."""
    observed = source.observed.se
    if not source.spread.robust:
        return np.ones(observed.shape)
    with np.errstate(all="ignore"):
        return np.where(observed == 0, 1, fit.flat.se / observed)


def _warn_of_higher(fit: Fit, loglik: float, params: np.ndarray) -> None:
    place = ", ".join(f"{name} = {value:.6g}" for name, value in zip(fit.names[:12], params, strict=False))
    warnings.warn(
        f"Profiling found a log-likelihood of {loglik:.6f}, above the fit's {fit.loglik:.6f}, at {place}. "
        "The fit is only a local maximum, so it has no profile interval. Fit from there, or with starts=.",
        FitWarning,
        stacklevel=4,
    )


def profile_intervals(
    fit: Fit, level: float, parameters: str | Sequence[str] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    source, wanted = source_of(fit), elements_named(fit.model.space, parameters)
    found = profile_ends(source, wanted, normal_quantile(level) * _widening(fit, source))
    if not fit.is_batch and np.isfinite(found.higher_loglik[0]):
        _warn_of_higher(fit, found.higher_loglik[0], found.higher_params[0])
    ends = fit.like(found.ends)
    return ends[..., 0], ends[..., 1]


@dataclass(frozen=True, eq=False, repr=False)
class Profile(ShownAsTable):
    """The highest log-likelihood with one or two elements held on a grid. A batch has a leading axis."""

    names: tuple[str, ...]
    values: tuple[np.ndarray, ...]  # the grid's axes
    loglik: np.ndarray  # -inf where the data are impossible, NaN where no maximum was found
    params: dict[str, np.ndarray]  # where it is reached
    estimate: np.ndarray
    maximum: Any  # the fit's log-likelihood
    widening: Any  # of a curve's cut-off on the scale of the signed root: 1, but for a sandwich

    @property
    def deviance(self) -> np.ndarray:
        """2 (ℓ̂ − ℓ_profile). Negative values show that the fit is not the highest maximum."""
        return 2 * (np.reshape(self.maximum, np.shape(self.maximum) + (1,) * len(self.names)) - self.loglik)

    def plot(self, levels: float | Sequence[float] | None = None, ax: Any = None) -> Any:
        """The deviance with its cut-offs, or two elements' confidence regions. Returns the figure."""
        if np.ndim(self.maximum):
            raise TypeError("Plot one dataset's profile: fits[i].profile(...).plot().")
        curve = len(self.names) == 1
        chosen = np.unique(levels if levels is not None else [0.95] if curve else [0.5, 0.9, 0.95, 0.99])
        quantiles = np.array([normal_quantile(level) for level in chosen])
        cutoffs = (self.widening * quantiles) ** 2 if curve else -2 * np.log1p(-chosen)
        draw = profile_curve if curve else profile_contours
        by_level = dict(zip(chosen, cutoffs, strict=True))
        return draw(Surface(self.names, self.values, self.deviance, self.estimate, by_level), ax)

    def _table(self) -> Table:
        title = f"Profile likelihood of {' and '.join(self.names)}"
        if np.ndim(self.maximum):
            return Table(
                f"{title} in {len(self.maximum):,} datasets", ["grid"], [[str(self.loglik.shape[1:])]]
            )
        columns = [*np.meshgrid(*self.values, indexing="ij"), self.loglik, self.deviance]
        rows = [[*map(number, row)] for row in zip(*map(np.ravel, columns), strict=True)]
        return Table(title, [*self.names, "log-likelihood", "deviance"], rows, labels=0)


def _on_grid(group: Group, fit: Estimates, elements: np.ndarray, grid: np.ndarray) -> tuple[Any, Any]:
    """`grid` has the shape (datasets, *axes, elements)."""
    space, shape, anchor = group.space, grid.shape[:-1], group.params(finite_point(group, fit))
    dataset, values = np.indices(shape)[0].ravel(), grid.reshape(-1, len(elements))
    cov = np.nan_to_num(np.asarray(fit.cov)[..., elements])
    regression = cov @ generalized_inverse(cov[:, elements])[0]
    offsets = grid.reshape(len(group), -1, len(elements)) - anchor[:, None, elements]
    predicted = (anchor[:, None] + offsets @ regression.mT).reshape(-1, space.size)
    nodes = holding(group[dataset], elements[None], values)
    near = space.unconstrain(
        anchor[dataset], holding(group[dataset], elements[None], anchor[:, elements][dataset]).fixed
    )
    usable = np.isfinite(near).all(-1) & np.isfinite(values).all(-1)
    possible = np.flatnonzero(usable & admitted(space, nodes.fixed))
    loglik, params = np.where(usable, -np.inf, np.nan), np.full(predicted.shape, np.nan)
    parts = np.split(possible, range(refits_at_once(group), len(possible), refits_at_once(group)))
    for some in parts if len(possible) else ():
        guess = space.unconstrain(predicted[some], nodes.fixed[some])
        loglik[some], params[some] = maximise(nodes[some], guess, near[some])

    # A long leap can end on a lower ridge than the one that a neighbour has found.
    places = np.arange(len(loglik)).reshape(shape)
    for axis, shift in np.ndindex(len(elements), 2):
        steps = np.clip(np.arange(shape[1 + axis]) + 2 * shift - 1, 0, shape[1 + axis] - 1)
        neighbour = places.take(steps, 1 + axis).ravel()
        for some in parts if len(possible) else ():
            start = space.unconstrain(params[neighbour[some]], nodes.fixed[neighbour[some]])
            points = nodes[some].solve(np.where(np.isfinite(start), start, near[some]))
            better = (points["certified"] == 1) & ~(-points["loss"] < loglik[some] + 1e-7)
            loglik[some[better]], params[some[better]] = -points["loss"][better], points["params"][better]
    return loglik.reshape(shape), params.reshape(*shape, -1)


def _axis(ends: np.ndarray, reached: np.ndarray, points: int) -> np.ndarray:
    """Even steps, or growing ones towards a side that is open to infinity."""
    low, high, shares = reached[:, :1], reached[:, 1:], np.linspace(0, 1, points)
    unit = np.minimum(np.abs(low), np.abs(high))
    with np.errstate(all="ignore"):
        growing = unit * np.sinh(np.arcsinh(low / unit) * (1 - shares) + np.arcsinh(high / unit) * shares)
    is_open = np.isinf(ends).any(-1, keepdims=True) & (unit > 0)
    return np.where(is_open, growing, low * (1 - shares) + high * shares)


def _chosen_elements(fit: Fit, names: Sequence[str]) -> np.ndarray:
    space = fit.model.space
    masks = [elements_named(space, name) for name in names]
    if len(names) not in (1, 2) or any(mask.sum() != 1 for mask in masks):
        raise ValueError(f"Name one or two single elements to profile, such as {fit.names[0]!r}.")
    elements = np.argmax(masks, -1)
    if len(names) == 2 and elements[0] in (elements[1], mirrors(space)[elements[1]]):
        raise ValueError(f"{names[0]!r} and {names[1]!r} are the same parameter.")
    for element in elements:
        if not tangents(space, np.atleast_2d(fit.flat.fixed)[0])[element].any():
            raise ValueError(f"{fit.names[element]!r} is fixed in this fit, so it has no profile.")
    return elements


def profile(fit: Fit, *names: str, values: Any = None, points: int | None = None) -> Profile:
    """The profile likelihood of one element, or of two jointly.

    Args:
        values: where to hold the element, or a pair of such arrays. By default, a grid over all
            that is plausible.
        points: how many values each default axis has.
    """
    source, space, elements = source_of(fit), fit.model.space, _chosen_elements(fit, names)
    widening = _widening(fit, source)
    if len(elements) == 2 and source.spread.robust:
        raise ValueError("Joint profile regions assume that the model is right: fit with the default cov=.")
    if values is None:
        points = whole_number((61 if len(names) == 1 else 31) if points is None else points, "points", 2)
        reach = _GRID_REACH * np.nan_to_num(widening, nan=1)
        found = profile_ends(source, elements_named(space, names), reach)
        axes = [_axis(found.ends[:, element], found.reached[:, element], points) for element in elements]
    else:
        given = [np.asarray(axis, float) for axis in ([values] if len(names) == 1 else values)]
        if len(given) != len(names) or any(
            x.ndim != 1 or not x.size or not np.isfinite(x).all() for x in given
        ):
            raise ValueError("values= must be a vector of finite numbers, or a pair of them for two names.")
        axes = [np.broadcast_to(axis, (source.count, len(axis))) for axis in given]
    nodes = source.count * int(np.prod([axis.shape[1] for axis in axes]))
    require_memory(80 * nodes * space.size, f"A profile at {nodes:,} points")
    grid = np.stack(
        np.broadcast_arrays(axes[0][:, :, None], axes[1][:, None]) if len(axes) == 2 else axes, -1
    )
    parts = over_groups(
        source.batch, lambda span, group: _on_grid(group, source.observed.take(span), elements, grid[span])
    )
    loglik, params = (fit.like(np.concatenate(part)) for part in zip(*parts, strict=True))
    if not fit.is_batch and (loglik > fit.loglik + HIGHER).any():
        _warn_of_higher(fit, np.nanmax(loglik), params.reshape(-1, space.size)[np.nanargmax(loglik)])
    return Profile(
        tuple(fit.names[element] for element in elements),
        tuple(map(fit.like, axes)),
        loglik,
        space.unflatten(params),
        fit.flat.params[..., elements],
        fit.loglik,
        fit.like(widening[:, elements[0]]),
    )
