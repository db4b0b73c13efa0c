"""One pass over the data that yields the log-likelihood, the score and the Hessian."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle.compiler import emit
from jaxmle.compiler.branches import best_branching
from jaxmle.compiler.gram import Entry, picked, with_grams
from jaxmle.compiler.graph import FLOAT, Node, Unsupported
from jaxmle.compiler.hessian import score_and_hessian
from jaxmle.compiler.jaxprs import Rule, all_equations, under_rules
from jaxmle.compiler.likelihood import Dataset, Likelihood
from jaxmle.compiler.lookups import by_lookups
from jaxmle.compiler.machine import CPU_SWAPS
from jaxmle.compiler.nested import along_longest_axis, has_large_rows
from jaxmle.compiler.powers import with_shared_logarithms
from jaxmle.compiler.translate import Translation

# Past these, compiling the graph takes longer than it is likely to save.
MOST_PARAMS = 100
MOST_OPERATIONS = 6_000
_MOST_FORWARD = 16
_TANGENT_ELEMENTS = 2**24  # bounds the memory of a plain Hessian: rows times directions at once


class Expansion(NamedTuple):
    """A function's value and first two derivatives at a point."""

    value: Array
    gradient: Array
    hessian: Array

    @classmethod
    def of_flat(cls, flat: Array, size: int) -> Expansion:
        """From the three end to end, for that many variables."""
        return cls(flat[0], flat[1 : 1 + size], flat[1 + size :].reshape(size, size))


class Objective(NamedTuple):
    prepare: Callable[[Dataset], Any]  # once a fit: whatever depends on the data alone
    expand: Callable[[Array, Any], Expansion]  # once a step, at the flat parameters
    compiled: bool
    reads: float = math.inf  # how many numbers of the rows a pass loads: 0 with sufficient statistics
    side_by_side: Callable[..., list[Array]] | None = None  # `expand`, by `emit.side_by_side`

    def on(self, data: Dataset) -> Callable[[Array], Expansion]:
        prepared = self.prepare(data)
        return lambda params: self.expand(params, prepared)


def pull_back(
    expansion: Expansion, function: Callable[[Array], Array], x: Array, reversible: bool = True
) -> Expansion:
    """The chain rule: from an expansion at `function(x)` to one at `x`."""
    value, gradient, hessian = expansion
    jacobian = jax.jacfwd(function)(x)
    # Forward mode costs the square of the size, but needs no scatter, which would split the kernel.
    inner = jax.grad if reversible and x.size > _MOST_FORWARD else jax.jacfwd
    bending = jax.jacfwd(inner(lambda x: (gradient * function(x)).sum()))(x)
    return Expansion(value, gradient @ jacobian, jacobian.T @ hessian @ jacobian + bending)


def differentiable_in_reverse(likelihood: Likelihood) -> bool:
    """False for a `while_loop`. Loops inside a custom rule do not count: the rule stands in for them."""
    outside_rules = all_equations(likelihood.closed.jaxpr, lambda eqn: "custom" not in eqn.primitive.name)
    return all(eqn.primitive.name != "while" for eqn in outside_rules)


def has_reverse_rule(likelihood: Likelihood) -> bool:
    return any(eqn.primitive.name == "custom_vjp_call" for eqn in all_equations(likelihood.closed.jaxpr))


def value_and_gradient(likelihood: Likelihood, function: Callable[[Array], Array]) -> Callable[[Array], Any]:
    if differentiable_in_reverse(likelihood):
        return jax.value_and_grad(function)
    return lambda x: jax.jacfwd(lambda x: (function(x),) * 2, has_aux=True)(x)[::-1]


