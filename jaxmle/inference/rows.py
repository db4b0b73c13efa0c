"""Each row's log-density and derivatives, for every dataset of a batch at its own parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxmle.compiler.jaxprs import under_rules
from jaxmle.compiler.likelihood import Dataset, Likelihood, without_absent_rows
from jaxmle.compiler.machine import CPU_SWAPS, on_cpu, one_kernel
from jaxmle.compiler.rowwise import row_scores
from jaxmle.runtime.batch import Batch, remembered
from jaxmle.runtime.devices import (
    aligned_empty,
    block_capacity,
    element,
    map_block,
    on_every_core,
    require_memory,
    spans,
)
from jaxmle.runtime.once import Once

_PAIRED_BYTES = 2**24
# From the likelihood, flat parameters and columns to an array with the contributions on its last axis.
Rowwise = Callable[[Likelihood, Array, Any], Array]


def has_contributions(batch: Batch) -> bool:
    likelihood = batch.program.reading.likelihood
    return likelihood.by_row or likelihood.output_shape not in ((), (1,))


def contribution_count(batch: Batch, purpose: str) -> int:
    likelihood = batch.program.reading.likelihood
    if not has_contributions(batch):
        raise ValueError(
            f"{purpose} needs each row's contribution to the log-likelihood, but log_likelihood returns "
            "only their sum. Return the vector of contributions."
        )
    return batch.program.reading.n if likelihood.by_row else likelihood.output_shape[0]


def _compile(batch: Batch, rowwise: Rowwise, capacity: int) -> Once:
    likelihood, layout = batch.program.reading.likelihood, batch.program.layout
    own = [name not in layout.shared for name in batch.program.reading.columns]

    def one(params: Array, data: Dataset) -> Array:
        columns = without_absent_rows(data) if likelihood.by_row else data.columns
        return rowwise(likelihood, params, columns)

    def over_block(count: Array, params: Array, block: Dataset) -> Array:
        def pick(i: Array) -> Array:
            columns = tuple(element(c, i) if o else c for c, o in zip(block.columns, own, strict=False))
            data = Dataset(columns, element(block.weights, i) if layout.weights == 2 else block.weights)
            return (under_rules(one, CPU_SWAPS) if on_cpu() else one)(element(params, i), data)

        return map_block(pick, count, capacity)

    return Once(one_kernel(over_block) if on_cpu() else over_block)


def over_rows(
    batch: Batch,
    params: np.ndarray,
    reduce: Callable[[slice, np.ndarray, np.ndarray | None], np.ndarray],
    rowwise: Rowwise = row_scores,
    width: int | None = None,
) -> np.ndarray:
    """`reduce(span, values, weights)` block by block, joined. `rowwise` gives `width` values a row.

    Values have the shape (datasets, width, rows), and weights (datasets, 1, rows). Absent rows hold 0.
    """
    reading, layout = batch.program.reading, batch.program.layout
    structs = list(reading.columns.items())[: reading.used]
    width = batch.program.space.size if width is None else width
    bytes_each = 8 * (width * reading.n + sum(s.size for name, s in structs if name not in layout.shared))
    require_memory(3 * bytes_each, f"Holding {width:,} derivatives for each of {reading.n:,} rows")
    capacity = block_capacity(2 * bytes_each, batch.count)
    kernel = remembered(batch.program, (rowwise, capacity), lambda: _compile(batch, rowwise, capacity))

    def padded(values: np.ndarray, dtype: Any = float) -> np.ndarray:
        block = aligned_empty((capacity, *values.shape[1:]), dtype)
        block[: len(values)] = values
        return block

    def run(span: slice) -> np.ndarray:
        loaded, count = batch.load(span), span.stop - span.start
        columns = tuple(
            (np.asarray if name in layout.shared else padded)(loaded[name], s.dtype) for name, s in structs
        )
        weights = weights_of(batch, span)
        staged = padded(weights) if layout.weights == 2 else batch.weights  # type: ignore[arg-type]
        values = np.asarray(kernel(count, padded(params[span]), Dataset(columns, staged)))[:count]
        values = values.reshape(count, width, -1)
        with np.errstate(all="ignore"):
            if weights is None:
                return reduce(span, values, None)
            return reduce(span, np.where(weights[:, None] > 0, values, 0), weights[:, None])

    return np.concatenate(on_every_core(run, spans(batch.count, capacity)))


def weights_of(batch: Batch, which: Any) -> np.ndarray | None:
    if batch.weights is None:
        return None
    return np.broadcast_to(batch.weights, (batch.count, batch.weights.shape[-1]))[which]


def weighted(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return values if weights is None else values * weights


def outer_products(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Σ wᵢ vᵢ vᵢᵀ."""
    return weighted(values, weights) @ values.mT


def over_pairs(
    first: Batch,
    first_params: np.ndarray,
    second: Batch,
    second_params: np.ndarray,
    reduce: Callable[..., np.ndarray],
    *what: Any,
) -> np.ndarray:
    """`reduce(span, first's values, second's values, weights)`, for two models of the same datasets."""
    size = max(batch.program.space.size for batch in (first, second))
    step, parts = max(1, _PAIRED_BYTES // (8 * size * first.program.reading.n)), []
    for span in (slice(at, min(at + step, first.count)) for at in range(0, first.count, step)):
        which, weights = np.arange(span.start, span.stop), weights_of(first, span)
        values = [
            over_rows(batch.select(which), params[span], lambda _, rows, __: rows, *what)
            for batch, params in ((first, first_params), (second, second_params))
        ]
        parts.append(reduce(span, *values, None if weights is None else weights[:, None]))
    return np.concatenate(parts)
