"""A damped Newton loop on autodiff Hessians. The tolerance is on the Newton decrement."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from benchmarks.contenders.jax_peer import MAX_STEPS, build_with, invert

FIRST_DAMPING = 0.1
DAMPING_FACTOR = 10.0
LONGEST_STEP = 1.0  # in any free parameter: saves passes, and keeps Student's df from running away


class Point(NamedTuple):
    free: jax.Array
    value: jax.Array
    gradient: jax.Array
    hessian: jax.Array


def evaluate(loss, free):
    """Value, gradient and Hessian from one forward-over-reverse pass."""

    def gradient_and_rest(free):
        value, gradient = jax.value_and_grad(loss)(free)
        return gradient, (value, gradient)

    hessian, (value, gradient) = jax.jacfwd(gradient_and_rest, has_aux=True)(free)
    return Point(free, value, gradient, hessian)


def descent_step(point, damping):
    """The damped step, with the damping raised until the matrix is positive definite."""

    def attempt(damping):
        return invert(point.hessian + damping * jnp.eye(point.free.size)) @ point.gradient, damping

    return jax.lax.while_loop(
        lambda tried: jnp.isnan(tried[0]).any() & (tried[1] < 1e12),
        lambda tried: attempt(3 * tried[1]),
        attempt(damping),
    )


def minimize(loss, start, tolerance, n):
    def unfinished(carry):
        point, _, steps = carry
        decrement = n * point.gradient @ invert(point.hessian) @ point.gradient
        return ~(decrement < tolerance) & (steps < MAX_STEPS)

    def iterate(carry):
        point, damping, steps = carry
        step, damping = descent_step(point, damping)
        trial = evaluate(loss, point.free - step * jnp.minimum(1.0, LONGEST_STEP / jnp.abs(step).max()))
        better = trial.value < point.value
        point = jax.tree.map(partial(jnp.where, better), trial, point)
        return point, jnp.where(better, damping / DAMPING_FACTOR, damping * DAMPING_FACTOR), steps + 1

    point, *_ = jax.lax.while_loop(unfinished, iterate, (evaluate(loss, start), FIRST_DAMPING, 0))
    return point.free, point.hessian


build = partial(build_with, minimize)