def autodiff(likelihood: Likelihood, function: Callable[[Array], Array], x: Array, n: int) -> Expansion:
    """Plain autodiff of a function that is built on the likelihood."""

    def along(direction: Any) -> tuple[Any, Array]:
        if has_reverse_rule(likelihood):
            primal, transposed = jax.vjp(value_and_gradient(likelihood, function), x)
            return primal, transposed((0.0, direction))[0]
        primal, (_, curvature) = jax.jvp(value_and_gradient(likelihood, function), [x], [direction])
        return primal, curvature

    at_once, directions = max(1, _TANGENT_ELEMENTS // n), np.eye(x.size)
    if at_once >= x.size:
        (value, gradient), hessian = jax.vmap(along, out_axes=(None, 0))(directions)
    else:
        value, gradient = value_and_gradient(likelihood, function)(x)
        hessian = lax.map(lambda direction: along(direction)[1], directions, batch_size=at_once)
    return Expansion(value, gradient, (hessian + hessian.T) / 2)


def plain_objective(likelihood: Likelihood, n: int, fast: bool) -> Objective:
    def expand(params: Array, data: Dataset) -> Expansion:
        return autodiff(likelihood, lambda params: likelihood.total(params, data), params, n)

    return Objective(lambda data: data, under_rules(expand, CPU_SWAPS) if fast else expand, compiled=False)


class _Pass:
    """The value, score and Hessian of one root of a translation's graph."""

    def __init__(self, translation: Translation, root: Node, restated: bool) -> None:
        graph, self.size = translation.graph, len(translation.params)
        score, hessian = score_and_hessian(translation.scalarizer, root, translation.params)
        if restated:
            root, *rest = with_shared_logarithms(graph, [root, *score, *hessian])
            score, hessian = rest[: self.size], rest[self.size :]
        self.root = root
        self.entries = [*(Entry(node, graph.one) for node in score), *with_grams(graph, hessian)]
        self.factors = list(dict.fromkeys([root, *(entry.factor for entry in self.entries)]))
        self.sources = list(dict.fromkeys([graph.one, *(entry.source for entry in self.entries)]))
        self.outputs = [*self.factors, *self.sources]
        if len(emit.needed(self.outputs)) > MOST_OPERATIONS:
            raise Unsupported("many operations")

    def expand(self, known: Mapping[Node, Any], fast: bool, dtype: Any) -> Expansion:
        entries, count, size = self.entries, len(self.factors), self.size
        place = {node: i for i, node in enumerate(self.factors)}
        style = emit.Style(fast, dtype, frozenset(emit.needed([self.root])))
        values = emit.evaluate(self.outputs, known, style)
        derivatives = picked(jnp.stack(values[:count]), [place[entry.factor] for entry in entries])
        if len(self.sources) > 1:
            parts = [jnp.ravel(value) for value in values[count:]]
            first = dict(zip(self.sources, np.cumsum([0, *(part.size for part in parts)]), strict=False))
            derivatives *= picked(jnp.concatenate(parts), [first[e.source] + e.position for e in entries])
        return Expansion(values[0], derivatives[:size], derivatives[size:].reshape(size, size))


def compiled_objective(likelihood: Likelihood, n: int, weighted: bool, fast: bool, dtype: Any) -> Objective:
    """The pass by way of the scalar graph. Raises `Unsupported` where there is none."""
    translation = Translation(likelihood, n, weighted)
    graph, root, derive = translation.graph, translation.root, translation.derive
    condition, roots = (fast and best_branching(graph, root)) or (graph.one, [root])
    passes = [_Pass(translation, root, fast and dtype == FLOAT) for root in roots]
    outputs = [condition, *(node for each in passes for node in each.outputs)]
    invariants = emit.invariants(outputs)
    rules: Mapping[str, Rule] = CPU_SWAPS if fast else {}
    extra = emit.padding(outputs, n) if fast and likelihood.by_row else 0

    def prepare(data: Dataset) -> list[Array]:
        values = emit.evaluate(invariants, translation.inputs(data, rules, extra), emit.Style(fast))
        return [emit.as_type(x, dtype) if np.ndim(x) else x for x in values]

    def expand(params: Array, prepared: list[Array]) -> Expansion:
        leaves = jnp.unstack(derive(params) if derive else params)
        known = dict(zip([*translation.params, *invariants], [*leaves, *prepared], strict=True))
        sides = [partial(each.expand, known, fast, dtype) for each in passes]
        if len(sides) == 1:
            expansion = sides[0]()
        else:
            expansion = lax.cond(*emit.evaluate([condition], known, emit.Style(fast)), *sides)
        return (
            pull_back(expansion, derive, params, differentiable_in_reverse(likelihood))
            if derive
            else expansion
        )

    def side_by_side(params: Sequence[Array], prepared: list[Array], each: Any) -> list[Array]:
        known = dict(zip([*translation.params, *invariants], [*params, *prepared], strict=True))
        elements = [passes[0].root, *(entry.factor for entry in passes[0].entries)]
        return emit.side_by_side(elements, known, emit.Style(fast), each)

    plain = len(passes) == len(passes[0].sources) == 1 and not derive and dtype == FLOAT
    reads = sum(node.rows for node in invariants)
    return Objective(prepare, expand, True, reads, side_by_side if plain else None)


def nested_objective(likelihood: Likelihood, fast: bool) -> Objective:
    nested = along_longest_axis(likelihood, fast, MOST_OPERATIONS)
    return Objective(nested.prepare, lambda x, rows: Expansion.of_flat(nested.expand(x, rows), x.size), True)


def lookup_objective(likelihood: Likelihood, n: int, fast: bool) -> Objective:
    if has_reverse_rule(likelihood) or not differentiable_in_reverse(likelihood):
        raise Unsupported("derivatives in one mode only")
    expand = under_rules(by_lookups(likelihood, n), CPU_SWAPS if fast else {})
    return Objective(lambda data: data, lambda params, data: Expansion(*expand(params, data)), compiled=False)


def build_objective(
    likelihood: Likelihood, n: int, weighted: bool, fast: bool, dtype: Any = FLOAT
) -> Objective:
    """With `fast`, special functions are swapped for versions that vectorise on a CPU.

    `dtype` is the precision of the graph's work on rows. Plain autodiff stays in float64.
    """
    graphs = [
        partial(compiled_objective, likelihood, n, weighted, fast, dtype),
        partial(nested_objective, likelihood, fast),
    ]
    if likelihood.closed.in_avals[0].size > MOST_PARAMS or has_reverse_rule(likelihood):
        graphs = []
    elif has_large_rows(likelihood):
        graphs.reverse()
    for attempt in [*graphs, partial(lookup_objective, likelihood, n, fast)]:
        with suppress(Unsupported):
            return attempt()
    return plain_objective(likelihood, n, fast)
