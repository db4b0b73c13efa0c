"""A search without derivatives, for kinks and edges of the support. Whole groups move at once.

It is an exponential natural evolution strategy (Glasmachers and others, 2010). It learns its own scaling,
needs only the order of the values, and uses the same random draws for every dataset.
"""

from __future__ import annotations

import numpy as np

from jaxmle.runtime.group import Group


def search(group: Group, points: np.ndarray, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best point found for each dataset, and whether the search closed in on it."""
    size = group.space.free_size
    population = 10 + 6 * size
    utility = np.maximum(np.log(population / 2 + 1) - np.log(np.arange(1, population + 1)), 0)
    utility /= utility.sum()
    rate = min(0.9, 3 / (utility @ utility) / (size + 2) ** 2)
    generator, identity = np.random.default_rng(0), np.eye(size)

    best, lowest = points["free"].copy(), points["loss"].copy()
    mean, spread = best.copy(), np.nan_to_num(reach * ~group.held)[:, None, :] * identity
    active = np.arange(len(group))
    for _ in range(int(400 * np.sqrt(size) / rate)):
        draws = generator.standard_normal((population, size))
        draws = draws[
            np.argsort((draws**2).sum(-1))
        ]  # so that among equals, such as outsiders, the nearer wins
        trials = mean[active, None] + draws @ spread[active].mT
        losses = group[active].losses(trials)
        losses[np.isneginf(losses)] = np.inf
        order = np.argsort(losses, -1, kind="stable")
        losses = np.take_along_axis(losses, order, -1)
        improved = losses[:, 0] < lowest[active]
        best[active[improved]], lowest[active[improved]] = (
            trials[improved, order[improved, 0]],
            losses[improved, 0],
        )

        ranked = draws[order] * ~group.held[active, None]
        mean[active] += (spread[active] @ (utility @ ranked)[..., None])[..., 0]
        stretch = rate / 2 * ((ranked.mT * utility) @ ranked - identity)
        spread[active] = spread[active] @ (identity + stretch + stretch @ stretch / 2)

        # A search that has strayed from the best point, or out of the support, goes back to it.
        level = losses[:, population // 4] - losses[:, 0] <= 1e-12 + 1e-15 * np.abs(losses[:, 0])
        astray = np.isinf(losses[:, 0]) | (level & (losses[:, 0] > lowest[active] + 1e-7))
        mean[active[astray]] = best[active[astray]]
        spread[active[astray]] /= 2
        active = active[astray | ~level]
        if not len(active):
            break
    return best, ~np.isin(np.arange(len(group)), active)
