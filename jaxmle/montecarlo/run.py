"""Running a study: draw, fit and drop, chunk by chunk."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import optax

from jaxmle.inference.estimates import normal_quantile
from jaxmle.inference.fitting import Starts
from jaxmle.montecarlo.estimators import Chunk, Functions
from jaxmle.montecarlo.planning import Estimator, Planner, named_functions
from jaxmle.montecarlo.result import Study
from jaxmle.report.progress import progress_bar
from jaxmle.runtime.devices import require_memory
from jaxmle.runtime.simulation import whole_number
from jaxmle.theory.population import read_sizes


def study(
    model: Any,
    truth: Any,
    *,
    n: int | Sequence[int],
    reps: int = 1000,
    seed: int = 0,
    shared: Any = None,
    estimators: Mapping[str, Any] | None = None,
    derived: Functions | None = None,
    statistics: Functions | None = None,
    target: Any = None,
    level: float = 0.95,
    interval: str = "wald",
    interval_options: Mapping[str, Any] | None = None,
    cov: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
    start: Any = None,
    fixed: Any = None,
    starts: Starts = None,
    optimizer: optax.GradientTransformation | None = None,
    keep_cov: bool = False,
    progress: bool = True,
) -> Study:
    """Simulate `reps` datasets of each size in `n`, and fit the model to them all.

    Args:
        truth: a dict of parameters; a `Distribution`, for which the target is θ* and `cov` defaults to the
            sandwich; or a list of either, which are the scenarios.
        shared: a fixed design. `sample` gets it as a last argument, and draws the remaining columns.
        estimators: name to a rival on the same datasets: a `Model`, a `function(data)`, or a dict of other
            options for the fit, such as `{"interval": "profile"}`.
        derived: name to a `function(params)` that is scored like a parameter.
        statistics: name to a `function(fits, data)` of a batch, which gives a test or a number for each.
        target: known targets by name, in place of the truth or θ*; a list has a dict for each scenario.
        level, interval, interval_options: the intervals whose coverage is measured, as in `Fit.confint`.
        cov, cluster, lags, fixed, starts, optimizer: as in `fit`.
        start: as in `fit`, or `"truth"`. By default each fit starts where a user's would.
        keep_cov: keep each replication's covariance matrix, not only its errors.
        progress: show a progress bar where standard error is a terminal.

    `model`, `truth`, `shared`, `target`, `start`, `fixed` and `cluster` may be functions of n. No dataset is
    redrawn: a failed fit stays in the counts under its status.
    """
    normal_quantile(level)
    sizes, reps = read_sizes(n), whole_number(reps, "reps")
    seed = whole_number(seed, "seed", 0, 2**63 - 1)
    truths = list(truth) if isinstance(truth, list | tuple) else [truth]
    targets = list(target) if isinstance(target, list | tuple) else [target] * len(truths)
    if not truths or len(targets) != len(truths):
        raise ValueError(
            f"truth lists {len(truths)} scenarios: it needs at least one, and a list of targets as many."
        )
    options = {"start": start, "fixed": fixed, "starts": starts, "optimizer": optimizer, "cov": cov}
    options |= {"cluster": cluster, "lags": lags, "interval": interval, "interval_options": interval_options}
    options |= {"level": level, "keep_cov": keep_cov}
    functions = (
        named_functions(estimators, "estimators", rivals=True),
        named_functions(derived, "derived"),
        named_functions(statistics, "statistics"),
    )
    total = reps * len(sizes) * len(truths) * (1 + len(functions[0]))
    job = f"Keeping the results of {total:,} fits"
    require_memory(56 * total, job)
    planned = []
    for scenario, (own, known) in enumerate(zip(truths, targets, strict=True)):
        planner = Planner(scenario, own, known, reps, seed, max(sizes), options, *functions)
        planned += [each for size in sizes for each in planner.cells(model, shared, size)]
    widths = np.array([len(cell.names) for cell, _ in planned], float)
    require_memory(int(reps * (32 + 24 * widths + 8 * keep_cov * widths**2).sum()), job)

    cells = []
    with progress_bar(total, progress) as advance:
        for cell, estimator in planned:
            chunks = _chunks(estimator, reps, lambda done, n=cell.n: advance(done, f"n = {n}"))  # type: ignore[misc]
            cells.append(dataclasses.replace(cell, results=_joined(chunks, reps)))
    return Study(tuple(cells))


def _chunks(estimator: Estimator, reps: int, advance: Callable[[int], None]) -> Iterator[tuple[slice, Chunk]]:
    advance(0)
    for first in range(0, reps, estimator.chunk_size):
        span = slice(first, min(first + estimator.chunk_size, reps))
        yield span, estimator.run(np.arange(span.start, span.stop))
        advance(span.stop - span.start)


def _joined(chunks: Iterable[tuple[slice, Chunk]], reps: int) -> Chunk:
    """The chunks may come in any order, and from anywhere."""
    whole: Chunk = {}
    for span, chunk in chunks:
        whole = whole or {key: np.empty((reps, *x.shape[1:]), x.dtype) for key, x in chunk.items()}
        for key, values in chunk.items():
            whole[key][span] = values
    return whole
