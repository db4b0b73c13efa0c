"""optimistix's BFGS, then an autodiff Hessian. The tolerance is on the step and the loss's change."""

from functools import partial

import jax
import optimistix

from benchmarks.contenders.jax_peer import MAX_STEPS, build_with


def minimize(loss, start, tolerance, n):
    solver = optimistix.BFGS(rtol=tolerance, atol=tolerance)
    solution = optimistix.minimise(
        lambda free, _: loss(free), solver, start, max_steps=MAX_STEPS, throw=False
    )
    return solution.value, jax.hessian(loss)(solution.value)


build = partial(build_with, minimize)
