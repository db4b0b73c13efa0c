"""What is known of each dataset once it has been fitted, on the natural scale."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from jaxmle.model.space import Space
from jaxmle.solver.status import Status

_LONG_AXIS = 5


@functools.cache
def finding_type(size: int) -> np.dtype:
    return np.dtype(
        [
            ("status", np.int8),
            ("loglik", float),
            ("params", float, (size,)),
            ("cov", float, (size, size)),
            ("culprits", bool, (size,)),  # the elements that a status other than CONVERGED is about
        ],
        align=True,
    )


def without_estimate(space: Space, count: int, status: Status = Status.NO_CONVERGENCE) -> np.ndarray:
    findings = np.zeros(count, finding_type(space.size))
    findings["status"] = status
    findings["loglik"] = np.inf if status == Status.UNBOUNDED else np.nan
    findings["params"] = findings["cov"] = np.nan
    return findings


def regular(space: Space, points: np.ndarray, held: np.ndarray) -> np.ndarray:
    """The findings at certified points. At a maximum, the delta method carries the information exactly."""
    findings = np.zeros(len(points), finding_type(space.size))
    findings["loglik"] = points["decrement"] / 2 - points["loss"]
    findings["params"] = points["params"]
    if space.elementwise:
        slopes = np.where(held, 0.0, points["jacobian"])
        order: Any = "F" if space.size < _LONG_AXIS else "C"  # NumPy is slow along a short axis
        pairs = np.multiply(slopes[:, :, None], slopes[:, None, :], order=order)
        np.multiply(points["inverse"], pairs, out=findings["cov"], order=order)
    else:
        jacobian = np.where(held[:, None, :], 0.0, points["jacobian"])
        findings["cov"] = jacobian @ points["inverse"] @ jacobian.mT
    return findings


def withhold_errors(findings: np.ndarray, elements: np.ndarray) -> None:
    findings["cov"] = np.where(elements[..., :, None] | elements[..., None, :], np.nan, findings["cov"])
