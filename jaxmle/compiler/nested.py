"""The pass for rows with a long axis of their own: a quadrature, a series, or a subject's history.

Written out, that axis would make the graph too large. So each row is compiled as a small dataset whose rows
are that axis, and the real rows are evaluated side by side.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmle.compiler import emit
from jaxmle.compiler.gram import picked, totals
from jaxmle.compiler.graph import Unsupported
from jaxmle.compiler.hessian import score_and_hessian
from jaxmle.compiler.jaxprs import sources, under_rules
from jaxmle.compiler.likelihood import Dataset, Likelihood, without_absent_rows
from jaxmle.compiler.machine import CPU_SWAPS
from jaxmle.compiler.powers import with_shared_logarithms
from jaxmle.compiler.translate import Translation

_SHORTEST = 6
_MOST_TRIED = 3
_MOST_LAGS = 4
_MOST_UNROLLED = 120  # elements in a row; with more, compiling them one by one takes seconds


def _meetings(likelihood: Likelihood) -> list[tuple[int, ...]]:
    """The shapes of a row's values that depend on both the parameters and the data."""
    from_params, from_data = sources(likelihood.closed)
    return [var.aval.shape for var in from_params & from_data] if likelihood.by_row else []


def has_large_rows(likelihood: Likelihood) -> bool:
    return sum(math.prod(shape) for shape in _meetings(likelihood) if shape) > _MOST_UNROLLED


def along_longest_axis(likelihood: Likelihood, fast: bool, most_operations: int) -> Nested:
    """Raises `Unsupported` where no axis of a row can stand for the rows."""
    lengths = {size for shape in _meetings(likelihood) for size in shape if size >= _SHORTEST}
    row = replace(likelihood, by_row=False)
    for length in sorted(lengths, reverse=True)[:_MOST_TRIED]:
        # A lagged history has several lengths. Failing that, the shorter ones are other axes.
        for shortest in dict.fromkeys([max(length - _MOST_LAGS, _SHORTEST), length]):
            with suppress(Unsupported):
                translation = Translation(row, length, False, range(shortest, length + 1))
                return Nested(translation, fast, most_operations)
    raise Unsupported("no long axis within a row")


class Nested:
    """An objective's `prepare` and `expand`, from the translation of one row."""

    def __init__(self, translation: Translation, fast: bool, most_operations: int) -> None:
        self.translation, self.fast, self.length = translation, fast, translation.n
        if translation.derive:
            raise Unsupported("a row that needs more than the graph")
        score, hessian = score_and_hessian(translation.scalarizer, translation.root, translation.params)
        elements = [translation.root, *score, *hessian]
        if fast:
            elements = with_shared_logarithms(translation.graph, elements)
        self.outputs = list(dict.fromkeys(elements))
        self.places = [*map(self.outputs.index, elements)]
        if len(emit.needed(self.outputs)) > most_operations:
            raise Unsupported("many operations")
        self.invariants = emit.invariants(self.outputs)

    def prepare(self, data: Dataset) -> tuple[list[Array], Array]:
        """What depends on the data alone, rows first, and the weights."""
        alike = all(node.rows in (0, self.length) for node in emit.needed(self.outputs))
        extra = emit.padding(self.outputs, self.length) if self.fast and alike else 0

        def of_row(*row: Array) -> list[Array]:
            known = self.translation.inputs(Dataset(row), {})
            return [emit.padded(x, extra) for x in emit.evaluate(self.invariants, known, emit.Style(False))]

        columns = without_absent_rows(data)
        axes = [0 if self.translation.reads_data(node) else None for node in self.invariants]
        values = under_rules(jax.vmap(of_row, out_axes=axes), CPU_SWAPS if self.fast else {})(*columns)
        return values, jnp.ones(len(columns[0])) if data.weights is None else data.weights

    def expand(self, params: Array, prepared: tuple[list[Array], Array]) -> Array:
        """The value, score and Hessian, end to end."""
        values, weights = prepared

        def each(function: Callable[[list[Array]], Any], stacks: list[Array]) -> Any:
            rows = stacks, weights  # the weights give the length even where there are no stacks
            if self.fast:
                return lax.map(lambda row: function(row[0]), rows)
            return jax.vmap(lambda own, _: function(own))(*rows)

        known = dict(zip(self.translation.params, jnp.unstack(params), strict=True))
        known.update(zip(self.invariants, values, strict=True))
        terms = [weights * x for x in emit.side_by_side(self.outputs, known, emit.Style(self.fast), each)]
        return picked(jnp.stack(totals(terms)), self.places)
