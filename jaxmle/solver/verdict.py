"""When Newton's method stops, and whether its end point is certainly a regular maximum.

Distances are in standard errors: the decrement gᵀH⁻¹g is the squared distance to the maximum. It also
vanishes along a ray to infinity, and means nothing if the Hessian is wrong. So a last evaluation, a little
way off, must show the score changing as the Hessian says.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.compiler.objective import Expansion
from jaxmle.numerics.linalg import diagonal, matvec
from jaxmle.solver.newton import NewtonState

DECREMENT_TOLERANCE = 1e-12
PROBE_DISTANCE = 1e-4  # other distances suit a sharply bent or a noisy likelihood
PROBE_TOLERANCE = 2e-3
# Inverting the Hessian loses this factor in precision. Worse cases are redone in a better basis.
LARGEST_VARIANCE_INFLATION = 1e8


def tail_threshold(xp: Any, rows: Any) -> Any:
    """See `Verdict.tail`. Rounding error grows with the rows, so a longer dataset must leave a ray sooner."""
    return xp.minimum(1e-5 * rows, 1.0)


def _probe_direction(curvature: Array, inverse: Array) -> Array:
    """About one standard error long, with a share of the stiff directions and of the soft ones."""
    size = curvature.shape[0]
    mix = (1 + np.arange(size) * 0.618034 % 1) * (-1.0) ** (
        np.arange(size) // 2
    )  # in no pattern of a model's
    pull = mix / jnp.sqrt(diagonal(inverse))
    soft, stiff = matvec(inverse, pull), mix / jnp.sqrt(diagonal(curvature))
    return soft / jnp.sqrt((soft * pull).sum()) + stiff / np.linalg.norm(mix)


class Verdict(NamedTuple):
    """Follows `newton` to its end point and tests it."""

    best: NewtonState
    held: Array
    steps_left: Any
    tail: Any  # stop early where the decrement is below this and falls only linearly, as on a ray
    probe_distance: Any
    trusts_score: Any  # false where a derivative rule of the user's could disagree with the values
    slow_steps: Any = 0
    decrement: Any = jnp.inf  # at the last accepted point
    probing: Any = False
    certified: Any = False
    done: Any = False

    def observe(
        self, trial: Array, loss: Expansion, state: NewtonState, proposal: Array
    ) -> tuple[Verdict, Array]:
        best = jax.tree.map(lambda old, new: jnp.where(self.probing, old, new), self.best, state)
        inverse, decrement = best.step.inverse, 2 * best.step.gain

        moved = trial - best.point
        expected = matvec(best.curvature, moved)
        surprise = loss.gradient - best.slope - expected
        mismatch = (surprise * matvec(inverse, surprise)).sum()
        agrees = jnp.isfinite(loss.value) & (mismatch <= PROBE_TOLERANCE**2 * (moved * expected).sum())
        rise = (moved * (best.slope + expected / 2)).sum()
        agrees &= self.trusts_score | (jnp.abs(loss.value - best.loss - rise) <= 5 * PROBE_TOLERANCE * rise)
        resolved = ((moved != 0) | self.held).all()

        slow = (decrement < self.tail) & (decrement > 0.1 * self.decrement)
        slow_steps = jnp.where(best.accepted, jnp.where(slow, self.slow_steps + 1, 0), self.slow_steps)
        arrived = ~(decrement > jnp.maximum(DECREMENT_TOLERANCE, (self.probe_distance / 100) ** 2))
        inflation = (diagonal(inverse) * diagonal(best.curvature)).max()
        usable = best.accepted | jnp.isfinite(self.decrement)
        probe = arrived & usable & best.step.undamped & (inflation < LARGEST_VARIANCE_INFLATION)
        stop = arrived | ~usable | (self.steps_left <= 0) | (slow_steps >= 2)

        offset = jnp.where(self.held, 0.0, self.probe_distance * _probe_direction(best.curvature, inverse))
        verdict = self._replace(
            best=best,
            steps_left=self.steps_left - 1,
            slow_steps=slow_steps,
            decrement=jnp.where(best.accepted, decrement, self.decrement),
            probing=probe,
            certified=self.probing & agrees & resolved,
            done=self.probing | (stop & ~probe),
        )
        return verdict, jnp.where(probe, best.point + offset, proposal)
