"""`fit` and `fit_batch`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import optax

from jaxmle.inference.multistart import best_ends, fit_from_each
from jaxmle.inference.result import Estimates, Fit
from jaxmle.model.model import Model
from jaxmle.runtime.batch import Batch, fit_datasets
from jaxmle.runtime.submission import submit, why_infeasible
from jaxmle.solver.status import Status

Starts = int | Sequence[Mapping[str, Any]] | None


class FitWarning(UserWarning):
    """A fit did not end at a regular maximum."""


def estimates_of(batch: Batch, starts: Starts = None) -> Estimates:
    ends = None if starts is None else fit_from_each(batch, starts)
    findings = fit_datasets(batch) if ends is None else best_ends(ends)
    status, loglik, params, cov, culprits = (
        np.array(findings[name]) for name in ("status", "loglik", "params", "cov", "culprits")
    )
    se = np.sqrt(np.maximum(np.diagonal(cov, 0, -2, -1), 0))
    fixed = np.full(params.shape, ~np.isnan(batch.fixed))
    return Estimates(status, loglik, params, se, culprits, fixed, batch.rows(), cov, ends)


def fit(
    model: Model,
    data: Any,
    *,
    start: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    weights: Any = None,
    shared: Any = None,
    starts: Starts = None,
    optimizer: optax.GradientTransformation | None = None,
) -> Fit:
    """Fit one dataset by maximum likelihood.

    Args:
        data: an array, a dict of arrays with one length, or a data frame. Rows are on the first axis.
        start: starts for some or all parameters, in place of the model's own.
        fixed: values to hold some parameters at; `"beta[2]"` names one element.
        weights: frequency weights, the same as repeating rows. A row of weight 0 may hold anything.
        shared: more columns, as in `fit_batch`.
        starts: how many starts to try in all, or a list of further ones. See `Fit.maxima`.
        optimizer: any optax optimizer. Newton's method finishes its work and judges the end point.

    Misuse and bad data raise `ValueError` or `TypeError`. A statistical failure is a `Status` on the
    result, with one `FitWarning`.
    """
    batch = submit(
        model,
        data,
        batched=False,
        start=start,
        fixed=fixed,
        weights=weights,
        shared=shared,
        optimizer=optimizer,
    )
    result = Fit(model, estimates_of(batch, starts).take(0))
    if result.status == Status.INVALID:
        raise ValueError(why_infeasible(batch))
    if not result.converged:
        warnings.warn(f"{result.status.name}: {result.message}", FitWarning, stacklevel=2)
    return result


def fit_batch(
    model: Model,
    data: Any,
    *,
    start: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    weights: Any = None,
    shared: Any = None,
    starts: Starts = None,
    optimizer: optax.GradientTransformation | None = None,
) -> Fit:
    """Fit many datasets of one shape, each exactly as `fit` would.

    Every array in `data` has a leading axis of datasets. `weights`, and values in `start` and `fixed`, may
    have one too. `shared` is a dict or frame of the columns that all datasets have in common, without that
    axis. A dataset that fails gets its status and touches no other; there is no warning.
    """
    batch = submit(
        model,
        data,
        batched=True,
        start=start,
        fixed=fixed,
        weights=weights,
        shared=shared,
        optimizer=optimizer,
    )
    return Fit(model, estimates_of(batch, starts))
