"""The second pass: datasets that the first could not certify are rescued or diagnosed."""

from __future__ import annotations

import numpy as np

from jaxmle.runtime.findings import without_estimate
from jaxmle.runtime.group import Group
from jaxmle.runtime.second_pass.axes import scan_axes
from jaxmle.runtime.second_pass.diagnosis import MOST_FOR_VALUES_ALONE, diagnose
from jaxmle.runtime.second_pass.limits import settle
from jaxmle.runtime.second_pass.noise import noise_at, strayed, walked_back
from jaxmle.runtime.second_pass.search import search
from jaxmle.runtime.second_pass.starts import best_of, from_feasible_start, scattered
from jaxmle.runtime.second_pass.unbounded import has_broken_down
from jaxmle.solver.status import Status

_RESTARTS = 24
_RESTART_ROUNDS = 3
_SCAN_BYTES = 2**26
_MAY_BE_LOCAL = (Status.NOT_IDENTIFIED, Status.DIVERGED, Status.BOUNDARY, Status.NO_CONVERGENCE)


def resolve(group: Group, points: np.ndarray) -> np.ndarray:
    """A finding for each dataset, given the points at which the first pass left them."""
    findings, points = without_estimate(group.space, len(group), Status.INVALID), points.copy()
    for i in np.flatnonzero(~np.isfinite(points["loss"])):
        feasible = from_feasible_start(group[i : i + 1])
        if feasible is not None:
            points[i] = feasible
    valid = np.flatnonzero(np.isfinite(points["loss"]))
    points[valid] = walked_back(group[valid], points[valid], among=group.space.logarithmic)
    findings[valid], points[valid] = settle(group[valid], points[valid])
    stubborn = np.flatnonzero(findings["status"] == Status.NO_CONVERGENCE)
    points[stubborn] = walked_back(group[stubborn], points[stubborn], among=~group.space.logarithmic)
    searched = _search_rough(group, points, stubborn)
    for i in stubborn:
        findings[i] = _diagnose_with_restarts(group[i : i + 1], points[i], searched[i])
    return findings


def _search_rough(group: Group, points: np.ndarray, stubborn: np.ndarray) -> np.ndarray:
    """Move the points at kinks and edges to their maxima together, which is far quicker than one by one."""
    searched, size = np.zeros(len(group), bool), group.space.free_size
    at_once = max(1, _SCAN_BYTES // (800 * size**2))
    for first in range(0, len(stubborn) if size <= MOST_FOR_VALUES_ALONE else 0, at_once):
        some = stubborn[first : first + at_once]
        noise = noise_at(group[some], points[some])
        axes = scan_axes(group[some], points[some], noise)
        rough = axes.rough.any(-1) & ~has_broken_down(group[some], points[some], noise)
        if rough.any():
            some = some[rough]
            found, searched[some] = search(group[some], points[some], axes.reach[rough])
            points[some] = group[some].solve(found, 0)
    return searched


def _diagnose_with_restarts(group: Group, point: np.ndarray, searched: bool) -> np.ndarray:
    """A plateau, a saddle or a dead end may be only local: look elsewhere before reporting it."""
    finding, point = diagnose(group, point, searched)
    count = _RESTARTS if group.space.free_size <= MOST_FOR_VALUES_ALONE else 1
    for attempt in range(_RESTART_ROUNDS):
        if finding["status"] not in _MAY_BE_LOCAL:
            break
        starts = [scattered(group, centre, count + attempt) for centre in (group.start, point["free"][None])]
        rivals = group.solve(np.concatenate(starts, 1), 400)
        rivals["loss"][0, strayed(group[np.zeros(rivals.size, int)], rivals["free"][0]).any(-1)] = np.inf
        rival = best_of(rivals)
        gave_up = finding["status"] == Status.NO_CONVERGENCE
        margin = 1e-5 + 100 * noise_at(group, rival)[0]
        if rival["loss"][0] < (point["loss"] if gave_up else -finding["loglik"]) - margin:
            other, reached = diagnose(group, rival[0])
            if gave_up or other["status"] != Status.UNBOUNDED:
                finding, point = other, reached
        elif not gave_up:
            break
    return finding
