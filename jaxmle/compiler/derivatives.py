"""Gradient and Hessian of a scalar graph, in one reverse sweep.

This is edge pushing (Gower and Mello, "A new framework for the computation of Hessians", 2012). Second
derivatives pass unchanged through sums, so any spelling of a linear predictor comes out as XᵀWX, and nothing
that is zero is ever built. Beyond plain arithmetic, each operation's own derivatives come from JAX.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np

from jaxmle.compiler.graph import FLOAT, Node, Operation, Recurrence, Unsupported, ancestors
from jaxmle.compiler.row_moves import counter
from jaxmle.compiler.scalarize import Scalarizer, as_array
from jaxmle.compiler.terms import Term, Terms


class Partials(NamedTuple):
    """Nonzero derivatives by input. A pair of inputs stands once, in the order of `pair`."""

    first: dict[Node, Term]
    second: dict[tuple[Node, Node], Term]


def _rank(node: Node) -> tuple[bool, int]:
    # Rows before shared values, so that a sweep can stop between them to sum.
    return node.rows == 0, -node.id


def pair(a: Node, b: Node) -> tuple[Node, Node]:
    return (a, b) if _rank(a) <= _rank(b) else (b, a)


def moves(node: Node) -> bool:
    return node.live and node.dtype == FLOAT and node.op != "stop_gradient"


@dataclass
class _Template:
    """An operation's derivatives in terms of stand-ins for its inputs."""

    inputs: list[Node]
    first: list[dict[int, Node]]  # by output, then by input
    second: dict[int, dict[tuple[int, int], Node]] = field(default_factory=dict)


