"""`vmap` for a function of a few numbers, laid out so that its cases fill a CPU's vectors.

XLA compiles a loop for each result of an elementwise computation, and a solver's step has dozens. Here the
function becomes a graph of scalars, and all that lies between two stages is one loop over the lanes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from jaxmle.compiler import emit
from jaxmle.compiler.graph import BOOL, FLOAT, Graph, Node, ancestors
from jaxmle.compiler.scalarize import Scalarizer, as_array

LANES = 64  # with fewer, LLVM unrolls a short loop instead of vectorising it

Values = dict[Node, Array]  # a float for each lane

_FOR_ALL_LANES = core.Primitive("for_all_lanes")
_FOR_ALL_LANES.def_abstract_eval(lambda x, function, size: jax.core.ShapedArray((size,), FLOAT))


def for_all_lanes(function: Callable[..., Sequence[Array]], x: Array, size: int) -> Array:
    """Under `in_lanes`, a vector of that size from `function(active, *x)`, which sees all lanes at once."""
    return _FOR_ALL_LANES.bind(x, function=function, size=size)


def _rows(packed: Array) -> list[Array]:
    return [lax.slice(packed, [first], [first + LANES]) for first in range(0, len(packed), LANES)]


def _in_one_loop(inputs: Values, outputs: Sequence[Node]) -> list[Array]:
    """The outputs in every lane. Only a reduction can have many results, so each lane reduces two copies.

    A tag tells inputs from outputs, which makes the result the same in any order of reduction. XLA lets LLVM
    reassociate inside a reduction, so the user's own formula is kept out of here.
    """
    width, (empty, finished, given) = max(len(inputs), len(outputs)), np.arange(3.0)

    def combine(left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
        known = {node: x.astype(node.dtype) for node, x in zip(inputs, right[1:], strict=False)}
        results = [x.astype(FLOAT) for x in emit.evaluate(outputs, known, emit.Style(True))]
        results = [finished, *results, *[empty] * (width - len(results))]
        tag = right[0].astype(np.int32)
        return [lax.select_n(tag, *cases) for cases in zip(left, right, results, strict=True)]

    columns = [jnp.full(LANES, given), *inputs.values(), *[jnp.zeros(LANES)] * (width - len(inputs))]
    copies = [lax.broadcast_in_dim(column, (LANES, 2), [0]) for column in columns]
    return lax.reduce(copies, [empty] * len(copies), combine, [1])[1 : 1 + len(outputs)]


class _Stage(NamedTuple):
    """Work that one loop over the lanes cannot hold."""

    operands: list[Node]
    results: list[Node]
    run: Callable[[list[Array]], Sequence[Array]]


class _Lanes(Scalarizer):
    def __init__(self, graph: Graph, active: Node) -> None:
        super().__init__(graph)
        self.active, self.stages = active, list[_Stage]()

    def leaves(self, aval: Any) -> np.ndarray:
        return as_array([self.graph.leaf("input", None, aval.dtype) for _ in range(aval.size)], aval.shape)

    def on_for_all_lanes(self, eqn: core.JaxprEqn, x: np.ndarray) -> np.ndarray:
        results = self.leaves(eqn.outvars[0].aval)
        self.stages.append(_Stage([self.active, *x], [*results], lambda args: eqn.params["function"](*args)))
        return results

    def on_while(self, eqn: core.JaxprEqn, *args: np.ndarray) -> list[np.ndarray]:
        """It runs until every lane is done, and a lane that is done keeps its state."""
        graph, split, carried = self.graph, eqn.params["cond_nconsts"], len(eqn.outvars)

        def with_test(active: Node, carry: Sequence[np.ndarray]) -> list[Node]:
            (holds,) = self.run(eqn.params["cond_jaxpr"], [*args[:split], *carry])
            return [graph.apply("and", active, holds.item()), *itertools.chain(*(x.flat for x in carry))]

        first = with_test(self.active, args[-carried:])
        body = _Lanes(graph, graph.leaf("input", None, BOOL))
        carry = [self.leaves(var.aval) for var in eqn.outvars]
        state = [body.active, *itertools.chain(*(x.flat for x in carry))]
        turned = body.run(eqn.params["body_jaxpr"], [*args[split:-carried], *carry])
        going, *moved = with_test(body.active, turned)
        following = [going, *map(partial(graph.select, body.active), moved, state[1:])]

        def is_earlier(node: Node) -> bool:
            return node.id < body.active.id

        reached = ancestors(body.wanted(following), lambda node: () if is_earlier(node) else node.args)
        earlier = [node for node in reached if is_earlier(node) and node.op != "const"]

        def run(operands: list[Array]) -> list[Array]:
            known = dict(zip(earlier, operands[len(state) :], strict=True))

            def turn(packed: Array) -> Array:
                now = dict(zip(state, _rows(packed), strict=True))
                return jnp.concatenate(body.evaluate(following, known | now))

            packed = jnp.concatenate(operands[: len(state)])  # XLA would dispatch a copy for each array
            return _rows(lax.while_loop(lambda packed: packed[:LANES].sum() > 0, turn, packed))

        self.stages.append(_Stage([*first, *earlier], state, run))
        return carry

    def wanted(self, roots: Sequence[Node], first_stage: int = 0) -> list[Node]:
        return [*roots, *(node for stage in self.stages[first_stage:] for node in stage.operands)]

    def evaluate(self, roots: Sequence[Node], known: Values) -> list[Array]:
        def compute(nodes: Sequence[Node], later: Sequence[Node]) -> list[Array]:
            """The nodes, in one loop that also keeps whatever the `later` ones share with them."""
            reached = ancestors(nodes, lambda node: () if node in known else node.args)
            inputs = {node: known[node] for node in reached if node in known}
            new = {node for node in reached if node.args and node not in known}
            read_later = ancestors(later, lambda node: () if node in known or node in new else node.args)
            outputs = list(dict.fromkeys([*nodes, *(node for node in read_later if node in new)]))
            values = dict(zip(outputs, _in_one_loop(inputs, outputs), strict=True))
            known.update({node: x for node, x in values.items() if node in new})
            return [values[node] for node in nodes]

        for number, stage in enumerate(self.stages, 1):
            operands = compute(stage.operands, self.wanted(roots, number))
            known.update(zip(stage.results, stage.run(operands), strict=True))
        return compute(roots, [])


def in_lanes(function: Callable[[Array], Array], active: Array, packed: Array) -> Array:
    """A function of a vector in each active lane. It and its result are packed, lanes running fastest."""
    closed = jax.make_jaxpr(function)(jax.ShapeDtypeStruct((len(packed) // LANES,), FLOAT))
    graph = Graph()
    lanes = _Lanes(graph, graph.leaf("input", None, BOOL))
    leaves = lanes.leaves(closed.in_avals[0])
    known = {lanes.active: active, **dict(zip(leaves, _rows(packed), strict=True))}
    return jnp.concatenate(lanes.evaluate([*lanes.run(closed, [leaves])[0]], known))
