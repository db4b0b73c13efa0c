"""optax's L-BFGS, then an autodiff Hessian. The tolerance is on the gradient's norm."""

from functools import partial

import jax
import jax.numpy as jnp
import optax

from benchmarks.contenders.jax_peer import MAX_STEPS, build_with


def minimize(loss, start, tolerance, n):
    optimizer = optax.lbfgs()

    def unfinished(carry):
        *_, gradient, steps = carry
        return (jnp.linalg.norm(gradient) > tolerance) & (steps < MAX_STEPS)

    def step(carry):
        free, state, value, gradient, steps = carry
        updates, state = optimizer.update(gradient, state, free, value=value, grad=gradient, value_fn=loss)
        # Under vmap, optax.value_and_grad_from_state would evaluate the loss again.
        value, gradient = optax.tree.get(state, "value"), optax.tree.get(state, "grad")
        return free + updates, state, value, gradient, steps + 1

    carry = (start, optimizer.init(start), *jax.value_and_grad(loss)(start), 0)
    free, *_ = jax.lax.while_loop(unfinished, step, carry)
    return free, jax.hessian(loss)(free)


build = partial(build_with, minimize)
