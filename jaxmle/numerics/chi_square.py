"""The upper tail of a weighted sum of χ²₁ variables."""

from __future__ import annotations

import numpy as np

_NODES = np.linspace(0, 6, 121)


def weighted_chi_square_tail(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """P(Σ wⱼ Zⱼ² ≥ x), for weights on the last axis that are not negative.

    The moment generating function is inverted along a hyperbola through the saddlepoint, where the
    trapezoid rule converges geometrically and small tails keep their relative accuracy (Rice 1980).
    """
    with np.errstate(all="ignore"):
        largest = weights.max(-1, keepdims=True)
        weights, scaled = weights / largest, np.clip(np.asarray(x)[..., None] / largest, 1e-30, 1e6)
        upper = scaled > weights.sum(-1, keepdims=True)
        # The exponent K(s) − sx − log|s| is convex on each side of 0. The side chosen gives the smaller tail.
        low = np.where(upper, 0, -(weights.shape[-1] / 2 + 1) / scaled)
        high = np.where(upper, 0.5, -1 / scaled)
        for _ in range(40):
            saddle = (low + high) / 2
            rising = (weights / (1 - 2 * weights * saddle)).sum(-1, keepdims=True) > scaled + 1 / saddle
            low, high = np.where(rising, low, saddle), np.where(rising, saddle, high)
        bend = 2 * ((weights / (1 - 2 * weights * saddle)) ** 2).sum(-1, keepdims=True) + 1 / saddle**2
        s = saddle + (1j * np.sinh(_NODES) + (np.cosh(_NODES) - 1) / 2) / np.sqrt(bend)
        exponent = (
            -s * scaled - sum(np.log(1 - 2 * w[..., None] * s) for w in np.moveaxis(weights, -1, 0)) / 2
        )
        integrand = np.exp(exponent) / s * (1j * np.cosh(_NODES) + np.sinh(_NODES) / 2) / np.sqrt(bend)
        tail = np.trapezoid(integrand.imag, _NODES) / np.pi + ~upper[..., 0]
        return np.where(x <= 0, 1.0, np.clip(tail, 0, 1))
