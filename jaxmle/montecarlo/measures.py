"""How well an estimator did, each measure with its Monte Carlo standard error.

The formulas are those of Morris, White and Crowther, "Using simulation studies to evaluate statistical
methods" (Statistics in Medicine, 2019); that of the RMSE follows from the MSE's by the delta method.
"""

from __future__ import annotations

import math

import numpy as np

MEASURES = ("bias", "empirical_se", "model_se", "rmse", "coverage")
_UNKNOWN = (math.nan, math.nan)


def _mean(values: np.ndarray) -> tuple[float, float]:
    if values.size < 2:
        return (float(values[0]), math.nan) if values.size else _UNKNOWN
    return float(values.mean()), float(values.std(ddof=1) / math.sqrt(values.size))


def _root_mean_square(values: np.ndarray) -> tuple[float, float]:
    square, error = _mean(values**2)
    root = math.sqrt(square)
    return root, error / (2 * root) if root else error


def _standard_deviation(values: np.ndarray) -> tuple[float, float]:
    if values.size < 2:
        return _UNKNOWN
    deviation = float(values.std(ddof=1))
    return deviation, deviation / math.sqrt(2 * (values.size - 1))


def _proportion(hits: np.ndarray) -> tuple[float, float]:
    if not hits.size:
        return _UNKNOWN
    share = float(hits.mean())
    return share, math.sqrt(share * (1 - share) / hits.size)


def measure(
    target: float, estimates: np.ndarray, se: np.ndarray, low: np.ndarray, high: np.ndarray
) -> dict[str, float]:
    """One parameter's row of a study's summary. Each measure uses the replications that have what it needs."""
    errors = estimates[np.isfinite(estimates)] - target
    has_interval = np.isfinite(low) & np.isfinite(high)
    results = (
        _mean(errors),
        _standard_deviation(errors),
        _root_mean_square(se[np.isfinite(se)]),
        _root_mean_square(errors),
        _proportion(((low <= target) & (target <= high))[has_interval]),
    )
    row = {"target": target}
    for name, (value, error) in zip(MEASURES, results, strict=True):
        row |= {name: value, f"{name}_mcse": error}
    return row | {"used": errors.size, "intervals": int(has_interval.sum())}
