"""A whole likelihood as a scalar graph, with JAX computing what the graph need not see into."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from jaxmle.compiler.emit import needed, padded
from jaxmle.compiler.graph import FLOAT, Graph, Node, Unsupported, ancestors, each
from jaxmle.compiler.jaxprs import Rule, needed_for, replay, sources, under_rules, variables
from jaxmle.compiler.likelihood import Dataset, Likelihood, without_absent_rows
from jaxmle.compiler.row_moves import stretches
from jaxmle.compiler.scalarize import Scalarizer, about, as_array
from jaxmle.compiler.sufficient import sum_over_rows


class Translation:
    """The graph of a log-likelihood over `n` rows.

    Its leaves are `inputs`, which JAX computes from the data alone, and `params`: the parameters, followed
    by any values that JAX derives from them alone with operations that the graph lacks (a Cholesky factor).
    """

    def __init__(self, likelihood: Likelihood, n: int, weighted: bool, lengths: range | None = None) -> None:
        self.likelihood, self.n = likelihood, n
        self.graph = Graph()
        self.scalarizer = Scalarizer(self.graph, range(0) if likelihood.by_row else lengths or about(n))
        jaxpr = likelihood.closed.jaxpr
        if jaxpr.effects:
            raise Unsupported("side effects")
        self.params: list[Node] = []
        self._derived: list[core.Var] = []
        self._inputs: dict[core.Var, np.ndarray] = {}
        self._values = {jaxpr.invars[0]: self._new_params(jaxpr.invars[0])}
        self._from_params, self._from_data = sources(likelihood.closed)
        self._weight = self.graph.leaf("input", None, rows=n, live=False) if weighted else None
        for var, value in zip(jaxpr.constvars, likelihood.closed.consts, strict=True):
            try:
                self._values[var] = self.scalarizer.constant(value, var.aval)
            except Unsupported:
                continue  # it stays with JAX, like data
        pieces = self._pieces(jaxpr.outvars[0])
        for eqn in needed_for(likelihood.closed, pieces)[0]:
            self._translate(eqn)
        self.root = self.graph.zero
        for piece in pieces:
            self.root = self.graph.add(self.root, self._total(piece))
        if any(node.op == "joined" for node in needed([self.root])):
            raise Unsupported("a concatenation of rows")

    def _pieces(self, output: Any) -> list[Any]:
        """Vectors with the same sum as the output: a time series often starts with a term of its own."""
        eqn = next((eqn for eqn in self.likelihood.closed.jaxpr.eqns if output in eqn.outvars), None)
        if eqn and not self.likelihood.by_row and self._weight is None:
            name = eqn.primitive.name
            if name == "concatenate" or (name == "reduce_sum" and eqn.invars[0].aval.ndim == 1):
                return [piece for atom in eqn.invars for piece in self._pieces(atom)]
        return [output]

    def _total(self, piece: Any) -> Node:
        graph, nodes = self.graph, self._read(piece)
        rows = self.n if self.likelihood.by_row else piece.aval.size
        if self._weight is not None:
            if nodes.size > 1 or rows != self.n:
                raise Unsupported("weights on a few rows")
            nodes = each(self._weighted, nodes)
        total = graph.zero
        for node in nodes.flat:
            for part, length in stretches(graph, node, rows if nodes.size < rows or node.rows else 1):
                total = graph.add(total, sum_over_rows(graph, part, length))
        return total

    def _weighted(self, node: Node) -> Node:
        graph, weight = self.graph, self._weight
        assert weight is not None
        product = graph.mul(weight, node)
        # Independent rows of weight 0 are replaced beforehand, which costs less than a mask on each step.
        return (
            product
            if self.likelihood.by_row
            else graph.select(graph.compare("gt", weight, graph.zero), product, graph.zero)
        )

    def _new_params(self, var: core.Var) -> np.ndarray:
        if var.aval.dtype != FLOAT or self.scalarizer.collapsed(var.aval.shape) != var.aval.shape:
            raise Unsupported("a parameter for each row")
        nodes = [self.graph.leaf("param", None) for _ in range(var.aval.size)]
        self.params += nodes
        return as_array(nodes, var.aval.shape)

    def _read(self, atom: Any) -> np.ndarray:
        if isinstance(atom, core.Literal):
            return self.scalarizer.constant(atom.val, atom.aval)
        if atom in self._values:
            return self._values[atom]
        if atom in self._from_params:
            if atom in self._from_data:
                raise Unsupported("parameters and data meet in an operation that the graph lacks")
            self._values[atom] = self._new_params(atom)
            self._derived.append(atom)
            return self._values[atom]
        if atom not in self._inputs:
            aval = atom.aval
            if not isinstance(aval.dtype, np.dtype):
                raise Unsupported("a random key")
            axis, shape = self.scalarizer.row_axis(aval.shape), self.scalarizer.collapsed(aval.shape)
            rows = 0 if axis is None else aval.shape[axis]
            if self.likelihood.by_row and atom in self._from_data:
                rows = self.n
            leaves = [self.graph.leaf("input", None, aval.dtype, rows, live=False) for _ in np.ndindex(shape)]
            self._inputs[atom] = as_array(leaves, shape)
        return self._inputs[atom]

    def _translate(self, eqn: core.JaxprEqn) -> None:
        operands = variables(eqn.invars)
        live, reads_data = eqn.outvars[0] in self._from_params, eqn.outvars[0] in self._from_data
        # Once an operation is left to JAX, so is what follows from it, until parameters meet data.
        must_see = live and (reads_data or self._has_rows(eqn))
        if not must_see and any(var not in self._values for var in operands):
            return
        try:
            results = self.scalarizer.equation(eqn, [self._read(atom) for atom in eqn.invars])
        except Unsupported:
            if live and reads_data:
                raise
        else:
            self._values.update(zip(eqn.outvars, results, strict=True))

    def _has_rows(self, eqn: core.JaxprEqn) -> bool:
        shapes = [atom.aval.shape for atom in [*eqn.invars, *eqn.outvars]]
        return any(self.scalarizer.is_rows(size) for shape in shapes for size in shape)

    def reads_data(self, node: Node) -> bool:
        """False for what follows from the likelihood's constants, such as a quadrature's weights."""
        leaves = (
            leaf for var, nodes in self._inputs.items() if var in self._from_data for leaf in nodes.flat
        )
        return not set(leaves).isdisjoint(ancestors([node]))

    def inputs(self, data: Dataset, rules: Mapping[str, Rule], extra: int = 0) -> dict[Node, Array]:
        """The value of each input leaf. Independent rows may be padded with `extra` more."""
        data = jax.tree.map(lambda column: padded(column, extra), data)

        def compute(*columns: Any) -> list[Array]:
            return replay(self.likelihood.closed, [None, *columns], wanted=list(self._inputs))

        values = {} if self._weight is None else {self._weight: data.weights}
        if self.likelihood.by_row:
            axes = [0 if var in self._from_data else None for var in self._inputs]
            compute = jax.vmap(compute, out_axes=axes, axis_size=self.n + extra)
            data = data._replace(columns=without_absent_rows(data))
        arrays = under_rules(compute, rules)(*data.columns)
        for (var, leaves), array in zip(self._inputs.items(), arrays, strict=True):
            axis = self.scalarizer.row_axis(var.aval.shape)
            for index, leaf in np.ndenumerate(leaves):
                cuts = [slice(None) if i == axis else position for i, position in enumerate(index)]
                values[leaf] = array[(..., *cuts)]
        return values

    @property
    def derive(self) -> Callable[[Array], Array] | None:
        """The map from the parameters to all of `params`, where there is more to it."""

        def derive(params: Array) -> Array:
            closed = self.likelihood.closed
            derived = replay(closed, [params, *[None] * (len(closed.in_avals) - 1)], wanted=self._derived)
            return lax.concatenate([params, *map(jnp.ravel, derived)], 0)

        return derive if self._derived else None
