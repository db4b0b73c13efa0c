"""Fitting a model to the weighted rows that stand for a distribution, with the engine's own verdicts."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxmle.inference.expectation_rules import Rule
from jaxmle.inference.fitting import fit_batch
from jaxmle.inference.result import Fit
from jaxmle.model.model import Model
from jaxmle.runtime.batch import remembered
from jaxmle.runtime.simulation import as_drawn

_SHORTEST = 4096
_TOTAL_WEIGHT = 1e5


def _pooled(model: Model) -> Model:
    """A model of dependent data as one whose rows are whole datasets."""
    log_likelihood: Any = model.log_likelihood
    start: Any = model.start
    return Model(
        log_likelihood=lambda params, sets: jax.vmap(lambda data: log_likelihood(params, data).sum())(sets),
        params=model.params,
        start=start and (lambda sets: start(jax.tree.map(lambda x: x[0], sets))),
    )


def fit_to_rule(model: Model, rule: Rule, least: float, options: Mapping[str, Any], parts: int = 1) -> Fit:
    """The fits to the rule's rows; with `parts`, to that many separate shares of them."""
    if rule.whole:
        model = remembered(model, _pooled, lambda: _pooled(model))
        columns = rule.columns | {
            name: np.broadcast_to(x, (len(rule.weights), *x.shape)) for name, x in rule.design.items()
        }
        weights = rule.weights[:, 0]
    else:
        rule = rule.flattened(least)
        columns, weights = {name: x[:, 0] for name, x in rule.columns.items()}, rule.weights[:, 0]
    # Few lengths, so few compiles. The padding has weight 0.
    count = len(weights)
    length = count if rule.whole else max(_SHORTEST, 2 ** math.ceil(math.log2(count)))
    rows = np.r_[np.arange(count), np.full(length - count, weights.argmax())]
    share = np.where(np.arange(length) < count, np.arange(length) * parts // count, -1)
    weights = weights[rows] * (share == np.arange(parts)[:, None]) * (_TOTAL_WEIGHT * parts / weights.sum())
    data = {name: np.broadcast_to(x[rows], (parts, length, *x.shape[1:])) for name, x in columns.items()}
    return fit_batch(model, as_drawn(data), weights=weights, **options)


def spread_of_parts(model: Model, rule: Rule, flat: np.ndarray, options: Mapping[str, Any]) -> np.ndarray:
    """An error for θ* that assumes no rate: how far the fits to parts of the draws lie from it."""
    if rule.method != "Monte Carlo":
        return 1e-6 * np.abs(flat)
    return np.sqrt(((fit_to_rule(model, rule, 0, options, parts=8).flat.params - flat) ** 2).mean(0) / 8)
