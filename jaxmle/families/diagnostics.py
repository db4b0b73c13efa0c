"""Checks of a fit against its data: quantile residuals and three plots."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.families.censoring import recorded_ends
from jaxmle.families.rows import Params, require_rows, response_of, with_response
from jaxmle.inference.result import Fit
from jaxmle.model.model import Distribution, Model
from jaxmle.numerics.elementwise import TINY
from jaxmle.numerics.quantiles import quantile
from jaxmle.report import diagnostics as figures
from jaxmle.runtime.batch import remembered
from jaxmle.runtime.intake import BARE, read_table

_MOST_QUANTILES = 1_000
_MOST_BINS = 80


def _columns(fit: Any, data: Any) -> Any:
    if hasattr(fit, "columns_for"):  # a regression knows its own rows, and how to read new ones
        return fit.columns_for(data)
    if data is None:
        raise TypeError("Give the data as well as the fit.")
    arrays = {name: x.astype(float) for name, x in read_table(data).arrays.items()}
    return arrays.get(BARE, arrays)


def _values(data: Any) -> np.ndarray:
    columns = list(read_table(data).arrays.values())
    if len(columns) != 1 or columns[0].ndim != 1:
        raise ValueError("A density plot takes one column of numbers. Otherwise use plot_residuals.")
    if not len(columns[0]) or not np.isfinite(columns[0]).all():
        raise ValueError("The data are empty, or hold NaN or infinite values. Drop those first.")
    return columns[0].astype(float)


def _estimate(fit: Any, what: str) -> tuple[Model, Params]:
    if not isinstance(fit, Fit):
        raise TypeError(f"{what} takes a Fit, not {type(fit).__name__}.")
    require_rows(fit.model, what, cdf=True)
    if fit.is_batch or not np.isfinite(fit.flat.params).all():
        raise ValueError(f"{what} takes a single fit with a finite estimate.")
    return fit.model, fit.params


def _name(data: Any) -> str:
    name = getattr(data, "name", None)
    return "value" if name is None or name == "" else str(name)


def quantile_residuals(fit: Fit, data: Any = None, *, seed: int = 0) -> np.ndarray:
    """Φ⁻¹(F(x)) for each row: standard normal if the model is right (Dunn and Smyth, 1996).

    For a count or a censored row, F(x) is drawn uniformly from the range that the row allows.
    A regression needs no `data`.
    """
    from scipy.special import ndtri_exp

    model, params = _estimate(fit, "quantile_residuals()")

    def bracket(params: Params, row: Any) -> Array:
        ends = recorded_ends(row) if model.response == "time" else None
        low, high = ends or (response_of(model, row),) * 2
        low = jnp.where(low == high, low - jnp.maximum(jnp.abs(low) * 2.0**-52, TINY), low)
        return jnp.array([model.log_tails(params, with_response(model, row, x)) for x in (low, high)])

    brackets = remembered(model, "brackets", lambda: jax.jit(jax.vmap(bracket, (None, 0), -1)))
    first, last = np.asarray(brackets(params, _columns(fit, data)))
    u = np.random.default_rng(seed).random(first.shape[-1])
    with np.errstate(invalid="ignore"):  # a row with NaN gets NaN
        below, above = np.logaddexp(np.log1p(-u) + first, np.log(u) + last)
        return np.where(below < above, ndtri_exp(below), -ndtri_exp(above))


def _bins(values: np.ndarray, discrete: bool) -> tuple[np.ndarray, np.ndarray]:
    """A histogram's edges, which leave out far outliers, and the points at which to draw a density."""
    lower, upper = np.quantile(values, [0.05, 0.95])
    reach = 1.5 * (upper - lower) or np.inf
    low, high = max(values.min(), lower - reach), min(values.max(), upper + reach)
    if discrete:
        low, high = np.floor(low), np.ceil(high)
        width = np.ceil((high - low + 1) / _MOST_BINS)
        edges = np.arange(low, high + width + 1, width) - 0.5
        return edges, edges[:-1] + 0.5 if width == 1 else np.unique(np.linspace(low, high, 400).round())
    count = int(np.clip(2.5 * len(values) ** (1 / 3), 8, _MOST_BINS))
    edges = np.histogram_bin_edges(values, count, (low, high))
    return edges, np.linspace(edges[0], edges[-1], 400)


