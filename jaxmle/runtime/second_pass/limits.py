"""Fits that end in a limit: at the end of a range, or at infinity. Whole groups are followed at once.

Along such a ray the loss falls like c·exp(-t): Newton's steps stay the same length, the decrement shrinks
by a steady factor, and the variance of what runs away keeps growing. The ray is followed only for as long as
its gains stand well above the formula's rounding noise, and the rest is extrapolated.
"""

from __future__ import annotations

import numpy as np

from jaxmle.runtime.findings import regular, withhold_errors, without_estimate
from jaxmle.runtime.group import Group
from jaxmle.runtime.second_pass.noise import noise_at
from jaxmle.solver.status import Status

_DEEP_ENOUGH = 1e-10  # a decrement
_NEAR_LIMIT, _IN_SIGHT_OF_LIMIT = 1e-3, 0.03  # decrements from which a ray may be extrapolated
_ABOVE_NOISE = 1e4
_SLOWEST = 0.8  # ratio of one step to the last that can be extrapolated
_AT_THE_END = 100.0  # a logarithm
_SINGULAR = 1e11  # a variance inflation
_RETREATS = (2.5, 3.5, 4.5, 6.0, 8.0)
_OTHER_PROBES = np.array([1e-4, 1e-5, 1e-3, 1e-2, 1e-6])


def extrapolated(trail: np.ndarray) -> np.ndarray:
    """The limit of three terms on axis 1 that approach it geometrically (Aitken's Δ²)."""
    earlier, later = trail[:, 1] - trail[:, 0], trail[:, 2] - trail[:, 1]
    ratio = np.clip(np.nan_to_num(later / earlier), 0, _SLOWEST)
    return trail[:, 2] + later * ratio / (1 - ratio)


def _follow(group: Group, points: np.ndarray) -> np.ndarray:
    """Go on until the decrement is tiny, or would soon be lost in noise, or the point is certified."""
    points, active = points.copy(), np.arange(len(points))
    for _ in range(12):
        decrement = points["decrement"][active]
        active = active[
            (points["certified"][active] == 0) & (decrement > 20 * _DEEP_ENOUGH) & (decrement < 2)
        ]
        if not len(active):
            break
        decrement, noise = points["decrement"][active], noise_at(group[active], points[active])
        # Each step divides the decrement by about e, and may multiply the noise by as much.
        steps = np.minimum(np.log(decrement / _DEEP_ENOUGH), np.log(decrement / (_ABOVE_NOISE * noise)) / 2)
        active, steps = active[steps >= 1], np.floor(steps[steps >= 1])
        if len(active):
            points[active] = group[active].solve(points["free"][active], steps, stop_in_tail=False)
            active = active[points["undamped"][active] == 1]
    return points


def _trail_ahead(group: Group, points: np.ndarray) -> np.ndarray:
    """Each point and its next two Newton iterates."""
    trail = [points]
    for _ in range(2):
        trail.append(group.solve(trail[-1]["free"] + trail[-1]["move"], 0))
    return np.stack(trail, 1)


def _trail_behind(group: Group, points: np.ndarray) -> np.ndarray:
    """For a point with noise or overflow just ahead: a trail that ends on it, if its steps had not shrunk."""
    trail = _trail_ahead(group, group.solve(points["free"] - 2 * points["move"], 0))
    missed = np.abs(trail["free"][:, 2] - points["free"]).max(-1) / np.abs(points["move"]).max(-1)
    trail["undamped"] *= (missed < 0.2)[:, None]
    return trail


def _trail_far_behind(group: Group, points: np.ndarray) -> np.ndarray:
    """For a point that ran into the noise while the other coordinates were still on their way."""
    return _trail_ahead(group, group.solve(points["free"] - 7 * points["move"], 1))


def _running(group: Group, trail: np.ndarray, within: float) -> tuple[np.ndarray, np.ndarray]:
    """Whether each trail follows a ray, and the step of each coordinate that runs along it, else 0."""
    decrement, (earlier, later) = trail["decrement"], np.diff(trail["free"], axis=1).swapaxes(0, 1)
    variance, curvature = (np.diagonal(trail[name], 0, -2, -1) for name in ("inverse", "curvature"))
    fading = (variance[:, 2] > 1.5 * variance[:, 0]) & ~group.held
    share = later**2 / (decrement[:, 1, None] * variance[:, 1])
    # One that is much farther along its ray than another has no share in the gain, but still strides.
    journey = trail["free"][:, 2] - group.start
    strides = np.abs(later) > 1e-3 * np.abs(journey)
    running = fading & (later / earlier > 0.85) & ((share > 1e-7) | strides)
    running &= trail["move"][:, 2] / later > 0.85
    # Steps that are tiny beside the point lead away from a steep wall, not to infinity.
    running &= np.abs(later) > np.where(group.space.logarithmic, 0.01, 1e-5 * np.abs(trail["free"][:, 2]))
    # Nor need it stride, if it is a logarithm so far out that it no longer matters.
    spent = group.space.logarithmic & (np.abs(journey) > 20) & (variance[:, 2] > 1e10) & ~group.held

    promised = decrement[:, :2]
    gains, shrinkage = -np.diff(trail["loss"]), decrement[:, 1:] / promised
    as_promised = np.abs(gains - 0.7 * promised) < 0.35 * promised + 1e-15 * np.abs(trail["loss"][:, :2])
    on_ray = trail["undamped"].all(1) & (as_promised & (shrinkage > 0.02) & (shrinkage < 0.85)).all(1)
    on_ray &= np.abs(np.log(shrinkage[:, 1] / shrinkage[:, 0])) < 0.3
    on_ray &= running.any(-1) & (decrement[:, 2] < within + 0.1 * group.tail)
    on_ray &= (fading | (variance[:, 2] * curvature[:, 2] < _SINGULAR)).all(-1)
    return on_ray, np.where(running, later, np.sign(journey) * spent)


