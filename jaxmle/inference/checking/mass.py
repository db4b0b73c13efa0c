"""Whether a density integrates to one.

It is integrated over the range of the draws only, since a formula often stays finite outside its support.
That range leaves out a known, small share of the mass.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from jaxmle.inference.checking.outcome import Check, judged

_PANELS = 2000
_TOLERANCE = 2e-3
_UNLIKELY = 15  # the mass beyond N draws exceeds this over N about once in 200,000

Density = Callable[[np.ndarray], np.ndarray]


def _integral(density: Density, draws: np.ndarray) -> float:
    """Gauss-Legendre between quantiles of the draws; in the tails, between neighbouring draws."""
    draws = np.sort(draws)
    knots = np.unique(np.r_[draws[:100], draws[:: len(draws) // _PANELS + 1], draws[-100:]])
    nodes, weights = np.polynomial.legendre.leggauss(8)
    half = np.diff(knots)[:, None] / 2
    points = knots[:-1, None] + half * (1 + nodes)
    return float((density(points.reshape(-1, 1)).reshape(points.shape) * half * weights).sum())


def _by_importance(density: Density, draws: np.ndarray) -> tuple[float, float] | None:
    """The integral and its Monte Carlo error, from a multivariate t; None where the draws lie in a plane."""
    from scipy.stats import multivariate_t

    centre, spread = draws.mean(0), draws.std(0)
    correlation = np.corrcoef(draws.T)
    if not np.isfinite(correlation).all() or np.linalg.eigvalsh(correlation)[0] < 1e-9:
        return None
    proposal = multivariate_t(shape=correlation, df=4, seed=0)
    standard = proposal.rvs(200_000)
    points = centre + spread * standard
    inside = ((points >= draws.min(0)) & (points <= draws.max(0))).all(1)
    ratios = np.where(inside, density(points), 0) / proposal.pdf(standard) * spread.prod()
    return float(ratios.mean()), float(ratios.std() / np.sqrt(len(ratios)))


def check_mass(density: Density, draws: np.ndarray, dilution: int) -> Check:
    """`draws` has a row for each response drawn; about one in `dilution` comes from this `density`."""
    values, counts = np.unique(draws, axis=0, return_counts=True)
    unseen, error = _UNLIKELY * dilution * draws.shape[1] / len(draws), 0.0
    if (values == values.round()).all():
        total = density(values).sum()
        unseen += 2 * dilution * (counts == 1).sum() / len(draws)  # twice the Good-Turing estimate
    elif draws.shape[1] == 1:
        # A value that recurs often, such as a censoring limit, carries mass of its own.
        atoms = values[counts > max(len(draws) // 1000, 3)]
        rest = draws[~np.isin(draws, atoms)]
        total = (density(atoms).sum() if len(atoms) else 0) + (
            _integral(density, rest) if len(rest) > 1 else 0
        )
    elif found := _by_importance(density, draws):
        total, error = found
    else:
        return Check("skipped", "The draws lie on a surface, whose measure is not known.")
    margin = _TOLERANCE + 5 * error
    if margin + unseen > 0.5:
        return Check("skipped", "There are too few draws, or too many dimensions, to integrate.")
    advice = "Look for a missing constant or Jacobian, or a sampler that covers only part of the density."
    return judged(1 - unseen - margin < total < 1 + margin, f"The density integrates to {total:.4g}.", advice)
