"""A digest of a user's Python code and of the values that it refers to.

It is the same under every Python version and path, and needs no source file. A library's function counts by
its name, and its object by its public attributes.
"""

from __future__ import annotations

import argparse
import dataclasses
import dis
import functools
import numbers
import sys
import types
from collections.abc import Iterator, Mapping, MutableMapping, MutableSequence, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmle.model.model import Model
from jaxmle.montecarlo.sameness.digests import array_digest, digest
from jaxmle.montecarlo.sameness.flow import flow_digest

_CONSTANTS = ("LOAD_CONST", "RETURN_CONST", "LOAD_SMALL_INT", "KW_NAMES")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_NAME", "IMPORT_FROM")
_VARIABLES = ("LOAD_GLOBAL", "LOAD_DEREF")
_OPERATORS = ("BINARY_OP", "COMPARE_OP", "UNARY_NEGATIVE", "UNARY_INVERT")
_MUTATORS = ("add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update")

Step = tuple[dis.Instruction, types.CodeType]


def _is_foreign(value: Any) -> bool:
    """Whether this is another library's object, such as a frozen SciPy law, and no array or record."""
    if isinstance(value, tuple | type) or hasattr(value, "__array__") or dataclasses.is_dataclass(value):
        return False
    package = str(type(value).__module__).partition(".")[0]
    return package not in ("jax", "jaxlib", "jaxmle", *sys.stdlib_module_names) and not _is_users(type(value))


def _is_users(owner: type | types.ModuleType | types.FunctionType) -> bool:
    """By its module, since the file that its code names may be another machine's."""
    if isinstance(owner, types.FunctionType):
        name = str(owner.__globals__.get("__name__"))
    else:
        name = owner.__module__ if isinstance(owner, type) else owner.__name__
    package = name.partition(".")[0]
    if package == "jaxmle" or package in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(package), "__file__", None) or getattr(
        sys.modules.get(name), "__file__", ""
    )
    return name == "__main__" or not _is_installed(file or "")


@functools.lru_cache(1024)
def _is_installed(file: str) -> bool:
    return bool({"site-packages", "dist-packages"} & set(Path(file).parts))


