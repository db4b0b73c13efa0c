"""The ends of profile-likelihood intervals, for all parameters and datasets of a block at once.

An end is where the signed root r = √(2 (ℓ̂ − ℓ_profile)) reaches z. On a scale that stretches the element's
range over the whole line, r is nearly linear in the distance from the estimate, so interpolation finds
the end in about three refits.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jaxmle.inference.anchors import finite_point
from jaxmle.inference.estimates import Estimates
from jaxmle.inference.geometry import mirrors, ranges, tangents
from jaxmle.inference.refits import HIGHER, holding, maximise, refits_at_once
from jaxmle.inference.source import Source, over_groups
from jaxmle.model.declarations import into_range, out_of_range
from jaxmle.runtime.group import Group
from jaxmle.solver.problem import LONGEST_LOG_STEP
from jaxmle.solver.status import Status

_TOLERANCE = 1e-4  # in r. A last interpolation gains two digits more.
_MOST_ROUNDS = 120
_MOST_FAILURES = 8
_FARTHEST_LOG = 60.0
_FARTHEST_REAL = 1e6  # first steps


class Ends(NamedTuple):
    ends: np.ndarray  # (datasets, size, 2)
    reached: np.ndarray  # the same, but on an open side the last value tried
    higher_loglik: np.ndarray  # NaN, unless the search came upon a higher maximum
    higher_params: np.ndarray


def _interpolated(distances: np.ndarray, roots: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The distance at which r = z, by a parabola through three points, or a line through the last two."""
    slopes = np.diff(distances) / np.diff(roots)
    linear = distances[:, 2] + slopes[:, 1] * (z - roots[:, 2])
    bend = np.diff(slopes)[:, 0] / (roots[:, 2] - roots[:, 0]) * (z - roots[:, 2]) * (z - roots[:, 1])
    return np.where(np.abs(bend) < np.abs(linear - distances[:, 2]), linear + bend, linear)


