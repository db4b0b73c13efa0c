"""Derivatives through the estimate, each row's influence, and the delta method."""

import inference_models as models
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from inference_models import N, Z, quietly
from jax.scipy import stats

import jaxmle as jm

X = np.random.default_rng(0).gamma(2.5, size=20)


def sd_of(x, **options):
    return jm.estimate(models.normal, x, **options)["sd"]


@pytest.mark.quick
def test_gradient_and_hessian_in_the_data():
    np.testing.assert_allclose(jax.jit(jax.grad(sd_of))(X), jax.grad(jnp.std)(X), atol=1e-10)
    np.testing.assert_allclose(jax.jit(jax.hessian(sd_of))(X), jax.hessian(jnp.std)(X), atol=1e-10)


def test_under_vmap_a_failure_is_nan_and_touches_no_other():
    xs = np.stack([X, np.ones(20), np.r_[np.nan, X[1:]], 1e6 * X])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(sd_of)))(xs)
    np.testing.assert_allclose(values, [X.std(), np.nan, np.nan, 1e6 * X.std()], rtol=1e-9)
    np.testing.assert_array_equal(np.isnan(slopes).all(1), [False, True, True, False])


def test_derivatives_in_fixed_values_and_none_in_starts():
    def sd(mean, start):
        return sd_of(X, fixed={"mean": mean}, start={"sd": start})

    expected = jax.grad(lambda mean: jnp.sqrt(jnp.mean((X - mean) ** 2)))(1.0)
    np.testing.assert_allclose(jax.jit(jax.grad(sd, (0, 1)))(1.0, 3.0), [expected, 0], atol=1e-10)


def test_derivatives_in_a_value_that_the_model_closes_over():
    data = models.count_data()

    def ridge(penalty):
        def log_prob(p, row):
            return stats.norm.logpdf(row["y"], row["X"] @ p["beta"]) - penalty * p["beta"] @ p["beta"] / 2

        return jm.estimate(jm.Model(log_prob, params={"beta": np.zeros(3)}), data)["beta"][0]

    def closed_form(penalty):
        return jnp.linalg.solve(data["X"].T @ data["X"] + N * penalty * np.eye(3), data["X"].T @ data["y"])[0]

    for transform in (jax.grad, lambda f: jax.jit(jax.vmap(jax.hessian(f)))):
        at = 0.3 if transform is jax.grad else np.array([0.1, 2.0])
        np.testing.assert_allclose(transform(ridge)(at), transform(closed_form)(at), rtol=1e-8)


def test_influence_is_the_derivative_in_the_weights():
    slopes = jax.jit(jax.jacrev(lambda w: jm.estimate(models.gamma, X, weights=w)))(np.ones(20))
    influence = jm.fit(models.gamma, X).influence()
    nudged = [jm.fit(models.gamma, X, weights=1 + h * np.eye(20)[3]).params for h in (-1e-4, 1e-4)]
    for name in ("shape", "rate"):
        np.testing.assert_allclose(slopes[name], influence[name], rtol=1e-6)
        assert influence[name][3] == pytest.approx((nudged[1][name] - nudged[0][name]) / 2e-4, rel=1e-5)
    both = jm.influence(jm.fit_batch(models.gamma, np.stack([np.ones(20), X])))["shape"]
    np.testing.assert_allclose(both, [np.full(20, np.nan), influence["shape"]])


def test_a_row_of_weight_zero_may_hold_anything_and_has_a_true_derivative():
    x, weights = np.r_[np.nan, X[1:]], np.r_[0, 0, np.ones(18)]
    in_data, in_weights = jax.jit(
        jax.grad(lambda x, w: jm.estimate(models.normal, x, weights=w)["mean"], (0, 1))
    )(x, weights)
    np.testing.assert_allclose(in_data, weights / 18, atol=1e-12)
    np.testing.assert_allclose(in_weights, np.r_[0, X[1:] - X[2:].mean()] / 18, atol=1e-12)


def test_frames_and_constrained_parameters():
    model = jm.Model(lambda p, row: jnp.log(p["p"][row["k"]]), params={"p": jm.simplex(np.full(3, 1 / 3))})
    frame = pd.DataFrame({"k": [0, 1, 2], "label": list("abc")})
    slopes = jax.jit(jax.jacfwd(lambda w: jm.estimate(model, frame, weights=w)["p"]))(np.array([2.0, 3, 5]))
    np.testing.assert_allclose(slopes, (np.eye(3) - np.array([[0.2], [0.3], [0.5]])) / 10, atol=1e-10)


def test_separation_gives_nan():
    data = models.logit_data()
    np.testing.assert_allclose(
        jm.estimate(models.logit, data)["beta"], jm.fit(models.logit, data).params["beta"], rtol=1e-9
    )
    assert np.isnan(jm.estimate(models.logit, data | {"y": 1.0 * (data["X"][:, 1] > 0)})["beta"]).all()


def test_misuse_is_named_under_jit_too():
    for options, message in [
        ({"fixed": {"maen": 1.0}}, "Did you mean"),
        ({"weights": np.ones(3)}, "one for each row"),
    ]:
        with pytest.raises(ValueError, match=message):
            jax.jit(lambda x, options: sd_of(x, **options))(X, options)


@pytest.mark.quick
def test_delta_matches_the_closed_form():
    fit = jm.fit(models.normal, X)
    ratio = jm.delta(fit, lambda p: p["sd"] / p["mean"])
    cv = X.std() / X.mean()
    se = cv * np.sqrt((0.5 + cv**2) / 20)
    assert (ratio.value, ratio.se, *ratio.confint()) == pytest.approx((cv, se, cv - Z * se, cv + Z * se))
    assert f"{se:.6g}" in str(ratio)


def test_delta_of_arrays_and_dicts_on_a_batch():
    fits, z = jm.fit_batch(models.normal, np.stack([X, 2 * X, np.ones(20)])), np.array([-1.0, 0, 2])
    result = jm.delta(fits, lambda p: {"quantiles": p["mean"] + z * p["sd"], "both": [p["mean"], p["sd"]][0]})
    expected = np.outer([1, 2, np.nan], X.std() * np.sqrt((1 + z**2 / 2) / 20))
    np.testing.assert_allclose(result.se["quantiles"], expected)
    np.testing.assert_allclose(jm.delta(fits[0], lambda p: [p["mean"], p["sd"]]).cov, fits[0].cov)


def test_delta_has_an_error_only_where_its_parameters_do():
    fit = quietly(jm.fit, models.student, np.linspace(-1, 1, N))
    assert jm.delta(fit, lambda p: 2 * p["loc"]).se == pytest.approx(2 * fit.se["loc"])
    assert np.isnan(jm.delta(fit, lambda p: p["loc"] + 1 / p["df"]).se)
    with pytest.raises(TypeError, match="calls NumPy"):
        jm.delta(fit, lambda p: np.log(p["scale"]))
