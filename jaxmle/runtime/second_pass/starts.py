"""Other places to start from: inside the support, or away from a plateau or a saddle."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from jaxmle.runtime.group import Group

_RUNS_FROM_FEASIBLE = 8


def _ever_farther(group: Group) -> Iterator[np.ndarray]:
    """Rounds of candidates for one dataset, on the axes and between, over ever more orders of magnitude."""
    start, size, generator = group.start[0], group.space.free_size, np.random.default_rng(0)
    for decades in (0.5, 1, 2, 4, 8, 16):
        lengths = generator.uniform(-1, 1, (400, size))
        chosen = generator.random(lengths.shape) < generator.random((400, 1)) + 1 / (2 * size)
        growth = (
            np.maximum(np.abs(start), 1)
            * 10 ** (decades * lengths)
            * generator.choice([-1, 1], lengths.shape)
        )
        real = np.where(
            generator.random(lengths.shape) < 0.25, start * 10 ** (-decades * np.abs(lengths)), start + growth
        )
        moved = np.where(group.space.logarithmic, start + np.log(10) * decades * lengths, real)
        yield np.where(chosen & ~group.held[0], moved, start)


def candidates_for_support(group: Group) -> np.ndarray:
    return np.concatenate([group.start, *(candidates[:6] for candidates in _ever_farther(group))])


def best_of(points: np.ndarray) -> np.ndarray:
    """The lowest regular maximum on the last axis, or failing that the lowest point."""
    loss = np.where(np.isfinite(points["loss"]), points["loss"], np.inf)
    certified = points["certified"] == 1
    loss = np.where(certified | ~certified.any(-1, keepdims=True), loss, np.inf)
    return np.take_along_axis(points, loss.argmin(-1)[..., None], -1)[..., 0]


def from_feasible_start(group: Group) -> np.ndarray | None:
    """For one dataset with no finite likelihood at its start, where Newton's method gets from others."""
    found = []
    for candidates in _ever_farther(group):
        losses = group.losses(candidates[None])[0]
        order = np.argsort(np.where(np.isfinite(losses), losses, np.inf))[
            : min(_RUNS_FROM_FEASIBLE, np.isfinite(losses).sum())
        ]
        if len(order):
            found.append(group.solve(candidates[order][None])[0])
            if found[-1]["certified"].any() or len(found) == 2:
                break
    return best_of(np.concatenate(found)) if found else None


def scattered(group: Group, centre: np.ndarray, count: int, spread: np.ndarray | None = None) -> np.ndarray:
    """`count` starts around each centre, the later ones farther out. `spread` is for real coordinates."""
    generator = np.random.default_rng(count)
    width = np.linspace(0.3, 2, count)[:, None]
    factor, shift = width * generator.standard_normal((2, count, centre.shape[-1]))
    centre = centre[:, None]
    if spread is None:
        real = np.where(centre == 0, shift / 10, centre * np.exp(factor))
    else:
        real = centre + spread[:, None] * shift
    return np.where(group.held[:, None], centre, np.where(group.space.logarithmic, centre + factor, real))
