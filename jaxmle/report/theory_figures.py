"""Figures of the mean log-likelihood ratio closing on its limit."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxmle.report.study_figures import THEORY, arranged, by_size, label, logarithmic

_MOST_PATHS = 50


def paths_figure(paths: np.ndarray, limit: float) -> Figure:
    def panel(axes: Axes) -> None:
        n = paths.shape[1]
        sizes = np.unique(np.geomspace(10 if n > 100 else 1, n, 400).round().astype(int))
        lines = axes.plot(sizes, paths[:_MOST_PATHS, sizes - 1].T, color="C0", alpha=0.5, linewidth=0.8)
        legend = {"Lₙ(θ)": lines[0]}
        if np.isfinite(limit):
            legend["L(θ)"] = axes.axhline(limit, **THEORY)
        axes.set_xscale("log")
        label(axes, "The law of large numbers at one θ", "n", "mean log-likelihood ratio", legend)

    return arranged([[panel]], managed=True)


def supremum_figure(sizes: Sequence[int], suprema: np.ndarray) -> Figure:
    def panel(axes: Axes) -> None:
        middle = np.median(suprema, 1)
        legend = {"a replication": axes.plot(sizes, suprema, ".", color="C0", alpha=0.3)[0]}
        (legend["median"],) = axes.plot(sizes, middle, color="C0")
        (legend["1/√n"],) = axes.plot(sizes, middle[0] * np.sqrt(sizes[0] / np.array(sizes)), **THEORY)
        by_size(axes, sizes)
        logarithmic(axes)
        label(axes, "Uniform convergence over the box", "n", "sup |Lₙ − L|", legend)

    return arranged([[panel]], managed=True)
