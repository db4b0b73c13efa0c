"""A fitted model as a generator of datasets like the observed one: its size, and its covariates."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmle.compiler.jaxprs import needed_for, replay, rewrite, variables
from jaxmle.inference.expectation_information import expected_information
from jaxmle.inference.rows import weights_of
from jaxmle.inference.source import Source
from jaxmle.model.model import Model
from jaxmle.runtime.batch import Batch, remembered
from jaxmle.runtime.devices import require_memory
from jaxmle.runtime.intake import BARE, label
from jaxmle.runtime.reading import explained

_ADVICE = (
    "Write it as sample(key, params, n, shared), to take the covariates from shared and draw only the rest."
)
Columns = Mapping[Hashable, np.ndarray]


class CannotSimulate(ValueError):
    """The model has no sampler that draws the response given the observed covariates."""


class Sampler(NamedTuple):
    model: Model  # where there are covariates, its sampler takes them and returns only the response
    covariates: tuple[Hashable, ...]
    built_in: Columns  # covariates that the user's sampler holds as constants


class Setting(NamedTuple):
    """Datasets that one generator serves."""

    datasets: slice
    design: Columns | None
    n: int


def _accepts(function: Any, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def _study_sampler(model: Model, offered: Columns, read: list[Hashable], n: int) -> Sampler:
    """Find from the sampler's trace which columns it draws, and which of those follow the parameters."""
    sample: Any = model.sample
    conditional = _accepts(sample, 4) and BARE not in offered
    names: list[Hashable] = []

    def draw(key: Any, params: Any, n: int, shared: Any) -> Any:
        drawn = sample(key, params, n, *[shared] * conditional)
        return drawn if isinstance(drawn, Mapping) else {BARE: drawn}

    def traced(key: Any, flat: Any, *columns: Any) -> list[Any]:
        drawn = draw(key, model.space.unflatten(flat), n, dict(zip(offered, columns, strict=True)))
        names.extend(name for name in read if name in drawn)
        return [jnp.asarray(drawn[name]) for name in names]

    try:
        with explained("sample", model.space.parts, offered):
            closed = jax.make_jaxpr(traced)(jax.random.key(0), model.space.start, *offered.values())
    except (TypeError, ValueError) as error:
        raise CannotSimulate(f"{error} Columns that only the sampler reads belong in shared=.") from None
    closed = rewrite(closed, {})
    (key, flat, *_), response, built_in = closed.jaxpr.invars, [], {}
    for name, result in zip(names, closed.jaxpr.outvars, strict=True):
        inputs = needed_for(closed, variables([result]))[1] & set(closed.jaxpr.invars)
        if flat in inputs:
            response.append(name)
        elif key in inputs:
            raise CannotSimulate(
                f"sample draws {label(name)} without regard to the parameters, so it is a covariate, which "
                f"must stay as observed. {_ADVICE}"
            )
        elif not inputs:
            built_in[name] = np.asarray(replay(closed, [None] * len(closed.jaxpr.invars), wanted=[result])[0])
    lacking = [name for name in read if name not in names]
    if not response or (lacking and not conditional):
        raise CannotSimulate(
            f"sample does not draw {label((lacking or read)[0])}, which the model reads. It must return the "
            f"data in the form in which they were fitted. Are there covariates? {_ADVICE}"
        )
    covariates = tuple(name for name in offered if name not in response)
    if not covariates and _accepts(sample, 3):
        return Sampler(model, (), {})

    def given_covariates(key: Any, params: Any, n: int, shared: Any = None) -> Any:
        drawn = draw(key, params, n, shared or {})
        return {name: x for name, x in drawn.items() if name not in covariates}

    adapted = Model(
        model.log_prob, log_likelihood=model.log_likelihood, params=model.params, sample=given_covariates
    )
    return Sampler(adapted, covariates, built_in)


def _columns(batch: Batch, design: Columns | None, dataset: int) -> dict[Hashable, np.ndarray]:
    shared = batch.program.layout.shared
    own = {name: x if name in shared else x[0] for name, x in batch.load(slice(dataset, dataset + 1)).items()}
    return {**(design or {}), **own}


def sampler_for(model: Model, batch: Batch, design: Columns | None, purpose: str) -> Sampler:
    if model.sample is None:
        raise CannotSimulate(f"{purpose} needs a sampler: give the model sample=(key, params, n) -> dataset.")
    reading, offered = batch.program.reading, _columns(batch, design, 0)
    key = (Sampler, reading, tuple(offered))
    try:
        sampler = remembered(
            model, key, lambda: _study_sampler(model, offered, list(reading.columns), reading.n)
        )
    except CannotSimulate as reason:
        raise CannotSimulate(f"{purpose} draws from the fitted model, but {reason}") from None
    if batch.weights is not None and (batch.weights != 1).any():
        if model.log_prob is None:
            raise CannotSimulate(
                f"{purpose} draws whole datasets, which dependent rows with weights are not."
            )
        if sampler.covariates and (batch.weights % 1).any():
            raise CannotSimulate(
                f"{purpose} repeats each row's covariates, so weights must be whole numbers."
            )
    return sampler


def settings(source: Source, sampler: Sampler, together: bool = True) -> Iterator[Setting]:
    batch = source.batch
    own = set(sampler.covariates) & (batch.program.reading.columns.keys() - batch.program.layout.shared)
    alike = together and not (sampler.covariates and (own or batch.program.layout.weights == 2))
    for datasets in [slice(0, batch.count)] if alike else (slice(i, i + 1) for i in range(batch.count)):
        if not source.observed.has_estimate[datasets].any():
            continue
        n, design = round(batch.rows(datasets)[0]), None
        if sampler.covariates:
            columns, weights = _columns(batch, source.design, datasets.start), weights_of(batch, datasets)
            for name, held in sampler.built_in.items():
                if held.shape != columns[name].shape or not np.allclose(held, columns[name], 1e-6, 0):
                    raise CannotSimulate(f"sample has its own {label(name)}, unlike the data's. {_ADVICE}")
            design = {name: columns[name] for name in sampler.covariates}
            if weights is not None:
                require_memory(n * sum(8 * x[0].size for x in design.values()), f"Drawing {n:,} rows")
                design = {name: np.repeat(x, weights[0].astype(int), 0) for name, x in design.items()}
        yield Setting(datasets, design, n)


def total_information(source: Source, params: np.ndarray, purpose: str) -> np.ndarray:
    """Each dataset's expected information at these parameters, given its covariates."""
    sampler = sampler_for(source.model, source.batch, source.design, purpose)
    information = np.full((*params.shape, params.shape[-1]), np.nan)
    for datasets, design, n in settings(source, sampler):
        information[datasets] = expected_information(sampler.model, params[datasets], shared=design, n=n)[0]
    return information * source.observed.n[:, None, None]
