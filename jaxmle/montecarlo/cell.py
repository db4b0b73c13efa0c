"""The results of one estimator, in one scenario, at one sample size."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from jaxmle.inference.estimates import Estimates, normal_quantile
from jaxmle.inference.expectation_rules import Rule, evaluate
from jaxmle.inference.result import Fit
from jaxmle.montecarlo import editions, measures
from jaxmle.montecarlo.estimators import STATISTIC, Chunk, Functions
from jaxmle.montecarlo.excess import mean_excess_kl
from jaxmle.montecarlo.measures import Outcomes
from jaxmle.runtime.simulation import Simulator
from jaxmle.theory.population import admissible
from jaxmle.theory.ratio import Limit
from jaxmle.theory.target import Target


def is_among(name: str, wanted: Sequence[str]) -> bool:
    """`beta` stands for each of `beta[0]`, `beta[1]`, ..."""
    return name in wanted or name.partition("[")[0] in wanted


def linearised(target: Target, derived: Functions, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The parameters followed by the derived quantities, and the derived ones' Jacobian."""
    if not derived:
        return flat, np.empty((0, flat.size))

    def quantities(flat: Any) -> Any:
        params = target.population.model.space.unflatten(flat)
        return jax.numpy.concatenate(
            [jax.numpy.ravel(jax.numpy.asarray(f(params), float)) for f in derived.values()]
        )

    point = jax.numpy.asarray(flat)
    return np.r_[flat, quantities(point)], np.asarray(jax.jacfwd(quantities)(point))


