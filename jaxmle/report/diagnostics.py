"""Figures that set a fitted distribution against its data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

_DATA, _GUIDE = "#4477aa", "#555555"
_CURVES = ("#cc3311", "#009988", "#ee7733", "#332288", "#aa3377")
_MOST_VECTOR_POINTS = 2_000


def new_axes(count: int = 1) -> list[Any]:
    import matplotlib.pyplot as plt

    size = (6.0, 4.0) if count == 1 else (4.0 * count, 3.6)
    return list(plt.subplots(1, count, figsize=size, layout="constrained", squeeze=False)[1][0])


def _label(ax: Any, title: str, x: str, y: str) -> None:
    ax.set_title(title, loc="left", parse_math=False)
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)


def _points(ax: Any, x: np.ndarray, y: np.ndarray) -> None:
    ax.plot(x, y, "o", color=_DATA, markersize=3, alpha=0.6, mew=0, rasterized=len(x) > _MOST_VECTOR_POINTS)


def draw_density(
    ax: Any,
    values: np.ndarray,
    edges: np.ndarray,
    grid: np.ndarray,
    curves: Mapping[str, np.ndarray],
    name: str,
) -> None:
    """A histogram under the curves, which are probabilities where the grid has a point for each bin."""
    heights = np.histogram(values, edges)[0] / (len(values) * np.diff(edges))
    handles = [ax.stairs(heights, edges, fill=True, color=_DATA, alpha=0.35)]
    masses = len(grid) == len(heights)
    for i, curve in enumerate(curves.values()):
        style = {"marker": "o", "markersize": 4, "linewidth": 0.8} if masses else {"linewidth": 1.8}
        handles += ax.plot(grid, curve, color=_CURVES[i % len(_CURVES)], **style)
    peak = max(np.max(curve, initial=0, where=np.isfinite(curve)) for curve in curves.values())
    ax.set_ylim(
        0, 1.25 * np.clip(peak, heights.max(), 2.5 * heights.max())
    )  # a pole must not flatten the rest
    if masses:
        ax.xaxis.get_major_locator().set_params(integer=True)
    outside = np.count_nonzero((values < edges[0]) | (values > edges[-1]))
    data = f"data ({outside:,} outside the plot)" if outside else "data"
    for text in ax.legend(handles, [data, *curves], frameon=False, loc="upper right").get_texts():
        text.set_parse_math(False)
    _label(ax, "Density", name, "probability" if masses else "density")


def draw_qq(ax: Any, expected: np.ndarray, observed: np.ndarray, band: np.ndarray, name: str) -> None:
    ax.fill_between(expected, *band, color=_GUIDE, alpha=0.15, linewidth=0, label="95% band, point by point")
    ax.plot(expected, expected, color=_GUIDE, linewidth=1)
    _points(ax, expected, observed)
    ax.legend(frameon=False, loc="upper left")
    _label(ax, "Q-Q", "expected quantile", name)


def draw_residuals(ax: Any, against: np.ndarray, residuals: np.ndarray, name: str) -> None:
    for level, style in [(0, "-"), (-1.96, ":"), (1.96, ":")]:
        ax.axhline(level, color=_GUIDE, linewidth=1, linestyle=style)
    _points(ax, against, residuals)
    if against.dtype.kind == "f":
        ax.locator_params("x", nbins=5)
    _label(ax, "Quantile residuals", name, "quantile residual")
