"""The likelihood-ratio test of nested models."""

from __future__ import annotations

import dataclasses
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmle.inference.anchors import anchors_of
from jaxmle.inference.estimates import FitWarning
from jaxmle.inference.geometry import generalized_inverse, masked_product, ranges, root, tangents
from jaxmle.inference.multistart import best_ends, fit_from_each
from jaxmle.inference.rows import contribution_count, over_pairs, weighted
from jaxmle.inference.same_data import sources_of_same_data
from jaxmle.inference.source import Source
from jaxmle.inference.spread import Spread
from jaxmle.inference.testing import HypothesisTest, chi_square_tail, outcome
from jaxmle.numerics.chi_square import weighted_chi_square_tail
from jaxmle.runtime.simulation import whole_number
from jaxmle.solver.status import Status

if TYPE_CHECKING:
    from jaxmle.inference.result import Fit

_TIE = 1e-6  # in log-likelihood
_TIE_AT_LIMIT = 1e-3  # a limit is extrapolated, from a formula that turns to noise near it
_RESTARTS = 16


def _refitted(full: Source, restricted: Source, which: np.ndarray, starts: int) -> np.ndarray:
    """The larger model's log-likelihood, started from the smaller one's estimates of the same names."""
    batch, space, others = full.batch.select(which), full.model.space, restricted.model.space.parts
    start = np.array(np.broadcast_to(batch.start, (len(which), space.size)))
    for name, (declaration, at, own) in space.parts.items():
        if name in others and others[name].declaration.shape == declaration.shape:
            trial = np.where(np.isnan(start), space.start, start)
            trial[:, at] = restricted.observed.params[which, others[name].flat]
            inside = np.isfinite(space.unconstrain(trial, batch.fixed)[:, own]).all(-1)
            start[inside, at] = trial[inside, at]
    findings = best_ends(fit_from_each(dataclasses.replace(batch, start=start), starts))
    return np.where(findings["status"] < Status.UNBOUNDED, findings["loglik"], np.nan)


def _gains(full: Source, restricted: Source) -> tuple[np.ndarray, np.ndarray]:
    """ℓ_full − ℓ_restricted, never negative, and where the larger model had to be fitted again for it."""
    big, small = full.observed, restricted.observed
    floor = np.where(small.has_estimate, small.loglik, np.nan)
    gain = np.where(big.has_estimate, big.loglik, np.nan) - floor
    regular = (big.status == Status.CONVERGED) & (small.status == Status.CONVERGED)
    tie = np.where(regular, _TIE, _TIE_AT_LIMIT) + 1e-12 * np.abs(floor)
    short = gain < -tie
    for starts in (1, _RESTARTS):
        which = np.flatnonzero(gain < -tie)
        if len(which):
            gain[which] = np.fmax(gain[which], _refitted(full, restricted, which, starts) - floor[which])
    level = gain < np.where(big.status == Status.CONVERGED, 1e-9, _TIE_AT_LIMIT / 10)
    return np.where(gain < -tie, np.nan, np.where(level, 0, gain)), short


def _same_space(full: Source, restricted: Source) -> bool:
    return full.model is restricted.model or (
        full.model.names == restricted.model.names
        and restricted.observed.fixed.sum() > full.observed.fixed.sum()
    )


def _on_boundary(full: Source, restricted: Source) -> np.ndarray:
    """For each dataset, how many of the values that only the smaller model fixes are ends of their ranges."""
    space, big, small = full.model.space, full.observed, restricted.observed
    if (big.fixed & (~small.fixed | (np.abs(big.params - small.params) > 0))).any():
        raise ValueError(
            "The fits are not nested: the restricted one must fix all that the full one does, alike."
        )
    low, high = ranges(space, np.where(big.fixed, big.params, np.nan))
    return (small.fixed & ~big.fixed & ((small.params == low) | (small.params == high))).sum(-1)


