"""Batches of resampled datasets. A dataset's resamples are a function of the seed and of its own values."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxmle.inference.estimates import one_of
from jaxmle.inference.generating import sampler_for, settings
from jaxmle.inference.rows import contribution_count, weights_of
from jaxmle.inference.source import Source, digests
from jaxmle.inference.spread import require_whole_weights
from jaxmle.runtime.batch import Batch, program_for
from jaxmle.runtime.intake import with_shared
from jaxmle.runtime.simulation import Simulator
from jaxmle.runtime.submission import plan, read_with
from jaxmle.solver.status import Status

SCHEMES = ("rows", "clusters", "model")
_ROUND_BYTES = 2**25
_DRAWN_AT_ONCE = 2**16  # so that the counting stays in the cache


class Round(NamedTuple):
    """A batch of resamples of one dataset."""

    batch: Batch
    dataset: int
    reps: np.ndarray


def choose_scheme(source: Source, scheme: str | None) -> str:
    """By default, the one that makes the assumptions of the fit's own errors."""
    clustered, dependent = source.spread.cluster is not None, source.model.log_prob is None
    if scheme is None and source.spread.kind == "hac":
        raise ValueError(
            "These rows are serially dependent: resample blocks of them as cluster=, or use scheme='model'."
        )
    default = "clusters" if clustered else "model" if dependent else "rows"
    scheme = one_of(default if scheme is None else scheme, SCHEMES, "scheme=")
    if scheme == "rows" and dependent:
        raise ValueError("The rows of a log_likelihood model are dependent. Use scheme='model', or cluster=.")
    if scheme == "clusters" and not clustered:
        raise ValueError("scheme='clusters' needs cluster=, an id for each row.")
    if (
        scheme == "clusters"
        and contribution_count(source.batch, "Resampling") != source.batch.program.reading.n
    ):
        raise ValueError("Resampling clusters needs one contribution to the log-likelihood for each row.")
    if scheme != "clusters":
        require_whole_weights(source.batch, "The bootstrap")
    return scheme


def _starts(source: Source) -> np.ndarray:
    """The estimate where it is inside its range, since resamples have their maxima nearby."""
    batch, observed = source.batch, source.observed
    inside = np.isfinite(batch.program.space.unconstrain(observed.params, batch.fixed)).all(-1)
    return np.where(
        (inside & (observed.status != Status.NOT_IDENTIFIED))[:, None], observed.params, batch.start
    )


def _counts(generator: np.random.Generator, units: int, out: np.ndarray) -> np.ndarray:
    """Fill each row of `out` with how often each unit comes up in as many draws as there are units."""
    step = max(1, _DRAWN_AT_ONCE // units)
    for first in range(0, len(out), step):
        rows = min(step, len(out) - first)
        picks = generator.integers(0, units, (rows, units)) + units * np.arange(rows)[:, None]
        out[first : first + rows] = np.bincount(picks.ravel(), minlength=rows * units).reshape(rows, units)
    return out


def _draw_weights(generator: np.random.Generator, weights: Any, cluster: Any, out: np.ndarray) -> None:
    present = slice(None) if weights is None else weights > 0
    if cluster is not None:
        ids, codes = np.unique(cluster[present], return_inverse=True)
        counts = _counts(generator, len(ids), np.empty((len(out), len(ids))))
        out[:, present] = counts[:, codes] * (1 if weights is None else weights[present])
    elif weights is None:
        _counts(generator, out.shape[1], out)
    elif weights.max() == 1:
        out[:, present] = _counts(generator, present.sum(), np.empty((len(out), present.sum())))  # type: ignore[union-attr]
    else:
        out[:, present] = generator.multinomial(
            int(weights.sum()), weights[present] / weights.sum(), len(out)
        )


def _reweighted(source: Source, reps: int, seeds: np.ndarray, by_cluster: bool) -> Iterator[Round]:
    """A resample of rows is the dataset itself under random frequency weights, so no row is copied."""
    batch, starts, reading = source.batch, _starts(source), source.batch.program.reading
    usable, step = np.flatnonzero(source.observed.has_estimate), max(1, _ROUND_BYTES // (8 * reading.n))
    program = program_for(source.model, reading, frozenset(reading.columns), 2, min(step, reps))
    for i in usable:
        generator, own = np.random.default_rng(seeds[i]), batch.select(np.array([i]))
        shared, weights = batch.program.layout.shared, weights_of(batch, i)
        columns = {name: x if name in shared else x[0] for name, x in own.load(slice(0, 1)).items()}
        cluster = source.spread.take(i).cluster if by_cluster else None
        for first in range(0, reps, step):
            rep = np.arange(first, min(first + step, reps))
            drawn = np.zeros((len(rep), reading.n))
            _draw_weights(generator, weights, cluster, drawn)
            resampled = dataclasses.replace(
                own,
                program=program,
                count=len(rep),
                load=lambda _, columns=columns: columns,  # type: ignore[misc]
                start=starts[i],
                fixed=own.fixed.ravel(),
                weights=drawn,
                optimizer=None,
            )
            yield Round(resampled, int(i), rep)


def _simulated(source: Source, reps: int, seeds: np.ndarray, purpose: str) -> Iterator[Round]:
    model, space, starts = source.model, source.model.space, _starts(source)
    sampler = sampler_for(model, source.batch, source.design, purpose)
    for datasets, design, n in settings(source, sampler, together=False):
        i = datasets.start
        if not np.isfinite(source.observed.params[i]).all():
            continue
        q = sampler.model.at(space.unflatten(source.observed.params[i]))
        simulator = Simulator(q, n, reps, int(seeds[i]), design)
        table, common = with_shared(simulator.empty_table(), design)

        def load(which: Any, simulator: Simulator = simulator) -> Any:
            indices = np.arange(*which.indices(reps)) if isinstance(which, slice) else which
            return simulator.draw(indices) | simulator.design

        batch = plan(model, read_with(model, table, common), common, reps, load)
        fixed = source.batch.select(np.array([i])).fixed.ravel()
        yield Round(dataclasses.replace(batch, start=starts[i], fixed=fixed), i, np.arange(reps))


def resamples(source: Source, scheme: str, reps: int, seed: int, purpose: str) -> Iterator[Round]:
    """Datasets that have no estimate get none."""
    # Datasets that shared their random numbers would share their Monte Carlo error too.
    mixed = [np.random.SeedSequence([seed, int(digest)]) for digest in digests(source.batch)]
    seeds = np.array([sequence.generate_state(1, np.uint64)[0] >> np.uint64(1) for sequence in mixed])
    if scheme == "model":
        return _simulated(source, reps, seeds, purpose)
    return _reweighted(source, reps, seeds, scheme == "clusters")
