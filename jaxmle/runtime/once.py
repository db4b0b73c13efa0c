"""A compiled function that threads may race to call first without each compiling it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import jax

from jaxmle.compiler.machine import compile_for_device

TRACING = threading.RLock()  # one for all: JAX cannot trace a custom derivative rule in two threads at once


class Once:
    def __init__(self, function: Callable[..., Any], donated: int | None = None) -> None:
        self._function, self._warm = compile_for_device(function, donated), set[Any]()

    def __call__(self, *args: Any) -> Any:
        device = jax.default_device.value
        if device in self._warm:
            return self._function(*args)
        with TRACING:
            result = self._function(*args)
            self._warm.add(device)
        return result
