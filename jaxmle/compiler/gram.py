"""XᵀWX for a wide design as one loop over tiles, in place of a separate sum for each pair of columns."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle.compiler.graph import Graph, Node

_FEWEST_PAIRS = 40  # fewer sums than this mostly stay in registers
_TILE = 4

Mask = tuple[tuple[Node, bool], ...]


class Entry(NamedTuple):
    """`factor` times the element at `position` of `source`, which is a "gram" node or the number 1."""

    factor: Node
    source: Node
    position: int = 0


def _factors(node: Node) -> list[Node]:
    return [factor for arg in node.args for factor in _factors(arg)] if node.op == "mul" else [node]


def _weighted_pair(node: Node) -> tuple[tuple[Mask, Node | None], Node, Node] | None:
    """Read a masked (w * a) * b or a * b, where a and b are columns of data."""
    mask: Mask = ()
    while node.op == "select" and (node.args[1].equals(0) or node.args[2].equals(0)):
        holds = node.args[2].equals(0)
        mask, node = (*mask, (node.args[0], holds)), node.args[1 if holds else 2]
    if node.op != "mul":
        return None
    for outer, inner in (node.args, node.args[::-1]):
        if outer.rows and not outer.live and outer.op != "mul" and inner.op == "mul":
            # Of two columns the weight is the older, since weights are read first.
            for weight, column in (inner.args, inner.args[::-1]):
                if column.rows and not column.live:
                    return (mask, weight), column, outer
    a, b = node.args
    return ((mask, None), a, b) if a.rows and b.rows and not node.live else None


def with_grams(graph: Graph, hessian: Sequence[Node]) -> list[Entry]:
    """The Hessian's elements, with those that form a large weighted cross-product drawn from one."""
    groups = defaultdict(list)
    for element in dict.fromkeys(hessian):
        factors = _factors(element)
        for i, factor in enumerate(factors):
            if factor.op == "sum" and (found := _weighted_pair(factor.args[0])):
                rest = functools.reduce(graph.mul, factors[:i] + factors[i + 1 :], graph.one)
                groups[found[0]].append((element, rest, *found[1:]))
                break
    entries = {}
    for (mask, weight), members in groups.items():
        columns = {column: i for i, column in enumerate(dict.fromkeys(c for m in members for c in m[2:]))}
        if len(members) < max(_FEWEST_PAIRS, len(columns) ** 2 // 8):
            continue
        args = [weight or graph.one, *columns]
        for condition, holds in mask:
            args = [graph.select(condition, *((x, graph.zero) if holds else (graph.zero, x))) for x in args]
        gram = graph.apply("gram", *args, rows=0)
        for element, rest, a, b in members:
            entries[element] = Entry(rest, gram, columns[a] * len(columns) + columns[b])
    return [entries.get(element) or Entry(element, graph.one) for element in hessian]


def weighted_gram(weight: Array, columns: Sequence[Array], fast: bool) -> Array:
    """Σ weight * a * b for each pair of columns. With `fast`, in tiles that fit a CPU's registers."""
    if not fast:
        matrix = jnp.stack(columns)
        return ((matrix * weight) @ matrix.T).ravel()
    blocks = -(-len(columns) // _TILE)
    matrix = jnp.stack([*columns, *[columns[0]] * (blocks * _TILE - len(columns))])
    pairs = list(itertools.combinations_with_replacement(range(blocks), 2))

    def tile(corner: Array) -> Array:
        down, across = (
            [
                lax.dynamic_index_in_dim(matrix, at + i, 0, False, allow_negative_indices=False)
                for i in range(_TILE)
            ]
            for at in corner
        )
        return jnp.stack(totals([weighted * b for weighted in [weight * a for a in down] for b in across]))

    tiles = lax.map(tile, _TILE * np.array(pairs))
    places = [
        (pairs.index((i // _TILE, j // _TILE)) * _TILE + i % _TILE) * _TILE + j % _TILE
        for i, j in map(sorted, np.ndindex(len(columns), len(columns)))
    ]
    return picked(tiles.ravel(), places)


def totals(columns: list[Array]) -> list[Array]:
    """The sum of each, in one loop."""
    zeros = [np.zeros((), column.dtype) for column in columns]
    return lax.reduce(columns, zeros, lambda a, b: [*map(lax.add, a, b)], [0])


def picked(values: Array, positions: Sequence[int] | np.ndarray) -> Array:
    return values.at[np.array(positions)].get(mode="promise_in_bounds", wrap_negative_indices=False)
