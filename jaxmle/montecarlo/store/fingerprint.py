"""What decides a cell's results, as plain data, and how two such descriptions differ.

A function is known by its trace, which is exact but may change with the libraries, and by its code, which
does not. Parts of one dataset are kept as numbers, which must always agree.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxmle.model.model import Distribution, Model
from jaxmle.montecarlo.estimators import ByFunction, Estimator
from jaxmle.montecarlo.plain import Plain, plain
from jaxmle.montecarlo.sameness.code import code_digest, read_code
from jaxmle.montecarlo.sameness.digests import digest, same_trace, trace_digest, tracer
from jaxmle.montecarlo.sameness.flow import PYTHON
from jaxmle.runtime.reading import Column, read
from jaxmle.runtime.simulation import Simulator, as_drawn

LIKELIHOOD, SAMPLER, GENERATOR = "the model's log-density", "the model's sampler", "the truth's sampler"
GENERATOR_DENSITY = "the truth's log-density"
_PROBED = 8
_AGREEMENT = 1e-6  # of numbers that two machines or releases compute


def signature(function: Any, *attempts: tuple[Any, ...]) -> Plain:
    """`attempts` are the lists of arguments with which to try tracing it."""
    trace = next(filter(None, (trace_digest(function, *args) for args in attempts)), None)
    code = read_code(function)
    found = {"trace": trace, "code": code.digest, "users_code": code_digest(function, True)}
    return found | {"flow": {PYTHON: digest(code.flows)}}


def _struct(x: Any) -> Any:
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


def _data_forms(columns: Mapping[Any, Any], by_row: bool) -> list[Any]:
    """As floats, which is how a fit takes them where it can, and then as they are."""
    return [
        as_drawn(
            {name: jax.ShapeDtypeStruct(x.shape[by_row:], kind or x.dtype) for name, x in columns.items()}
        )
        for kind in (float, None)
    ]


def _params(model: Model) -> dict[str, Any]:
    return jax.tree.map(_struct, model.space.unflatten(model.space.start))


def _sampler(sample: Callable[..., Any], n: int, design: Mapping[Any, Any], *params: Any) -> Plain:
    def draw(key: Any, design: Any, *params: Any) -> Any:
        return sample(key, *params, n, *[design] * bool(design))

    key = jax.eval_shape(jax.random.key, 0)
    trace = trace_digest(draw, key, {name: _struct(x) for name, x in design.items()}, *params)
    return signature(sample) | {"trace": trace}


def of_model(model: Model, n: int, columns: Mapping[Any, Any], design: Mapping[Any, Any]) -> Plain:
    """`columns` are all of a dataset's, the design's among them; only their shapes and types count."""
    params = _params(model)
    forms = _data_forms(columns, model.log_prob is not None)
    found = {LIKELIHOOD: signature(model.log_prob or model.log_likelihood, *((params, x) for x in forms))}
    if model.sample:
        found[SAMPLER] = _sampler(model.sample, n, design, params)
    if model.start:
        found["the model's start"] = signature(model.start, *((x,) for x in _data_forms(columns, False)))
    return found


def of_generator(q: Distribution, n: int, columns: Mapping[Any, Any], design: Mapping[Any, Any]) -> Plain:
    assert q.sample is not None
    found = {GENERATOR: _sampler(q.sample, n, design)}
    if density := q.log_prob or q.log_likelihood:
        forms = _data_forms(columns, q.log_prob is not None)
        found[GENERATOR_DENSITY] = signature(density, *((x,) for x in forms))
    return found


def first_dataset(simulator: Simulator) -> list[Any]:
    """Some elements of each column, and a sum that all enter. Of seed 0, so only the sampler counts."""
    drawn = Simulator(simulator.q, simulator.n, simulator.reps, 0, simulator.design or None).draw(
        np.arange(1)
    )
    columns = [drawn[name].astype(float).ravel() for name in sorted(drawn, key=str)]
    return plain(np.concatenate([np.r_[x[:_PROBED], np.nansum(np.abs(np.arctan(x)))] for x in columns]))


def _stale(estimator: Estimator) -> Iterator[str]:
    """The functions whose compiled code is not what a new trace, and so a fingerprint, would show."""
    simulator = estimator.simulator
    if not same_trace(simulator.trace, simulator.traced_anew()):
        yield "the sampler"
    if not isinstance(estimator, ByFunction):
        columns = simulator.shapes | simulator.design
        anew = read(
            estimator.model, tuple(Column(name, x.shape, x.dtype.kind) for name, x in columns.items()), {}
        )
        if not same_trace(estimator.batch.program.reading.likelihood.closed, anew.likelihood.closed):
            yield LIKELIHOOD


def require_fresh(estimator: Estimator) -> None:
    """For a change that is in no variable, such as one in a file, and so brought no new compile."""
    for role in _stale(estimator):
        raise ValueError(
            f"Something that {role} reads has changed since it was compiled, so the results would be stored "
            "as those of a model that did not give them. Make a new Model or Distribution."
        )


class Fingerprinter:
    """For one call of `study`, whose scenarios share their functions. Constants may change between calls."""

    def __init__(self) -> None:
        self._known: dict[Any, tuple[Any, Plain]] = {}

    def _once(self, describe: Callable[..., Plain], subject: Any, shapes: Any, *args: Any) -> Plain:
        if (key := (id(subject), str(shapes))) not in self._known:
            self._known[key] = subject, describe(subject, *args)
        return self._known[key][1]

    def __call__(self, estimator: Estimator, with_generator: bool) -> Plain:
        simulator = estimator.simulator
        columns = {name: _struct(x) for name, x in (simulator.shapes | simulator.design).items()}
        data = simulator.n, columns, simulator.design
        found = of_generator(simulator.q, *data) if with_generator else {}
        if isinstance(estimator, ByFunction):
            found["the function"] = self._once(signature, estimator.function, columns, (as_drawn(columns),))
        else:
            found |= self._once(of_model, estimator.model, columns, *data)
            untraced = {f"statistics[{name!r}]": f for name, f in estimator.statistics.items()}
            untraced["optimizer="] = estimator.options["optimizer"]
            found |= {role: self._once(signature, f, None) for role, f in untraced.items() if f is not None}
        own = {name: shape for name, shape in estimator.shapes.items() if name not in estimator.derived}
        params = {name: jax.ShapeDtypeStruct(shape, float) for name, shape in own.items()}
        for name, function in estimator.derived.items():
            found[f"derived[{name!r}]"] = self._once(signature, function, own, (params,))
        code = digest(sorted((role, each["code"]) for role, each in found.items()))
        return {"code": code, "tracer": tracer(), "functions": found, "dataset": first_dataset(simulator)}


def _same_function(old: Plain | None, new: Plain | None, same_tracer: bool, code: str) -> bool:
    if old is None or new is None:
        return False
    if old["trace"] and new["trace"] and (same_tracer or old["trace"] == new["trace"]):
        return old["trace"] == new["trace"]
    flows = {each.get("flow", {}).get(PYTHON) for each in (old, new)} - {None}
    return old[code] == new[code] and len(flows) < 2


def _same_values(old: Any, new: Any) -> bool:
    old, new = np.array(old, float), np.array(new, float)
    return old.shape == new.shape and np.allclose(old, new, _AGREEMENT, 1e-12, equal_nan=True)


def differing_functions(old: Plain, new: Plain, to_read: bool = False) -> Iterator[str]:
    """What differs between two fingerprints.

    `to_read` a store of another release, its results must answer for that release's families.
    """
    code = "users_code" if to_read and old["tracer"]["jaxmle"] != new["tracer"]["jaxmle"] else "code"
    same_tracer, found = old["tracer"] == new["tracer"], False
    for role in dict.fromkeys([*old["functions"], *new["functions"]]):
        stored, given = old["functions"].get(role), new["functions"].get(role)
        if not _same_function(stored, given, same_tracer, code):
            found = True
            how = (
                "is new"
                if stored is None
                else "is missing"
                if given is None
                else "has other code or constants"
            )
            yield f"{role} {how}"
    if not found and old["dataset"] and new["dataset"] and not _same_values(old["dataset"], new["dataset"]):
        yield "the same seed draws other datasets, as after a change in a library's sampler or JAX's settings"
