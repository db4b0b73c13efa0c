"""How well an estimator did, each measure with its Monte Carlo standard error.

The formulas are those of Morris, White and Crowther, "Using simulation studies to evaluate statistical
methods" (Statistics in Medicine, 2019); those of ratios and roots follow by the delta method.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

Measured = tuple[float, float]
UNKNOWN = (math.nan, math.nan)


class Outcomes(NamedTuple):
    """One quantity in each replication. NaN marks what a replication did not give."""

    target: float
    target_error: float
    estimates: np.ndarray
    se: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def covered(self, value: float) -> np.ndarray:
        """1 or 0, and NaN where there is no interval."""
        missing = np.isnan(self.low) | np.isnan(self.high) | math.isnan(value)
        return np.where(missing, np.nan, (self.low <= value) & (value <= self.high))


def finite(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)]


def columns(**measures: Measured) -> dict[str, float]:
    """Each measure, and beside it its error under `_mcse`."""
    return {
        name + end: x for name, pair in measures.items() for end, x in zip(("", "_mcse"), pair, strict=True)
    }


def mean(values: np.ndarray) -> Measured:
    if values.size < 2:
        return (float(values[0]), math.nan) if values.size else UNKNOWN
    return float(values.mean()), float(values.std(ddof=1) / math.sqrt(values.size))


def _root(square: Measured) -> Measured:
    root = math.sqrt(square[0])
    return root, square[1] / (2 * root) if root else square[1]


def _standard_deviation(values: np.ndarray) -> Measured:
    if values.size < 2:
        return UNKNOWN
    deviation = float(values.std(ddof=1))
    return deviation, deviation / math.sqrt(2 * (values.size - 1))


def proportion(hits: np.ndarray) -> Measured:
    if not hits.size:
        return UNKNOWN
    share = float(hits.mean())
    return share, math.sqrt(share * (1 - share) / hits.size)


def median(values: np.ndarray) -> Measured:
    """Infinite values count. The error is a quarter of the order statistics' 95% interval."""
    values = np.sort(values)
    count = int(np.searchsorted(values, np.nan))
    if not count:
        return UNKNOWN
    reach = round(math.sqrt(count))
    low, high = (
        float(values[i]) for i in (max((count - 1) // 2 - reach, 0), min(count // 2 + reach, count - 1))
    )
    middle = (float(values[(count - 1) // 2]) + float(values[count // 2])) / 2
    return middle, (high - low) / 4 if count > 1 else math.nan


def _ratio_of_means(upper: np.ndarray, lower: np.ndarray) -> Measured:
    """For values that come in pairs."""
    if upper.size < 2 or not lower.mean():
        return UNKNOWN
    ratio = float(upper.mean() / lower.mean())
    return ratio, mean(upper - ratio * lower)[1] / abs(float(lower.mean()))


def _percent_above_one(ratio: Measured) -> Measured:
    return 100 * (ratio[0] - 1), 100 * ratio[1]


def measure(outcomes: Outcomes) -> dict[str, float]:
    """One row of a study's summary. Each measure uses the replications that have what it needs."""
    target, target_error, estimates, se, low, high = outcomes
    used = finite(estimates)
    average, spread = mean(used), _standard_deviation(used)
    squared = mean((used - target) ** 2) if math.isfinite(target) else UNKNOWN
    model_se = _root(mean(finite(se) ** 2))
    ratio = UNKNOWN
    if spread[0] and model_se[0]:
        relative = math.hypot(model_se[1] / model_se[0], spread[1] / spread[0])
        ratio = model_se[0] / spread[0], relative * model_se[0] / spread[0]
    unsure = 0 if math.isnan(target_error) else target_error
    middle, lengths = median(estimates), high - low
    measures = columns(
        bias=(average[0] - target, math.hypot(average[1], unsure) if math.isfinite(target) else math.nan),
        empirical_se=spread,
        model_se=model_se,
        rmse=_root(squared),
        coverage=proportion(finite(outcomes.covered(target))),
        mse=squared,
        model_se_error=_percent_above_one(ratio),
        centred_coverage=proportion(finite(outcomes.covered(average[0]))),
        interval_length=mean(finite(lengths)),
        median_bias=(middle[0] - target, math.hypot(middle[1], unsure)),
        median_abs_error=median(np.abs(estimates - target)),
        median_se=median(se),
    )
    counts = {"used": used.size, "intervals": int((~np.isnan(lengths)).sum()), "reps": estimates.size}
    return {"target": target} | measures | counts | {"target_error": target_error}


def paired(own: Outcomes, baseline: Outcomes) -> dict[str, float]:
    """An estimator against the baseline, on the replications in which both gave an answer."""
    both = np.isfinite(own.estimates) & np.isfinite(baseline.estimates)
    ours, theirs = own.estimates[both] - own.target, baseline.estimates[both] - baseline.target
    spreads = [(errors - mean(errors)[0]) ** 2 for errors in (theirs, ours)]
    covered = finite(own.covered(own.target) - baseline.covered(baseline.target))
    measures = columns(
        bias_difference=mean(ours - theirs),
        mse_difference=mean(ours**2 - theirs**2),
        mse_ratio=_ratio_of_means(ours**2, theirs**2),
        precision_gain=_percent_above_one(_ratio_of_means(*spreads)),
        coverage_difference=mean(covered),
    )
    return measures | {"pairs": int(both.sum()), "interval_pairs": covered.size}


def efficiency(outcomes: Outcomes, variance: float) -> dict[str, float]:
    """The bound's variance as a share of the estimator's variance, and of its mean squared error."""
    used = finite(outcomes.estimates)
    bound = np.full(used.size, variance)
    spread = (used - mean(used)[0]) ** 2 * used.size / max(used.size - 1, 1)
    measures = columns(
        efficiency=_ratio_of_means(bound, spread),
        mse_efficiency=_ratio_of_means(bound, (used - outcomes.target) ** 2),
    )
    return {"bound_se": math.sqrt(variance) if variance >= 0 else math.nan} | measures | {"used": used.size}


def standardised(outcomes: Outcomes) -> tuple[np.ndarray, str]:
    """(θ̂ − θ*) over each fit's own error or, where most fits have none, over the empirical one."""
    errors = outcomes.estimates - outcomes.target
    if 2 * (outcomes.se > 0).sum() > np.isfinite(errors).sum():
        return finite(errors / outcomes.se), "model_se"
    return finite(errors / _standard_deviation(finite(errors))[0]), "empirical_se"


def normality(outcomes: Outcomes) -> dict[str, float | str]:
    """The shape of the standardised estimates, and Kolmogorov's test of it against N(0, 1)."""
    from scipy import stats

    z, scale = standardised(outcomes)
    centre, spread = mean(z), _standard_deviation(z)
    skewness = kurtosis = test = UNKNOWN
    if spread[0] > 0:
        # The errors are those of the moments' influence functions, so they do not assume normality.
        u = (z - centre[0]) / z.std()
        third, fourth = float(np.mean(u**3)), float(np.mean(u**4))
        skewness = third, mean(u**3 - 3 * u - 1.5 * third * u**2)[1]
        kurtosis = fourth - 3, mean(u**4 - 4 * third * u - 2 * fourth * u**2)[1]
        test = tuple(stats.kstest(z, "norm", method="asymp"))  # type: ignore[assignment]
    measures = columns(mean=centre, sd=spread, skewness=skewness, excess_kurtosis=kurtosis)
    return {**measures, "distance": test[0], "pvalue": test[1], "scale": scale, "used": z.size}


def statistic(values: np.ndarray, alpha: float) -> dict[str, float]:
    """A user's number in each replication. Only one that could be a p-value has a rejection rate."""
    used = values[~np.isnan(values)]
    is_probability = ((used >= 0) & (used <= 1)).all()
    rejection = proportion(used <= alpha) if is_probability else UNKNOWN
    return columns(rejection=rejection, mean=mean(used), median=median(used)) | {
        "used": used.size,
        "reps": values.size,
    }
