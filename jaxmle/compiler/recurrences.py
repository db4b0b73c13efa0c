"""A `scan` over the rows as a recurrence of the graph."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from jax.extend import core

from jaxmle.compiler.graph import Graph, Node, Recurrence, Unsupported, ancestors, each
from jaxmle.compiler.row_moves import counter, summed

if TYPE_CHECKING:
    from jaxmle.compiler.scalarize import Scalarizer


def _increment(graph: Graph, node: Node, state: Node) -> Node | None:
    """`node - state`, where `node` adds to the state terms that do not involve it."""
    if node is state:
        return graph.const(0, state.dtype)
    if node.op not in ("add", "sub"):
        return None
    a, b = node.args[::-1] if node.op == "add" and state in ancestors([node.args[1]]) else node.args
    rest = None if state in ancestors([b]) else _increment(graph, a, state)
    return rest and graph.apply(node.op, rest, b)


def _counted_in(body: core.Jaxpr, entering: core.Var, leaving: Any) -> int | None:
    """The step of a carry that only counts, such as `fori_loop`'s."""
    eqn = next((eqn for eqn in body.eqns if leaving in eqn.outvars), None)
    if not eqn or eqn.primitive.name != "add" or entering.aval.shape or entering.aval.dtype.kind != "i":
        return None
    before, step = eqn.invars
    return int(step.val) if before is entering and isinstance(step, core.Literal) else None


def over_rows(
    outer: Scalarizer, body: Any, length: int, reverse: bool, consts: Any, carry: list[np.ndarray], xs: Any
) -> list[np.ndarray]:
    """The last carry, and what the body yields for each row."""
    graph, recurrence = outer.graph, Recurrence(reverse)
    inner, invars = type(outer)(graph, outer.lengths, within_row=True), body.jaxpr.invars[len(consts) :]
    if outer.within_row or any(inner.row_axis(var.aval.shape) is not None for var in invars):
        raise Unsupported("rows within rows")
    graph.recurrences.append(recurrence)

    def entering(first: np.ndarray, step: int | None) -> np.ndarray:
        if step is not None and not first.item().live:
            return each(lambda node: counter(graph, node, step, length, reverse), first)
        return each(lambda node: graph.leaf("state", recurrence, node.dtype, length), first)

    steps = [_counted_in(body.jaxpr, invars[i], body.jaxpr.outvars[i]) for i in range(len(carry))]
    states = [*map(entering, carry, steps)]
    results = inner.run(body, [*consts, *states, *(x[0, ...] for x in xs)])

    def last(state: Node, first: Node, following: Node) -> Node:
        # A running total is a sum, which leaves the loop and vectorises.
        step = _increment(graph, following, state)
        if step is None:
            return graph.apply("last", state, rows=0)
        return graph.add(first, summed(graph, step, length))

    for state, first, following in zip(states, carry, results, strict=False):
        for own, before, after in zip(state.flat, first.flat, following.flat, strict=True):
            if own.op == "state":
                recurrence.first[own], recurrence.next[own] = before, after
    ends = (each(last, *nodes) for nodes in zip(states, carry, results, strict=False))
    return [*ends, *(y[None] for y in results[len(carry) :])]
