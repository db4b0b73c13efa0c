"""Weighted rows that stand for a distribution: a grid where one number is drawn in a row, else draws."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial

from jaxmle.compiler.jaxprs import under_rules
from jaxmle.compiler.machine import CPU_SWAPS, on_cpu
from jaxmle.model.model import Distribution
from jaxmle.runtime.once import Once
from jaxmle.runtime.reading import explained
from jaxmle.runtime.simulation import Simulator, as_drawn

Columns = dict[Hashable, np.ndarray]

MASS_TOLERANCE = 1e-7  # a rule is used only if it gives the density a mass this close to 1
NEGLIGIBLE = 1e-18  # a weight that a sum can do without
OWN_STREAM = 2**62  # keeps these draws apart from those of a study with the same seed
FEWEST_DATASETS = 64  # whose spread can give an error
_USUAL_SIZE = 2048  # of a dataset, where the caller has no n
_LARGEST_NEEDLESS = 2**20  # rows in a dataset that q's density says are independent
_PILOT, _MOST_FOR_PILOT = 4096, 2**17  # rows kept, and rows drawn
_FEWEST_HITS = 10  # expected draws in a part of q, for their error to allow for it
_MOST_GRID_ROWS = 2**23
_STEPS = np.linspace(-16, 16, 257)[:, None]


class Rule(NamedTuple):
    """E f ≈ Σ weights · f. A unit has a row for each row of the design, or is a whole dataset."""

    columns: Columns  # (units, rows, ...)
    design: Columns  # (rows, ...)
    weights: np.ndarray  # (units, rows), or (units, 1) where f takes a whole dataset
    method: str
    whole: bool = False
    units_in_dataset: int = 1  # neighbouring draws, which may depend on one another
    lacking: float = 0.0  # where draws stand in for q's density, the mass that was not found in it
    rough_weights: np.ndarray | None = None  # none negative, where some of `weights` may be

    @property
    def extrapolated(self) -> bool:
        """Whether some mass is too close to an end of the support to hold nodes."""
        return self.rough_weights is not None

    def by_dataset(self, values: np.ndarray) -> np.ndarray:
        """From a value for each unit to their means in each dataset, which are independent."""
        return values.reshape(-1, self.units_in_dataset, *values.shape[1:]).mean(1)

    def take(self, units: Any) -> Rule:
        columns = {name: x[units] for name, x in self.columns.items()}
        return self._replace(columns=columns, weights=self.weights[units])

    def flattened(self, least: float = 0.0) -> Rule:
        """With a unit for each row whose weight exceeds `least` in size, and the design among the columns."""
        if self.whole:
            return self
        unit, row = np.nonzero(np.abs(self.weights) > least)
        columns = {name: x[unit, row, None] for name, x in self.columns.items()}
        columns |= {name: x[row, None] for name, x in self.design.items()}
        return Rule(columns, {}, self.weights[unit, row, None], self.method)


def unreachable_mass(rule: Rule, draws: int) -> str:
    """Why draws cannot stand in for a density: part of it is missing, and too rare for them to find."""
    if not MASS_TOLERANCE <= rule.lacking < _FEWEST_HITS / draws:
        return ""
    return (
        f"The mass of q's density falls short of 1 by {rule.lacking:.2g}. Either its constant is inexact, or "
        f"the rest lies where neither a search nor {draws:,} draws can find it. Give more draws=, or leave "
        "out q's log_prob to use these draws regardless."
    )


def structs_of(tree: Any, skip: int = 0) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(np.shape(x)[skip:], jnp.result_type(x)), tree)


@functools.lru_cache(128)
def _evaluator(structure: Any, leaves: tuple[Any, ...], whole: bool, sums: int) -> tuple[Once, Any]:
    def unit(function: Partial, own: Any, design: Any, weights: Array) -> Array:
        def flat(data: Any) -> Array:
            return ravel_pytree(function(as_drawn(data)))[0].astype(float)

        values = flat(own | design)[None] if whole else jax.vmap(flat)(own | design)
        if not sums:
            return values
        terms = jnp.where(weights[:, None] != 0, weights[:, None] * values, 0)
        return terms.reshape(sums, -1, values.shape[1]).sum(1)

    function, data = jax.tree.unflatten(structure, leaves)
    with explained("log_likelihood" if whole else "log_prob", columns=data):
        shapes = jax.eval_shape(lambda f, data: f(as_drawn(data)), function, structs_of(data, not whole))
    over_units = jax.vmap(unit, (None, 0, None, 0))
    # Several sums mean a batch, whose length repays the longer compile.
    return Once(under_rules(over_units, CPU_SWAPS) if sums > 1 and on_cpu() else over_units), shapes


def _compiled(function: Partial, rule: Rule, sums: int) -> tuple[Once, Any]:
    leaves, structure = jax.tree.flatten(
        (structs_of(function), structs_of(rule.columns, 1) | structs_of(rule.design))
    )
    return _evaluator(structure, tuple(leaves), rule.whole, sums)


def shapes_of(function: Partial, rule: Rule) -> Any:
    return _compiled(function, rule, 0)[1]


def evaluate(function: Partial, rule: Rule, summed: bool = False, runs: int = 0) -> np.ndarray:
    """The flattened values, (units, rows, size).

    If `summed`, they are weighted and added over each unit's rows, or over that many equal `runs` of them.
    """
    run, shapes = _compiled(function, rule, runs or int(summed))
    size = sum(shape.size for shape in jax.tree.leaves(shapes))
    first = next(iter(rule.columns.values()))
    # Calls have one length, so that rules of any size share a compile.
    step, parts = int(np.clip(2**18 // (first.shape[1] * size), 1, 2048)), []
    for start in range(0, len(first), step):
        some = rule.take(np.minimum(np.arange(start, start + step), len(first) - 1))
        values = run(function, some.columns, rule.design, some.weights)
        parts.append(np.asarray(values)[: len(first) - start])
    return np.concatenate(parts)[:, 0] if summed and not runs else np.concatenate(parts)


def dataset_size(q: Distribution, n: int | None, design: Columns, whole: bool) -> int:
    """The size at which to draw: n if it is known, since what a sampler draws may depend on it."""
    if n and (whole or design or q.log_prob is None or n <= _LARGEST_NEEDLESS):
        return n
    try:
        Simulator(q, _USUAL_SIZE, 1, 0)
    except (TypeError, ValueError) as error:
        if q.sample is not None and not n:
            error.args = (f"{error} Without n=, datasets of {_USUAL_SIZE:,} rows are drawn.",)
        raise
    return _USUAL_SIZE


def _some_rows(simulator: Simulator, kept: int) -> Columns:
    """That many rows of each dataset, chosen at random because a row's place may matter."""

    def block(reps: np.ndarray, drawn: Columns) -> Columns:
        generators = (np.random.default_rng([simulator.seed, rep]) for rep in reps)
        rows = np.array([each.choice(simulator.n, kept, replace=False) for each in generators])
        return {name: x[reps[:, None] - reps[0], rows] for name, x in drawn.items()}

    blocks = simulator.each_block(block)
    return {name: np.concatenate([each[name] for each in blocks]) for name in simulator.shapes}


