"""From a scalar graph back to JAX: columns as vectors, and all sums over rows in one reduction."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle.compiler.gram import totals, weighted_gram
from jaxmle.compiler.graph import FLOAT, Node, Recurrence, ancestors
from jaxmle.compiler.machine import swapped
from jaxmle.compiler.unrolled import unrolled_scan
from jaxmle.numerics.swaps import SWAPS

_BITWISE: dict[str, Any] = {"and": lax.bitwise_and, "or": lax.bitwise_or, "not": lax.bitwise_not}
_UNROLLED_OPERATIONS = 200
_VECTOR = 8
_SPECIAL_COST = 30  # operations
_GAMMAS = ("lgamma", "digamma", "polygamma")
_FEWEST_IN_VECTOR = 3
_WAITS = ("sum", "state", "last")


class Style(NamedTuple):
    """How to write the code."""

    fast: bool  # for a CPU: special functions are swapped for ours
    rows: Any = FLOAT  # the type of floats that have a value for each row; shared ones are always float64
    wide: frozenset[Node] = frozenset()  # sums to add up in float64 all the same


def as_type(value: Any, dtype: Any) -> Any:
    """A float in that precision; anything else as it is."""
    if value.dtype == dtype or value.dtype.kind != "f":
        return value
    with np.errstate(over="ignore"):
        return value.astype(dtype)


def _reads(node: Node) -> tuple[Node, ...]:
    if node.op == "custom":
        return node.args[:1]
    if node.op == "state":
        return node.detail.first[node], node.detail.next[node]
    return node.args


def needed(roots: Iterable[Node]) -> list[Node]:
    """Every node that evaluating the roots involves."""
    return ancestors(roots, _reads)


def invariants(roots: Sequence[Node]) -> list[Node]:
    """The values that depend on data alone and are worth keeping from step to step."""

    def recomputed(node: Node) -> bool:
        # A multiplication costs less than loading its result.
        return node.live or (node.rows > 0 and node.op == "mul")

    nodes = ancestors(roots, lambda node: _reads(node) if recomputed(node) else ())
    return [node for node in nodes if not recomputed(node) and node.op != "const"]


def _cost(node: Node) -> int:
    return _SPECIAL_COST if node.op in SWAPS else 1


def work(roots: Sequence[Node]) -> float:
    """Roughly, the instructions that one evaluation takes."""
    return sum(_cost(node) * max(node.rows / _VECTOR, 1) for node in needed(roots) if node.live)


def padding(roots: Sequence[Node], rows: int) -> int:
    """Rows to add, and mask, so that none is left over from a CPU's vectors to be computed alone."""
    nodes, left = needed(roots), rows % _VECTOR
    # An input often hides a special function of the data.
    by_row = sum(_SPECIAL_COST if node.op == "input" else _cost(node) for node in nodes if node.rows)
    masks = sum(node.op == "sum" for node in nodes) * (rows // _VECTOR + 1)
    plain = all(node.op not in ("gram", "state", "window") for node in nodes)
    return _VECTOR - left if plain and (left - 1) * by_row > 2 * masks else 0


def padded(value: Any, extra: int) -> Any:
    """A column with its first row repeated at the end, which no maximum notices; a number as it is."""
    return jnp.concatenate([value, lax.broadcast(value[0], [extra])]) if extra and np.ndim(value) else value


def _as_rows(value: Any, rows: int) -> Any:
    return value if np.ndim(value) or not rows else lax.broadcast(value, (rows,))


def _compute(node: Node, args: list[Any], fast: bool) -> Any:
    if node.op == "const":
        return node.detail
    if node.op == "custom":
        return args[0]
    if node.op == "largest":
        return lax.reduce_max(args[0], [0])
    if node.op == "argmax":
        return lax.argmax(args[0], 0, node.dtype)
    if node.op == "window":
        start, stop, step = node.detail
        return lax.slice(args[0], [start], [stop], [step]).reshape([node.rows] * (node.rows > 0))
    rows = max((arg.shape[0] for arg in args if np.ndim(arg)), default=0)
    if node.op == "gram":
        return weighted_gram(args[0], [_as_rows(arg, rows) for arg in args[1:]], fast)
    if node.op == "select":
        return lax.select(args[0], _as_rows(args[1], rows), _as_rows(args[2], rows))
    if node.op == "times":
        product = lax.mul(*args)
        vanishes = lax.eq(args[0], np.zeros((), product.dtype)) & lax.eq(args[1], args[1])
        return lax.select(vanishes, lax.full_like(product, 0), product)
    if node.detail is None:
        return (_BITWISE.get(node.op) or getattr(lax, node.op))(*args)
    result = swapped(node.op, *args) if fast else NotImplemented
    return (
        node.detail.function(*(_as_rows(arg, rows) for arg in args)) if result is NotImplemented else result
    )


class _Emitter:
    def __init__(self, known: Mapping[Node, Any], style: Style) -> None:
        self.values, self.style = dict(known), style

    def arguments(self, node: Node) -> list[Any]:
        dtype = self.style.rows if node.rows or node.op == "gram" else FLOAT
        return [as_type(self.values[arg], dtype) for arg in _reads(node)]

    def inputs(self, node: Node) -> tuple[Node, ...]:
        return () if node in self.values or node.op in ("state", "last") else _reads(node)

    def evaluate(self, roots: Sequence[Node]) -> list[Any]:
        pending = [node for node in ancestors(roots, self.inputs) if node not in self.values]
        while pending:
            self.without_loops(pending)
            pending = [node for node in pending if node not in self.values]
            carried = [node for node in pending if node.op in ("state", "last")]
            if carried:
                # The latest recurrence first: it may need more of an earlier one than the roots do.
                latest = _recurrence_of(
                    max(carried, key=lambda node: min(n.id for n in _recurrence_of(node).first))
                )
                self.scan(latest, [node for node in carried if _recurrence_of(node) is latest], carried)
            else:
                self.reduce([node for node in pending if node.op == "sum" and self.ready(node)])
        return [self.values[root] for root in roots]

    def without_loops(self, pending: list[Node]) -> None:
        """Compute all that waits for no sum or recurrence."""
        costly: dict[Any, list[Node]] = {}
        for node in pending:
            if node.op not in _WAITS and node not in self.values and self.ready(node):
                if self.is_costly_number(node):
                    costly.setdefault((node.op, *node.args[:-1]), []).append(node)
                else:
                    self.values[node] = _compute(node, self.arguments(node), self.style.fast)
        for alike in costly.values():
            self.as_one_vector(alike)
        if costly:
            self.without_loops(pending)

    def is_costly_number(self, node: Node) -> bool:
        return self.style.fast and node.op in _GAMMAS and not any(map(np.ndim, self.arguments(node)))

    def as_one_vector(self, alike: list[Node]) -> None:
        """One function of several numbers costs little more than that of one, to compile and to run."""
        if len(alike) < _FEWEST_IN_VECTOR:
            self.values.update({node: _compute(node, self.arguments(node), True) for node in alike})
            return
        vector = padded(jnp.stack([self.arguments(node)[-1] for node in alike]), -len(alike) % _VECTOR)
        results = _compute(alike[0], [*self.arguments(alike[0])[:-1], vector], True)
        self.values.update(zip(alike, jnp.unstack(results), strict=False))

    def by_row(self, node: Node) -> Any:
        return as_type(self.values[node], self.style.rows)

    def ready(self, node: Node) -> bool:
        return all(arg in self.values for arg in _reads(node))

    def reduce(self, sums: list[Node]) -> None:
        loops: dict[tuple[int, bool], dict[Node, Any]] = {}
        for node in sums:
            rows, wide = node.args[0].rows, node in self.style.wide
            column = _as_rows(as_type(self.values[node.args[0]], FLOAT if wide else self.style.rows), rows)
            if len(column) > rows:  # padded
                column = lax.select(np.arange(len(column)) < rows, column, lax.full_like(column, 0))
            loops.setdefault((rows, column.dtype == np.float32), {})[node] = column
        for columns in loops.values():
            self.values.update(zip(columns, totals([*columns.values()]), strict=True))

    def scan(self, recurrence: Recurrence, wanted: list[Node], carried: list[Node]) -> None:
        def own(node: Node) -> bool:
            return node.op == "state" and node.detail is recurrence

        kept = [node for node in wanted if own(node)]
        asked = [node if own(node) else node.args[0] for node in wanted]
        reached = ancestors(asked, lambda node: (recurrence.next[node],) if own(node) else self.inputs(node))
        states = [node for node in reached if own(node)]
        looped = set(states)
        for node in reached:
            if not looped.isdisjoint(self.inputs(node)):
                looped.add(node)
        # What does not depend on the carry is computed for all rows at once, before the loop.
        following = [recurrence.next[state] for state in states]
        used = {*following, *(arg for node in looped for arg in self.inputs(node))}
        outside = [node for node in reached if node in used and node not in looped]
        earlier = [node for node in carried if _recurrence_of(node) is not recurrence]
        self.evaluate([*outside, *(recurrence.first[state] for state in states), *earlier])
        shared = {node: self.values[node] for node in outside if not np.ndim(self.values[node])}
        by_row = [node for node in outside if node not in shared]

        def step(carry: list[Array], row: list[Array]) -> tuple[list[Array], list[Array]]:
            known = {**shared, **dict(zip([*states, *by_row], [*carry, *row], strict=True))}
            inner = _Emitter(known, self.style)
            inner.evaluate(following)
            return [*map(inner.by_row, following)], [known[state] for state in kept]

        first = [self.by_row(recurrence.first[state]) for state in states]
        columns = [self.values[node] for node in by_row]
        # A short step costs less than passing its carry through memory, so several go in one turn.
        unroll = min(max(_UNROLLED_OPERATIONS // len(looped), 1), 8, states[0].rows)
        last, histories = unrolled_scan(step, first, columns, states[0].rows, recurrence.reverse, unroll)
        self.values.update(zip(kept, histories, strict=True))
        self.values.update({node: last[states.index(node.args[0])] for node in wanted if not own(node)})


def _recurrence_of(node: Node) -> Recurrence:
    return (node.args[0] if node.op == "last" else node).detail


def evaluate(roots: Sequence[Node], known: Mapping[Node, Any], style: Style) -> list[Any]:
    """The roots' values, given those of the leaves."""
    return [as_type(value, FLOAT) for value in _Emitter(known, style).evaluate(roots)]


def side_by_side(roots: Sequence[Node], known: Mapping[Node, Any], style: Style, each: Any) -> list[Any]:
    """`evaluate` for several datasets. Whatever differs among them has them on a further, first axis.

    What the rows share is computed for all datasets at once, as if they were rows. The work on rows goes
    through `each(function, stacks)`, which gives `function` one dataset's share at a time.
    """
    nodes, emitter = needed(roots), _Emitter(known, style)
    late = {node for node in nodes if node.rows}
    for node in nodes:
        if node not in known and not late.isdisjoint(node.args):
            late.add(node)
    reduced = [node for node in nodes if node.live and not node.rows and any(arg.rows for arg in node.args)]
    if reduced:
        reached = ancestors(reduced, lambda node: _reads(node) if node in late and node not in known else ())
        early = [node for node in reached if node in known or node not in late]
        emitter.evaluate(early)
        given = {node: emitter.values[node] for node in early}
        stacks = {node: x for node, x in given.items() if np.ndim(x) > bool(node.rows)}

        def one(own: list[Array]) -> list[Any]:
            return evaluate(reduced, given | dict(zip(stacks, own, strict=True)), style)

        emitter.values.update(zip(reduced, each(one, [*stacks.values()]), strict=True))
    return evaluate(roots, emitter.values, style)
