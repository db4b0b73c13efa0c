"""One stubborn dataset: rescue the fit, or find out what is in its way."""

from __future__ import annotations

import numpy as np

from jaxmle.runtime.findings import regular, withhold_errors, without_estimate
from jaxmle.runtime.group import Group
from jaxmle.runtime.second_pass import whitened
from jaxmle.runtime.second_pass.axes import Axes, scan_axes
from jaxmle.runtime.second_pass.limits import settle
from jaxmle.runtime.second_pass.noise import HOPELESS, noise_at, strayed
from jaxmle.runtime.second_pass.search import search
from jaxmle.runtime.second_pass.unbounded import has_broken_down, unbounded_coordinates
from jaxmle.solver.status import Status

MOST_FOR_VALUES_ALONE = 40  # parameters; scans and searches cost their square
_PATIENT_STEPS = 1500
_ROUNDS = 6
_NEGLIGIBLE = 1e-7  # a change in the log-likelihood


def diagnose(group: Group, point: np.ndarray, searched: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The finding for a group of one, and the best point reached. `searched`: `search` led to `point`."""
    small = group.space.free_size <= MOST_FOR_VALUES_ALONE
    for _ in range(_ROUNDS):
        findings, points = settle(group, point[None])
        point = points[0]
        if findings["status"][0] != Status.NO_CONVERGENCE:
            return findings[0], point
        noise = noise_at(group, points)
        axes = scan_axes(group, points, noise).of(0) if small else _from_curvature(group, point)
        broken = has_broken_down(group, points, noise)[0]
        negligible = _NEGLIGIBLE + 10 * noise[0]

        leads = [point["free"]]
        if not (axes.flat | (axes.open_side != 0) | (axes.rough & ~broken)).any():
            reached, finding = _refined(group, point, axes, noise[0])
            if finding is not None:
                return finding, point
            leads.append(reached)
        climbing = axes.singular | (broken and small and unbounded_coordinates(group, point))
        if climbing.any():
            finding = without_estimate(group.space, 1, Status.UNBOUNDED)[0]
            finding["culprits"] = group.space.affected(climbing)
            return finding, point
        if noise[0] > HOPELESS or strayed(group, points["free"]).any():
            break

        if axes.rough.any() and not searched:
            found, closed = search(group, points, axes.reach[None])
            point, searched = group.solve(found, 0)[0], closed[0]
            continue
        leads += [axes.lowest] * bool(axes.gain > negligible)
        # A crawl along a bent valley looks like the tail of a ray, so runs go with that stop and without.
        steps = _PATIENT_STEPS if small else 50
        runs = np.ravel(
            [group.solve(np.array(leads)[None], steps, stop_in_tail=stop) for stop in (True, False)]
        )
        each = group[np.zeros(len(runs), int)]
        clean = point["loss"] - runs["loss"] > negligible + 10 * noise_at(each, runs)
        better = runs[clean & np.isfinite(runs["loss"]) & ~strayed(each, runs["free"]).any(-1)]
        if len(better):
            point, searched = better[better["loss"].argmin()], False
            continue
        finding = _irregular(group, point, axes, negligible)
        if finding is not None:
            return finding, point
        if searched or not small:
            break
        found, _ = search(group, points, axes.reach[None])
        point, searched = group.solve(found)[0], True
    return without_estimate(group.space, 1)[0], point


def _from_curvature(group: Group, point: np.ndarray) -> Axes:
    """What the Hessian's diagonal tells, where there are too many coordinates to scan."""
    curvature = np.abs(np.diag(point["curvature"]))
    flat, never = (curvature == 0) & (point["slope"] == 0), np.zeros(len(curvature), bool)
    return Axes(flat, never.astype(int), never, never, curvature**-0.5, point["free"], np.zeros(()), never)


def _refined(
    group: Group, point: np.ndarray, axes: Axes, noise: float
) -> tuple[np.ndarray, np.ndarray | None]:
    unit = np.where(np.isfinite(axes.reach) & (axes.reach > 0), axes.reach, 1.0)
    reached = point["free"]
    if not group.program.reading.likelihood.has_own_derivatives:
        reached, finding = whitened.refine(group, reached, unit, whitened.by_autodiff(group), noise)
        if finding is not None:
            return reached, finding
    if group.space.free_size > MOST_FOR_VALUES_ALONE:
        return reached, None
    return reached, whitened.refine(group, point["free"], unit, whitened.by_differences(group), noise)[1]


def _irregular(group: Group, point: np.ndarray, axes: Axes, negligible: float) -> np.ndarray | None:
    """The finding at a point that cannot be bettered and is no regular maximum."""
    free, space = point["free"], group.space
    if axes.flat.any():
        finding = _apart(group, free, axes.flat, axes.flat, Status.NOT_IDENTIFIED)
        # An error that changes with the arbitrary value, as in a collapsed mixture, is arbitrary too.
        rest = group.holding(axes.flat)
        elsewhere = rest.solve((free + axes.flat * np.maximum(np.abs(free), 1) / 2)[None])
        ratio = np.diag(regular(space, elsewhere, rest.held)["cov"][0]) / np.diag(finding["cov"])
        withhold_errors(finding, (np.abs(ratio - 1) > 0.01) & (elsewhere["undamped"] == 1))
        return finding
    # A plateau that goes on for ever in the direction of travel is a ray whose gains have rounded to 0.
    journey = free - group.start[0]
    onward = group.losses((free + np.array([[1], [3]]) * journey)[None]) - point["loss"]
    endless = (np.abs(journey) > 10 * (1 + np.abs(group.start[0]))) & (np.abs(onward) < negligible).all()
    side = axes.open_side if axes.open_side.any() else np.sign(journey) * (endless & axes.rough)
    if side.any():
        return _at_open_ends(group, point, side)
    if axes.rough.any():
        finding = _apart(group, free, axes.rough, axes.rough, Status.NONSMOOTH)
        withhold_errors(finding, space.affected(_tied_to_kinks(point, axes) & ~group.held[0]))
        return finding
    return _flat_direction(group, point, axes, negligible)


def _at_open_ends(group: Group, point: np.ndarray, side: np.ndarray) -> np.ndarray:
    """The finding where the loss never rises on one `side` of some coordinates."""
    free, space, running = point["free"], group.space, side != 0
    ends = group.params(np.where(running, free + side * (np.inf if space.elementwise else 40), free)[None])[0]
    status = Status.DIVERGED if np.isinf(ends).any() else Status.BOUNDARY
    if status == Status.BOUNDARY:
        at_end = group.holding(running).solve((free + 40 * side)[None])[0]
        free = at_end["free"] if abs(at_end["loss"] - point["loss"]) < 1e-4 else free
    finding = _apart(group, free, running, running, status)
    finding["params"] = np.where(
        space.affected(running) & ~np.isnan(finding["params"]), ends, finding["params"]
    )
    return finding


def _tied_to_kinks(point: np.ndarray, axes: Axes) -> np.ndarray:
    """The smooth coordinates whose errors would be too small if the kinked ones were taken as known.

    An estimate at an edge of the support converges faster than the rest, so it adds nothing to their errors.
    """
    kinked = axes.rough & ~axes.walled
    # Over 2 * reach the loss rises by about a half, as it does over one standard error.
    coupling = (point["curvature"][:, kinked] * 2 * axes.reach[kinked]) ** 2
    return ~(coupling.sum(-1) <= 0.1 * np.diag(point["curvature"]))


def _flat_direction(group: Group, point: np.ndarray, axes: Axes, negligible: float) -> np.ndarray | None:
    """Look for a level ridge along the Hessian's softest direction, refitting the other coordinates."""
    free, is_open = point["free"], ~group.held[0]
    unit = np.abs(np.diag(point["curvature"])) ** -0.5
    scaled = (point["curvature"] * unit * unit[:, None])[np.ix_(is_open, is_open)]
    if not np.isfinite(scaled).all() or not is_open.any():
        return None
    values, vectors = np.linalg.eigh(scaled)
    direction = np.zeros_like(free)
    direction[is_open] = vectors[:, np.abs(values).argmin()]
    pivot = np.arange(len(free)) == np.abs(direction).argmax()
    if np.abs(values).min() > 1e-3 or (np.abs(point["slope"]) * unit).max() > 1e-2:
        return None

    direction *= unit / np.abs(direction).max()
    size = np.where(group.space.logarithmic, 1, np.abs(free))
    stride = np.abs(size / direction)[pivot][0]
    nearby = max(0.2 * stride, 1.0) * direction
    journey = direction * ((free - group.start[0]) / direction)[pivot][0]
    offsets = np.array([nearby, -nearby, 2 * journey, -0.97 * journey, -2 * journey])
    profile = group.solve((free + offsets)[None], held=pivot, stop_in_tail=False)[0]
    level = profile["loss"] - point["loss"] < negligible
    if not level[:2].any():
        # The ridge bends away, yet the information is singular: a maximum of higher order.
        members = np.abs(direction / unit) > 1e-3
        return (
            _apart(group, free, pivot, members, Status.NOT_IDENTIFIED)
            if np.abs(values).min() < 1e-7
            else None
        )
    shift = np.abs(profile["free"][level.argmax()] - free) / unit
    members = shift > 1e-5 * shift[pivot][0]
    finding = _apart(group, free, pivot, members, Status.NOT_IDENTIFIED)
    ends = group.params(np.where(members, np.sign(free - group.start[0]) * np.inf, free)[None])[0]
    travelled = np.abs(free - group.start[0])
    far = travelled > np.where(group.space.logarithmic, 5, 100 * (1 + np.abs(group.start[0])))
    running = group.space.affected(members)
    if (level[2] or far[members].all()) and not level[3:].any() and np.isinf(ends[running]).all():
        # Level here but not on the way here: a ray, perhaps a bent one, whose gains have become negligible.
        finding["status"] = max(finding["status"], Status.DIVERGED)
        finding["params"] = np.where(running & ~np.isnan(finding["params"]), ends, finding["params"])
    return finding


def _apart(
    group: Group, free: np.ndarray, held: np.ndarray, blamed: np.ndarray, status: Status
) -> np.ndarray:
    """Hold the irregular coordinates, diagnose the rest, and report the graver of the two findings."""
    rest = group.holding(held)
    finding, _ = diagnose(rest, rest.solve(free[None])[0])
    elements = group.space.affected(blamed)
    if finding["status"] <= status:
        finding["culprits"] = elements | (finding["culprits"] & (finding["status"] == status))
        finding["status"] = status
    withhold_errors(finding, elements)
    return finding
