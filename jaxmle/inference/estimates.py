"""The numbers of a fit, as flat arrays."""

from __future__ import annotations

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from jaxmle.solver.status import Status


class FitWarning(UserWarning):
    """A fit did not end at a regular maximum."""


class Estimates(NamedTuple):
    """Flat arrays, in the order of the model's names. In a batch each has a leading axis."""

    status: np.ndarray
    loglik: np.ndarray
    params: np.ndarray
    se: np.ndarray
    culprits: np.ndarray  # the elements that the status is about
    fixed: np.ndarray
    n: np.ndarray  # rows, or the sum of their weights
    cov: np.ndarray | None
    ends: np.ndarray | None = None  # with `starts=`, the finding from each start

    def take(self, which: Any) -> Estimates:
        return Estimates(*(None if field is None else field[which] for field in self))  # type: ignore[arg-type]

    @property
    def has_estimate(self) -> np.ndarray:
        return self.status < Status.UNBOUNDED


def standard_errors(cov: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(np.diagonal(cov, 0, -2, -1), 0))


def normal_quantile(level: float) -> float:
    """The z of a two-sided interval."""
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level}.")
    return NormalDist().inv_cdf((1 + level) / 2)


def one_of(value: Any, choices: tuple[str, ...], name: str) -> str:
    """An option given as a word, in any letter case."""
    if not isinstance(value, str) or value.lower() not in choices:
        listed = f"{', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}"
        raise ValueError(f"{name} must be {listed}, not {value!r}.")
    return value.lower()