def _closes_in(trail: np.ndarray) -> np.ndarray:
    """Whether Newton's method is gathering speed: a remote maximum, which from behind looks like a ray."""
    decrement = trail["decrement"]
    shrinkage, kept = decrement[:, 1:] / decrement[:, :2], -np.diff(trail["loss"]) / decrement[:, :2]
    quickens = (shrinkage[:, 0] < 0.3) & (shrinkage[:, 1] < 0.75 * shrinkage[:, 0])
    return quickens & trail["undamped"].all(1) & (np.abs(kept - 0.55) < 0.15).all(1)


def params_in_the_limit(group: Group, free: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Where the parameters end if `step` is repeated for ever."""
    if group.space.elementwise:
        return group.params(np.where(step != 0, np.sign(step) * np.inf, free))
    leap = step / np.maximum(np.abs(step).max(-1, keepdims=True), 1e-300)
    near, far, beyond = (group.params(free + distance * leap) for distance in (0, 40, 80))
    infinite = np.abs(beyond - far) > np.maximum(0.5 * np.abs(far - near), 1e-3 * np.abs(near))
    return np.where(
        infinite, np.sign(beyond - far) * np.inf, np.where(np.abs(far) < 1e-12 * np.abs(near), 0, far)
    )


def _given(points: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The points, with the covariance conditional on the `known` coordinates."""
    points, each = points.copy(), np.arange(len(points))
    for coordinate in np.flatnonzero(known.any(0)):
        some = each[known[:, coordinate]]
        column = points["inverse"][some, coordinate]
        points["inverse"][some] -= column[:, :, None] * column[:, None] / column[:, coordinate, None, None]
    return points


def _refit_at_ends(
    group: Group, points: np.ndarray, step: np.ndarray, findings: np.ndarray, some: np.ndarray
) -> None:
    """Where the formula still works at the end of the range, a fit there is sharper than an extrapolation."""
    points, running = points[some], step[some] != 0
    rest = group[some].holding(running)
    refits = rest.solve(np.where(running, _AT_THE_END * np.sign(step[some]), points["free"]))
    sharper = regular(group.space, refits, rest.held)
    agrees = (refits["certified"] == 1) & (np.abs(sharper["loglik"] - findings["loglik"][some]) < 1e-4)
    sharper["params"] = np.where(running, findings["params"][some], sharper["params"])
    for name in ("loglik", "params", "cov"):
        findings[name][some[agrees]] = sharper[name][agrees]


def _at_limits(group: Group, trail: np.ndarray, within: float = _NEAR_LIMIT) -> np.ndarray:
    space, (on_ray, step) = group.space, _running(group, trail, within)
    running = step != 0
    findings = regular(space, trail[:, 2], group.held)
    limit = np.where(running, trail["free"][:, 2], extrapolated(trail["free"] + trail["move"]))
    findings["loglik"], findings["params"] = (
        -extrapolated(trail["loss"]),
        params_in_the_limit(group, limit, step),
    )
    infinite = np.isinf(findings["params"])
    diverged = infinite.any(-1, keepdims=True)
    findings["status"] = np.where(diverged[:, 0], Status.DIVERGED, Status.BOUNDARY)

    def covariances(known: np.ndarray) -> np.ndarray:
        return np.stack([regular(space, _given(trail[:, i], known), group.held)["cov"] for i in range(3)], 1)

    # An error that grows or collapses along the ray has no limit to report.
    variance = np.diagonal(covariances(np.zeros_like(running)), 0, -2, -1)
    drift = np.abs(np.log(variance[:, 2] / variance[:, 0]))
    at_end = space.affected(running)
    # A tie between ordered elements, or a singular matrix, shows in no one element's error.
    drifts = at_end & (drift > 0.4) & (not space.elementwise)
    at_end = np.where(drifts.any(-1, keepdims=True), drifts, at_end)
    findings["culprits"] = np.where(diverged, infinite, at_end)

    # The limiting model takes what ran away as known. Several that diverge may leave a contrast free.
    known = running & (~diverged | (running.sum(-1, keepdims=True) == 1)) & space.elementwise
    limiting = covariances(known)
    findings["cov"], variance = extrapolated(limiting), np.diagonal(limiting, 0, -2, -1)
    unsteady = np.abs(np.log(variance[:, 2] / variance[:, 0])) > 0.05
    if space.elementwise:
        # Steps that crawl round a bend say little of where they end. A profile will tell.
        earlier, later = np.diff(trail["params"], axis=1).swapaxes(0, 1)
        crawling = ~running & (later / earlier > _SLOWEST) & (later**2 > 1e-7 * variance[:, 2])
        on_ray &= diverged[:, 0] | ~crawling.any(-1)
    if space.elementwise and (some := np.flatnonzero(on_ray & ~diverged[:, 0])).size:
        _refit_at_ends(group, trail[:, 2], step, findings, some)
    withhold_errors(findings, unsteady | infinite | at_end | (space.elementwise and running))
    findings[~on_ray] = without_estimate(space, 1)
    return findings


def _unbeaten(group: Group, trail: np.ndarray, later: np.ndarray) -> np.ndarray:
    """The limits of the trails. A supremum that a later point has beaten is none."""
    findings, margin = _at_limits(group, trail), 1e-6 + 10 * noise_at(group, later)
    findings[-later["loss"] > findings["loglik"] + margin] = without_estimate(group.space, 1)
    return findings


def _supremum(points: np.ndarray, trail: np.ndarray, onward: np.ndarray) -> np.ndarray:
    """The log-likelihood's limit from each point, if its slope `onward` goes on fading as along the trail."""
    slopes, places = ((trail[name] * onward[:, None]).sum(-1) for name in ("slope", "free"))
    rate = np.log(slopes[:, 0] / slopes[:, 2]) / (places[:, 2] - places[:, 0])
    return -points["loss"] - (points["slope"] * onward).sum(-1) / rate


def before_the_hessian_failed(group: Group, points: np.ndarray) -> np.ndarray:
    """Limits seen from farther back on the longest journey of a logarithm; NO_CONVERGENCE for the rest.

    A formula's curvature can turn to noise long before its values do, and then no step points along the ray.
    """
    findings = without_estimate(group.space, len(group))
    journey = (points["free"] - group.start) * group.space.logarithmic
    onward = np.eye(journey.shape[-1])[np.abs(journey).argmax(-1)] * np.sign(journey)
    for retreat in _RETREATS:
        far = np.abs(journey).max(-1) > retreat
        if (some := far & (findings["status"] == Status.NO_CONVERGENCE)).any():
            part = group[some]
            back = part.holding(onward[some] != 0).solve((points["free"] - retreat * onward)[some], 20)
            trail = _trail_ahead(part, part.solve(back["free"], 0))
            found = _at_limits(part, trail, _IN_SIGHT_OF_LIMIT)
            # The point itself is nearer, and its slope says how much is left to gain. The two must agree.
            nearer = _supremum(points[some], trail, onward[some])
            agrees = np.abs(nearer - found["loglik"]) < 0.1 * (found["loglik"] + trail["loss"][:, 2])
            found["loglik"] = nearer
            findings[np.flatnonzero(some)[agrees]] = found[agrees]
    return findings


def settle(group: Group, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Findings for limits and late regular maxima, NO_CONVERGENCE for the rest; and where each got to."""
    findings = without_estimate(group.space, len(group))
    checkpoints, points, closing = points, _follow(group, points), np.zeros(len(group), bool)

    def unsettled(origins: np.ndarray) -> np.ndarray:
        near = (origins["undamped"] == 1) & (origins["decrement"] < 2)
        return near & (findings["status"] == Status.NO_CONVERGENCE) & (points["certified"] == 0)

    if (some := unsettled(points)).any():
        ahead = _trail_ahead(group[some], points[some])
        findings[some], closing[some] = _at_limits(group[some], ahead), _closes_in(ahead)
    for distance in _OTHER_PROBES:
        if (some := unsettled(points)).any():
            retried = group[some].solve(points["free"][some], 8, stop_in_tail=False, probe_distance=distance)
            points[some] = np.where(retried["certified"] == 1, retried, points[some])
    for origins, trail in [
        (points, _trail_behind),
        (checkpoints, _trail_behind),
        (checkpoints, _trail_far_behind),
    ]:
        if (some := unsettled(origins) & ~closing).any():
            findings[some] = _unbeaten(group[some], trail(group[some], origins[some]), points[some])
    certified = points["certified"] == 1
    findings[certified] = regular(group.space, points[certified], group.held[certified])
    return findings, points
