"""A stored study as a `Study`. Nothing in a store is code, so what needs code takes it from the caller."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import jax
import numpy as np

from jaxmle.compiler.likelihood import Dataset
from jaxmle.model.model import Distribution, Model
from jaxmle.model.space import suggestion
from jaxmle.montecarlo.cell import Cell
from jaxmle.montecarlo.editions import renew, renewed
from jaxmle.montecarlo.estimators import Functions
from jaxmle.montecarlo.plain import Plain, plain
from jaxmle.montecarlo.planning import MAIN, named_functions
from jaxmle.montecarlo.result import Study
from jaxmle.montecarlo.sameness.digests import tracer
from jaxmle.montecarlo.schedule import Gathering, require_room
from jaxmle.montecarlo.store import fingerprint
from jaxmle.montecarlo.store.folder import Folder, by_name, key_of
from jaxmle.montecarlo.store.joining import in_words, located
from jaxmle.montecarlo.store.records import change, changed_truth, declarations_in, recall_pseudo_true
from jaxmle.runtime.intake import Table
from jaxmle.runtime.simulation import Simulator
from jaxmle.runtime.submission import read_with, require_model
from jaxmle.solver.status import Status
from jaxmle.theory.population import Population, at_size
from jaxmle.theory.projection import PseudoTrue
from jaxmle.theory.target import Target

_RESCORED = 16


def _absent(*_: Any) -> NoReturn:
    raise ValueError("A stored study holds no code, so this needs its model: load_study(path, model=...).")


class _WithoutCode(Target):
    """A target at which nothing can be worked out, so only what was stored is known."""

    @functools.cached_property
    def pseudo(self) -> PseudoTrue | None:
        if self.population.truth is not None:
            return None
        unknown = self._unknown()
        return PseudoTrue(self.population.model, unknown[0], unknown[0], unknown, Status.NO_CONVERGENCE, "")

    @property
    def exists(self) -> bool:
        return False

    @functools.cached_property
    def bound(self) -> np.ndarray:
        return self.pseudo.cov if self.pseudo else self._unknown()

    def _unknown(self) -> np.ndarray:
        return np.full((self.population.model.space.size,) * 2, np.nan)


def _slopes(record: Plain, model: Model) -> Functions:
    """In place of the derived quantities, their linear parts at the target: all that a bound needs."""
    shape = len(record["names"]) - model.space.size, model.space.size
    stored = record["theory"]["jacobian"]
    jacobian = np.full(shape, np.nan) if stored is None else np.array(stored, float)
    parts = list(model.space.parts)

    def linear(params: Mapping[str, Any]) -> Any:
        return jacobian @ jax.numpy.concatenate([jax.numpy.ravel(params[name]) for name in parts])

    return {", ".join(record["derived"]): linear}


@dataclass
class _Loader:
    folder: Folder
    model: Any
    truths: list[Any]
    rivals: Mapping[str, Any]

    def __post_init__(self) -> None:
        self.main: dict[tuple[int, int], tuple[Target, str]] = {}

    def _design(self, record: Plain) -> dict[Any, np.ndarray]:
        if record["design"] is None or self.model is None:
            return {name: np.empty(0) for name in by_name(record["design_columns"])}
        design = self.folder.read_design(record)
        if design is None:
            raise ValueError(
                f"The design in {self.folder.path} is missing or damaged. Run the study again with out= to "
                "restore it, or load it without model=."
            )
        return design

    def _differences(self, record: Plain, population: Population, drawable: bool) -> Iterator[str]:
        """Only in what draws the datasets and scores them: how they were fitted is past."""
        model, n, design = population.model, record["n"], population.design
        stored = by_name(record["drawn_columns"] + record["design_columns"])
        columns = {name: jax.ShapeDtypeStruct(x["shape"], x["dtype"]) for name, x in stored.items()}
        functions = fingerprint.of_model(model, n, columns, design)
        roles = [fingerprint.LIKELIHOOD] + [fingerprint.SAMPLER] * (population.truth is not None)
        if drawable and record["estimator"] == MAIN and record["truth"] is None:
            functions |= fingerprint.of_generator(population.q, n, columns, design)
            roles += [fingerprint.GENERATOR, fingerprint.GENERATOR_DENSITY]
        old = record["fingerprint"] | {"functions": _only(record["fingerprint"]["functions"], roles)}
        new: Plain = {"tracer": tracer(), "functions": _only(functions, roles), "dataset": None}
        found = list(fingerprint.differing_functions(old, new, to_read=True))
        if drawable and not found:
            simulator = Simulator(
                population.q, n, record["reps"], self.folder.manifest["seed"], design or None
            )
            new["dataset"] = fingerprint.first_dataset(simulator)
            found += fingerprint.differing_functions(old, new, to_read=True)
            before, now = (each["functions"][fingerprint.LIKELIHOOD]["trace"] for each in (old, new))
            if (
                not found
                and (before is None or before != now)
                and not self._scores_alike(record, model, simulator)
            ):
                found.append(f"{fingerprint.LIKELIHOOD} does not give the stored log-likelihoods")
        yield from found

    def _scores_alike(self, record: Plain, model: Model, simulator: Simulator) -> bool:
        """Whether some stored estimates have their stored log-likelihoods, on their datasets drawn again."""
        spans = self.folder.present(record)[:1]
        chunk = spans and self.folder.read(record, spans[0], repair=False)
        if not chunk or record["options"].get("correct_bias"):
            return True
        rows = np.flatnonzero(chunk["status"] == Status.CONVERGED)[:_RESCORED]
        if not rows.size:
            return True
        drawn, flats = simulator.draw(spans[0].start + rows), chunk["estimates"][rows, : model.space.size]
        shared = frozenset(simulator.design)
        reading = read_with(model, Table(drawn | simulator.design), shared)
        total, slack = jax.jit(reading.likelihood.total), 1e-4 if record["options"].get("dtype") else 1e-7
        for i, row in enumerate(rows):
            data = {name: x[i] for name, x in drawn.items()} | simulator.design
            columns = tuple(data[name].astype(x.dtype) for name, x in reading.columns.items())
            loglik = total(flats[i], Dataset(columns[: reading.used]))
            if not np.isclose(loglik, chunk["loglik"][row], slack, slack * simulator.n):
                return False
        return True

    def _refuse_any(self, record: Plain, found: Iterator[str]) -> None:
        if words := in_words(located([(record, found)])):
            raise ValueError(
                f"{self.folder.path} was not made with this model and truth: {words}. Without model= it "
                "still opens."
            )

    def _model(self, record: Plain) -> Model | None:
        given = self.model
        if record["kind"] == "rival model":
            given = self.rivals.get(record["estimator"])
            given = given.get("model") if isinstance(given, Mapping) else given
        if given is None:
            return None
        require_model(model := at_size(given, record["n"]))
        renew(model)
        stored = record["names"][: len(record["fixed"])]
        self._refuse_any(record, change("the list of the model's parameters", stored, model.names))
        return model

    def _generator(self, record: Plain, model: Model | None) -> Distribution | None:
        given = at_size(self.truths[record["scenario"]], record["n"])
        if model is None or (given is None and record["truth"] is None):
            return None
        population = Population.of(model, record["truth"] if given is None else given)
        truth = None if population.truth is None else plain(model.space.unflatten(population.truth))
        self._refuse_any(record, changed_truth(record["truth"], truth))
        return population.q if population.truth is not None else renewed(population.q)

    def theory(self, record: Plain) -> tuple[Target, str]:
        """The cell's target, and the arguments of `load_study` that it lacks."""
        place = record["scenario"], record["n"]
        if record["kind"] == "function":
            return self.main[place]
        model = self._model(record)
        if record["estimator"] == MAIN:
            q, design = self._generator(record, model), self._design(record)
            lacks = ["model=..."] * (model is None) + ["truth=..."] * (q is None and record["truth"] is None)
        else:
            main, words = self.main[place]
            q, design, lacks = (
                None if words else main.population.q,
                main.population.design,
                [words] * bool(words),
            )
            lacks += ["estimators=..."] * (model is None and record["kind"] == "rival model")
        own = model or Model(_absent, params=declarations_in(record), labels=record["labels"])
        is_member = record["truth"] is not None and record["kind"] == "model"
        truth = own.space.read_all(record["truth"], "truth") if is_member else None
        population = Population(own, q or Distribution(_absent), truth, design, record["n"])
        if model is not None and (record["estimator"] == MAIN or record["kind"] == "rival model"):
            self._refuse_any(record, self._differences(record, population, q is not None))
        how = self.folder.manifest["seed"], record["theory"]["draws"], record["theory"]["options"]
        theory = (_WithoutCode if lacks else Target)(population, *how)
        recall_pseudo_true(theory, record)
        self.main.setdefault(place, (theory, ", ".join(lacks)))
        return theory, ", ".join(lacks)

    def cell(self, record: Plain) -> Cell:
        theory, lacks = self.theory(record)
        by_likelihood = record["kind"] != "function"
        return Cell(
            *key_of(record),
            seed=self.folder.manifest["seed"],
            level=record["options"]["level"],
            theory=theory,
            names=record["names"],
            targets=np.array([record["targets"], record["target_errors"]], float),
            fixed=np.array(record["fixed"], bool) if by_likelihood else None,
            derived=_slopes(record, theory.population.model) if by_likelihood and record["derived"] else {},
            settings=record["options"] if by_likelihood else {},
            asked=record["reps"],
            lacks=lacks,
        ).as_of_now()