class Differentiator:
    def __init__(self, scalarizer: Scalarizer) -> None:
        self.scalarizer, self.graph = scalarizer, scalarizer.graph
        self.terms = Terms(self.graph)
        self._templates: dict[object, _Template | None] = {}
        self._state_partials: dict[Node, Partials] = {}

    def differentiate(
        self,
        root: Node,
        *,
        stops: Callable[[Node], bool] = lambda node: node.op == "param",
        follows: Callable[[Node], bool] = moves,
        second: bool = True,
        record: dict[Node, Term] | None = None,
    ) -> Partials:
        """The derivatives of `root` in the nodes at which the sweep `stops`.

        A state's own second derivatives count as 0. `record` gains the derivative in each node passed.
        """
        terms, result = self.terms, Partials({}, {})
        adjoints: dict[Node, Term] = {root: terms.one}
        edges: dict[Node, dict[Node, Term]] = {}
        queue, queued = [(_rank(root), root)] if follows(root) else [], {root}

        def connect(a: Node, b: Node, term: Term | None) -> None:
            earlier, later = pair(a, b)
            terms.accumulate(edges.setdefault(earlier, {}), later, term)

        while queue:
            _, node = heapq.heappop(queue)
            adjoint, own_edges = adjoints.pop(node, None), edges.pop(node, {})
            if stops(node):
                terms.accumulate(result.first, node, adjoint)
                result.second.update({(node, other): term for other, term in own_edges.items()})
                continue
            if record is not None:
                terms.accumulate(record, node, adjoint)
            local = self._partials(node, second)
            slopes = [(arg, slope) for arg, slope in local.first.items() if follows(arg)]
            for other, edge in own_edges.items():
                if other is node:
                    for (a, by_a), (b, by_b) in itertools.combinations_with_replacement(slopes, 2):
                        connect(a, b, terms.product(edge, by_a, by_b))
                else:
                    for arg, slope in slopes:
                        connect(arg, other, terms.product(edge, slope, number=2 if arg is other else 1))
            for (a, b), curvature in local.second.items():
                if second and follows(a) and follows(b):
                    connect(a, b, terms.product(adjoint, curvature))
            for arg, slope in slopes:
                terms.accumulate(adjoints, arg, terms.product(adjoint, slope))
            for arg in {*local.first, *itertools.chain(*local.second)} - queued:
                if follows(arg):
                    queued.add(arg)
                    heapq.heappush(queue, (_rank(arg), arg))
        return result

    def _partials(self, node: Node, second: bool) -> Partials:
        if node.op == "sum":
            inner = self.differentiate(node.args[0], stops=lambda node: not node.rows, second=second)
            return _mapped(inner, lambda term: self.terms.summed(term, node.args[0].rows))
        if node.op == "largest":
            return self._partials(self._at_the_top(node.args[0]), second)
        if node.op == "state":
            if node not in self._state_partials:
                self._carry_derivatives(node.detail)
            return self._state_partials[node]
        if node.op == "last":
            states = self._partials(node.args[0], second)
            return _mapped(states, lambda term: self.terms.of(self.graph.apply("last", term.by_row, rows=0)))
        inputs = node.args[1:] if node.op == "custom" else node.args
        by_position = self._from_jax(node, inputs, second) if node.detail else self._arithmetic(node)
        partials = Partials({}, {})
        for positions, term in by_position.items():
            if len(positions) == 1:
                self.terms.accumulate(partials.first, inputs[positions[0]], term)
            else:
                a, b = (inputs[position] for position in positions)
                twice = a is b and positions[0] != positions[1]
                self.terms.accumulate(partials.second, pair(a, b), self.terms.product(term, number=1 + twice))
        return partials

    def _at_the_top(self, column: Node) -> Node:
        """A column's maximum as a sum. The row is found by its place: a value computed twice may differ."""
        graph, integer = self.graph, np.dtype(np.int64)
        if graph.recurrences:  # whose second derivatives are gathered from the likelihood's own sums
            raise Unsupported("a maximum beside a recurrence")
        places = counter(graph, graph.const(0, integer), 1, column.rows, reverse=False)
        is_top = graph.compare("eq", places, graph.apply("argmax", column, dtype=integer))
        return graph.sum(graph.select(is_top, column, graph.zero), column.rows)

    def _arithmetic(self, node: Node) -> dict[tuple[int, ...], Term | None]:
        terms, args = self.terms, node.args
        one, minus_one = terms.one, terms.one._replace(number=-1.0)
        match node.op:
            case "add":
                return {(0,): one, (1,): one}
            case "sub":
                return {(0,): one, (1,): minus_one}
            case "neg":
                return {(0,): minus_one}
            case "select":
                return {(1,): terms.gate(args[0], True), (2,): terms.gate(args[0], False)}
            case "times" if not args[0].live:
                nonzero = terms.gate(self.graph.compare("ne", args[0], self.graph.zero), True)
                return {(1,): terms.product(terms.of(args[0]), nonzero)}
            case "mul" | "times":
                return {(0,): terms.of(args[1]), (1,): terms.of(args[0]), (0, 1): one}
            case "div":
                over, quotient = terms.of(self.graph.reciprocal(args[1])), terms.of(node)
                return {
                    (0,): over,
                    (1,): terms.product(quotient, over, number=-1),
                    (0, 1): terms.product(over, over, number=-1),
                    (1, 1): terms.product(quotient, over, over, number=2),
                }
        raise Unsupported(f"no derivative for {node.op}")

    def _from_jax(
        self, node: Node, inputs: tuple[Node, ...], second: bool
    ) -> dict[tuple[int, ...], Term | None]:
        operation, output = node.detail if node.op == "custom" else (node.detail, 0)
        template = self._template(operation, inputs)
        if second and output not in template.second:
            template.second[output] = {
                (i, j): curvature
                for i, slope in template.first[output].items()
                for j, curvature in self._gradient(slope, template.inputs).items()
                if j >= i
            }
        actual = dict(zip(template.inputs, inputs, strict=True))
        expressions: dict[tuple[int, ...], Node] = {
            (i,): slope for i, slope in template.first[output].items()
        }
        expressions.update(template.second[output].items() if second else ())
        return {positions: self._factors(expression, actual) for positions, expression in expressions.items()}

    def _template(self, operation: Operation, inputs: tuple[Node, ...]) -> _Template:
        key = (operation, tuple((moves(node), node.dtype) for node in inputs))
        if key not in self._templates:
            self._templates[key] = None
            self._templates[key] = self._trace_template(operation, inputs)
        template = self._templates[key]
        if template is None:
            raise Unsupported("a derivative rule that needs itself")
        return template

    def _trace_template(self, operation: Operation, inputs: tuple[Node, ...]) -> _Template:
        avals = operation.avals or [jax.ShapeDtypeStruct((), node.dtype) for node in inputs]
        shapes = [self.scalarizer.collapsed(aval.shape) for aval in avals]
        ends = [0, *itertools.accumulate(int(np.prod(shape)) for shape in shapes)]
        spans = list(itertools.starmap(slice, itertools.pairwise(ends)))
        moving = [i for i, span in enumerate(spans) if any(map(moves, inputs[span]))]

        def tangent_out(primals: list[jax.Array], tangents: list[jax.Array]) -> object:
            def function(*moved: jax.Array) -> object:
                given = dict(zip(moving, moved, strict=True))
                return operation.function(*(given.get(i, primal) for i, primal in enumerate(primals)))

            return jax.jvp(function, [primals[i] for i in moving], tangents)[1]

        structs = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals]
        closed = jax.make_jaxpr(tangent_out)(structs, [structs[i] for i in moving])
        # Stand-ins count as having rows, so that a rule which mixes rows shows itself.
        primals = [self.graph.leaf("stand-in", None, node.dtype, 1, node.live) for node in inputs]
        tangents = [self.graph.leaf("stand-in", None, rows=1) for _ in inputs]
        arrays = [as_array(primals[span], shape) for span, shape in zip(spans, shapes, strict=True)]
        arrays += [as_array(tangents[spans[i]], shapes[i]) for i in moving]
        outputs = [node for array in self.scalarizer.run(closed, arrays) for node in array.flat]
        if any(node.op in ("sum", "largest", "state", "joined") for node in ancestors(outputs)):
            raise Unsupported("a derivative rule across rows")
        return _Template(primals, [self._gradient(output, tangents) for output in outputs])

    def _gradient(self, root: Node, targets: list[Node]) -> dict[int, Node]:
        reached = set(filter(moves, targets))
        for node in ancestors([root]):
            if moves(node) and not reached.isdisjoint(node.args):
                reached.add(node)
        slopes = self.differentiate(
            root, stops=lambda n: not n.args, follows=reached.__contains__, second=False
        )
        return {
            i: self.terms.node(slopes.first[node]) for i, node in enumerate(targets) if node in slopes.first
        }

    def _factors(self, expression: Node, actual: dict[Node, Node], inverted: bool = False) -> Term | None:
        """A template's expression on the actual inputs, as a term. Quotients share their reciprocals."""
        terms, args = self.terms, expression.args
        match expression.op:
            case "mul" | "div":
                left = self._factors(args[0], actual, inverted)
                return terms.product(
                    left, self._factors(args[1], actual, inverted != (expression.op == "div"))
                )
            case "neg":
                return terms.product(self._factors(args[0], actual, inverted), number=-1)
            case "select" if not inverted and (args[1].equals(0) or args[2].equals(0)):
                gate = terms.gate(self.graph.substitute(args[0], actual), args[2].equals(0))
                return terms.product(gate, self._factors(args[1 if args[2].equals(0) else 2], actual))
        node = self.graph.substitute(expression, actual)
        return terms.of(self.graph.reciprocal(node) if inverted else node)

    def _carry_derivatives(self, recurrence: Recurrence) -> None:
        """Add a state for each first derivative of each state, so that one forward scan yields them all."""
        graph, terms = self.graph, self.terms
        own = list(filter(moves, recurrence.first))
        derived: dict[tuple[Node, Node], Node] = {}
        self._state_partials.update({state: Partials({}, {}) for state in own})
        # A derivative that is not zero can make others so on the next row: repeat until none is new.
        known = -1
        while known < len(derived):
            known = len(derived)
            for state, steps in itertools.product(own, (recurrence.first, recurrence.next)):
                for param, term in self.differentiate(steps[state], second=False).first.items():
                    if (state, param) not in derived:
                        new = derived[state, param] = graph.leaf("state", recurrence, rows=state.rows)
                        recurrence.first[new] = recurrence.next[new] = graph.zero
                        self._state_partials[state].first[param] = terms.of(new)
                    steps[derived[state, param]] = terms.node(term)


def _mapped(partials: Partials, function: Callable[[Term], Term]) -> Partials:
    first, second = partials
    return Partials({k: function(t) for k, t in first.items()}, {k: function(t) for k, t in second.items()})
