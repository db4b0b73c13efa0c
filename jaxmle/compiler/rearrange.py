"""Primitives that only move elements about, applied to arrays of nodes.

In these arrays the axis of rows, where there is one, has length 1: a node stands for all its rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.extend import core

from jaxmle.compiler.graph import FLOAT, Node, Unsupported, each
from jaxmle.compiler.jaxprs import bind
from jaxmle.compiler.row_moves import Lookup, Reversal, Slice, join

if TYPE_CHECKING:
    from jaxmle.compiler.scalarize import Scalarizer

MOST_CHOICES = 64
_FIRST_LABEL = 2.0**40  # above any value that a gather would be told to fill in


def _broadcast_in_dim(to: Scalarizer, eqn: core.JaxprEqn, x: np.ndarray) -> np.ndarray:
    shape = to.collapsed(eqn.params["shape"])
    sizes = dict(zip(eqn.params["broadcast_dimensions"], x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _reshape(to: Scalarizer, eqn: core.JaxprEqn, x: np.ndarray) -> np.ndarray:
    def place_of_rows(shape: tuple[int, ...]) -> Any:
        axis = to.row_axis(shape)
        return axis if axis is None else (math.prod(shape[:axis]), shape[axis])

    before, after = eqn.invars[0].aval.shape, eqn.outvars[0].aval.shape
    if eqn.params["dimensions"] is not None or place_of_rows(before) != place_of_rows(after):
        raise Unsupported("a reshape mixes rows")
    return x.reshape(to.collapsed(after))


def _slice(to: Scalarizer, eqn: core.JaxprEqn, x: np.ndarray) -> np.ndarray:
    shape, params = eqn.invars[0].aval.shape, eqn.params
    cuts = list(
        map(slice, params["start_indices"], params["limit_indices"], params["strides"] or [1] * x.ndim)
    )
    axis = to.row_axis(shape)
    if axis is None:
        return x[tuple(cuts)]
    kept, cuts[axis] = range(shape[axis])[cuts[axis]], slice(None)
    x = x[tuple(cuts)]
    if len(kept) == shape[axis]:
        return x
    if to.is_rows(len(kept)):
        return each(Slice(to.graph, kept), x)
    if not 0 < len(kept) <= MOST_CHOICES:
        raise Unsupported("a slice of some rows")
    return np.concatenate([each(Slice(to.graph, range(row, row + 1)), x) for row in kept], axis)


def _rev(to: Scalarizer, eqn: core.JaxprEqn, x: np.ndarray) -> np.ndarray:
    x, axes = np.flip(x, eqn.params["dimensions"]), eqn.params["dimensions"]
    return each(Reversal(to.graph), x) if to.row_axis(eqn.invars[0].aval.shape) in axes else x


def _concatenate(to: Scalarizer, eqn: core.JaxprEqn, *xs: np.ndarray) -> np.ndarray:
    axis = eqn.params["dimension"]
    if to.row_axis(eqn.outvars[0].aval.shape) != axis:
        return np.concatenate(xs, axis)
    sizes = [var.aval.shape[axis] for var in eqn.invars]
    lengths = [length for size in sizes for length in ([size] if to.is_rows(size) else [1] * size)]
    pieces = np.split(np.concatenate(xs, axis), len(lengths), axis)
    return each(lambda *nodes: join(to.graph, nodes, lengths), *pieces)


def _along(key: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def rule(to: Scalarizer, eqn: core.JaxprEqn, *xs: np.ndarray) -> Any:
        to.keep_rows_apart(eqn.invars[0].aval.shape, eqn.params[key])
        return function(eqn.params[key], eqn, *xs)

    return rule


def _by_labels(to: Scalarizer, eqn: core.JaxprEqn, *operands: np.ndarray) -> np.ndarray:
    """Indexing: run the primitive on labels to see where each element lands."""
    graph, name, changes = to.graph, eqn.primitive.name, {}
    indices = {"gather": [1], "scatter": [1], "dynamic_slice": range(1, len(operands))}.get(
        name, range(2, len(operands))
    )
    if name == "gather":
        axis = to.row_axis(eqn.invars[0].aval.shape)
        if axis is not None and axis not in eqn.params["dimension_numbers"].operand_batching_dims:
            raise Unsupported("an index into the rows")
        changes["slice_sizes"] = to.collapsed(eqn.params["slice_sizes"])
    elif any(to.row_axis(var.aval.shape) is not None for var in [*eqn.invars, *eqn.outvars]):
        raise Unsupported(f"{name} across rows")
    if eqn.outvars[0].aval.dtype != FLOAT:
        raise Unsupported(f"{name} on other numbers than float64")
    unknown = {node for i in indices for node in operands[i].flat if node.op != "const"}
    size = max(operands[0].shape, default=1)
    if len(unknown) > 1 or (unknown and size > MOST_CHOICES):
        raise Unsupported("too many choices of index")

    def landed(choice: int) -> np.ndarray:
        sources: list[Node] = []
        args: list[Any] = []
        for i, x in enumerate(operands):
            if i in indices:
                known: Any = [choice if node in unknown else node.detail for node in x.flat]
                args.append(np.array(known, eqn.invars[i].aval.dtype).reshape(x.shape))
            else:
                args.append(_FIRST_LABEL + len(sources) + np.arange(x.size).reshape(x.shape))
                sources.extend(x.flat)
        with jax.ensure_compile_time_eval():
            labels = np.asarray(bind(eqn, *args, **changes)[0])

        def source(label: float) -> Node:
            position = label - _FIRST_LABEL
            return sources[int(position)] if 0 <= position < len(sources) else graph.const(label)

        with np.errstate(invalid="ignore"):
            return each(source, labels)

    result = landed(size)
    for index in unknown:
        for choice in range(size - 1, -2, -1) if index.dtype.kind == "i" else range(size):
            chosen = graph.compare("eq" if choice >= 0 else "le", index, graph.const(choice, index.dtype))
            result = each(graph.select, chosen, landed(choice), result)
    return result


def _dynamic_slice(to: Scalarizer, eqn: core.JaxprEqn, x: np.ndarray, *indices: np.ndarray) -> np.ndarray:
    shape = eqn.invars[0].aval.shape
    if to.within_row and shape and to.is_rows(shape[0]) and eqn.outvars[0].aval.shape == (1, *shape[1:]):
        return each(Lookup(to.graph, indices[0].item()), x)
    if x.shape == shape and all(index.item().op == "const" for index in indices):  # spares JAX a compile
        sizes = eqn.params["slice_sizes"]
        firsts = np.clip([index.item().detail for index in indices], 0, np.subtract(shape, sizes))
        cuts: Any = (..., *map(slice, firsts, firsts + sizes))
        return x[cuts]
    return _by_labels(to, eqn, x, *indices)


REARRANGEMENTS: dict[str, Any] = {
    "broadcast_in_dim": _broadcast_in_dim,
    "reshape": _reshape,
    "slice": _slice,
    "dynamic_slice": _dynamic_slice,
    "copy": lambda to, eqn, x: x,
    "squeeze": lambda to, eqn, x: x.squeeze(eqn.params["dimensions"]),
    "transpose": lambda to, eqn, x: x.transpose(eqn.params["permutation"]),
    "stack": lambda to, eqn, *xs: np.stack(xs, eqn.params["axis"]),
    "concatenate": _concatenate,
    "rev": _rev,
    "split": _along("axis", lambda axis, eqn, x: np.split(x, np.cumsum(eqn.params["sizes"])[:-1], axis)),
    "unstack": _along(
        "axis", lambda axis, eqn, x: [p.squeeze(axis) for p in np.split(x, x.shape[axis], axis)]
    ),
    **dict.fromkeys(["gather", "scatter", "dynamic_update_slice", "pad", "tile"], _by_labels),
}
