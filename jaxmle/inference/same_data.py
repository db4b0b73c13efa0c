"""Whether two fits saw the same data, though their models may read different columns of it."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmle.inference.rows import weights_of
from jaxmle.inference.source import Source, source_of
from jaxmle.runtime.batch import Batch
from jaxmle.runtime.devices import spans
from jaxmle.runtime.intake import label

if TYPE_CHECKING:
    from jaxmle.inference.result import Fit


def _series(batch: Batch, span: slice) -> dict[Hashable, np.ndarray]:
    """Each column as (datasets or 1, rows, width)."""
    shared = batch.program.layout.shared
    columns = {name: x[None] if name in shared else x for name, x in batch.load(span).items()}
    return {name: x.reshape(*x.shape[:2], -1) for name, x in columns.items()}


def _candidates(source: Source, columns: dict[Hashable, np.ndarray]) -> list[np.ndarray]:
    """The columns that may be the response: the one that the model names, or else all that are not shared."""
    if source.model.response in columns:
        return [columns[source.model.response]]
    return [x for name, x in columns.items() if name not in source.batch.program.layout.shared] or [
        *columns.values()
    ]


def _difference(one: Source, other: Source, span: slice) -> str | None:
    first, second = one.batch, other.batch
    ones = np.ones((1, first.program.reading.n))
    weights, others = (ones if (w := weights_of(batch, span)) is None else w for batch in (first, second))
    if (weights != others).any():
        return "their weights differ"

    def equal(a: np.ndarray, b: np.ndarray) -> bool:
        return a.shape[2] == b.shape[2] and bool(
            ((a == b) | ((a != a) & (b != b)) | (weights == 0)[..., None]).all()
        )

    def within(a: np.ndarray, b: np.ndarray) -> bool:
        return all(any(equal(a[..., [i]], b[..., [j]]) for j in range(b.shape[2])) for i in range(a.shape[2]))

    mine, theirs = _series(first, span), _series(second, span)
    own = [_candidates(one, mine), _candidates(other, theirs)]
    # A vector is taken to be the response before a matrix is.
    responses: Any = [[x for x in columns if x.shape[2] == 1] for columns in own]
    by_vector = all(responses)
    for name in (name for name in mine if name in theirs):
        a, b = mine[name], theirs[name]
        covariate = name in first.program.layout.shared | second.program.layout.shared
        if covariate or equal(a, b) or (by_vector and max(a.shape[2], b.shape[2]) > 1):
            continue
        if a.shape[2] == b.shape[2] or not (within(a, b) or within(b, a)):
            return f"they differ in {label(name)}"
    left, right = responses if by_vector else own
    return None if any(equal(a, b) for a in left for b in right) else "they have no response in common"


def sources_of_same_data(*fits: Fit) -> list[Source]:
    sources = [source_of(fit) for fit in fits]
    first = sources[0].batch
    for fit, source in zip(fits[1:], sources[1:], strict=True):
        batch = source.batch
        if fit.is_batch != fits[0].is_batch or batch.count != first.count:
            reason: str | None = "they are not batches of one size"
        elif batch.program.reading.n != first.program.reading.n:
            reason = f"one has {first.program.reading.n:,} rows and another {batch.program.reading.n:,}"
        elif batch.load is first.load and batch.weights is first.weights:
            reason = None
        else:
            blocks = spans(first.count, min(b.program.layout.capacity for b in (first, batch)))
            reason = next(filter(None, (_difference(sources[0], source, span) for span in blocks)), None)
        if reason:
            raise ValueError(
                f"Likelihoods compare only on the same data, and these fits are of different data: {reason}. "
                "Fit the same rows, transform the response inside the model, and name different covariates "
                "differently."
            )
    return sources
