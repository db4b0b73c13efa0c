"""Running a study: draw, fit and drop, block by block."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import optax

from jaxmle.inference.fitting import Starts, estimates_of
from jaxmle.inference.result import Estimates, Fit, normal_quantile
from jaxmle.model.model import Model
from jaxmle.montecarlo.result import Study
from jaxmle.report.progress import progress_bar
from jaxmle.runtime.batch import Batch
from jaxmle.runtime.devices import require_memory, threads
from jaxmle.runtime.simulation import Simulator
from jaxmle.runtime.submission import plan, read_with, require_model

_BLOCKS_IN_ROUND = 16  # for each thread, between two updates of the progress bar


def study(
    model: Model,
    truth: Mapping[str, Any],
    *,
    n: int | Sequence[int],
    reps: int = 1000,
    seed: int = 0,
    level: float = 0.95,
    start: Mapping[str, Any] | str | None = None,
    fixed: Mapping[str, Any] | None = None,
    starts: Starts = None,
    optimizer: optax.GradientTransformation | None = None,
    keep_cov: bool = False,
    progress: bool = True,
) -> Study:
    """Simulate `reps` datasets of each size in `n` from the model at `truth`, and fit them all.

    Args:
        level: of the intervals whose coverage is measured.
        start: as in `fit`, or `"truth"`. By default each fit starts where a user's would.
        fixed, starts, optimizer: as in `fit`.
        keep_cov: keep each replication's covariance matrix, not only its errors.
        progress: show a progress bar where standard error is a terminal.

    No dataset is redrawn: a failed fit stays in the counts under its status.
    """
    require_model(model)
    target = model.space.read_all(truth, "truth")
    normal_quantile(level)
    sizes = list(n) if np.ndim(n) else [n]  # type: ignore[arg-type]
    if not sizes or len(set(sizes)) < len(sizes):
        raise ValueError(f"n must be a sample size or a list of different ones, not {n}.")
    if isinstance(start, str) and start.lower() != "truth":
        raise ValueError(f"start= must be a dict or 'truth', not {start!r}.")
    options = {"start": start, "fixed": fixed, "starts": starts, "optimizer": optimizer}

    simulators = [Simulator(model.at(truth), size, reps, seed) for size in sizes]
    total, size = simulators[0].reps * len(sizes), model.space.size
    require_memory(
        total * (32 + 24 * size + 8 * keep_cov * size**2), f"Keeping the results of {total:,} fits"
    )
    chosen_start = truth if isinstance(start, str) else start
    batches = [_batch(model, s, start=chosen_start, fixed=fixed, optimizer=optimizer) for s in simulators]
    with progress_bar(total, progress) as advance:
        fits = [Fit(model, _fit_all(batch, starts, keep_cov, advance)) for batch in batches]
    used = {name: value for name, value in options.items() if value is not None}
    return Study(
        model,
        target,
        simulators[0].seed,
        level,
        used,
        {s.n: fit for s, fit in zip(simulators, fits, strict=True)},
    )


def _batch(model: Model, simulator: Simulator, **options: Any) -> Batch:
    def load(which: Any) -> Any:
        return simulator.draw(np.arange(which.start, which.stop) if isinstance(which, slice) else which)

    return plan(
        model,
        read_with(model, simulator.empty_table(), frozenset()),
        frozenset(),
        simulator.reps,
        load,
        **options,
    )


def _fit_all(batch: Batch, starts: Starts, keep_cov: bool, advance: Callable[[int, str], None]) -> Estimates:
    step, kept = batch.program.layout.capacity * threads() * _BLOCKS_IN_ROUND, None
    for first in range(0, batch.count, step):
        advance(0, f"n = {batch.program.reading.n}")
        some = estimates_of(batch.select(np.arange(first, min(first + step, batch.count))), starts)
        some = some._replace(cov=some.cov if keep_cov else None, ends=None)
        kept = kept or Estimates(
            *(x if x is None else np.empty((batch.count, *x.shape[1:]), x.dtype) for x in some)
        )  # type: ignore[arg-type]
        for whole, part in zip(kept, some, strict=True):
            if whole is not None:
                whole[first : first + step] = part
        advance(len(some.status), f"n = {batch.program.reading.n}")
    assert kept is not None
    return kept
