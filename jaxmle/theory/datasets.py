"""Sums over whole datasets from q, which are independent whatever their rows are."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jax.tree_util import Partial

from jaxmle.inference.expectation import DRAWS
from jaxmle.inference.expectation_rules import FEWEST_DATASETS, Columns, Rule, dataset_size, evaluate
from jaxmle.runtime.simulation import Simulator
from jaxmle.theory.population import Population

_STREAM = 2**61
_ENOUGH = 4096  # datasets, which give a standard deviation to 1%
_ROWS_FOR_DRAW = 32  # the most that are spent on having enough datasets
_ROWS_IN_UNIT = 2048
_BLOCKS_HELD = 256
_MOST_VALUES = 2**22  # held at once


class Moments(NamedTuple):
    """Of a dataset's total of some quantity, scaled to one row."""

    mean: np.ndarray  # E total / n
    cov: np.ndarray  # Var total / n
    relative_error: np.ndarray  # of the diagonal of `cov`


def _parts(rule: Rule, values_in_unit: int) -> Iterator[Rule]:
    step = max(_MOST_VALUES // values_in_unit, 1)
    return (rule.take(slice(first, first + step)) for first in range(0, len(rule.weights), step))


def _in_each_row(function: Partial, rule: Rule) -> np.ndarray:
    """(datasets, size, rows). Without a design the rows are regrouped, so that all n share a compile."""
    shape = rule.weights.shape
    if not rule.design:
        units = (math.ceil(rule.weights.size / _ROWS_IN_UNIT), _ROWS_IN_UNIT)
        columns = {name: np.resize(x, units + x.shape[2:]) for name, x in rule.columns.items()}
        rule = rule._replace(columns=columns, weights=np.ones(units))
    values = evaluate(function, rule)
    values = values.reshape(-1, values.shape[-1])[: math.prod(shape)].reshape(*shape, -1)
    return np.ascontiguousarray(values.transpose(0, 2, 1))


class Datasets:
    """Fresh ones, which are drawn and dropped block by block. Each pass sees the same."""

    def __init__(self, population: Population, draws: int, seed: int) -> None:
        """At least `draws` rows in all."""
        self.population = population
        self.n = dataset_size(population.q, population.n, population.design, population.whole)
        affordable = _ROWS_FOR_DRAW * min(draws, DRAWS) // self.n
        self.count = max(math.ceil(draws / self.n), min(affordable, _ENOUGH), FEWEST_DATASETS)
        self.rows = self.count * self.n
        self._simulator = Simulator(
            population.q, self.n, self.count, seed ^ _STREAM, population.design or None
        )

    def _added_up(self, sums: Callable[[Rule], list[np.ndarray]]) -> list[np.ndarray]:
        design, whole = self.population.design, self.population.whole
        simulator, reps = self._simulator, np.arange(self.count)

        def block(some: np.ndarray, columns: Columns) -> list[np.ndarray]:
            weights = np.ones((len(some), 1 if whole else self.n))
            with np.errstate(all="ignore"):
                return sums(Rule(columns, design, weights, "", whole))

        step = _BLOCKS_HELD * simulator.capacity
        rounds = (simulator.each_block(block, reps[first : first + step]) for first in reps[::step])
        parts = [[sum(terms) for terms in zip(*each, strict=True)] for each in rounds]
        return [np.sum(terms, 0) / self.count for terms in zip(*parts, strict=True)]

    def _score(self, flat: np.ndarray) -> Partial:
        return Partial(self.population.log_density.score, flat)

    def influence(self, flat: np.ndarray, inverse: np.ndarray, moving: np.ndarray) -> Moments:
        """Of `inverse` times the moving elements of the score: a Newton step, and the sandwich."""

        def sums(rule: Rule) -> list[np.ndarray]:
            totals = evaluate(self._score(flat), rule, True)[:, moving] @ inverse.T
            return [totals.sum(0), totals.T @ totals, np.square(totals**2).sum(0)]

        mean, outer, fourth = self._added_up(sums)
        cov = (outer - np.outer(mean, mean)) * self.count / (self.count - 1)
        with np.errstate(all="ignore"):
            relative_error = np.nan_to_num(np.sqrt((fourth / np.diag(outer) ** 2 - 1) / self.count))
        return Moments(mean / self.n, cov / self.n, relative_error)

    def curvature(self, flat: np.ndarray) -> np.ndarray:
        """Minus the mean Hessian of a row."""
        informations = Partial(self.population.log_density.informations, flat)

        def sums(rule: Rule) -> list[np.ndarray]:
            parts = _parts(rule if rule.design else rule.flattened(), flat.size**2)
            return [np.sum([evaluate(informations, part, True).sum(0) for part in parts], 0)]

        return self._added_up(sums)[0].reshape(2, flat.size, flat.size)[1] / self.n

    def contradict(self, flat: np.ndarray, variance: np.ndarray, square: np.ndarray) -> bool:
        """Whether the products of different rows' scores are unlike those of independent rows.

        `variance` and `square` are a row's variance and mean square for each element of the score.
        """

        def products(rule: Rule) -> np.ndarray:
            scores = _in_each_row(self._score(flat), rule)
            return (scores.sum(-1) ** 2 - np.square(scores).sum(-1)).sum(0)

        def sums(rule: Rule) -> list[np.ndarray]:
            parts = _parts(rule, self.n * flat.size)
            return [np.sum([products(part) for part in parts], 0)]

        excess = self._added_up(sums)[0] / self.n - (variance - square)
        return bool((np.abs(excess) > 4.5 * square * math.sqrt(2 / self.count)).any())
