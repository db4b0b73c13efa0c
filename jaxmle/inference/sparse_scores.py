"""The variance of the score where parameters are many and each row touches few, as with fixed effects.

All rows' scores at once would take rows × parameters numbers, nearly all of them 0.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from jaxmle.compiler.rowwise import row_scores
from jaxmle.inference.rows import weights_of
from jaxmle.inference.spread import Spread, cluster_factor
from jaxmle.runtime.batch import Batch, remembered
from jaxmle.runtime.devices import on_every_core
from jaxmle.runtime.once import Once

FEWEST_PARAMS = 200
_IN_CALL = 2**20  # derivatives
_DENSEST = 0.05


def _scores(batch: Batch, dataset: int, params: np.ndarray, rows: np.ndarray) -> Any:
    """Those rows' scores as a sparse matrix, (rows, size); None if the first of them are not sparse."""
    from scipy import sparse

    reading, loaded = batch.program.reading, batch.load(slice(dataset, dataset + 1))
    columns = [
        np.asarray(loaded[name] if name in batch.program.layout.shared else loaded[name][0], struct.dtype)
        for name, struct in list(reading.columns.items())[: reading.used]
    ]
    kernel = remembered(
        batch.program, _scores, lambda: Once(functools.partial(row_scores, reading.likelihood))
    )
    step = min(max(_IN_CALL // params.size, 1), reading.n)

    def part(first: int) -> Any:
        some = rows[first : first + step]
        values = np.asarray(kernel(params, [x[np.resize(some, step)] for x in columns]))[:, : len(some)]
        element, row = np.divmod(np.flatnonzero(values != 0), len(some))
        return sparse.csr_array((values[element, row], (row, element)), (len(some), params.size))

    opening = part(0)
    if opening.nnz > _DENSEST * np.prod(opening.shape):
        return None
    return sparse.vstack([opening, *on_every_core(part, range(step, len(rows), step))], "csr")


def sparse_variance(batch: Batch, params: np.ndarray, spread: Spread) -> np.ndarray | None:
    """What `spread.variance` gives for each dataset's scores, or None where they are not of this kind."""
    size, reading = params.shape[-1], batch.program.reading
    if size < FEWEST_PARAMS or not reading.likelihood.by_row or spread.kind == "hac":
        return None
    from scipy import sparse

    variances = np.full((batch.count, size, size), np.nan)
    for i in np.flatnonzero(np.isfinite(params).all(1)).tolist():
        weights = np.ones(reading.n) if batch.weights is None else np.asarray(weights_of(batch, i))
        rows, cluster = np.flatnonzero(weights), spread.take(i).cluster
        if (scores := _scores(batch, i, params[i], rows)) is None:
            return None
        if cluster is None:
            variances[i] = (scores.T @ (sparse.diags_array(weights[rows]) @ scores)).toarray()
        else:
            sums = sparse.csr_array((weights[rows], (cluster[rows], np.arange(len(rows))))) @ scores
            variances[i] = (sums.T @ sums).toarray() * cluster_factor(len(np.unique(cluster[rows])))
    return variances
