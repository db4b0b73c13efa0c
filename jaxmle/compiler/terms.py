"""Products kept in factors, so that sums over rows can be shared and masked."""

from __future__ import annotations

from typing import NamedTuple

from jaxmle.compiler.graph import Graph, Node

Gate = tuple[Node, bool]


class Term(NamedTuple):
    """`number * shared * by_row` where every gate's condition has its value, and exactly 0 elsewhere.

    Gates are applied last. So a NaN derivative in the branch that a `where` did not take never shows.
    """

    number: float
    shared: Node
    by_row: Node
    gates: frozenset[Gate] = frozenset()


class Terms:
    """Arithmetic on terms. None stands for zero."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.one = Term(1.0, graph.one, graph.one)

    def of(self, node: Node, number: float = 1.0) -> Term:
        one = self.graph.one
        if node.op == "const":
            return Term(number * float(node.detail), one, one)
        return Term(number, one, node) if node.rows else Term(number, node, one)

    def gate(self, condition: Node, holds: bool) -> Term:
        return self.one._replace(gates=frozenset([(condition, holds)]))

    def product(self, *terms: Term | None, number: float = 1.0) -> Term | None:
        shared = by_row = self.graph.one
        gates: frozenset[Gate] = frozenset()
        for term in terms:
            if term is None or any((condition, not holds) in gates for condition, holds in term.gates):
                return None
            number, gates = number * term.number, gates | term.gates
            shared, by_row = self.graph.mul(shared, term.shared), self.graph.mul(by_row, term.by_row)
        return Term(number, shared, by_row, gates) if number else None

    def plus(self, a: Term, b: Term) -> Term:
        """The sum, with what the two have in common left outside it."""
        one, gates = self.graph.one, a.gates & b.gates
        if a[1:] == b[1:] and a.number != -b.number:
            return a._replace(number=a.number + b.number)
        shared = a.shared if a.shared is b.shared else one
        by_row = a.by_row if a.by_row is b.by_row else one
        number = a.number if abs(a.number) == abs(b.number) else 1.0

        def rest(term: Term) -> Term:
            own_shared = term.shared if shared is one else one
            return Term(
                term.number / number, own_shared, term.by_row if by_row is one else one, term.gates - gates
            )

        total = self.of(self.graph.add(self.node(rest(a)), self.node(rest(b))), number)
        return Term(
            total.number, self.graph.mul(shared, total.shared), self.graph.mul(by_row, total.by_row), gates
        )

    def accumulate(self, totals: dict, key: object, term: Term | None) -> None:
        if term is not None:
            totals[key] = self.plus(totals[key], term) if key in totals else term

    def _gated(self, node: Node, gates: frozenset[Gate]) -> Node:
        zero = self.graph.zero
        for condition, holds in sorted(gates, key=lambda gate: -gate[0].id):
            node = self.graph.select(condition, *((node, zero) if holds else (zero, node)))
        return node

    def node(self, term: Term | None) -> Node:
        if term is None:
            return self.graph.zero
        graph = self.graph
        return self._gated(
            graph.mul(graph.mul(graph.const(term.number), term.shared), term.by_row), term.gates
        )

    def summed(self, term: Term, rows: int) -> Term:
        """The sum over rows, with the shared factors and gates outside it."""
        inner = frozenset(gate for gate in term.gates if gate[0].rows)
        total = self.graph.sum(self._gated(term.by_row, inner), rows)
        return Term(term.number, self.graph.mul(term.shared, total), self.graph.one, term.gates - inner)
