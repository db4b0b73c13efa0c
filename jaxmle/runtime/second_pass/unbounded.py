"""Evidence that a likelihood grows without limit, for one dataset."""

from __future__ import annotations

import numpy as np

from jaxmle.runtime.group import Group
from jaxmle.runtime.second_pass.noise import HOPELESS, NOISY, noise_at

_EVEN = np.linspace(0.85, 0.0, 8)  # the share of the journey that is still to go
_FAR = 12  # for a logarithm
_BEFORE_NOISE = 24  # a logarithm's journey that formulas commonly survive
_DECADES = 10.0 ** -np.arange(2.0, 13, 1.5)


def has_broken_down(group: Group, points: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Whether the search went on until floating point gave out."""
    free, slope = points["free"], np.abs(points["slope"])
    journey, identity = free - group.start, np.eye(free.shape[-1])
    few_ulp = 1e-15 * (free * ~group.held)[:, None] * identity
    offsets = np.stack([few_ulp, -few_ulp, _FAR * np.sign(journey)[:, None] * identity], 1)
    rise = group.losses(free[:, None, None] + offsets) - points["loss"][:, None, None]
    rise, onward = rise[:, :2], rise[:, 2]
    # A long way out, still sloping, and with nothing but more of the same or overflow ahead.
    extreme = (np.abs(journey) > _FAR) & ((onward < 10) | np.isinf(onward))
    extreme = np.where(group.space.logarithmic, extreme, np.abs(free) > 1e30)
    pinned = (rise.min(1) > 0.05 + 10 * noise[:, None]) & np.isfinite(rise).any(1)
    return ((extreme & ~(slope < 0.05)) | pinned | (slope > 1e100)).any(-1) | (noise > HOPELESS)


def unbounded_coordinates(group: Group, point: np.ndarray) -> np.ndarray:
    """The coordinates whose profile still climbs undiminished where floating point gives out.

    A logarithm must gain as much on each equal stretch of its journey. Any other coordinate may instead
    gain as much on each decade that it closes on a pole.
    """
    end, size = point["free"], group.space.free_size
    journey, climbs = end - group.start[0], np.zeros(size, bool)
    for coordinate in np.flatnonzero(journey):
        alone = np.arange(size) == coordinate
        early = min(1, _BEFORE_NOISE / abs(journey[coordinate]))
        for remaining in (_EVEN, _DECADES, 1 - early * (1 - _EVEN))[
            : 2 + group.space.logarithmic[coordinate]
        ]:
            # The other coordinates set out both from the end and from level with this one.
            setting_out = end - remaining[:, None, None] * np.stack([journey * alone, journey])
            profile = group.solve(setting_out[None], 40, held=alone)[0]
            profile = profile[np.arange(len(profile)), np.nan_to_num(profile["loss"], nan=np.inf).argmin(-1)]
            own_axis = ~alone | (remaining is _DECADES)
            noise = noise_at(group[np.zeros(len(profile), int)].holding(own_axis), profile)
            clean = np.logical_and.accumulate((noise < NOISY) & np.isfinite(profile["loss"]))
            gains = -np.diff(profile["loss"][clean])[-3:]
            climbs[coordinate] |= len(gains) == 3 and gains.min() > 0.05 and gains[-1] > 0.6 * gains[0]
    return climbs
