"""The shape of the loss along each coordinate, from its values alone."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jaxmle.runtime.group import Group

_FINE = 4.0 ** np.arange(-26, 0)
_RUNGS = np.concatenate([_FINE, 4.0 ** np.arange(21)])  # times a coordinate's size
_LOG_RUNGS = np.concatenate([_FINE, 1 + 2.0 * np.arange(21)])
_NOTICEABLE = 1e-4  # a rise in the loss


def ladder(group: Group, free: np.ndarray) -> np.ndarray:
    """Offsets that span every plausible scale, by dataset, coordinate, side and rung."""
    size = np.maximum(np.maximum(np.abs(free), np.abs(group.start)), 1)[..., None]
    rungs = np.where(group.space.logarithmic[:, None], _LOG_RUNGS, size * _RUNGS) * ~group.held[..., None]
    return np.stack([-rungs, rungs], -2)


def along_axes(free: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return free[:, None, None, None, :] + offsets[..., None] * np.eye(free.shape[-1])[:, None, None, :]


class Axes(NamedTuple):
    """For each dataset and coordinate, what the loss does on leaving a point."""

    flat: np.ndarray  # it never rises
    open_side: np.ndarray  # -1 or 1 where it rises on the other side only, else 0
    rough: np.ndarray  # it rises on both sides, but not like a parabola
    walled: np.ndarray  # it becomes infinite or jumps before it has risen noticeably
    reach: np.ndarray  # about a conditional standard error, on the roomier side
    lowest: np.ndarray  # the best point seen, for each dataset
    gain: np.ndarray  # how much better that is
    singular: np.ndarray  # the likelihood is infinite close by

    def of(self, i: int) -> Axes:
        return Axes(*(field[i] for field in self))


def scan_axes(group: Group, points: np.ndarray, noise: np.ndarray) -> Axes:
    free, offsets = points["free"], ladder(group, points["free"])
    trials = along_axes(free, offsets)
    rise = group.losses(trials) - points["loss"][:, None, None, None]
    singular = np.isneginf(rise[..., : len(_FINE)]).any((-2, -1))
    rise = np.where(np.isneginf(rise), np.inf, rise)

    def first(holds: np.ndarray) -> np.ndarray:
        return np.where(holds.any(-1), holds.argmax(-1), len(_RUNGS))

    def at(values: np.ndarray, rung: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, np.clip(rung, 0, len(_RUNGS) - 1)[..., None], -1)[..., 0]

    noticeable = np.maximum(_NOTICEABLE, 1e3 * noise)[:, None, None]
    rung = first(rise > noticeable[..., None])
    # Far enough out any formula overflows, which is no sign that the loss rises.
    level = np.abs(at(rise, rung - 1)) < 1e-7
    rises = (rung < len(_RUNGS)) & ~(level & (rung > len(_FINE) + 4) & np.isinf(at(rise, rung)))
    bend = rise.sum(-2)  # the slope cancels
    nearest = first(np.abs(bend) > noticeable)
    growth = [at(bend, nearest - k) / at(bend, nearest - k - 1) for k in (0, 1)]
    steps = [at(offsets[:, :, 1], nearest - k) / at(offsets[:, :, 1], nearest - k - 1) for k in (0, 1)]
    # A parabola grows with the square of the step, and a flatter smooth maximum with a higher power.
    smooth = [(g > 0.75 * step**2) & (g < 1.25 * step**4) for g, step in zip(growth, steps, strict=True)]
    parabolic = (smooth[0] | smooth[1]) & (np.abs(at(bend, nearest - 2)) > 3 * noise[:, None])

    reach = at(np.abs(offsets), first(rise > 0.5) - 1).max(-1)
    # Where nothing slopes, a wall on one side is overflow on a ray: a maximum would press against an edge.
    blocked = level & np.isinf(at(rise, rung))
    at_rest = (np.abs(points["slope"]) * reach < 1e-6).all(-1)[:, None, None]
    rises &= ~(blocked & at_rest & ~blocked[..., ::-1])
    # Kinks in a row can pass for a rough parabola. Without curvature, only a true one counts.
    exact = np.all([np.abs(g / step**2 - 1) < 0.02 for g, step in zip(growth, steps, strict=True)], 0)
    parabolic &= exact | (np.diagonal(points["curvature"], 0, -2, -1) != 0)
    parabolic &= np.isfinite(at(bend, nearest))
    listed = rise.reshape(len(free), -1)
    return Axes(
        flat=~rises.any(-1) & ~group.held,
        open_side=rises[..., 0].astype(int) - rises[..., 1],
        rough=rises.all(-1) & ~parabolic,
        walled=rises.all(-1) & ~(growth[0] < 1e3) & (at(bend, nearest - 1) != 0)
        | np.isinf(at(bend, nearest)),
        reach=np.minimum(reach, np.abs(offsets[:, :, 1, len(_FINE)]) * np.where(rises.all(-1), np.inf, 1)),
        lowest=trials.reshape(*listed.shape, -1)[np.arange(len(free)), listed.argmin(-1)],
        gain=-listed.min(-1),
        singular=singular,
    )