def drawn_rule(
    q: Distribution,
    draws: int,
    seed: int,
    design: Columns,
    n: int | None = None,
    whole: bool = False,
    fewest: int = FEWEST_DATASETS,
) -> Rule:
    """About `draws` rows from q's datasets. With a design, or `whole`, each unit is a dataset.

    Otherwise a unit is a row, so that all n share their compiles, and `fewest` datasets contribute.
    """
    n, seed = dataset_size(q, n, design, whole), seed ^ OWN_STREAM
    if whole or design:
        count = max(math.ceil(draws / n), FEWEST_DATASETS)
        columns, shape = Simulator(q, n, count, seed, design or None).draw_all(), (count, 1 if whole else n)
        return Rule(columns, design, np.full(shape, 1 / math.prod(shape)), "Monte Carlo", whole)
    count = max(draws // n, fewest)
    simulator, kept = Simulator(q, n, count, seed), min(draws // count, n)
    columns = simulator.draw_all() if kept == n else _some_rows(simulator, kept)
    columns = {name: x.reshape(-1, 1, *x.shape[2:]) for name, x in columns.items()}
    return Rule(columns, {}, np.full((count * kept, 1), 1 / (count * kept)), "Monte Carlo", False, kept)


def means_of_datasets(function: Partial, q: Distribution, n: int, count: int, seed: int) -> np.ndarray:
    """Over every row of the datasets that `drawn_rule` takes some rows from: (count, size)."""
    simulator = Simulator(q, n, count, seed ^ OWN_STREAM)
    # In pieces of one length, so that all n share a compile.
    rows = np.arange(math.ceil(n / _USUAL_SIZE) * _USUAL_SIZE).reshape(-1, _USUAL_SIZE)

    def block(reps: np.ndarray, drawn: Columns) -> np.ndarray:
        columns = {name: x[:, rows % n].reshape(-1, _USUAL_SIZE, *x.shape[2:]) for name, x in drawn.items()}
        pieces = evaluate(function, Rule(columns, {}, np.tile((rows < n) / n, (len(reps), 1)), ""), True)
        with np.errstate(invalid="ignore"):
            return pieces.reshape(len(reps), len(rows), -1).sum(1)

    return np.concatenate(simulator.each_block(block))


def pilot_rule(q: Distribution, seed: int, design: Columns, n: int | None, whole: bool) -> Rule:
    """A few draws, to show where q lives."""
    fewest = min(max(_MOST_FOR_PILOT // dataset_size(q, n, design, whole), 1), FEWEST_DATASETS)
    return drawn_rule(q, _PILOT, seed, design, n, whole, fewest)


def density_at(log_prob: Partial, pilot: Rule) -> Callable[[np.ndarray], np.ndarray]:
    """The log-density as a function of the pilot's one column: (units, rows) to the same, -inf for NaN."""

    def log_density(values: np.ndarray) -> np.ndarray:
        result = evaluate(log_prob, with_values(pilot, values, np.ones(values.shape), ""))[..., 0]
        return np.where(np.isnan(result), -np.inf, result)

    return log_density


def with_values(pilot: Rule, values: np.ndarray, weights: np.ndarray, method: str) -> Rule:
    ((name, drawn),) = pilot.columns.items()
    kind = float if drawn.dtype.kind == "f" else bool if drawn.dtype.kind == "b" else np.int64
    return Rule({name: values.astype(kind, copy=False)}, pilot.design, weights, method)


def one_number(pilot: Rule) -> np.ndarray | None:
    """The pilot's draws, if each row draws a single number."""
    first, *others = pilot.columns.values()
    return None if others or first.ndim != 2 or not np.isfinite(first).all() else first


def are_counts(drawn: np.ndarray) -> bool:
    return drawn.dtype.kind != "f" or bool((drawn == np.round(drawn)).all())


def grid_rule(log_prob: Partial, pilot: Rule) -> tuple[Rule, np.ndarray]:
    """A sum or a trapezoid rule for each row of the pilot, and whether it holds that row's mass."""
    (drawn,), log_density = pilot.columns.values(), density_at(log_prob, pilot)
    with np.errstate(all="ignore"):
        grid = _counts(drawn, log_density) if are_counts(drawn) else _trapezoid(drawn, log_density)
    values, weights, method = grid
    holds = np.abs(weights.sum(0) - 1) < MASS_TOLERANCE
    # A row of weight 0 may lie outside the support, so it gives way to one that was drawn.
    values = np.where(weights > 0, values, drawn[0])
    return with_values(pilot, values, weights / drawn.shape[1], method), holds


def _counts(drawn: np.ndarray, log_density: Callable[..., Any]) -> tuple[np.ndarray, np.ndarray, str]:
    low, high = drawn.min(0).astype(float), drawn.max(0).astype(float)
    most = min(_MOST_GRID_ROWS // drawn.shape[1], 2**18)
    spare = 256 if drawn.shape[1] == 1 else 24
    length = 2 if drawn.dtype.kind == "b" else min(int(8 * (high - low).max()) + spare, most)
    while True:
        first = np.floor((low + high - length) / 2)
        values = (np.maximum(first, 0) if low.min() >= 0 else first) + np.arange(length)[:, None]
        weights = np.exp(log_density(values))
        # A formula need not know its own support: y·log p + (1 − y)·log(1 − p) is finite at y = 2.
        total = weights.cumsum(0)
        complete = np.abs(np.r_[total[:1] * 0, total[:-1]] - 1) < 4e-16
        beyond = (total > 1 + MASS_TOLERANCE) | complete & (total > 1 + 1e-14)
        weights[np.logical_or.accumulate(beyond)] = 0
        if length in (2, most) or weights[-length // 8 :].sum(0).max() < 1e-25:
            used = np.flatnonzero(weights.any(1) | (np.arange(length) == 0))
            return values[used], weights[used], "summation"
        length = min(8 * length, most)


def _trapezoid(drawn: np.ndarray, log_density: Callable[..., Any]) -> tuple[np.ndarray, np.ndarray, str]:
    """On the real line, or through a logarithm or a logit, with steps that grow away from the centre."""
    from scipy.special import expit, logit

    maps: list[tuple[Any, Any, Any]] = [(lambda x: x, lambda z: z, np.ones_like)]
    if drawn.min() > 0:
        maps.insert(0, (np.log, np.exp, lambda x: x))
        if drawn.max() < 1:
            maps.insert(0, (logit, expit, lambda x: x * (1 - x)))
    stretched = _STEPS / 3 + (_STEPS / 9.5) ** 7
    widths = (_STEPS[1] - _STEPS[0]) * (1 / 3 + 7 / 9.5 * (_STEPS / 9.5) ** 6) * np.cosh(stretched)
    tried = []
    for forward, back, slope in maps:
        low, centre, high = np.quantile(forward(drawn), [0.2, 0.5, 0.8], axis=0)
        scale = 1.5 * (high - low)
        values = back(centre + scale * np.sinh(stretched))
        weights = np.exp(log_density(values)) * slope(values) * scale * widths
        weights = np.where(np.isfinite(weights) & (weights > 1e-60), weights, 0)
        tried.append(((np.abs(weights.sum(0) - 1) > 1e-10).sum(), values, weights))
        if not tried[-1][0]:
            break
    _, values, weights = min(tried, key=lambda attempt: attempt[0])
    return values, weights, "quadrature"


def grid_fits(pilot: Rule) -> bool:
    return pilot.weights.shape[1] * 256 <= _MOST_GRID_ROWS
