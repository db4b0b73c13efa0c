"""A digest of a function's steps and jumps, which tells `and` from `or` and one local from another.

Each version of Python lays these out in its own way, so it is compared only within one.
"""

from __future__ import annotations

import dis
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

from jaxmle.montecarlo.sameness.digests import digest

PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"

# These vary with the text's layout, its names, or the scope in which a function is defined.
_IDLE = {"NOP", "NOT_TAKEN", "EXTENDED_ARG", "RESUME", "PUSH_NULL", "PRECALL"}
_IDLE |= {"COPY_FREE_VARS", "MAKE_CELL", "LOAD_CLOSURE"}


def _steps(code: types.CodeType) -> Iterator[Any]:
    steps = [step for step in dis.get_instructions(code) if step.opname not in _IDLE]
    # Arguments by their place and other locals by their first use, so that names do not count.
    places = {name: i for i, name in enumerate(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])}
    for step in steps:
        if step.opcode in dis.hasjrel:
            yield step.opname, sum(other.offset < step.argval for other in steps)
        elif step.opname == "LOAD_GLOBAL" or (
            step.opname == "LOAD_DEREF" and step.argval in code.co_freevars
        ):
            yield "outer", places.setdefault(step.argval, len(places))
        elif step.opcode in dis.haslocal or step.opcode in dis.hasfree:
            names = step.argval if isinstance(step.argval, tuple) else [step.argval]
            for kind, name in zip(step.opname.replace("_BORROW", "").split("_")[::2], names, strict=False):
                yield kind, places.setdefault(name, len(places))
        elif step.opcode in dis.hasconst:
            inner = step.argval
            yield step.opname, flow_digest(inner) if isinstance(inner, types.CodeType) else inner is None
        elif step.opcode in dis.hasname:
            yield step.opname.replace("METHOD", "ATTR")
        else:
            yield step.opname, step.arg


@functools.lru_cache(1024)
def flow_digest(code: types.CodeType) -> str:
    return digest(*_steps(code))
