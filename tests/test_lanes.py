"""Small fits run side by side, and no lane feels another."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from likelihoods import NORMAL, STUDENT
from numpy.testing import assert_allclose, assert_array_equal

import jaxmle as jm
from jaxmle import Status
from jaxmle.compiler.lanes import LANES, for_all_lanes, in_lanes
from jaxmle.compiler.machine import compile_for_device, on_cpu
from jaxmle.runtime import side_by_side
from jaxmle.runtime.submission import submit

pytestmark = pytest.mark.skipif(not on_cpu(), reason="lanes are a CPU's layout")


@pytest.mark.quick
def test_lanes_with_loops_of_their_own_agree_with_vmap():
    def function(x, swap):
        def turn(carry):
            count, y = carry
            y = lax.while_loop(lambda y: y.sum() > 2, lambda y: y / 2, y * x[0])
            return count + 1, lax.cond(count % 2 == 0, jnp.exp, jnp.cos, swap(y) - x[1])

        count, y = lax.while_loop(lambda carry: carry[0] < x[2], turn, (0, x[:2]))
        return jnp.append(y, count)

    def laned(x):
        return function(x, lambda y: for_all_lanes(lambda active, a, b: [b, a * active], y, 2))

    x = np.random.default_rng(0).uniform(0, 6, (LANES, 3))
    found = compile_for_device(lambda packed: in_lanes(laned, jnp.ones(LANES), packed))(x.T.ravel())
    assert_allclose(found.reshape(3, LANES).T, jax.vmap(lambda x: function(x, jnp.flip))(x), rtol=1e-12)


@pytest.mark.quick
def test_a_fit_has_the_same_digits_among_any_neighbours():
    x = np.random.default_rng(1).normal(size=(5000, 30))
    x[::97] *= 1e15  # so slow that they are set aside
    x[5, 0] = np.nan
    assert submit(NORMAL, x, batched=True).program.in_lanes
    fits, some = jm.fit_batch(NORMAL, x), [97, 4999, 64, 5, 0, 63]
    assert_allclose(fits.flat.params[:, 1], x.std(1), rtol=1e-9)
    for field in ("status", "params", "se", "loglik"):
        assert_array_equal(
            getattr(jm.fit_batch(NORMAL, x[some]).flat, field), getattr(fits.flat, field)[some]
        )


def test_side_by_side_agrees_with_one_after_another(monkeypatch):
    rng = np.random.default_rng(2)
    x, options = rng.standard_t(8, (150, 101)), {"weights": rng.integers(3, size=(150, 101))}
    models = [jm.Model(STUDENT.log_prob, params=STUDENT.params) for _ in range(2)]
    together = jm.fit_batch(models[0], x, **options)
    monkeypatch.setattr(side_by_side, "MOST_PARAMS", 0)
    apart = jm.fit_batch(models[1], x, **options)
    assert [submit(m, x, batched=True, **options).program.in_lanes for m in models] == [True, False]
    assert set(apart.status) == {Status.CONVERGED, Status.DIVERGED}
    assert_array_equal(together.status, apart.status)
    assert_allclose(together.loglik, apart.loglik, atol=1e-7)
    assert_allclose(together.flat.params, apart.flat.params, rtol=1e-5, atol=1e-7)
