"""The loss and its slope at given points, without a Hessian where that would be most of the cost."""

from __future__ import annotations

import functools
import weakref
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.compiler.likelihood import Dataset, Likelihood
from jaxmle.compiler.objective import value_and_gradient
from jaxmle.model.space import Space
from jaxmle.runtime.devices import element, map_block
from jaxmle.runtime.group import Group
from jaxmle.runtime.once import Once
from jaxmle.runtime.program import Program

_MOST_WITH_HESSIANS = 16  # parameters; up to here the solver's own program is quicker than another compile
_AT_ONCE = 32
_PROGRAMS: weakref.WeakKeyDictionary[Program, Once] = weakref.WeakKeyDictionary()


def _first_order(space: Space, likelihood: Likelihood, count: Array, *args: Any) -> Any:
    def at(i: Array, free: Array, fixed: Array, data: Dataset) -> Any:
        def loss(free: Array) -> Array:
            return -likelihood.total(space.constrain(jnp, free, fixed), data)

        return value_and_gradient(likelihood, loss)(element(free, i))

    return map_block(lambda i: at(i, *args), count, _AT_ONCE)


def losses_and_slopes(group: Group, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At points with any axes between the datasets' and the last. A loss that is NaN comes back as +inf."""
    program, size = group.program, group.space.free_size
    if size <= _MOST_WITH_HESSIANS:
        points = group.solve(free, 0)
        return np.where(np.isnan(points["loss"]), np.inf, points["loss"]), points["slope"]
    if program not in _PROGRAMS:
        _PROGRAMS[program] = Once(functools.partial(_first_order, group.space, program.reading.likelihood))
    listed, padded = free.reshape(len(group), -1, size), np.zeros((_AT_ONCE, size))
    loss, slope = np.empty(listed.shape[:-1]), np.empty(listed.shape)
    for i, place in enumerate(group.places):
        data = program.dataset(group.block, place)
        for first in range(0, listed.shape[1], _AT_ONCE):
            some = i, slice(first, first + _AT_ONCE)
            count = len(listed[some])
            padded[:count] = listed[some]
            answers = _PROGRAMS[program](count, padded, group.fixed[i], data)
            loss[some], slope[some] = (np.asarray(answer)[:count] for answer in answers)
    loss, slope = np.where(np.isnan(loss), np.inf, loss), np.where(group.held[:, None], 0.0, slope)
    return loss.reshape(free.shape[:-1]), slope.reshape(free.shape)


def losses(group: Group, free: np.ndarray) -> np.ndarray:
    few = group.space.free_size <= _MOST_WITH_HESSIANS
    return group.losses(free) if few else losses_and_slopes(group, free)[0]


def along_axes(free: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """By dataset and coordinate, each point with that coordinate alone moved by its offset."""
    return free[:, None] + offsets[:, None] * np.eye(free.shape[-1])
