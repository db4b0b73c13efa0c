"""Handing NumPy arrays to JAX without a copy, which its CPU back end allows at 64-byte boundaries only."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxmle.runtime.devices import ALIGNMENT


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Window:
    """A stack of arrays that begins `offset` elements into an aligned stretch of memory."""

    flat: Any
    offset: Any
    shape: tuple[int, ...] = field(metadata={"static": True})  # of each array

    def __getitem__(self, i: Any) -> Any:
        size = math.prod(self.shape)
        first = self.offset + i * size
        if isinstance(first, jax.core.Tracer):
            return lax.dynamic_slice(self.flat, [first], [size], allow_negative_indices=False).reshape(
                self.shape
            )
        return self.flat[first : first + size].reshape(self.shape)


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def in_place(values: np.ndarray, dtype: Any, length: int) -> Window | None:
    """A window of that length onto the array that `values` is a slice of, if there is one that holds them."""
    parent = values.base
    if not (
        isinstance(parent, np.ndarray) and values.dtype == parent.dtype == dtype and parent.size >= length
    ):
        return None
    if not (parent.flags.c_contiguous and values.flags.c_contiguous and values.flags.aligned):
        return None
    first = (_address(values) - _address(parent)) // values.itemsize
    start = min(first, parent.size - length)
    start -= (_address(parent) + start * values.itemsize) % ALIGNMENT // values.itemsize
    if start < 0 or first + values.size > start + length or not parent.flags.aligned:
        return None
    return Window(parent.reshape(-1)[start : start + length], first - start, values.shape[1:])