def _weights(full: Source, restricted: Source, spread: Spread, df: int) -> np.ndarray:
    """If the model is wrong, the statistic is a sum of χ²₁ variables with these weights (Kent 1982).

    They are the eigenvalues of the score's variance, in units of the information, in the directions tested.
    """
    big, small = anchors_of(full), anchors_of(restricted)
    whitening, same = root(big.bread).mT, _same_space(full, restricted)

    def spectrum(span: slice, scores: np.ndarray, others: np.ndarray, weights: Any) -> np.ndarray:
        scores = masked_product(whitening[span], scores)
        if same:
            tested = whitening[span] * (restricted.observed.fixed & ~full.observed.fixed)[span, None]
            onto = tested @ generalized_inverse(tested.mT @ tested)[0] @ tested.mT
        else:
            # Under the null the smaller model's scores are combinations of the larger one's.
            others = masked_product(tangents(restricted.model.space, small.known[span]).mT, others)
            shared = generalized_inverse(weighted(scores, weights) @ scores.mT)[0]
            kept = shared @ weighted(scores, weights) @ others.mT
            onto = np.eye(scores.shape[1]) - kept @ generalized_inverse(kept.mT @ kept)[0] @ kept.mT
        variance = onto @ spread.take(span).variance(scores, weights) @ onto
        finite = np.isfinite(variance).all((1, 2))[:, None]
        return np.where(finite, np.linalg.eigvalsh(np.where(finite[..., None], variance, 0))[:, -df:], np.nan)

    found = np.maximum(over_pairs(full.batch, big.params, restricted.batch, small.params, spectrum), 0)
    return np.where((full.observed.status == Status.CONVERGED)[:, None], found, np.nan)


def _refit_note(full: Fit, short: np.ndarray, untested: np.ndarray) -> str:
    opening = "The full fit was below the restricted one"
    if full.is_batch:
        return f"{opening} in {short.sum():,} datasets. Other starts mended {(short & ~untested).sum():,}."
    if untested[0]:
        return f"{opening}, and no other start helped, so there is no test. Are the models nested?"
    return f"{opening}, so it is only a local maximum. The test uses a better one; fit again with starts=."


def _adds_bounded_parameter(full: Source, restricted: Source) -> bool:
    added = (d for name, d in full.model.params.items() if name not in restricted.model.params)
    return any(declaration.logarithmic.any() for declaration in added)


def lr_test(
    full: Fit,
    restricted: Fit,
    df: int | None = None,
    boundary: bool | int | None = None,
    *,
    robust: bool | None = None,
) -> HypothesisTest:
    """Test a model against a larger one that contains it, by 2 (ℓ_full − ℓ_restricted).

    Args:
        df: by default, the difference in free parameters.
        boundary: whether the null puts a parameter at an end of its range, which makes the law
            ½χ²(df − 1) + ½χ²(df). Found by itself where `restricted` is the same model with `fixed=`.
        robust: allow for a wrong model. By default, if `full` has a sandwich, cluster or HAC covariance.

    The statistic is never negative. A full fit below the restricted one is made again from there.
    """
    big, small = sources_of_same_data(full, restricted)
    if df is None:
        counts = [int(np.max(fit.n_free)) for fit in (full, restricted)]
        if counts[0] <= counts[1]:
            raise ValueError(
                f"The full fit has {counts[0]} free parameters and the restricted one {counts[1]}. Give the "
                "larger model first. For models that are not nested, use vuong_test or compare."
            )
    df = counts[0] - counts[1] if df is None else whole_number(df, "df")
    same, notes = _same_space(big, small), []
    at_ends = _on_boundary(big, small) if same else np.zeros(big.count, int)
    if boundary is not None:
        at_ends = np.full(big.count, whole_number(np.asarray(boundary).item(), "boundary", 0, df))
    elif not same and _adds_bounded_parameter(big, small):
        notes.append(
            "If the null puts a parameter at an end of its range, this is conservative: pass boundary=True."
        )
    with np.errstate(all="ignore"):
        gain, short = _gains(big, small)
        statistic = 2 * gain
        if big.spread.robust if robust is None else robust:
            for source in (big, small):
                contribution_count(source.batch, "A robust test")
            if at_ends.any() and df > 1:
                raise ValueError("A robust test on the boundary is known only for one restriction (df = 1).")
            weights = _weights(big, small, big.spread, df)
            pvalue, fewer = weighted_chi_square_tail(statistic, weights), chi_square_tail(statistic, 0)
            notes.append(
                "The p-value allows for a wrong model: its law is a weighted sum of χ²(1) variables."
            )
        else:
            pvalue, fewer = chi_square_tail(statistic, df), chi_square_tail(statistic, df - 1)
    if at_ends.any():
        pvalue = np.where(at_ends > 0, (pvalue + fewer) / 2, pvalue)
        bound = " With several parameters there, that is an upper bound." * bool(at_ends.max() > 1)
        notes.append(f"The null is on the boundary, so the p-value is from ½χ²({df - 1}) + ½χ²({df}).{bound}")
    if short.any():
        notes.append(_refit_note(full, short, np.isnan(gain)))
        if not full.is_batch:
            warnings.warn(notes[-1], FitWarning, stacklevel=2)
    return outcome("Likelihood-ratio test", (full, restricted), statistic, df, pvalue, notes)