def _steps(code: types.CodeType) -> Iterator[Step]:
    yield from ((step, code) for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _steps(inner)


@functools.lru_cache(1024)
def _in_text_order(outer: types.CodeType) -> list[tuple[str, Any, list[dis.Instruction]]]:
    """The steps that count: the kind of each, its argument, and for a variable the steps that follow."""

    def place(i: int) -> tuple[Any, ...]:
        # Versions lay out the same steps differently; the order in which they end in the text is one.
        at: Any = steps[i][0].positions
        return at.end_lineno or 0, at.end_col_offset or 0, -(at.lineno or 0), -(at.col_offset or 0)

    steps, found, last = list(_steps(outer)), [], None
    for i in sorted(range(len(steps)), key=place):
        step, code = steps[i]
        kind, argument = step.opname, step.argval
        if kind in _CONSTANTS:
            kind, argument = "constant", code.co_consts[step.arg or 0] if kind == "KW_NAMES" else argument
            if argument is None or isinstance(argument, types.CodeType):
                continue
        elif kind not in (*_ATTRIBUTES, *_VARIABLES, *_OPERATORS) or _is_subscript(step):
            continue
        if (this := (kind, repr(argument), step.positions)) != last:  # else the compiler has copied it
            ahead = [x for x, _ in steps[i + 1 : i + 9]] if kind in _VARIABLES else []
            found.append((kind, step.argrepr if kind == "BINARY_OP" else argument, ahead))
        last = this
    return found


class _Written(NamedTuple):
    """The names of what some code changes, such as a counter or a cache. They are state, not constants."""

    assigned: set[str]
    filled: set[str]  # if they are containers

    def has(self, name: str, value: Any) -> bool:
        is_container = isinstance(value, MutableMapping | MutableSequence | set | np.ndarray)
        return name in self.assigned or (name in self.filled and (is_container or _is_foreign(value)))


@functools.lru_cache(1024)
def _written(code: types.CodeType, attributes: bool = False) -> _Written:
    """Among the outer variables of this code, or among the attributes of objects."""
    steps, found = [step for step, _ in _steps(code)], _Written(set(), set())
    for step, after, later in zip(steps, steps[1:], [*steps[2:], steps[-1]], strict=False):
        outer = step.opname == "STORE_GLOBAL" or (
            step.opname == "STORE_DEREF" and step.argval in code.co_freevars
        )
        if step.opname == "STORE_ATTR" if attributes else outer:
            found.assigned.add(step.argval)
        elif step.opname in (("LOAD_ATTR",) if attributes else _VARIABLES):
            called = after.opname in _ATTRIBUTES and after.argval in _MUTATORS
            indexed = later.opname == "STORE_SUBSCR" or (later.opname, later.arg) == ("COPY", 2)
            if called or (indexed and after.opname.startswith("LOAD")):
                found.filled.add(step.argval)
    return found


def _closure(function: types.FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}


class _Reader:
    """Yields tokens. Where `quiet`, within jaxmle's own closures, it yields only those of users' code."""

    def __init__(self, users_only: bool) -> None:
        self.users_only = users_only
        # Holds on to each value, so that its id stays its own.
        self.seen: dict[tuple[int, bool], tuple[Any, list[Any]]] = {}
        self.flows: set[str] = set()
        self.models: list[Model] = []

    def each(self, values: Any, quiet: bool) -> Iterator[Any]:
        for value in values:
            yield from self.read(value, quiet)

    def read(self, value: Any, quiet: bool = False) -> Iterator[Any]:
        if value is None or isinstance(
            value, str | bytes | numbers.Number | np.ndarray | np.generic | jax.Array
        ):
            yield from () if quiet else [_token(value)]
        elif isinstance(value, tuple | range):
            yield from self.each(value, quiet)
        elif isinstance(value, set | frozenset):
            yield from self.each(sorted(value, key=str), quiet)
        else:
            if (key := (id(value), quiet)) not in self.seen:
                self.seen[key] = value, []  # what a value that refers to itself finds
                self.seen[key] = value, list(self.compound(value, quiet))
            yield from self.seen[key][1]

    def compound(self, value: Any, quiet: bool) -> Iterator[Any]:
        own = getattr(value, "__dict__", {})
        if isinstance(value, Mapping):
            yield from self.each(sorted(value.items(), key=lambda item: str(item[0])), quiet)
        elif isinstance(value, list):
            yield from self.each(value, quiet)
        elif isinstance(value, types.ModuleType):
            return  # the attributes that are taken from it count
        elif isinstance(value, types.FunctionType) and _is_users(value):
            yield digest(*self.function(value))
        elif "__wrapped__" in own:
            yield from self.each(
                [own[key] for key in ("__wrapped__", "jvp", "fwd", "bwd") if key in own], quiet
            )
        elif isinstance(value, functools.partial):
            yield from self.each([value.func, value.args, value.keywords], quiet)
        elif isinstance(value, types.MethodType):
            yield from self.each([value.__func__, value.__self__], quiet)
        elif isinstance(value, Model):
            self.models.append(value)
            yield from self.each([value.log_prob, value.log_likelihood, value.sample, value.start], quiet)
            yield from self.read(value.space.start, quiet)
            yield from self.each([value._log_cdf] * value.has_cdf, quiet)
        elif _is_users(value if isinstance(value, type) else type(value)):
            yield digest(*self.instance(value))
        else:
            yield from self.from_library(value, quiet)

    def from_library(self, value: Any, quiet: bool) -> Iterator[Any]:
        quiet |= self.users_only and str(getattr(value, "__module__", "")).partition(".")[0] == "jaxmle"
        yield from () if quiet else [str(getattr(value, "__name__", type(value).__name__))]
        if isinstance(value, types.FunctionType):
            state = _written(value.__code__)
            yield from self.read(
                {name: x for name, x in _closure(value).items() if not state.has(name, x)}, quiet
            )
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            yield from self.each([getattr(value, x.name, None) for x in dataclasses.fields(value)], quiet)
        elif isinstance(value, types.SimpleNamespace | argparse.Namespace):
            yield from self.read(vars(value), quiet)
        elif hasattr(value, "to_numpy") and not isinstance(value, type):
            yield from self.read(value.to_numpy(), quiet)
        elif _is_foreign(value):
            yield from self.read(_settings_of(value), quiet)

    def instance(self, value: Any) -> Iterator[Any]:
        kinds = [
            kind for kind in (value if isinstance(value, type) else type(value)).__mro__ if _is_users(kind)
        ]
        members = {name: x for kind in reversed(kinds) for name, x in vars(kind).items()}
        members = {
            name: getattr(x, "fget", x) if isinstance(x, property) else x for name, x in members.items()
        }
        cached = {name for name, x in members.items() if isinstance(x, functools.cached_property)}
        state = [
            _written(x.__code__, attributes=True)
            for name, x in members.items()
            if isinstance(x, types.FunctionType) and name not in ("__init__", "__post_init__")
        ]
        members = {name: x for name, x in members.items() if name == "__call__" or not name.startswith("__")}
        kept = members | ({} if isinstance(value, type) else getattr(value, "__dict__", {}))
        slots = [name for name, x in members.items() if isinstance(x, types.MemberDescriptorType)]
        kept |= {name: getattr(value, name, None) for name in slots}
        kept |= {name: members[name].func for name in cached}
        yield from self.read(
            {name: x for name, x in kept.items() if not any(own.has(name, x) for own in state)}
        )

    def function(self, function: types.FunctionType) -> Iterator[Any]:
        self.flows.add(flow_digest(function.__code__))
        state, closure = _written(function.__code__), _closure(function)
        for kind, argument, ahead in _in_text_order(function.__code__):
            scope = function.__globals__ if kind == "LOAD_GLOBAL" else closure
            if kind == "constant":
                yield from self.read(argument)
            elif kind not in _VARIABLES:
                yield argument or kind
            elif argument in scope and not argument.startswith("__"):
                if not state.has(argument, scope[argument]):
                    yield from self.read(_part_in_use(scope[argument], ahead, function))
            elif kind == "LOAD_GLOBAL" and argument not in state.assigned:
                yield argument
        yield from self.each([*(function.__defaults__ or ()), function.__kwdefaults__ or {}], False)


def _settings_of(value: Any) -> dict[str, Any]:
    """Its public attributes, but for those that it works out itself. An object within counts by its type."""

    def shallow(x: Any, depth: int = 2) -> Any:
        if depth and isinstance(x, dict | list | tuple):
            return [shallow(part, depth - 1) for part in (x.items() if isinstance(x, dict) else x)]
        return type(x).__name__ if _is_foreign(x) or isinstance(x, dict | list | tuple) else x

    members = {name: x for kind in type(value).__mro__ for name, x in vars(kind).items()}
    slots = [name for name, x in members.items() if isinstance(x, types.MemberDescriptorType)]
    own = getattr(value, "__dict__", {})
    found = {name: x for name, x in own.items() if not hasattr(members.get(name), "__get__")}  # not if lazy
    found |= {name: getattr(value, name, None) for name in slots}
    return {name: shallow(x) for name, x in found.items() if name == name.strip("_")}


def _is_subscript(step: dis.Instruction) -> bool:
    return step.opname == "BINARY_SUBSCR" or (step.opname, step.argrepr) == ("BINARY_OP", "[]")


def _part_in_use(value: Any, ahead: Sequence[dis.Instruction], function: types.FunctionType) -> Any:
    """Of settings such as `args.alpha` or `config["alpha"]`, only that one: others may be `reps` or `out`."""
    if len(ahead) < 2:
        return value
    name = ahead[0].argval
    if (
        isinstance(value, dict)
        and ahead[0].opname in _CONSTANTS
        and _is_subscript(ahead[1])
        and name in value
    ):
        return _part_in_use(value[name], ahead[2:], function)
    is_module = isinstance(value, types.ModuleType)
    if ahead[0].opname in _ATTRIBUTES and name in getattr(value, "__dict__", ()):
        if _written(function.__code__, attributes=True).has(name, vars(value)[name]):
            return None
        if not isinstance(value, type) and (not is_module or _is_users(value)):
            return _part_in_use(vars(value)[name], ahead[1:], function)
    return value


def _token(value: Any) -> Any:
    if isinstance(value, float | np.floating):
        return f"{value:.12g}"
    return array_digest(value) if isinstance(value, np.ndarray | jax.Array) else str(value)


class Code(NamedTuple):
    digest: str
    flows: list[str]  # of the users' functions in it
    models: list[Model]  # those that it refers to

    @property
    def is_users(self) -> bool:
        return bool(self.flows)

    @property
    def exact(self) -> str:
        """Sees more than `digest`, but varies with the version of Python."""
        return digest(self.digest, self.flows)


def read_code(value: Any, users_only: bool = False) -> Code:
    """`users_only` leaves out what jaxmle's own closures hold, which a release may rearrange."""
    reader = _Reader(users_only)
    return Code(digest(*reader.read(value)), sorted(reader.flows), reader.models)


def code_digest(value: Any, users_only: bool = False) -> str:
    return read_code(value, users_only).digest
