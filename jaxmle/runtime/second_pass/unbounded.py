"""Evidence that a likelihood grows without limit, for one dataset."""

from __future__ import annotations

import numpy as np

from jaxmle.runtime.group import Group

_NOISY = 1e-2
_EVEN = np.linspace(0.85, 0.0, 8)  # the share of the journey that is still to go
_DECADES = 10.0 ** -np.arange(2.0, 13, 1.5)


def has_broken_down(group: Group, points: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Whether the search went on until floating point gave out."""
    free, curvature = points["free"], np.abs(np.diagonal(points["curvature"], 0, -2, -1))
    extreme = np.where(group.space.logarithmic, np.abs(free - group.start) > 25, np.abs(free) > 1e30)
    sharp = (curvature * (1e-13 * free) ** 2 > 1) | (curvature > 1e60)
    return ((extreme | sharp) & ~group.held).any(-1) | (noise > _NOISY)


def unbounded_coordinates(group: Group, point: np.ndarray) -> np.ndarray:
    """The coordinates whose profile still climbs undiminished where floating point gives out.

    A logarithm must gain as much on each equal stretch of its journey. Any other coordinate may instead
    gain as much on each decade that it closes on a pole.
    """
    end, size = point["free"], group.space.free_size
    journey, climbs = end - group.start[0], np.zeros(size, bool)
    for coordinate in np.flatnonzero(journey):
        alone = np.arange(size) == coordinate
        for remaining in (_EVEN, _DECADES):
            # The other coordinates set out both from the end and from level with this one.
            setting_out = end - remaining[:, None, None] * np.stack([journey * alone, journey])
            profile = group.solve(setting_out[None], 40, held=alone)[0]
            profile = profile[np.arange(len(profile)), np.nan_to_num(profile["loss"], nan=np.inf).argmin(-1)]
            noise = group[np.zeros(len(profile), int)].holding(alone & (remaining is _DECADES)).noise(profile)
            clean = np.logical_and.accumulate((noise < _NOISY) & np.isfinite(profile["loss"]))
            gains = -np.diff(profile["loss"][clean])[-3:]
            climbs[coordinate] |= len(gains) == 3 and gains.min() > 0.05 and gains[-1] > 0.6 * gains[0]
    return climbs
