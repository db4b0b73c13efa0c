"""The mean log-likelihood ratio against θ*, at many θ: L_n(θ) on a dataset, and its expectation L(θ).

L(θ) = D(q‖p_θ) − D(q‖p_θ*), which is D(p_θ*‖p_θ) where q is in the model.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxmle.compiler.jaxprs import under_rules
from jaxmle.compiler.machine import CPU_SWAPS, on_cpu
from jaxmle.inference.expectation_information import LogDensity
from jaxmle.inference.expectation_rules import NEGLIGIBLE, Columns, Rule, evaluate
from jaxmle.runtime.devices import on_every_core
from jaxmle.runtime.once import Once
from jaxmle.runtime.simulation import as_drawn
from jaxmle.theory.population import Population, directions

_IN_CALL = 2**16  # log-densities
_LONGEST = 512  # rows in a call
_CANDIDATES = 768
# Values of θ to learn from, the numbers of rows to try, and the relative error to reach.
_STAGES = ((60, (6, 14, 30), 1e-8), (125, (30, 62), 1e-3), (380, (126, 254), 3e-3))


def log_ratios(density: LogDensity, target: Array, flats: Array, data: Any) -> Array:
    """log p_θ*(data) − log p_θ(data) for each θ, +inf outside the support of p_θ."""
    below = jax.vmap(density, (0, None))(flats, data)
    return jnp.where(jnp.isnan(below), jnp.inf, density(target, data) - below)


@functools.lru_cache(64)
def _kernel(density: LogDensity, whole: bool, summed: bool) -> Once:
    def run(target: Array, flats: Array, columns: Any, design: Any, weights: Array) -> Array:
        def unit(own: Any) -> Array:
            data = own | design if whole else {name: x[0] for name, x in own.items()}
            return log_ratios(density, target, flats, as_drawn(data))

        ratios = jax.vmap(unit)(columns)
        return weights @ ratios if summed else ratios

    return Once(under_rules(run, CPU_SWAPS) if summed and on_cpu() else run)


def _padded(first: int, length: int, count: int) -> np.ndarray:
    return np.minimum(np.arange(first, first + length), count - 1)


class MeanRatio:
    """θ ↦ Σ weight · log(p_θ*/p_θ) over a rule's rows. Even a row of weight 0 must lie in the support."""

    def __init__(self, population: Population, target: np.ndarray, rule: Rule) -> None:
        self.population, self.target, self.rule = population, target, rule

    @classmethod
    def on_dataset(cls, population: Population, target: np.ndarray, columns: Columns) -> MeanRatio:
        """L_n."""
        n = len(next(iter(columns.values())))
        weights = np.full((1, 1 if population.whole else n), 1 / n)
        own = {name: x[None] for name, x in columns.items()}
        rule = Rule(own, population.design, weights, "", population.whole)
        return cls(population, target, rule.flattened())

    def _blocks(self, flats: np.ndarray, summed: bool) -> np.ndarray:
        population, rule, count = self.population, self.rule, len(self.rule.weights)
        # Calls come in a few shapes, so that rules of any size share their compiles.
        most = max(2 ** int(math.log2(max(_IN_CALL / 64 / population.rows_each, 1))), 1)
        rows = min(2 ** math.ceil(math.log2(max(count, 8))), most, _LONGEST)
        rows = 1 if count == 1 else rows
        width = max(_IN_CALL // (rows * population.rows_each), 16) if len(flats) > 16 else 16
        # Probing a long rule for a few θ is brief, so there the quicker compile beats the quicker code.
        tuned = summed and (rows < _LONGEST or count * len(flats) > 16 * _IN_CALL or len(flats) <= 16)
        run, parts = _kernel(population.log_density, rule.whole, tuned), []
        for first in range(0, count, rows):
            some = rule.take(_padded(first, rows, count))
            parts.append((some.columns, some.weights[:, 0] * (np.arange(rows) < count - first)))

        def block(first: int) -> np.ndarray:
            some = flats[_padded(first, width, len(flats))]
            values = [run(self.target, some, columns, rule.design, weights) for columns, weights in parts]
            if tuned:
                return np.sum(values, 0)
            by_row = np.concatenate(values)[:count]
            return rule.weights[:, 0] @ by_row if summed else by_row

        quiet = np.errstate(invalid="ignore")(block)
        return np.concatenate(on_every_core(quiet, range(0, len(flats), width)), -1)[..., : len(flats)]

    def __call__(self, flats: np.ndarray) -> np.ndarray:
        values = self._blocks(flats, True)
        return np.where(np.isfinite(values), values, np.inf)

    def by_row(self, flats: np.ndarray) -> np.ndarray:
        """Unweighted, (rows, θ)."""
        return self._blocks(flats, False)

    def on(self, rows: np.ndarray, weights: np.ndarray) -> MeanRatio:
        return MeanRatio(
            self.population, self.target, self.rule.take(rows)._replace(weights=weights[:, None])
        )


def _ratios_and_support(density: LogDensity, target: Array, flats: Array, data: Any) -> tuple[Array, Array]:
    ratios = log_ratios(density, target, flats, data)
    return ratios, ratios == jnp.inf


class Limit:
    """L, on a rule that was adapted to the `probes`: a few θ like those at which it will be wanted."""

    def __init__(
        self,
        population: Population,
        target: np.ndarray,
        probes: np.ndarray,
        held: np.ndarray | None = None,
        draws: int = 2**16,
        seed: int = 0,
    ) -> None:
        """`held` marks the parameters in which θ* is not a stationary point."""
        self.population, self.target = population, target
        density = Partial(population.log_density)
        probes = np.resize(probes, (4, target.size))
        found = population.expect(_ratios_and_support, density, target, probes, draws=draws, seed=seed)
        (values, outside), rule = found.value, found.rule
        self.method, self._units = rule.method, rule
        self.diverges = bool((~np.isfinite(values) & (outside == 0)).any())
        self._controls = np.empty((len(rule.weights), 0))
        if self.method == "Monte Carlo":
            rule = self._with_controls(rule, held)
            self._accuracy = 0.0
        else:
            finite = np.isfinite(values) & (values != 0)
            self._accuracy = float(np.max(found.error[0][finite] / np.abs(values[finite]), initial=0))
        # The far tails matter only where a support ends among them.
        least = -np.inf if self.method == "Monte Carlo" else 0 if np.isinf(values).any() else NEGLIGIBLE
        rule = rule.flattened(least)
        self.at = MeanRatio(population, target, rule._replace(weights=rule.weights / population.rows_each))

    def _with_controls(self, rule: Rule, held: np.ndarray | None) -> Rule:
        """Reweight the draws so that the score at θ* has its true mean, 0.

        Otherwise the noise of L is linear in θ − θ*, and swamps L itself, which is quadratic.
        """
        space, count = self.population.model.space, len(rule.weights)
        basis = directions(space, np.where(False if held is None else held, self.target, np.nan))
        if 4 * basis.shape[1] > count:
            return rule
        scores = evaluate(Partial(self.population.log_density.score, self.target), rule, summed=True)
        scores = np.nan_to_num(scores) @ basis
        mean, spread = scores.mean(0), scores.std(0)
        means = rule.by_dataset(scores)
        error = np.maximum(spread / math.sqrt(count), means.std(0) / math.sqrt(len(means)))
        centred = np.abs(mean) < 5 * error  # not so at the edge of a support
        self._controls = (scores - mean)[:, centred] / spread[centred]
        slopes = np.linalg.lstsq(self._controls.T @ self._controls / count, mean[centred] / spread[centred])[
            0
        ]
        return rule._replace(weights=rule.weights * (1 - self._controls @ slopes)[:, None])

    def error_of_mean(self, flats: np.ndarray, mean: float) -> float:
        """The rule's own error in the `mean` of L over θ like these."""
        if self.method != "Monte Carlo":
            return self._accuracy * abs(mean)
        count = len(self._units.weights)
        units = self.at.by_row(flats[:16]).mean(1).reshape(count, -1).mean(1) / self.population.rows_each
        if not np.isfinite(units).all():
            return math.nan
        residuals = self._units.by_dataset(units - self._controls @ np.linalg.lstsq(self._controls, units)[0])
        size = abs(self.at(flats[:16]).mean())
        return float(residuals.std(ddof=1) / math.sqrt(len(residuals)) * (abs(mean) / size if size else 1))

    def for_many(
        self, flats: np.ndarray, uses: int = 0, exactly: bool = False
    ) -> Callable[[np.ndarray], np.ndarray]:
        """L as a sum over few rows, for θ in the region of `flats`, if that is quicker over all `uses`.

        As a function of θ, the log-ratios of all rows span few dimensions (k + 1 in an exponential family
        with k parameters). So some rows, reweighted, give the whole sum. They are found by a pivoted QR
        factorisation, and kept only if they also give L at θ which they were not chosen on.
        """
        from scipy.linalg import qr

        weights, uses = self.at.rule.weights[:, 0], uses or len(flats)
        if uses * len(weights) * self.population.rows_each < 64 * _IN_CALL:
            return self.at
        sample = flats[:1024]
        scale = np.abs(sample - self.target).mean(0)
        distance = (np.abs(flats - self.target) / np.where(scale > 0, scale, 1)) @ np.ones(self.target.size)
        rows = np.random.default_rng(0).permutation(len(weights))[
            : _CANDIDATES // self.population.rows_each + 254
        ]
        rows = np.unique(np.r_[0, rows, len(weights) - 1])
        for count, sizes, tolerance in _STAGES[: 1 if exactly else None]:
            if 4 * count > uses or count > len(flats) or sizes[0] > len(weights) / 2:
                break
            farthest = np.argpartition(-distance, count // 4)[: count // 4]
            probes = np.r_[flats[farthest[np.argsort(-distance[farthest])]], flats[: count - count // 4]]
            values = self.at(probes)
            if not np.isfinite(values).all():
                return self._behind_sentinels(probes[~np.isfinite(values)][:16])
            size = np.abs(values) + np.median(np.abs(values)) + 1e-300
            ratios, values = self.at.on(rows, weights[rows]).by_row(probes).T / size[:, None], values / size
            learn = np.arange(count) % 5 < 4
            pivots = qr(ratios[learn] * np.sqrt(np.abs(weights[rows])), mode="r", pivoting=True)[1]
            for chosen in (pivots[:k] for k in sizes):
                norms = np.linalg.norm(ratios[:, chosen], axis=0) + 1e-300
                few = np.linalg.lstsq(ratios[np.ix_(learn, chosen)] / norms, values[learn], 1e-12)[0] / norms
                if np.sqrt(np.mean((ratios[:, chosen] @ few - values)[~learn] ** 2)) < tolerance:
                    return self.at.on(np.r_[rows[chosen], 0, len(weights) - 1], np.r_[few, 0, 0])
        return self.at

    def _behind_sentinels(self, infinite: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """L, skipping the sum for each θ whose support misses a row that these θ tend to miss."""
        misses = np.isinf(self.at.by_row(infinite)).sum(1)
        rows = np.r_[np.argsort(-misses, kind="stable")[:6], 0, len(misses) - 1]
        sentinels = self.at.on(rows, np.zeros(len(rows)))

        def limit(flats: np.ndarray) -> np.ndarray:
            values = sentinels(flats)
            if (values == 0).any():
                values[values == 0] = self.at(flats[values == 0])
            return values

        return limit
