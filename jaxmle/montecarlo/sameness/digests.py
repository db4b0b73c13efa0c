"""Digests of values, and of what a function computes as JAX traces it."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxmle.compiler.jaxprs import CALLS, CUSTOM_CALLS, is_from_library

_PACKAGE = Path(__file__).parents[2]
_KEPT_BITS = 38  # machines round a computed constant differently in the last few of its 53
_ABOUT_PLACEMENT = ("name", "sharding", "out_sharding", "devices", "srcs", "unroll", "linear")


def digest(*parts: Any) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def array_digest(values: Any) -> str:
    if isinstance(values, jax.Array) and jax.dtypes.issubdtype(values.dtype, jax.dtypes.prng_key):
        values = jax.random.key_data(values)
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        return digest(array.shape, array.astype(str).tolist())
    if array.dtype.kind == "f":
        fraction, exponent = np.frexp(array.astype(float))
        with np.errstate(over="ignore", invalid="ignore"):
            rounded = np.ldexp(np.rint(np.ldexp(fraction, _KEPT_BITS)), exponent - _KEPT_BITS) + 0.0
        array = np.where(np.isnan(array), np.nan, rounded)
    content = array.astype("<f8" if array.dtype.kind == "f" else "<i8").tobytes()
    return digest(array.shape, hashlib.sha256(content).hexdigest())


@functools.cache
def tracer() -> dict[str, str]:
    """What a trace depends on besides the user's code. Between two tracers, equal code may trace apart."""
    sources = [
        hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
        for folder in ("numerics", "model", "compiler", "families", "montecarlo")
        for file in (_PACKAGE / folder).rglob("*.py")
    ]
    return {"jax": jax.__version__, "backend": jax.default_backend(), "jaxmle": digest(sorted(sources))}


class _Hidden(Exception):
    """The trace does not show all that the function does."""


def _setting(value: Any) -> Any:
    if isinstance(value, core.ClosedJaxpr | core.Jaxpr):
        return _results(value)
    if isinstance(value, tuple | list):
        return [_setting(part) for part in value]
    if isinstance(value, np.ndarray | np.generic | jax.Array | int | float):
        return array_digest(value)
    return type(value).__name__ if " at 0x" in str(value) else str(value)


def _results(closed: Any, inputs: Sequence[str] | None = None) -> list[str]:
    """Each value is named after what it is computed from, so names, order and dead code do not count."""
    jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    named = {var: digest("argument", i) for i, var in enumerate([*jaxpr.invars, *jaxpr.constvars])}
    named |= zip(jaxpr.constvars, map(array_digest, constants), strict=False)
    named |= zip(jaxpr.invars, inputs or (), strict=False)

    def name_of(atom: Any) -> str:
        return array_digest(atom.val) if isinstance(atom, core.Literal) else named[atom]

    for eqn in jaxpr.eqns:
        kind, operands = eqn.primitive.name, [name_of(atom) for atom in eqn.invars]
        if ("callback" in kind and eqn.outvars) or (kind in CUSTOM_CALLS and not is_from_library(eqn)):
            raise _Hidden
        if body := (CALLS | CUSTOM_CALLS).get(kind):
            named |= zip(eqn.outvars, _results(eqn.params[body], operands), strict=True)
            continue
        kept = {key: x for key, x in eqn.params.items() if x is not None and key not in _ABOUT_PLACEMENT}
        step = digest(kind, operands, [(key, _setting(kept[key])) for key in sorted(kept)])
        named |= {var: digest(step, i) for i, var in enumerate(eqn.outvars)}
    return [name_of(atom) for atom in jaxpr.outvars]


def same_trace(one: core.ClosedJaxpr, other: core.ClosedJaxpr) -> bool:
    """As far as they show."""
    try:
        return _results(one) == _results(other)
    except _Hidden:
        return True


def trace_digest(function: Callable[..., Any], *args: Any) -> str | None:
    """Of the operations and constants that give the result; None where JAX cannot show them."""
    try:
        # A new function each time, since JAX remembers the trace of an old one whose constants have changed.
        closed, shapes = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)(*args)
        places = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(shapes)]
        return digest(places, _results(closed))
    except Exception:
        return None
