"""A cell's entry in the manifest: all that a study knows of it, but for its results and its code."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxmle.model import declarations
from jaxmle.model.model import Model
from jaxmle.montecarlo.cell import linearised
from jaxmle.montecarlo.plain import Plain, in_brief, plain
from jaxmle.montecarlo.planning import Planned
from jaxmle.montecarlo.sameness.digests import array_digest, digest
from jaxmle.montecarlo.store.fingerprint import differing_functions
from jaxmle.solver.status import Status
from jaxmle.theory.projection import PseudoTrue
from jaxmle.theory.target import Target

_KINDS = ("interval", "simplex", "ordered", "covariance")


def declared(model: Model) -> Plain:
    found = {}
    for name, declaration in model.params.items():
        kind = next(kind for kind in _KINDS if isinstance(declaration, getattr(declarations, kind.title())))
        found[name] = {"kind": kind, "start": declaration.start}
        if kind == "interval":
            found[name] |= {
                end: getattr(declaration, end).reshape(declaration.shape) for end in ("low", "high")
            }
    return plain(found)


def declarations_in(record: Plain) -> dict[str, Any]:
    return {
        name: getattr(declarations, _KINDS[_KINDS.index(own["kind"])])(
            *(np.array(own[key], float) for key in ("start", "low", "high") if key in own)
        )
        for name, own in record["parameters"].items()
    }


def _columns(columns: Mapping[Any, Any]) -> list[Plain]:
    return [
        {"name": plain(name), "shape": list(x.shape), "dtype": str(x.dtype)} for name, x in columns.items()
    ]


def design_digest(design: Mapping[Any, np.ndarray]) -> str | None:
    return digest(sorted((str(name), array_digest(x)) for name, x in design.items())) if design else None


def _options(planned: Planned) -> Plain:
    """Those that are not None, so that a store still matches once a release has more of them."""
    options = {"level": planned.cell.level, **planned.cell.settings}
    if options.get("optimizer") is not None:
        options["optimizer"] = "given"  # the fingerprint says which
    if options.get("cluster") is not None and not isinstance(options["cluster"], str):
        options["cluster"] = {"digest": array_digest(options["cluster"])}
    return plain({key: value for key, value in options.items() if value is not None})


def _theory(planned: Planned) -> Plain:
    """Only what has been worked out already, since θ* can cost more than the study."""
    theory = planned.cell.theory
    found: Plain = {"draws": theory.draws, "options": theory.options, "pseudo_true": None, "jacobian": None}
    if pseudo := vars(theory).get("pseudo"):
        found["pseudo_true"] = {"params": pseudo.flat, "error": pseudo.flat_error, "cov": pseudo.cov}
        found["pseudo_true"] |= {
            "status": pseudo.status.name,
            "method": pseudo.method,
            "message": pseudo.message,
        }
    if (
        planned.cell.derived
        and planned.cell.fixed is not None
        and (pseudo or theory.population.truth is not None)
    ):
        found["jacobian"] = linearised(theory, planned.cell.derived, theory.flat)[1]
    return plain(found)


def recall_pseudo_true(theory: Target, record: Plain) -> None:
    """Give `theory` the θ* that the record has, if any."""
    if stored := record["theory"]["pseudo_true"]:
        flat, error, cov = (np.array(stored[key], float) for key in ("params", "error", "cov"))
        words = Status[stored["status"]], stored["method"], stored["message"]
        vars(theory)["pseudo"] = PseudoTrue(theory.population.model, flat, error, cov, *words)


def record_of(planned: Planned, fingerprint: Plain) -> Plain:
    cell, simulator, scenario = planned.cell, planned.estimator.simulator, planned.population
    model = cell.theory.population.model
    identity = cell.labels | {
        "truth": None if scenario.truth is None else plain(scenario.model.space.unflatten(scenario.truth)),
        "design": design_digest(simulator.design),
        "parameters": declared(model),
        "names": cell.names,
        "options": _options(planned),
        "given_targets": plain(planned.known),
    }
    return {
        "id": digest(cell.seed, identity, fingerprint["code"], fingerprint["functions"]),
        **identity,
        "kind": "function" if cell.fixed is None else "model" if model is scenario.model else "rival model",
        "labels": plain({name: [f"{x}" for x in own] for name, own in model.labels.items()}),
        "fixed": plain(cell.fixed),
        "derived": list(cell.derived),
        "drawn_columns": _columns(simulator.shapes),
        "design_columns": _columns(simulator.design),
        "targets": plain(cell.targets[0]),
        "target_errors": plain(cell.targets[1]),
        "theory": _theory(planned),
        "fingerprint": fingerprint,
    }


def same(old: Any, new: Any) -> bool:
    """Plain data, but for the rounding in a number that was computed."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(same(x, new[key]) for key, x in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(same, old, new))
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=1e-13)
    return bool(old == new)


def change(what: str, old: Any, new: Any) -> Iterator[str]:
    if not same(old, new):
        yield f"{what} was {in_brief(old)} and is now {in_brief(new)}"


def changed_truth(old: Plain | None, new: Plain | None) -> Iterator[str]:
    if old and new and old.keys() == new.keys():
        for name in old:
            yield from change(f"the truth of {name!r}", old[name], new[name])
    else:
        yield from change("the truth", old or "a Distribution", new or "a Distribution")


def differences(old: Plain, new: Plain) -> Iterator[str]:
    """In words, whatever keeps the results of these two records from being one study's."""
    if old["names"] != new["names"]:
        yield from change("what the model and derived= estimate", old["names"], new["names"])
    else:
        for name, own in old["parameters"].items():
            yield from change(f"the model's declaration of {name!r}", own, new["parameters"].get(name))
    data = list(changed_truth(old["truth"], new["truth"]))
    data += ["the design in shared= has other values"] * (old["design"] != new["design"])
    yield from data
    for key in dict.fromkeys([*old["options"], *new["options"]]):
        yield from change(f"{key}=", old["options"].get(key), new["options"].get(key))
    yield from change("target=", old["given_targets"] or None, new["given_targets"] or None)
    # Other data give other values, which would only distract.
    yield from differing_functions(
        old["fingerprint"], new["fingerprint"] | ({"dataset": None} if data else {})
    )
