"""Sufficient statistics: a sum of products of a shared value and a column needs the columns' sums alone.

Products of sums are never expanded. That would turn a sum of squares into a difference of huge numbers.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from jaxmle.compiler.graph import FLOAT, Graph, Node
from jaxmle.compiler.scalarize import operation

MOST_PRODUCTS = 64


class _Product(NamedTuple):
    shared: Node
    column: Node
    masked: bool = False  # where no row has it, it is absent even if `shared` is not finite
    vanishes: bool = False  # it is 0 where `shared` is, as in `xlogy`


class _Entangled(Exception):
    """Parameters and data meet in something other than a product."""


class _Separator:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.products = functools.cache(self._products)

    def _products(self, node: Node) -> list[_Product]:
        graph, args = self.graph, node.args
        if node.dtype != FLOAT:
            raise _Entangled
        if not node.live:
            return [_Product(graph.one, node)]
        if not node.rows:
            return [_Product(node, graph.one)]
        match node.op:
            case "add" | "sub" | "neg":
                last = self.products(args[-1])
                if node.op != "add":
                    last = [p._replace(shared=graph.apply("neg", p.shared)) for p in last]
                products = [*(self.products(args[0]) if len(args) == 2 else []), *last]
                if len(products) <= MOST_PRODUCTS:
                    return products
            case "mul" | "times":
                return self._multiplied(node.op, *args)
            case "div" if not args[1].live:
                return self._multiplied("mul", graph.reciprocal(args[1]), args[0])
            case "select" if not args[0].live:
                return self._selected(args[0], self.products(args[1]), self.products(args[2]))
            case "log":
                return self._logarithm(args[0])
        raise _Entangled

    def _multiplied(self, op: str, a: Node, b: Node) -> list[_Product]:
        graph, left, right = self.graph, self.products(a), self.products(b)
        if a.live and a.rows and b.live and b.rows:
            raise _Entangled
        strong = op == "times"
        return [
            _Product(
                graph.apply(op if a.live else "mul", p.shared, q.shared),
                graph.apply("mul" if a.live else op, p.column, q.column),
                p.masked or q.masked or (strong and not a.live),
                p.vanishes or q.vanishes or (strong and a.live),
            )
            for p in left
            for q in right
        ]

    def _selected(self, condition: Node, if_true: list[_Product], if_false: list[_Product]) -> list[_Product]:
        select, zero = self.graph.select, self.graph.zero
        return [
            *(p._replace(column=select(condition, p.column, zero), masked=True) for p in if_true),
            *(p._replace(column=select(condition, zero, p.column), masked=True) for p in if_false),
        ]

    def _logarithm(self, node: Node) -> list[_Product]:
        graph = self.graph

        def log(node: Node) -> Node:
            return graph.apply("log", node, detail=operation("log"))

        if not (node.live and node.rows):
            return self.products(log(node))
        if node.op == "select" and not node.args[0].live:
            return self._selected(node.args[0], *map(self._logarithm, node.args[1:]))
        product, *others = self.products(node)
        if others or product.masked or product.vanishes:
            raise _Entangled
        shared, column = (graph.apply("abs", x, detail=operation("abs")) for x in product[:2])
        signs_differ = [
            _Product(
                graph.select(
                    graph.compare(one_way, product.shared, graph.zero), graph.const(np.nan), graph.zero
                ),
                graph.select(graph.compare(other_way, product.column, graph.zero), graph.one, graph.zero),
                masked=True,
            )
            for one_way, other_way in [("lt", "gt"), ("gt", "lt")]
        ]
        return [_Product(log(shared), graph.one), _Product(graph.one, log(column)), *signs_differ]


def sum_over_rows(graph: Graph, node: Node, rows: int) -> Node:
    """The sum of `node`, at a cost for each step that does not grow with the rows where that is possible."""
    try:
        products = _Separator(graph).products(node)
    except (_Entangled, RecursionError):
        return graph.sum(node, rows)
    total = graph.zero
    for product in products:
        statistic = graph.sum(product.column, rows)
        term = graph.apply("times" if product.vanishes else "mul", product.shared, statistic)
        if product.masked:
            term = graph.select(graph.compare("ne", statistic, graph.zero), term, graph.zero)
        total = graph.add(total, term)
    return total
