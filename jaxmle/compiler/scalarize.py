"""From a jaxpr on small arrays to a graph of scalars."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from jaxmle.compiler.graph import FLOAT, Graph, Node, Operation, Unsupported, each
from jaxmle.compiler.jaxprs import CALLS, bind, jax_function, needed_for, rewrite
from jaxmle.compiler.rearrange import REARRANGEMENTS
from jaxmle.compiler.recurrences import over_rows
from jaxmle.compiler.repairs import REPAIRS
from jaxmle.compiler.row_moves import summed

MOST_ELEMENTS = 2_500
MOST_UNROLLED = 64
_LARGEST_FACTORED = 3

# The graph and its differentiation know these by name.
ARITHMETIC = {"add", "sub", "mul", "div", "neg", "eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not"}
ELEMENTWISE = set(
    """abs acos acosh asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil clamp convert_element_type
    cos cosh digamma erf erf_inv erfc exp exp2 expm1 floor igamma igamma_grad_a igammac integer_pow is_finite
    lgamma log log1p logistic max min nextafter polygamma pow regularized_incomplete_beta rem round rsqrt sign
    sin sinh sqrt stop_gradient tan tanh xor zeta""".split()  # noqa: SIM905
)
_REDUCTIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "and": "and", "or": "or"}
# Their own derivative rules hide that these are products.
_PRODUCTS_WITH_LOGS: dict[str | None, str] = {"xlogy": "log", "xlog1py": "log1p"}


def operation(name: str) -> Operation:
    return Operation(name, getattr(lax, name))


def about(n: int) -> range:
    """The lengths that a column of n rows has after a lag or a join."""
    return range(max(n // 2, 8) + 1, sys.maxsize)


def as_array(nodes: Sequence[Node], shape: Sequence[int]) -> np.ndarray:
    return np.array(nodes, object).reshape(shape)


class Scalarizer:
    """Evaluates jaxprs on NumPy arrays of nodes.

    Where a jaxpr takes whole columns, an axis with one of the `lengths` is taken as the rows. Whatever would
    mix its elements, other than a sum, a maximum or a scan, is `Unsupported`.
    """

    def __init__(self, graph: Graph, lengths: range = range(0), within_row: bool = False) -> None:
        self.graph, self.lengths, self.within_row = graph, lengths, within_row

    def is_rows(self, size: int) -> bool:
        return size in self.lengths

    def row_axis(self, shape: Sequence[int]) -> int | None:
        axes = [axis for axis, size in enumerate(shape) if self.is_rows(size)]
        if len(axes) > (not self.within_row):
            raise Unsupported("rows within rows")
        return axes[0] if axes else None

    def collapsed(self, shape: Sequence[int]) -> tuple[int, ...]:
        axis = self.row_axis(shape)
        collapsed = tuple(1 if i == axis else size for i, size in enumerate(shape))
        if np.prod(collapsed) > MOST_ELEMENTS:
            raise Unsupported("a large array")
        return collapsed

    def keep_rows_apart(self, shape: Sequence[int], axes: Any) -> None:
        if self.row_axis(shape) in np.atleast_1d(axes).tolist():
            raise Unsupported("an operation along the rows")

    def constant(self, value: Any, aval: Any) -> np.ndarray:
        if not isinstance(aval.dtype, np.dtype) or self.collapsed(aval.shape) != aval.shape:
            raise Unsupported("a constant that is no small array")
        if isinstance(value, jax.core.Tracer):
            raise Unsupported("a traced constant")
        return as_array([self.graph.const(x, aval.dtype) for x in np.asarray(value).flat], aval.shape)

    def run(self, closed: core.ClosedJaxpr, args: Sequence[np.ndarray]) -> list[np.ndarray]:
        jaxpr = closed.jaxpr
        values = {v: self.constant(c, v.aval) for v, c in zip(jaxpr.constvars, closed.consts, strict=True)}
        values.update(zip(jaxpr.invars, args, strict=True))

        def read(atom: Any) -> np.ndarray:
            return self.constant(atom.val, atom.aval) if isinstance(atom, core.Literal) else values[atom]

        for eqn in needed_for(closed, jaxpr.outvars)[0]:
            values.update(zip(eqn.outvars, self.equation(eqn, [*map(read, eqn.invars)]), strict=True))
        return [*map(read, jaxpr.outvars)]

    def equation(self, eqn: core.JaxprEqn, args: list[np.ndarray]) -> list[np.ndarray]:
        name = eqn.primitive.name
        shapes = [self.collapsed(var.aval.shape) for var in eqn.outvars]
        for dtype in (var.aval.dtype for var in eqn.outvars):
            if not isinstance(dtype, np.dtype) or not (dtype == FLOAT or dtype.kind in "biu"):
                raise Unsupported(f"numbers of type {dtype}")
        if name in REARRANGEMENTS:
            results = REARRANGEMENTS[name](self, eqn, *args)
        elif name in CALLS:
            results = self.run(eqn.params[CALLS[name]], args)
        elif name.startswith("reduce_") and name[7:] in _REDUCTIONS:
            results = self._reduce(
                _REDUCTIONS[name[7:]], args[0], eqn.invars[0].aval.shape, eqn.params["axes"]
            )
        elif hasattr(self, f"on_{name}"):
            results = getattr(self, f"on_{name}")(eqn, *args)
        elif name in ARITHMETIC or name in ELEMENTWISE:
            results = self._elementwise(eqn, *args)
        else:
            raise Unsupported(name)
        results = [np.asarray(r, object) for r in (results if isinstance(results, list) else [results])]
        if [result.shape for result in results] != shapes:
            raise Unsupported(f"{name} across rows")
        return results

    def _elementwise(self, eqn: core.JaxprEqn, *args: np.ndarray) -> np.ndarray:
        name, detail = eqn.primitive.name, None
        if name in ELEMENTWISE:
            params = tuple((key, value) for key, value in eqn.params.items() if value is not None)
            detail = Operation((name, params) if params else name, lambda *args: bind(eqn, *args)[0])
        dtype = eqn.outvars[0].aval.dtype
        return each(lambda *nodes: self.graph.apply(name, *nodes, detail=detail, dtype=dtype), *args)

    def _fold(self, op: str, nodes: np.ndarray) -> Node:
        if not len(nodes):
            raise Unsupported("an empty reduction")
        detail = None if op in ARITHMETIC else operation(op)
        return functools.reduce(lambda a, b: self.graph.apply(op, a, b, detail=detail), nodes)

    def _reduce(self, op: str, x: np.ndarray, shape: Sequence[int], axes: Sequence[int]) -> np.ndarray:
        kept = [size for axis, size in enumerate(x.shape) if axis not in axes]
        grouped = np.moveaxis(x, axes, range(len(kept), x.ndim))
        result = as_array([self._fold(op, grouped[(*i, ...)].ravel()) for i in np.ndindex(*kept)], kept)
        axis = self.row_axis(shape)
        if op == "add" and axis is not None and axis in axes:
            return each(lambda node: summed(self.graph, node, shape[axis]), result)
        if op == "max" and axis is not None and axis in axes:
            return each(functools.partial(self.graph.apply, "largest"), result)
        self.keep_rows_apart(shape, axes)
        return result

    def on_mul(self, eqn: core.JaxprEqn, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        def multiply(*nodes: Node) -> Node:
            # Users write y * log(p) meaning 0 log 0 = 0. As NaN it would pass for an edge of the support.
            factor, log = sorted(nodes, key=lambda node: node.live)
            is_data = not factor.live and factor.op != "const"
            if is_data and log.rows and log.live and log.op in ("log", "log1p"):
                return self.graph.apply("times", factor, log)
            return self.graph.mul(*nodes)

        return each(multiply, a, b)

    def on_add_any(self, eqn: core.JaxprEqn, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return each(self.graph.add, a, b)

    def on_square(self, eqn: core.JaxprEqn, x: np.ndarray) -> np.ndarray:
        return each(self.graph.mul, x, x)

    def on_one_minus_square(self, eqn: core.JaxprEqn, x: np.ndarray) -> np.ndarray:
        graph = self.graph
        return each(
            lambda node: graph.mul(graph.apply("sub", graph.one, node), graph.add(graph.one, node)), x
        )

    def on_integer_pow(self, eqn: core.JaxprEqn, x: np.ndarray) -> np.ndarray:
        power = eqn.params["y"]
        if abs(power) not in (1, 2):
            return self._elementwise(eqn, x)
        product = x if abs(power) == 1 else self.on_square(eqn, x)
        return product if power > 0 else each(self.graph.reciprocal, product)

    def on_iota(self, eqn: core.JaxprEqn) -> np.ndarray:
        aval = eqn.outvars[0].aval
        if self.row_axis(aval.shape) is not None:
            raise Unsupported("a count of rows")
        return self.constant(np.indices(aval.shape)[eqn.params["dimension"]], aval)

    def on_select_n(self, eqn: core.JaxprEqn, which: np.ndarray, *cases: np.ndarray) -> np.ndarray:
        def choose(which: Node, *cases: Node) -> Node:
            if which.dtype.kind == "b":
                return self.graph.select(which, cases[-1], cases[0])
            chosen = cases[0]
            for i, case in enumerate(cases[1:], 1):
                is_case = self.graph.compare("eq", which, self.graph.const(i, which.dtype))
                chosen = self.graph.select(is_case, case, chosen)
            return chosen

        return each(choose, which, *cases)

    def on_cond(self, eqn: core.JaxprEqn, which: np.ndarray, *args: np.ndarray) -> list[np.ndarray]:
        if which.item().op == "const":
            return self.run(eqn.params["branches"][int(which.item().detail)], args)
        branches = [self.run(branch, args) for branch in eqn.params["branches"]]
        return [self.on_select_n(eqn, which, *cases) for cases in zip(*branches, strict=True)]

    def on_platform_index(self, eqn: core.JaxprEqn) -> np.ndarray:
        # The branches compute the same thing, and the last is the default.
        return self.constant(len(eqn.params["platforms"]) - 1, eqn.outvars[0].aval)

    def _accumulate(self, eqn: core.JaxprEqn, x: np.ndarray, combine: Any, first: float) -> np.ndarray:
        """Along the rows, as for a risk set, this is a recurrence."""
        aval, axis, reverse = eqn.invars[0].aval, eqn.params["axis"], eqn.params["reverse"]
        number = jax.ShapeDtypeStruct((), aval.dtype)
        step = rewrite(jax.make_jaxpr(lambda a, b: (combine(a, b),) * 2)(number, number), REPAIRS)

        def along_rows(node: Node) -> Node:
            carry, column = as_array([self.graph.const(first, aval.dtype)], ()), as_array([node], (1,))
            return over_rows(self, step, aval.shape[axis], reverse, [], [carry], [column])[1].item()

        def pair(*nodes: Node) -> Node:
            return self.run(step, [as_array([node], ()) for node in nodes])[0].item()

        if self.row_axis(aval.shape) == axis:
            return each(along_rows, x)
        order = -1 if reverse else 1
        ordered = np.moveaxis(x, axis, 0)[::order]
        return np.moveaxis(np.frompyfunc(pair, 2, 1).accumulate(ordered)[::order], 0, axis)

    on_cumsum = functools.partialmethod(_accumulate, combine=lax.add, first=0)
    on_cumprod = functools.partialmethod(_accumulate, combine=lax.mul, first=1)
    on_cumlogsumexp = functools.partialmethod(_accumulate, combine=jnp.logaddexp, first=-np.inf)

    def on_dot_general(self, eqn: core.JaxprEqn, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        (summed_a, summed_b), (batch_a, batch_b) = eqn.params["dimension_numbers"]
        if {var.aval.dtype for var in eqn.invars} != {eqn.outvars[0].aval.dtype}:
            raise Unsupported("a product of mixed types")
        own_a = [axis for axis in range(a.ndim) if axis not in (*summed_a, *batch_a)]
        own_b = [axis for axis in range(b.ndim) if axis not in (*summed_b, *batch_b)]
        first_own_b = len(batch_a) + len(own_a)
        a = np.expand_dims(
            a.transpose(*batch_a, *own_a, *summed_a), [first_own_b + i for i in range(len(own_b))]
        )
        b = np.expand_dims(b.transpose(*batch_b, *own_b, *summed_b), [*range(len(batch_a), first_own_b)])
        result_shape = eqn.outvars[0].aval.shape
        shape = (*result_shape, *(eqn.invars[0].aval.shape[axis] for axis in summed_a))
        return self._reduce("add", each(self.graph.mul, a, b), shape, range(len(result_shape), len(shape)))

    def on_cholesky(self, eqn: core.JaxprEqn, a: np.ndarray) -> np.ndarray:
        if a.ndim != 2 or len(a) > _LARGEST_FACTORED:
            raise Unsupported("a large factorization")
        graph, factor = self.graph, np.full(a.shape, self.graph.zero, object)
        for i, j in zip(*np.tril_indices(len(a)), strict=True):
            rest = a[i, j]
            for k in range(j):
                rest = graph.apply("sub", rest, graph.mul(factor[i, k], factor[j, k]))
            diagonal = graph.apply("sqrt", rest, detail=operation("sqrt"))
            factor[i, j] = diagonal if i == j else graph.apply("div", rest, factor[j, j])
        return factor

    def on_triangular_solve(self, eqn: core.JaxprEqn, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        params, graph = eqn.params, self.graph
        self.keep_rows_apart(eqn.invars[0].aval.shape, [a.ndim - 2, a.ndim - 1])
        # Restated as a x = b: a solve from the right is the transposed solve from the left.
        transposed = params["transpose_a"] == params["left_side"]
        a, b = a.mT if transposed else a, b if params["left_side"] else b.mT
        solved: dict[int, np.ndarray] = {}
        for i in range(a.shape[-1])[:: 1 if params["lower"] != transposed else -1]:
            rest = b[..., i, :]
            for j, x in solved.items():
                rest = each(
                    lambda r, c, x: graph.apply("sub", r, graph.mul(c, x)), rest, a[..., i, j, None], x
                )
            divide = functools.partial(graph.apply, "div")
            solved[i] = rest if params["unit_diagonal"] else each(divide, rest, a[..., i, i, None])
        result = np.stack([solved[i] for i in sorted(solved)], -2)
        return result if params["left_side"] else result.mT

    def on_custom_jvp_call(self, eqn: core.JaxprEqn, *args: np.ndarray) -> Any:
        graph, log = self.graph, _PRODUCTS_WITH_LOGS.get(jax_function(eqn))
        if log:
            return each(
                lambda a, y: graph.apply("times", a, graph.apply(log, y, detail=operation(log))), *args
            )
        results = self.run(eqn.params["call_jaxpr"], args)
        inputs = [node for arg in args for node in arg.flat]
        if not any(node.live for node in inputs):
            return results
        avals = tuple(var.aval for var in eqn.invars)
        rule = Operation(id(eqn), lambda *args: bind(eqn, *args), avals)
        outputs = [node for result in results for node in result.flat]
        wrapped = iter(
            graph.apply("custom", node, *inputs, detail=(rule, position), dtype=node.dtype)
            for position, node in enumerate(outputs)
        )
        return [as_array([next(wrapped) for _ in result.flat], result.shape) for result in results]

    def on_scan(self, eqn: core.JaxprEqn, *args: np.ndarray) -> list[np.ndarray]:
        body, length, reverse = (eqn.params[key] for key in ("jaxpr", "length", "reverse"))
        if (len(args), len(eqn.outvars)) != (len(body.in_avals), len(body.out_avals)):
            raise Unsupported("a scan that forwards its operands")
        carried = sum(var.aval.ndim == a.ndim for var, a in zip(eqn.outvars, body.out_avals, strict=True))
        whole = sum(var.aval.ndim == a.ndim for var, a in zip(eqn.invars, body.in_avals, strict=True))
        consts, carry, xs = args[: whole - carried], list(args[whole - carried : whole]), args[whole:]
        if self.is_rows(length):
            return over_rows(self, body, length, reverse, consts, carry, xs)
        if not 0 < length <= MOST_UNROLLED:
            raise Unsupported("a long scan within a row")
        ys = {}
        for step in range(length)[:: -1 if reverse else 1]:
            results = self.run(body, [*consts, *carry, *(x[step, ...] for x in xs)])
            carry, ys[step] = results[:carried], results[carried:]
        return [*carry, *(np.stack(y) for y in zip(*(ys[step] for step in range(length)), strict=True))]
