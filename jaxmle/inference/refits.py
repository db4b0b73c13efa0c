"""Maximising again with some elements held at new values: the step that every profile is made of."""

from __future__ import annotations

import dataclasses

import numpy as np

from jaxmle.inference.geometry import mirrors
from jaxmle.runtime import second_pass
from jaxmle.runtime.group import Group
from jaxmle.solver.status import Status

HIGHER = 1e-3  # a gain in log-likelihood that shows a fit not to be the maximum
_REFIT_BYTES = 2**25


def refits_at_once(group: Group) -> int:
    return max(1, _REFIT_BYTES // group.program.point_type.itemsize)


def holding(group: Group, elements: np.ndarray, values: np.ndarray) -> Group:
    """The group with more elements fixed. Both arrays have a row for each of its members."""
    fixed, members = group.fixed.copy(), np.arange(len(group))[:, None]
    fixed[members, elements] = fixed[members, mirrors(group.space)[elements]] = values
    return dataclasses.replace(group, fixed=fixed, held=group.space.held(fixed))


def maximise(group: Group, guess: np.ndarray, fallback: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The highest log-likelihood and its parameters, from free coordinates `guess` or else `fallback`.

    It is -inf where no parameters make the data possible, and NaN where no maximum was found.
    """
    group = dataclasses.replace(group, start=fallback)
    points = group.solve(np.where(np.isfinite(guess), guess, fallback))
    outside = ~np.isfinite(points["loss"])
    if outside.any():
        points[outside] = group[outside].solve(fallback[outside])
    loglik, params = points["decrement"] / 2 - points["loss"], points["params"].copy()
    settled = group.held.all(-1)
    loglik[settled] = np.where(np.isfinite(points["loss"]), -points["loss"], -np.inf)[settled]
    doubtful = (points["certified"] == 0) & ~settled
    if doubtful.any():
        findings = second_pass.resolve(group[doubtful], points[doubtful])
        found = np.where(findings["status"] < Status.UNBOUNDED, findings["loglik"], np.nan)
        loglik[doubtful] = np.where(findings["status"] == Status.INVALID, -np.inf, found)
        params[doubtful] = findings["params"]
    return loglik, params
