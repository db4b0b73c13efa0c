"""Replaying a jaxpr with some of its primitives replaced."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
from jax.extend import core

# A rule takes an equation and its operands. It returns the results, or NotImplemented to decline.
Rule = Callable[..., Any]
CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr"}
CUSTOM_CALLS = {"custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_CONTROL_FLOW = {"scan": ["jaxpr"], "while": ["cond_jaxpr", "body_jaxpr"], "cond": ["branches"]}


def bind(eqn: core.JaxprEqn, *operands: Any, **changes: Any) -> list[Any]:
    """Apply an equation's primitive to new operands."""
    params = eqn.primitive.get_bind_params({**eqn.params, **changes})
    with eqn.ctx.manager:
        results = eqn.primitive.bind(*operands, **params)
    return list(results) if eqn.primitive.multiple_results else [results]


def defined_in(eqn: core.JaxprEqn, path: str) -> str | None:
    """The name of the function that an equation calls, if its file's path begins so."""
    called = eqn.params[(CALLS | CUSTOM_CALLS)[eqn.primitive.name]]
    name, _, place = called.jaxpr.debug_info.func_src_info.partition(" at ")
    return name if place.startswith(path) else None


def jax_function(eqn: core.JaxprEqn) -> str | None:
    """The name of the function behind a call or a custom derivative rule, if it is one of JAX's own."""
    return defined_in(eqn, jax.__path__[0] + os.sep)


def is_from_library(eqn: core.JaxprEqn) -> bool:
    return bool(jax_function(eqn) or defined_in(eqn, os.path.dirname(os.path.dirname(__file__)) + os.sep))


def variables(atoms: Iterable[Any]) -> list[core.Var]:
    return [atom for atom in atoms if not isinstance(atom, core.Literal)]


def sources(closed: core.ClosedJaxpr) -> tuple[set[core.Var], set[core.Var]]:
    """A likelihood's variables that depend on its parameters, and those that depend on its data."""
    params, *columns = closed.jaxpr.invars
    found = {params}, set(columns)
    for eqn in closed.jaxpr.eqns:
        for reached in found:
            if not reached.isdisjoint(variables(eqn.invars)):
                reached.update(eqn.outvars)
    return found


def needed_for(closed: core.ClosedJaxpr, wanted: Iterable[Any]) -> tuple[list[core.JaxprEqn], set[core.Var]]:
    """The equations and variables that `wanted` depends on."""
    needed, equations = set(variables(wanted)), []
    for eqn in reversed(closed.jaxpr.eqns):
        if needed.intersection(eqn.outvars):
            needed.update(variables(eqn.invars))
            equations.append(eqn)
    return equations[::-1], needed


def replay(
    closed: core.ClosedJaxpr,
    args: Sequence[Any],
    rules: Mapping[str, Rule] | None = None,
    wanted: Sequence[Any] | None = None,
    given: Mapping[Any, Any] | None = None,
) -> list[Any]:
    """Evaluate a jaxpr under `rules`, inlining calls. Inputs that `wanted` does not need may be None.

    The variables in `given` take those values in place of their own.
    """
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *args], strict=True))
    outputs = jaxpr.outvars if wanted is None else wanted

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else (given or {}).get(atom, values[atom])

    for eqn in jaxpr.eqns if jaxpr.effects and wanted is None else needed_for(closed, outputs)[0]:
        name, operands = eqn.primitive.name, [read(atom) for atom in eqn.invars]
        results = rules[name](eqn, *operands) if rules and name in rules else NotImplemented
        if results is NotImplemented and name in CALLS:
            results = replay(eqn.params[CALLS[name]], operands, rules)
        elif results is NotImplemented:
            results = bind(eqn, *operands, **(rewritten_bodies(eqn, rules) if rules else {}))
        values.update(zip(eqn.outvars, results if isinstance(results, list) else [results], strict=True))
    return [read(atom) for atom in outputs]


def rewrite(closed: core.ClosedJaxpr, rules: Mapping[str, Rule]) -> core.ClosedJaxpr:
    inputs = [jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in closed.in_avals]
    return jax.make_jaxpr(lambda *args: replay(closed, args, rules))(*inputs)


def rewritten_bodies(eqn: core.JaxprEqn, rules: Mapping[str, Rule]) -> dict[str, Any]:
    """The parameters that put a loop's or a branch's own code under `rules`."""
    bodies = {key: eqn.params[key] for key in _CONTROL_FLOW.get(eqn.primitive.name, [])}
    return {
        key: tuple(rewrite(b, rules) for b in body) if isinstance(body, tuple) else rewrite(body, rules)
        for key, body in bodies.items()
    }


def under_rules(function: Callable[..., Any], rules: Mapping[str, Rule]) -> Callable[..., Any]:
    """`function`, traced and then replayed under `rules`."""

    def replayed(*args: Any) -> Any:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        return jax.tree.unflatten(jax.tree.structure(shapes), replay(closed, jax.tree.leaves(args), rules))

    return replayed


def all_equations(
    jaxpr: core.Jaxpr, enters: Callable[[core.JaxprEqn], bool] = lambda eqn: True
) -> Iterator[core.JaxprEqn]:
    """Every equation, with those nested in the ones that it `enters`."""
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in core.jaxprs_in_params(eqn.params) if enters(eqn) else ():
            yield from all_equations(inner, enters)