class _Search:
    """Each array has an entry for each lane: one side of one element of one dataset."""

    def __init__(
        self, group: Group, fit: Estimates, anchor: np.ndarray, element: np.ndarray, side: np.ndarray
    ) -> None:
        self.group, self.fit, self.element, self.side = group, fit, element, side
        own = (np.arange(len(group)), element)
        self.low, self.high = (end[own] for end in ranges(group.space, group.fixed))
        self.logarithmic = np.isfinite(self.low) | np.isfinite(self.high)
        self.origin = out_of_range(np, anchor[own], self.low, self.high)
        self.limit = out_of_range(np, fit.params[own], self.low, self.high)
        self.rough = (fit.status == Status.NONSMOOTH) & fit.culprits[own]

        # To first order the other parameters follow their regression on this one.
        every = np.arange(len(group))
        rate = (self.value(every, 1e-3 * self.logarithmic + 1.0 * ~self.logarithmic) - anchor[own]) / 1e-3
        rate = np.where(self.logarithmic, rate, side)
        error = fit.se[own] / np.abs(rate)
        regular = np.isfinite(error) & (error > 0)
        guessed = np.where(self.logarithmic | (self.origin == 0), 1, 0.1 * np.abs(self.origin))
        self.unit = np.where(regular, error, guessed)
        self.farthest = _FARTHEST_REAL * np.where(regular, self.unit, np.maximum(self.unit, 1))
        self.farthest[self.logarithmic] = _FARTHEST_LOG
        nudge = 1e-3 * np.where(self.logarithmic, np.minimum(self.unit, 1), self.unit)
        assert fit.cov is not None
        path = np.nan_to_num(fit.cov[own] / fit.se[own][:, None] ** 2) * (rate * nudge)[:, None]
        self.free, nudged = (self._free(every, point, point[own]) for point in (anchor, anchor + path))
        self.drift = np.nan_to_num((nudged - self.free) / nudge[:, None], posinf=0, neginf=0)

        # The last three points. Before there are any, the standard error gives the slope at 0.
        self.distances = np.where(
            regular[:, None], self.unit[:, None] * [np.nan, -1e-3, 0], [np.nan] * 2 + [0]
        )
        self.roots = np.tile([np.nan, -1e-3, 0], (len(group), 1))
        self.inside, self.inside_free = np.zeros(len(group)), self.free.copy()
        self.outside, self.outside_root = np.full((2, len(group)), np.inf)
        self.failures, self.stalled = np.zeros(len(group), int), np.zeros(len(group), bool)
        self.end = np.full(len(group), np.nan)
        self.best, self.best_params = np.array(fit.loglik), np.array(fit.params)

    def value(self, lanes: np.ndarray, distance: np.ndarray) -> np.ndarray:
        return into_range(
            np, self.origin[lanes] + self.side[lanes] * distance, self.low[lanes], self.high[lanes]
        )

    def _held(self, lanes: np.ndarray, values: np.ndarray) -> Group:
        return holding(self.group[lanes], self.element[lanes, None], values[:, None])

    def _free(self, lanes: np.ndarray, params: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self.group.space.unconstrain(params, self._held(lanes, values).fixed)

    def _next(self, lanes: np.ndarray, z: np.ndarray) -> np.ndarray:
        inside, outside, unit = self.inside[lanes], self.outside[lanes], self.unit[lanes]
        proposal = _interpolated(self.distances[lanes], self.roots[lanes], z)
        # A logarithm that leaps can land where the user's formula is noise.
        stride = np.where(
            self.logarithmic[lanes], np.maximum(LONGEST_LOG_STEP, inside / 4), z * unit + 3 * inside
        )
        stride /= 2.0 ** self.failures[lanes]
        outward = np.where(proposal > inside, np.minimum(proposal, inside + stride), inside + stride)
        at_wall = self.rough[lanes] & (inside == 0) & np.isinf(self.outside_root[lanes])
        middle = inside + (outside - inside) * np.where(at_wall, 1e-5, 0.5 / (1 + self.failures[lanes]))
        trusted = (proposal > inside) & (proposal < outside) & ~self.stalled[lanes]
        return np.where(np.isinf(outside), outward, np.where(trusted, proposal, middle))

    def _refit(self, lanes: np.ndarray, distance: np.ndarray) -> np.ndarray:
        """r at these distances. Keeps what the next refits start from."""
        group, step = self._held(lanes, self.value(lanes, distance)), distance - self.distances[lanes, 2]
        move = self.drift[lanes] * step[:, None]
        move = np.where(group.space.logarithmic, np.clip(move, -LONGEST_LOG_STEP, LONGEST_LOG_STEP), move)
        guess = np.where(self.stalled[lanes, None], self.inside_free[lanes], self.free[lanes] + move)
        loglik, params = maximise(group, guess, self.inside_free[lanes])
        higher = loglik > self.best[lanes]
        self.best[lanes[higher]], self.best_params[lanes[higher]] = loglik[higher], params[higher]
        root = np.sqrt(2 * np.maximum(self.fit.loglik[lanes] - loglik, 0))

        found = np.isfinite(root)
        lanes, free = lanes[found], group.space.unconstrain(params[found], group.fixed[found])
        free = np.where(np.isfinite(free), free, self.free[lanes])
        self.drift[lanes], self.free[lanes] = (free - self.free[lanes]) / step[found, None], free
        self.distances[lanes] = np.c_[self.distances[lanes, 1:], distance[found]]
        self.roots[lanes] = np.c_[self.roots[lanes, 1:], root[found]]
        return root

    def _levels_off(self, lanes: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Whether the deviance is settling, geometrically, far short of the cut-off."""
        deviance, distances = self.roots[lanes] ** 2, self.distances[lanes]
        (earlier, later), strides = np.abs(np.diff(deviance)).T, np.diff(distances)
        long = np.where(self.logarithmic[lanes], strides[:, 1] >= 1, strides[:, 1] >= distances[:, 1])
        fading = (later < 0.6 * earlier) & (earlier > 1e-8) & (later < 1e-3 * (z**2 - deviance[:, 2]))
        leaving_limit = np.isinf(self.limit[lanes]) & (deviance[:, 2] < 0.01)
        return long & fading & (distances[:, 0] >= 0) & ~leaving_limit

    def run(self, cutoff: np.ndarray) -> None:
        self.end[self.limit * self.side == np.inf] = np.inf
        lanes = np.flatnonzero(np.isnan(self.end) & np.isfinite(self.origin + cutoff + self.free.sum(-1)))
        for _ in range(_MOST_ROUNDS):
            if not len(lanes):
                break
            z, previous = cutoff[lanes], self.roots[lanes, 2]
            distance = self._next(lanes, z)
            root = self._refit(lanes, distance)
            within, beyond = root < z, root >= z
            self.inside[lanes[within]] = distance[within]
            self.inside_free[lanes[within]] = self.free[lanes[within]]
            self.outside[lanes[beyond]], self.outside_root[lanes[beyond]] = distance[beyond], root[beyond]
            self.failures[lanes] += np.isnan(root)
            inside, outside = self.inside[lanes], self.outside[lanes]
            self.stalled[lanes] = np.isfinite(outside) & ~(np.abs(root - z) < 0.6 * np.abs(previous - z))

            final = np.clip(_interpolated(self.distances[lanes], self.roots[lanes], z), inside, outside)
            end = np.where(
                np.abs(root - z) < _TOLERANCE, np.where(np.isfinite(final), final, distance), np.nan
            )
            width = 1e-9 * np.where(inside > 0, 100 * inside, np.minimum(self.unit[lanes], 1))
            end = np.where(np.isnan(end) & (outside - inside <= width), inside, end)
            is_open = (
                np.isinf(outside) & within & ((inside > self.farthest[lanes]) | self._levels_off(lanes, z))
            )
            self.end[lanes] = end = np.where(is_open, np.inf, end)
            going = (self.failures[lanes] < _MOST_FAILURES) & (
                self.best[lanes] < self.fit.loglik[lanes] + HIGHER
            )
            lanes = lanes[np.isnan(end) & going]


def _in_group(group: Group, fit: Estimates, wanted: np.ndarray, cutoff: np.ndarray) -> Ends:
    space, twin = group.space, mirrors(group.space)
    anchor, moves = group.params(finite_point(group, fit)), tangents(space, fit.fixed).any(-1)
    ends = np.repeat(np.where(moves | ~wanted, np.nan, fit.params)[..., None], 2, -1)
    reached, best, best_params = ends.copy(), np.array(fit.loglik), np.array(fit.params)
    searched = moves & (wanted | wanted[twin]) & (twin <= np.arange(space.size)) & fit.has_estimate[:, None]
    lanes, step = np.argwhere(np.repeat(searched[..., None], 2, -1)), refits_at_once(group)
    for first in range(0, len(lanes), step):
        dataset, element, side = lanes[first : first + step].T
        search = _Search(group[dataset], fit.take(dataset), anchor[dataset], element, 2 * side - 1)
        search.run(cutoff[dataset, element])
        every = np.arange(len(dataset))
        for place in (element, twin[element]):
            ends[dataset, place, side] = search.value(every, search.end)
            reached[dataset, place, side] = search.value(
                every, np.where(np.isinf(search.end), search.inside, search.end)
            )
        for lane in np.flatnonzero(search.best >= search.fit.loglik + HIGHER):
            if search.best[lane] > best[dataset[lane]]:
                best[dataset[lane]], best_params[dataset[lane]] = search.best[lane], search.best_params[lane]
    # A range with only an upper end is stretched back to front.
    low, high = ranges(space, group.fixed)
    flipped = (np.isinf(low) & np.isfinite(high))[..., None]
    ends, reached = (np.where(flipped, x[..., ::-1], x) for x in (ends, reached))
    higher = best > fit.loglik
    ends[higher] = np.nan
    return Ends(ends, reached, np.where(higher, best, np.nan), best_params)


def profile_ends(source: Source, wanted: np.ndarray, cutoff: np.ndarray) -> Ends:
    """For the elements in the mask `wanted`. `cutoff` is z, for each dataset and element."""
    parts = over_groups(
        source.batch, lambda span, group: _in_group(group, source.observed.take(span), wanted, cutoff[span])
    )
    return Ends(*map(np.concatenate, zip(*parts, strict=True)))
