"""A finite point, and the curvature there, for fits whose estimate may be a limit or one of many."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jaxmle.inference.estimates import Estimates
from jaxmle.inference.geometry import generalized_inverse
from jaxmle.inference.source import Source, over_groups
from jaxmle.runtime.findings import regular
from jaxmle.runtime.group import Group
from jaxmle.runtime.second_pass.limits import settle
from jaxmle.solver.status import Status

_CLOSE_ENOUGH = 1e-3  # in log-likelihood, to stand in for the limit
FLAT = 1e-10  # a relative eigenvalue of the information


class Anchors(NamedTuple):
    """Where to take derivatives. All NaN for a dataset that has no such place."""

    params: np.ndarray
    bread: np.ndarray  # a generalized inverse of the observed information, on the natural scale
    known: np.ndarray  # the elements that are fixed, or that errors treat as known


def finite_point(group: Group, observed: Estimates) -> np.ndarray:
    """In free coordinates, the estimate, or a point well along the ray that leads to it."""
    free = group.space.unconstrain(observed.params, group.fixed)
    limits = ~np.isfinite(free).all(-1) & observed.has_estimate
    if limits.any():
        some, given = group[limits], free[limits]
        _, points = settle(some, some.solve(np.where(np.isfinite(given), given, some.start)))
        # The finite part of a limit may lead nowhere from the start's other part.
        astray = ~(points["loss"] + observed.loglik[limits] < _CLOSE_ENOUGH)
        if astray.any():
            points[astray] = settle(some[astray], some[astray].solve(some.start[astray]))[1]
        close = np.abs(points["loss"] + observed.loglik[limits]) < _CLOSE_ENOUGH
        free[limits] = np.where(close[:, None], points["free"], np.nan)
    return free


def _anchor(group: Group, observed: Estimates) -> Anchors:
    space, status, free = group.space, observed.status[:, None], finite_point(group, observed)
    # Of several that run away together, only one combination is lost: the rest are still estimated.
    alone = (status == Status.DIVERGED) & (observed.culprits.sum(-1, keepdims=True) == 1)
    at_end = (status == Status.BOUNDARY) & ~np.isnan(observed.params)
    kinked = (status == Status.NONSMOOTH) | alone | at_end
    known = observed.fixed | (observed.culprits & kinked)
    held = space.held(np.where(known, 0.0, np.nan)) | group.held
    points = group.solve(np.nan_to_num(free), 0, held=held)
    points["inverse"] = generalized_inverse(points["curvature"], FLAT)[0]
    lost = ~np.isfinite(free).all(-1, keepdims=True)
    bread = np.where(lost[..., None], np.nan, regular(space, points, held)["cov"])
    return Anchors(np.where(lost, np.nan, group.params(free)), bread, known)


def anchors_of(source: Source) -> Anchors:
    observed = source.observed
    anchors = Anchors(np.array(observed.params), np.array(observed.cov), np.array(observed.fixed))
    irregular = np.flatnonzero((observed.status != Status.CONVERGED) & observed.has_estimate)
    if len(irregular):
        parts = over_groups(
            source.batch.select(irregular), lambda span, group: _anchor(group, observed.take(irregular[span]))
        )
        for whole, pieces in zip(anchors, zip(*parts, strict=True), strict=True):
            whole[irregular] = np.concatenate(pieces)
    return anchors