@dataclass(frozen=True, eq=False)
class Cell:
    scenario: int
    estimator: str
    n: int
    seed: int
    level: float
    theory: Target  # of the estimator's model; for a function, of the study's
    names: list[str]  # what is estimated: parameters, then derived quantities
    targets: np.ndarray  # (2, names): values, and their errors
    fixed: np.ndarray | None  # for each of the model's parameters; None for a function
    derived: Functions
    settings: Mapping[str, Any]  # the options that were used, for the reader
    asked: int  # the replications of the finished cell
    results: Chunk = field(default_factory=dict)
    indices: np.ndarray | None = None  # of the replications in `results`, where those are not all
    lacks: str = ""  # the arguments of `load_study` without which there is no code to run
    outer_values: tuple[str, ...] | None = None  # digests of what the functions read when the study ran

    @property
    def labels(self) -> dict[str, Any]:
        return {"scenario": self.scenario, "estimator": self.estimator, "n": self.n}

    @property
    def reps(self) -> int:
        return len(self.results["status"])

    @property
    def replications(self) -> np.ndarray:
        return np.arange(self.reps) if self.indices is None else self.indices

    def require_code(self, purpose: str) -> None:
        if self.lacks:
            raise ValueError(
                f"A stored study holds no code, so {purpose} needs load_study(path, {self.lacks})."
            )
        self.require_same_values(purpose)

    def _outer_values(self) -> tuple[str, ...]:
        population = self.theory.population
        return editions.outer_values(population.model, population.q, self.derived.values())

    def as_of_now(self) -> Cell:
        return dataclasses.replace(self, outer_values=self._outer_values())

    def require_same_values(self, purpose: str) -> None:
        """What is worked out after the run must come from the functions that ran."""
        if self.outer_values is None:
            return
        if self.outer_values != self._outer_values():
            raise ValueError(
                "A variable that the study's model, truth or derived= reads has changed since it ran, and "
                f"{purpose} needs the old value. Restore it, or run the study again."
            )
        editions.renew(self.theory.population.model)

    @property
    def simulator(self) -> Simulator:
        self.require_code("drawing a dataset")
        population = self.theory.population
        return Simulator(population.q, self.n, self.asked, self.seed, population.design or None)

    def paired_with(self, other: Cell) -> Cell:
        """Cut down to the replications that both have."""
        if other.indices is None:
            return self
        both = np.isin(self.replications, other.indices)
        results = {key: x[both] for key, x in self.results.items()}
        return dataclasses.replace(self, results=results, indices=self.replications[both])

    @functools.cached_property
    def scored(self) -> dict[str, int]:
        """The column of each quantity that is not fixed."""
        fixed = () if self.fixed is None else np.flatnonzero(self.fixed)
        return {name: i for i, name in enumerate(self.names) if i not in fixed}

    def outcomes(self, name: str) -> Outcomes:
        i, results = self.scored[name], self.results
        estimates, se = (np.ascontiguousarray(results[key][:, i]) for key in ("estimates", "se"))
        if "low" in results and i < results["low"].shape[1]:
            low, high = results["low"][:, i], results["high"][:, i]
        else:
            margin = np.where(np.isfinite(estimates + se), normal_quantile(self.level) * se, np.nan)
            low, high = estimates - margin, estimates + margin
        return Outcomes(float(self.targets[0, i]), float(self.targets[1, i]), estimates, se, low, high)

    @functools.cached_property
    def summary(self) -> dict[str, dict[str, float]]:
        with np.errstate(all="ignore"):
            return {name: measures.measure(self.outcomes(name)) for name in self.scored}

    def statistics(self) -> Iterator[tuple[str, np.ndarray]]:
        return (
            (key.removeprefix(STATISTIC), x) for key, x in self.results.items() if key.startswith(STATISTIC)
        )

    @functools.cached_property
    def fits(self) -> Fit:
        if self.fixed is None:
            raise ValueError(
                f"{self.estimator!r} is a function, so it has no fits: see study.replications(n)."
            )
        results, shape = self.results, (self.reps, self.fixed.size)
        flat = Estimates(
            status=results["status"],
            loglik=results["loglik"],
            params=results["estimates"][:, : shape[1]],
            se=results["se"][:, : shape[1]],
            culprits=results["culprits"],
            fixed=np.broadcast_to(self.fixed, shape),
            n=np.broadcast_to(float(self.n), self.reps),
            cov=results.get("cov"),
        )
        return Fit(self.theory.population.model, flat)

    def bound_variances(self) -> dict[str, float]:
        """The limiting variance of the maximum likelihood estimate of each quantity, over n."""
        self.require_same_values("the bound")
        cov, jacobian = self.theory.bound, linearised(self.theory, self.derived, self.theory.flat)[1]
        variances = [
            *np.diag(cov),
            *(row[row != 0] @ cov[np.ix_(row != 0, row != 0)] @ row[row != 0] for row in jacobian),
        ]
        return {name: float(x) / self.n for name, x in zip(self.names, variances, strict=True)}

    def distances(self, parameters: Sequence[str] | None) -> np.ndarray | None:
        """‖θ̂ − θ*‖, NaN without an estimate; empty without a target; None if these are not estimated."""
        own = self.theory.population.model.names
        if not parameters and self.fixed is None:
            # A distance over only some parameters would not compare with the other estimators'.
            parameters = [name for name, free in zip(own, np.isnan(self.theory.fixed), strict=True) if free]
        if parameters and not all(any(is_among(name, [x]) for name in self.names) for x in parameters):
            return None
        chosen = [
            i
            for name, i in self.scored.items()
            if (is_among(name, parameters) if parameters else name in own)
        ]
        if not chosen:
            return None
        if not np.isfinite(self.targets[0, chosen]).all():
            return np.empty(0)
        with np.errstate(over="ignore"):
            return np.sqrt(sum((self.results["estimates"][:, i] - self.targets[0, i]) ** 2 for i in chosen))

    def miss(self, eps: float, parameters: Sequence[str] | None) -> measures.Measured | None:
        distances = self.distances(parameters)
        return None if distances is None else measures.proportion(~(distances < eps))

    def params(self) -> np.ndarray | None:
        """The estimates as flat parameters of the model, if they are."""
        model = self.theory.population.model
        if self.fixed is not None:
            return self.results["estimates"][:, : self.fixed.size]
        if not set(model.names) <= set(self.names):
            return None
        return admissible(model.space, self.results["estimates"][:, [*map(self.names.index, model.names)]])

    @property
    def stated_kl(self) -> Any:
        """The model's own formula for L(θ), where the truth is in the model and is the target."""
        population = self.theory.population
        closed_form, exact = (
            population.model.closed_form,
            population.truth is not None and not population.design,
        )
        return closed_form.kl if closed_form and exact else None

    @functools.cached_property
    def excess_kl(self) -> tuple[np.ndarray, float]:
        """L(θ̂) in each replication, NaN without a finite estimate, and the numerical error of their mean."""
        self.require_same_values("kl")
        values, flats = np.full(self.reps, np.nan), self.params()
        if flats is None or not self.theory.exists:
            return values, math.nan
        usable = functools.reduce(np.logical_and, np.isfinite(flats).T)
        flats, theory = flats if usable.all() else flats[usable], self.theory
        if not len(flats):
            return values, math.nan
        if kl := self.stated_kl:
            unflatten = theory.population.model.space.unflatten
            with np.errstate(all="ignore"):
                found = [kl(unflatten(theory.flat), unflatten(flats[x])) for x in measures.blocks(len(flats))]
            values[usable] = np.fmin(np.concatenate(found), np.inf)  # NaN is from a degenerate estimate
            return values, 0.0
        limit = Limit(theory.population, theory.flat, flats[:4], theory.held, seed=self.seed)
        if limit.diverges:
            values[usable] = np.inf
            return values, math.nan
        values[usable] = limit.for_many(flats)(flats)
        average = float(values[usable].mean())
        return values, limit.error_of_mean(flats, average) if math.isfinite(average) else math.nan

    @functools.cached_property
    def mean_excess_kl(self) -> tuple[measures.Measured, int]:
        self.require_same_values("kl")
        return mean_excess_kl(self)

    def sample_ratios(self) -> np.ndarray:
        """L_n(θ̂) in each replication, from its dataset drawn again."""
        population, simulator = self.theory.population, self.simulator
        if not self.reps:
            return np.empty(0)
        at_target, loglik = Partial(population.log_density, self.theory.flat), self.fits.loglik

        def block(reps: np.ndarray, columns: Any) -> np.ndarray:
            weights = np.ones((len(reps), 1 if population.whole else self.n))
            return evaluate(at_target, Rule(columns, population.design, weights, "", population.whole), True)

        return (np.concatenate(simulator.each_block(block, self.replications))[:, 0] - loglik) / self.n