def _only(functions: Plain, roles: list[str]) -> Plain:
    return {role: own for role, own in functions.items() if role in roles}


def load_study(
    path: str | os.PathLike[str],
    model: Any = None,
    *,
    truth: Any = None,
    estimators: Mapping[str, Any] | None = None,
) -> Study:
    """The study that `out=path` stored, with whatever replications are finished. The folder is only read.

    A store holds no code. Datasets, KL divergences and the Cramér-Rao bound need these, as `study` took them;
    each is checked against the store.

    Args:
        model: the study's model.
        truth: needed where it was a `Distribution`.
        estimators: needed for the KL divergences of rivals that are models.
    """
    folder = Folder(path)
    if not folder.number:
        if not folder.path.is_dir():
            raise FileNotFoundError(f"There is no folder {folder.path}.")
        raise ValueError(f"{folder.path} holds no study: it has no manifest.json.")
    scenarios, names = folder.manifest["scenarios"], folder.manifest["estimators"]
    truths = list(truth) if isinstance(truth, list | tuple) else [truth] * (scenarios if truth is None else 1)
    if len(truths) != scenarios:
        raise ValueError(f"The study has {scenarios} scenario(s), but truth= lists {len(truths)}.")
    rivals = named_functions(estimators, "estimators", rivals=True)
    if unknown := [name for name in rivals if name not in names]:
        raise ValueError(f"The study has no estimator {unknown[0]!r}. {suggestion(unknown[0], names)}")
    if model is None and (truth is not None or rivals):
        raise ValueError("truth= and estimators= are of use only together with model=.")

    loader, records = _Loader(folder, model, truths, rivals), folder.manifest["cells"]
    cells, present = [*map(loader.cell, records)], [*map(folder.present, records)]
    require_room(cells, [sum(map(len, spans)) for spans in present])
    filled = []
    for cell, record, spans in zip(cells, records, present, strict=True):
        gathering = Gathering(cell, spans)
        for span in spans:
            if chunk := folder.read(record, span, repair=False):
                gathering.put(span, chunk)
        filled.append(gathering.cell())
    return Study.of(filled)
