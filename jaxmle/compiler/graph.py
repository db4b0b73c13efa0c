"""A graph of scalar operations in which equal expressions are one node."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

FLOAT = np.dtype(np.float64)
BOOL = np.dtype(np.bool_)
MOST_NODES = 60_000

_FOLDS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "neg", "eq", "ne", "lt", "le", "gt", "ge")
    },
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "max": np.maximum,
    "min": np.minimum,
    "convert_element_type": lambda value: value,
}


class Unsupported(Exception):
    """The graph cannot express this likelihood, which then takes plain autodiff."""


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """One number, or one number for each row.

    `op` is a JAX primitive's name, with `detail` the function that applies it, or one of:

    const, param, input   leaves; `detail` is the value, or a position among parameters or inputs
    select                `args[1]` where `args[0]` holds, else `args[2]`
    times                 a product that is 0 wherever `args[0]` is, as in `xlogy`
    custom                `args[0]`, differentiated in `args[1:]` by the rule in `detail`
    window                a slice of the rows of a column
    joined                its arguments end to end, with their lengths in `detail`
    sum                   the sum over rows
    largest, argmax       the maximum over rows, and its place among them
    gram                  the matrix of sums of `args[0]` times each pair of `args[1:]`, flattened
    state, last           a recurrence's carry on entering each row, and after the last
    """

    id: int
    op: str
    args: tuple[Node, ...]
    detail: Any
    dtype: np.dtype
    rows: int  # 0 for a value that all rows share
    live: bool  # changes with the parameters

    def equals(self, value: float) -> bool:
        return self.op == "const" and self.detail == value


@dataclass(frozen=True)
class Operation:
    """A JAX function whose derivatives JAX will supply."""

    key: Any
    function: Callable[..., Any] = field(compare=False)
    avals: tuple[Any, ...] | None = field(default=None, compare=False)  # None: any scalars


@dataclass(eq=False)
class Recurrence:
    """A `scan` over rows. Differentiation adds further states to it."""

    reverse: bool
    first: dict[Node, Node] = field(default_factory=dict)
    next: dict[Node, Node] = field(default_factory=dict)


def ancestors(
    roots: Iterable[Node], inputs: Callable[[Node], Iterable[Node]] = lambda n: n.args
) -> list[Node]:
    """The roots and all that they depend on, each after its arguments."""
    seen = set(roots)
    stack = list(seen)
    while stack:
        for arg in inputs(stack.pop()):
            if arg not in seen:
                seen.add(arg)
                stack.append(arg)
    return sorted(seen, key=lambda node: node.id)


def each(function: Callable[..., Node], *arrays: Any) -> np.ndarray:
    return np.vectorize(function, [object])(*arrays)


class Graph:
    """Makes nodes. Its simplifications change only rounding: NaN and infinities are kept."""

    def __init__(self) -> None:
        self._nodes: dict[Any, Node] = {}
        self.recurrences: list[Recurrence] = []
        self.moved: dict[Any, dict[Node, Node]] = {}  # by each move along the rows, what nodes became
        self.zero, self.one = self.const(0.0), self.const(1.0)

    def _intern(self, key: Any, *fields: Any) -> Node:
        node = self._nodes.get(key)
        if node is None:
            if len(self._nodes) > MOST_NODES:
                raise Unsupported("the graph is too large")
            node = self._nodes[key] = Node(len(self._nodes), *fields)
        return node

    def const(self, value: Any, dtype: np.dtype = FLOAT) -> Node:
        value = np.asarray(value).astype(dtype)[()]
        return self._intern((dtype, value.tobytes()), "const", (), value, dtype, 0, False)

    def leaf(self, op: str, detail: Any, dtype: np.dtype = FLOAT, rows: int = 0, live: bool = True) -> Node:
        """A new node, equal to no other."""
        return self._intern(object(), op, (), detail, dtype, rows, live)

    def apply(
        self, op: str, *args: Node, detail: Any = None, dtype: np.dtype | None = None, rows: int | None = None
    ) -> Node:
        dtype = args[-1].dtype if dtype is None else dtype
        if op in _FOLDS and all(arg.op == "const" for arg in args):
            with np.errstate(all="ignore"):
                return self.const(_FOLDS[op](*(arg.detail for arg in args)), dtype)
        if op in ("add", "mul"):
            args = tuple(sorted(args, key=lambda arg: arg.id))
        simpler = self._simplified(op, args, dtype)
        if simpler is not None:
            return simpler
        if rows is None:
            rows = 0 if op in ("largest", "argmax") else max(arg.rows for arg in args)
        live = any(arg.live for arg in args)
        return self._intern((op, args, detail, dtype), op, args, detail, dtype, rows, live)

    def _simplified(self, op: str, args: tuple[Node, ...], dtype: np.dtype) -> Node | None:
        first, last = args[0], args[-1]
        if op in ("add", "mul") and first.equals(int(op == "mul")):
            return last
        if (op in ("add", "sub") and last.equals(0)) or (op in ("mul", "div") and last.equals(1)):
            return first
        if op == "neg" and first.op == "neg":
            return first.args[0]
        if op == "convert_element_type" and first.dtype == dtype:
            return first
        if op in ("largest", "argmax") and not first.rows:
            return first if op == "largest" else self.const(0, dtype)
        if op == "select" and (first.op == "const" or args[1] is last):
            return args[1] if first.equals(True) else last
        if op == "mul" and first is last and first.op == "sqrt" and first.rows:
            negative = self.compare("lt", first.args[0], self.zero)
            return self.add(first.args[0], self.select(negative, self.const(np.nan), self.zero))
        # XLA does the same for a shared divisor, and the derivatives need a live one's reciprocal anyway.
        if op == "div" and dtype == FLOAT and first.rows and (last.live or not last.rows):
            return self.mul(first, self.reciprocal(last))
        return None

    def add(self, a: Node, b: Node) -> Node:
        return self.apply("add", a, b)

    def mul(self, a: Node, b: Node) -> Node:
        return self.apply("mul", a, b)

    def reciprocal(self, a: Node) -> Node:
        if a.op == "const" and a.detail != 0:
            return self.const(1 / a.detail)
        if a.op == "mul" and a.rows:
            number, rest = sorted(a.args, key=lambda arg: arg.op != "const")
            if number.op == "const" and 1e-6 < abs(number.detail) < 1e6:
                return self.mul(self.reciprocal(number), self.reciprocal(rest))  # which others may need
        return self.apply("div", self.one, a)

    def select(self, condition: Node, if_true: Node, if_false: Node) -> Node:
        return self.apply("select", condition, if_true, if_false)

    def compare(self, op: str, a: Node, b: Node) -> Node:
        return self.apply(op, a, b, dtype=BOOL)

    def sum(self, node: Node, rows: int) -> Node:
        if node.rows:
            return self.apply("sum", node, rows=0)
        return self.mul(self.const(rows, node.dtype), node)

    def substitute(self, root: Node, replaced: dict[Node, Node]) -> Node:
        """`root` with some nodes replaced. `replaced` gains the rebuilt nodes, to share between calls."""
        for node in ancestors([root], lambda node: () if node in replaced else node.args):
            if node not in replaced:
                args = tuple(replaced[arg] for arg in node.args)
                same = args == node.args
                replaced[node] = (
                    node if same else self.apply(node.op, *args, detail=node.detail, dtype=node.dtype)
                )
        return replaced[root]