def plot_density(fit: Any, data: Any, *, ax: Any = None, label: str | None = None) -> Any:
    """The fitted density over a histogram of the data. Returns the matplotlib figure.

    `fit` is a `Fit`, a `Distribution`, or a dict of legend label to either.
    """
    values = _values(data)
    sources = fit if isinstance(fit, Mapping) else {label or "fitted": fit}
    fits = [source for source in sources.values() if isinstance(source, Fit)]
    if any(one.model.response for one in fits):
        raise ValueError("With covariates or censoring each row has its own density. Use plot_residuals.")
    densities = {str(name): x.distribution if isinstance(x, Fit) else x for name, x in sources.items()}
    if not densities or not all(isinstance(x, Distribution) and x.log_prob for x in densities.values()):
        raise TypeError("plot_density() takes a Fit or a Distribution with log_prob, or a dict of them.")

    def density(distribution: Any, points: np.ndarray) -> np.ndarray:
        return np.exp(jax.jit(jax.vmap(distribution.log_prob))(points))

    discrete = any(one.model.discrete for one in fits)
    if not discrete and (values == values.round()).all():  # a mass function is 0 between whole numbers
        discrete = not any(density(x, values[:20] + 0.5).any() for x in densities.values())
    edges, grid = _bins(values, discrete)
    curves = {name: density(distribution, grid) for name, distribution in densities.items()}
    ax = ax or figures.new_axes()[0]
    figures.draw_density(ax, values, edges, grid, curves, _name(data))
    return ax.figure


def plot_qq(fit: Fit, data: Any = None, *, ax: Any = None, seed: int = 0) -> Any:
    """The sorted data against the fitted quantiles; with covariates or counts, sorted quantile residuals."""
    from scipy import special

    model, params = _estimate(fit, "plot_qq()")
    plain = not (model.response or model.discrete)
    observed = np.sort(_values(data) if plain else quantile_residuals(fit, data, seed=seed))
    observed = observed[~np.isnan(observed)]
    n = len(observed)
    # Evenly spaced on the normal scale, so that thinning spares the tails.
    thinned = special.ndtr(np.linspace(-1, 1, _MOST_QUANTILES) * special.ndtri(1 - 0.5 / n)) * n + 0.5
    ranks = np.arange(1, n + 1) if n <= _MOST_QUANTILES else np.unique(thinned.round().astype(int))
    levels = special.betaincinv(ranks, n + 1 - ranks, np.array([[0.5], [0.025], [0.975]]))
    if plain:
        points = quantiles_of(model, params, levels.ravel()).reshape(levels.shape)
    else:
        points = special.ndtri(levels)
    ax = ax or figures.new_axes()[0]
    figures.draw_qq(
        ax, points[0], observed[ranks - 1], points[1:], _name(data) if plain else "quantile residual"
    )
    return ax.figure


def quantiles_of(model: Model, params: Params, levels: np.ndarray, columns: Any = None) -> np.ndarray:
    """The quantile at each level, given that row's `columns` where the model has covariates."""

    def one(params: Params, level: Array, row: Any) -> Array:
        return quantile(
            lambda x: model.log_tails(params, with_response(model, row, x)), jnp.log(level), jnp.log1p(-level)
        )

    each = remembered(model, "quantiles", lambda: jax.jit(jax.vmap(one, (None, 0, 0))))
    return np.asarray(each(params, levels, columns))


def plot_residuals(fit: Fit, data: Any = None, *, against: Any = None, ax: Any = None, seed: int = 0) -> Any:
    """Quantile residuals against the row number, a regression's linear predictor, or the values `against`."""
    residuals, name = quantile_residuals(fit, data, seed=seed), _name(against)
    if against is None:
        against, name = np.arange(len(residuals)), "row"
        if hasattr(fit, "linear_predictor") and (predictor := fit.linear_predictor(data)).ndim == 1:
            against, name = predictor, "linear predictor"
    if np.shape(against) != residuals.shape:
        raise ValueError(f"against must have a value for each of the {len(residuals)} rows.")
    ax = ax or figures.new_axes()[0]
    figures.draw_residuals(ax, np.asarray(against), residuals, name)
    return ax.figure


def plot_diagnostics(fit: Fit, data: Any = None, *, seed: int = 0) -> Any:
    """Density, Q-Q and quantile residuals side by side. With covariates, the density is the residuals'."""
    model, _ = _estimate(fit, "plot_diagnostics()")
    residuals = quantile_residuals(fit, data, seed=seed)
    left, middle, right = figures.new_axes(3)
    if model.response:
        normal = Distribution(None, jax.scipy.stats.norm.logpdf)
        plot_density(normal, residuals[np.isfinite(residuals)], ax=left, label="standard normal")
        left.set_xlabel("quantile residual")
    else:
        plot_density(fit, data, ax=left)
    plot_qq(fit, data, ax=middle, seed=seed)
    return plot_residuals(fit, data, ax=right, seed=seed)
