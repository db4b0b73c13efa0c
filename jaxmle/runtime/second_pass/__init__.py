"""The second pass: datasets that the first could not certify are rescued or diagnosed."""

from __future__ import annotations

import numpy as np

from jaxmle.runtime.findings import without_estimate
from jaxmle.runtime.group import Group
from jaxmle.runtime.second_pass.diagnosis import MOST_FOR_VALUES_ALONE, at_a_glance, diagnose, unresolved
from jaxmle.runtime.second_pass.limits import before_the_hessian_failed
from jaxmle.runtime.second_pass.noise import noise_at, strayed, walked_back
from jaxmle.runtime.second_pass.starts import best_of, from_feasible_starts, off_the_switch, scattered
from jaxmle.solver.status import Status

_RESTARTS = 24
_RESTART_ROUNDS = 3
_WORKING_BYTES = 2**26
_LAST_LOGARITHM = 340  # its square underflows
_MAY_BE_LOCAL = (Status.NOT_IDENTIFIED, Status.DIVERGED, Status.BOUNDARY, Status.NO_CONVERGENCE)


def resolve(group: Group, points: np.ndarray) -> np.ndarray:
    """A finding for each dataset, given the points at which the first pass left them."""
    points, outside = points.copy(), ~np.isfinite(points["loss"])
    if outside.any():
        points[outside] = from_feasible_starts(group[outside], points[outside], thorough=False)
    findings = _from_points(group, points)
    # The first way into the support may have led to a pole or a plateau, where another leads to a maximum.
    for some in _in_parts(group, outside & (findings["status"] > Status.NONSMOOTH)):
        others = from_feasible_starts(group[some], points[some], thorough=True)
        again = (others["certified"] == 1) | (findings["status"][some] >= Status.NO_CONVERGENCE)
        findings[some[again]] = _from_points(group[some[again]], others[again])
    return findings


def _from_points(group: Group, points: np.ndarray) -> np.ndarray:
    findings, points = without_estimate(group.space, len(group)), off_the_switch(group, points)
    findings["status"][~np.isfinite(points["loss"])] = Status.INVALID
    first = points.copy()
    if (left := unresolved(findings)).any():
        points[left] = walked_back(group[left], points[left], among=group.space.logarithmic)
        findings[left], points[left] = at_a_glance(group[left], points[left])
    for some in _in_parts(group, unresolved(findings)):
        stubborn = walked_back(group[some], points[some], among=~group.space.logarithmic)
        findings[some] = _diagnose_with_restarts(group[some], stubborn)
    if len(some := np.flatnonzero(np.isin(findings["status"], (Status.NO_CONVERGENCE, Status.UNBOUNDED)))):
        limits = before_the_hessian_failed(group[some], first[some])
        findings[some] = np.where(unresolved(limits), findings[some], limits)
    # Where a logarithm has run until the numbers gave out, what looks like an edge or a plateau is neither.
    free = np.abs(group.space.unconstrain(findings["params"], group.fixed))
    spent = (group.space.logarithmic & np.isfinite(free) & (free > _LAST_LOGARITHM)).any(-1)
    spent &= np.isin(findings["status"], (Status.NONSMOOTH, Status.NOT_IDENTIFIED))
    findings[spent] = without_estimate(group.space, 1)
    return findings


def _in_parts(group: Group, which: np.ndarray) -> list[np.ndarray]:
    """Those datasets, few enough at a time that each can have some hundreds of points."""
    indices, at_once = (
        np.flatnonzero(which),
        max(1, _WORKING_BYTES // (200 * group.program.point_type.itemsize)),
    )
    return [indices[first : first + at_once] for first in range(0, len(indices), at_once)]


def _diagnose_with_restarts(group: Group, points: np.ndarray) -> np.ndarray:
    """A plateau, a saddle or a dead end may be only local: look elsewhere before reporting it."""
    (findings, points), active = diagnose(group, points), np.arange(len(group))
    count = _RESTARTS if group.space.free_size <= MOST_FOR_VALUES_ALONE else 1
    for attempt in range(_RESTART_ROUNDS):
        if not len(active := active[np.isin(findings["status"][active], _MAY_BE_LOCAL)]):
            break
        some, gave_up = group[active], unresolved(findings[active])
        starts = [scattered(some, centre, count + attempt) for centre in (some.start, points["free"][active])]
        rivals = some.solve(np.concatenate(starts, 1), 400)
        each = some[np.repeat(np.arange(len(some)), rivals.shape[1])]
        rivals["loss"][strayed(each, rivals.ravel()["free"]).any(-1).reshape(rivals.shape)] = np.inf
        rivals = best_of(rivals)
        to_beat = np.where(gave_up, points["loss"][active], -findings["loglik"][active])
        better = rivals["loss"] < to_beat - 1e-5 - 100 * noise_at(some, rivals)
        if better.any():
            others, reached = diagnose(some[better], rivals[better])
            taken = gave_up[better] | (others["status"] != Status.UNBOUNDED)
            findings[active[better][taken]], points[active[better][taken]] = others[taken], reached[taken]
        active = active[better | gave_up]
    return findings
