"""Figures of a profile deviance."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np


class Surface(NamedTuple):
    names: Sequence[str]
    values: Sequence[np.ndarray]
    deviance: np.ndarray
    estimate: np.ndarray
    cutoffs: Mapping[float, float]  # from each confidence level to the deviance at its edge


def _axes(ax: Any, x: str, y: str) -> Any:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1]
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    return ax


def _percent(level: float) -> str:
    return f"{100 * level:g}%"


def profile_curve(surface: Surface, ax: Any = None) -> Any:
    names, values, deviance, estimate, cutoffs = surface
    ax, order = _axes(ax, names[0], "profile deviance"), np.argsort(values[0])
    ax.plot(values[0][order], np.ma.masked_invalid(deviance[order]))
    if 0 < 100 * values[0].min() < values[0].max():
        ax.set_xscale("log")
    for level, cutoff in cutoffs.items():
        if np.isfinite(cutoff):
            ax.axhline(cutoff, color="grey", linestyle="--", linewidth=1)
            ax.text(
                0.5, cutoff, _percent(level), transform=ax.get_yaxis_transform(), ha="center", va="bottom"
            )
    ax.plot(np.ma.masked_invalid(estimate), [0], "k+")
    return ax.figure


def profile_contours(surface: Surface, ax: Any = None) -> Any:
    names, values, deviance, estimate, cutoffs = surface
    ax = _axes(ax, *names)
    lines = ax.contour(*values, np.ma.masked_invalid(deviance.T), levels=list(cutoffs.values()), colors="C0")
    ax.clabel(lines, fmt={cutoff: _percent(level) for level, cutoff in cutoffs.items()})
    ax.plot(*np.ma.masked_invalid(estimate)[:, None], "k+")
    return ax.figure
