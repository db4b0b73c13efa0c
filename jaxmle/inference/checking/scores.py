"""Whether a model's derivatives are right, and its draws have the scores that they should."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from jaxmle.inference.checking.outcome import Check, judged

# From free coordinates to the value, score and Hessian of each draw.
Expand = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]

_FALSE_ALARMS = 1e-5
_STEPS = (1e-4, 1e-2, 1e-6)  # in standard deviations of one draw's estimate


def unit_steps(free: np.ndarray, score: np.ndarray) -> np.ndarray:
    size = 1 / np.quantile(np.abs(np.nan_to_num(score)), 0.9, axis=0)
    return np.minimum(size, 1e3 * np.maximum(np.abs(free), 1))


def check_derivatives(expand: Expand, free: np.ndarray, moving: np.ndarray, names: Sequence[str]) -> Check:
    """Against central differences. A few draws may disagree, as those next to a kink do."""
    _, score, hessian = expand(free)
    broken: Any = ~(np.isfinite(score).all(0) & np.isfinite(hessian).all((0, 1)))
    if broken[moving].any():
        listed = ", ".join(names[i] for i in moving if broken[i])
        return Check(
            "failed",
            f"Derivatives in {listed} are not finite. A branch that jnp.where does not take may be NaN: make "
            "its input safe as well.",
        )
    unit = unit_steps(free, score)

    def agrees(i: int, step: float) -> bool:
        offset = step * unit[i] * (np.arange(len(free)) == i)
        (up, up_score, _), (down, down_score, _) = expand(free + offset), expand(free - offset)
        scale = np.r_[1, unit[moving]] * unit[i]
        claimed = np.c_[score[:, i], hessian[:, i, moving]] * scale
        found = np.c_[up - down, (up_score - down_score)[:, moving]] / (2 * offset[i]) * scale
        return bool(np.isclose(claimed, found, rtol=1e-3, atol=1e-4).all(1).mean() > 0.98)

    wrong = [names[i] for i in moving if not any(agrees(i, step) for step in _STEPS)]
    detail = "Autodiff and differences " + (f"disagree in {', '.join(wrong)}." if wrong else "agree.")
    return judged(not wrong, detail, "Check any custom derivative rule or stop_gradient.")


def check_mean_zero(values: np.ndarray, labels: Sequence[str], what: str, advice: str) -> Check:
    """A z-test of each column's mean, at a level that allows for their number."""
    error = values.std(0, ddof=1) / np.sqrt(len(values)) + 1e-9
    z = np.abs(values.mean(0)) / error
    if not np.isfinite(z).all():
        return Check("skipped", "The derivatives are not finite.")
    # Products of scores are skewed, which the last factor allows for.
    limit = -NormalDist().inv_cdf(_FALSE_ALARMS / (2 * z.size)) * 1.2
    detail = f"{what} is furthest from 0 for {labels[z.argmax()]}, by {z.max():.1f} Monte Carlo errors."
    return judged(bool(z.max() < limit), detail, advice)
