"""How work is laid out on the machine: block sizes, loops over a block, threads and devices."""

from __future__ import annotations

import functools
import itertools
import math
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from jax import Array, lax
from jax.extend import core

from jaxmle.compiler.machine import on_cpu
from jaxmle.runtime.blas import one_blas_thread

T = TypeVar("T")
_thread = threading.local()

ALIGNMENT = 64  # bytes
CPU_BLOCK_BYTES = 8 * 2**20
CPU_MOST_IN_BLOCK = 4097  # one place stays free
ACCELERATOR_MOST_IN_BLOCK = 2**18
_BLOCKS_IN_MEMORY = 64  # a pass keeps several arrays the size of its data, and a card has two blocks in hand
_THREADS_FOR_CARD = 2  # one prepares a block on the host while the other's is being fitted


def in_sequence() -> bool:
    """A CPU core fits one dataset after another, so none waits for a neighbour. A GPU takes them at once."""
    return on_cpu()


def threads() -> int:
    if not on_cpu():
        return _THREADS_FOR_CARD * jax.local_device_count()
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def block_capacity(bytes_each: int, batch: int) -> int:
    """Datasets in a block. In sequence, unused places cost nothing, so one program serves every batch."""
    if in_sequence():
        return min(max(CPU_BLOCK_BYTES // bytes_each, 1), CPU_MOST_IN_BLOCK)
    fitting = max(_card_memory() // _BLOCKS_IN_MEMORY // bytes_each, 1)
    share = math.ceil(batch / jax.local_device_count())
    return min(power_of_two(fitting + 1) // 2, power_of_two(share), ACCELERATOR_MOST_IN_BLOCK)


def power_of_two(least: int) -> int:
    """Each size of block is a compile on an accelerator, so there are few."""
    return 1 << (int(least) - 1).bit_length()


def _card_memory() -> int:
    """What JAX may use of the smallest card. A device that shares the host's memory reports nothing."""
    host = {"bytes_limit": psutil.virtual_memory().total}
    return min((device.memory_stats() or host)["bytes_limit"] for device in jax.local_devices())


def ran_out_of_memory(error: BaseException) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error)


def map_block(function: Callable[[Array], Any], count: Array, capacity: int) -> Any:
    """`function(i)` for each i below `count`, stacked in `capacity` places."""
    if not in_sequence():
        return jax.vmap(function)(jnp.minimum(jnp.arange(capacity), count - 1))
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(count)

    def fill(i: Array, stacks: list[Array]) -> list[Array]:
        results = core.jaxpr_as_fun(closed)(i)
        return [lax.dynamic_update_index_in_dim(s, r, i, 0) for s, r in zip(stacks, results, strict=True)]

    empty = [jnp.zeros((capacity, *shape.shape), shape.dtype) for shape in jax.tree.leaves(shapes)]
    return jax.tree.unflatten(jax.tree.structure(shapes), lax.fori_loop(0, count, fill, empty))


def element(stack: Array, i: Array) -> Array:
    return lax.dynamic_index_in_dim(stack, i, keepdims=False, allow_negative_indices=False)


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array that JAX's CPU back end uses in place."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    skip = -raw.__array_interface__["data"][0] % ALIGNMENT
    return raw[skip : skip + size].view(dtype).reshape(shape)


@functools.cache
def _pool(size: int) -> ThreadPoolExecutor:
    turns = itertools.count()
    return ThreadPoolExecutor(size, "jaxmle", lambda: setattr(_thread, "number", next(turns)))


def _on_own_card(function: Callable[[T], Any], task: T) -> Any:
    cards = jax.local_devices()
    with jax.default_device(cards[_thread.number % len(cards)]):
        return function(task)


def on_every_core(function: Callable[[T], Any], tasks: Iterable[T]) -> list[Any]:
    """The results in order, from every core or every card, each of which takes a task when it is free.

    An error or an interrupt cancels the tasks that have not begun.
    """
    tasks = list(tasks)
    if len(tasks) <= 1:
        return [*map(function, tasks)]
    with one_blas_thread():
        return list(
            _pool(threads()).map(function if on_cpu() else functools.partial(_on_own_card, function), tasks)
        )


def spans(count: int, capacity: int) -> list[slice]:
    """Blocks that fit the capacity, and are enough to keep every thread busy to the end."""
    blocks = math.ceil(count / capacity)
    if count > 2 and in_sequence() and threads() > 1:
        # Where datasets are small, the Python around each further block costs more than evenness gains.
        for_each = 1 if capacity >= CPU_MOST_IN_BLOCK // 4 else 4
        blocks = min(max(math.ceil(blocks / threads()), for_each) * threads(), max(blocks, count // 2))
    size = math.ceil(count / blocks) if in_sequence() and count else capacity
    return [slice(first, min(first + size, count)) for first in range(0, count, size)]


def require_memory(needed: int, job: str) -> None:
    """Refuse at once a job whose results alone cannot fit in this machine's memory."""
    available = psutil.virtual_memory().total if needed > 2**28 else math.inf
    if needed > available:
        raise ValueError(
            f"{job} needs about {needed / 2**30:,.1f} GiB of memory, and this machine has "
            f"{available / 2**30:,.1f} GiB. Split it into smaller jobs."
        )
