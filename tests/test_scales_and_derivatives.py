"""Awkward units, bad starts, and derivatives that autodiff gets wrong: all must end CONVERGED and right."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.scipy import special, stats
from likelihoods import (
    CAUCHY,
    EXPONENTIAL,
    GAMMA,
    LOC_SCALE,
    LOGISTIC,
    LOGNORMAL,
    NORMAL,
    STUDENT,
    design,
    glm,
    verdict,
)
from numpy.testing import assert_allclose

import jaxmle as jm


def converged(model, data, **options):
    fit = verdict(model, data, **options)
    assert fit.converged, fit.message
    return fit


@pytest.mark.quick
@pytest.mark.parametrize(("response", "gap"), [("poisson", 5000), ("poisson", 1e-8), ("exponential", 1e9)])
def test_covariate_in_large_units(response, gap):
    y = np.r_[np.tile([1.0, 3], 25), np.tile([5.0, 7], 25)]
    fit = converged(glm(response, 2), {"X": design(np.repeat([0, gap], 50)), "y": y})
    assert_allclose(fit.params["beta"], [np.log(2), np.log(3) / gap], rtol=1e-9)
    variance = 1 / 100 + 1 / 300 if response == "poisson" else 2 / 50
    assert fit.se["beta"][1] == pytest.approx(np.sqrt(variance) / gap, rel=1e-6)


@pytest.mark.parametrize("response", ["logit", "probit", "poisson"])
@pytest.mark.parametrize("squared", [False, True])
def test_year_and_amount(response, squared):
    g = np.random.default_rng(0)
    year, amount = g.integers(1990, 2021, 206).astype(float), g.normal(1e7, 1e5, 206)
    raw = design(year, year**2 if squared else amount)
    y = g.random(206) < scipy.special.expit((year - 2005) / 10)
    orthogonal, back = np.linalg.qr(raw)
    back = np.linalg.inv(back)
    fit, clean = (converged(glm(response, 3), {"X": X, "y": y}) for X in (raw, orthogonal))
    assert_allclose(fit.params["beta"], back @ clean.params["beta"], rtol=1e-6)
    assert_allclose(fit.cov, back @ clean.cov @ back.T, rtol=1e-5)


@pytest.mark.parametrize(("response", "mean"), [("poisson", 1e5), ("poisson", 1e12), ("exponential", 1e-30)])
def test_log_mean_far_from_zero(response, mean):
    fit = converged(
        glm(response, 1), {"X": np.ones((50, 1)), "y": mean + np.tile([-1, 1], 25) * min(mean / 2, 1)}
    )
    assert fit.params["beta"][0] == pytest.approx(np.log(mean), rel=1e-10)


@pytest.mark.parametrize("unit", [1e-9, 1e9, 1e-40, 1e40])
@pytest.mark.parametrize("model", [CAUCHY, LOGISTIC, NORMAL])
def test_estimates_scale_with_the_data(model, unit):
    x = 3 + np.random.default_rng(1).standard_cauchy(101)
    plain, scaled = converged(model, x), converged(model, x * unit)
    assert_allclose(scaled.flat.params, plain.flat.params * unit, rtol=1e-8)
    assert_allclose(scaled.flat.se, plain.flat.se * unit, rtol=1e-5)


@pytest.mark.parametrize("offset", [1e6, 1e9, 1e12])
def test_small_spread_on_a_large_offset(offset):
    x = offset + np.random.default_rng(2).normal(size=101)
    fit = converged(NORMAL, x)
    assert fit.params["loc"] == pytest.approx(offset + (x - offset).mean(), abs=1e-6, rel=3e-16)
    assert fit.params["scale"] == pytest.approx((x - offset).std(), rel=1e-6)


def _gev(p, x):
    t = (1 + p["shape"] * (x - p["loc"]) / p["scale"]) ** (-1 / p["shape"])
    return (p["shape"] + 1) * jnp.log(t) - t - jnp.log(p["scale"])


def _pareto_tail(p, x):
    return -jnp.log(p["scale"]) - (1 + 1 / p["shape"]) * jnp.log1p(p["shape"] * x / p["scale"])


def _shifted_lognormal(p, x):
    return stats.norm.logpdf(jnp.log(x - p["loc"]), p["mu"], p["scale"]) - jnp.log(x - p["loc"])


@pytest.mark.parametrize(
    ("log_prob", "params", "truth"),
    [
        (_gev, {**LOC_SCALE, "shape": -0.3}, scipy.stats.genextreme(0.3, 1e4, 50)),
        (_gev, {**LOC_SCALE, "shape": 0.2}, scipy.stats.genextreme(-0.2, -300, 2)),
        (_pareto_tail, {"scale": jm.positive(1.0), "shape": -0.5}, scipy.stats.genpareto(-0.2, 0, 700)),
        (_shifted_lognormal, {**LOC_SCALE, "mu": 0.0}, scipy.stats.lognorm(0.5, -80, 10)),
    ],
)
def test_start_outside_the_support(log_prob, params, truth):
    model = jm.Model(log_prob, params=params)
    x = truth.rvs((10, 500), random_state=3)
    assert not np.isfinite(log_prob(model.space.unflatten(model.space.start), jnp.asarray(x[0]))).all()
    fits = jm.fit_batch(model, x)
    assert fits.converged.all()
    assert (fits.loglik >= truth.logpdf(x).sum(1)).all()
    assert (fits.loglik <= truth.logpdf(x).sum(1) + 15).all()


@pytest.mark.parametrize(("naive", "stable"), [("naive logit", "logit"), ("naive probit", "probit")])
@pytest.mark.parametrize("start", [0, 0.03, -1])
def test_non_finite_trials_are_stepped_back_from(naive, stable, start):
    g = np.random.default_rng(4)
    x = g.normal(0, 100, 100)
    data = {"X": design(x), "y": g.random(100) < scipy.special.expit(0.01 * x)}
    fit = converged(glm(naive, 2), data, start={"beta[1]": start})
    assert_allclose(fit.params["beta"], jm.fit(glm(stable, 2), data).params["beta"], rtol=1e-7)


@pytest.mark.parametrize("model", [GAMMA, STUDENT, LOGNORMAL])
def test_repeating_the_data_changes_only_the_errors(model):
    x = np.random.default_rng(5).lognormal(2, 0.7, 101)
    once = converged(model, x)
    for times in (100, 10_000):
        again = jm.fit(model, np.tile(x, times))
        assert again.converged
        assert_allclose(again.flat.params, once.flat.params, rtol=1e-8)
        assert_allclose(again.flat.se * np.sqrt(times), once.flat.se, rtol=1e-5)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.floats(-8, 8), st.floats(-100, 100), st.sampled_from([3, 30, 1000]))
def test_order_and_units_of_the_data_do_not_matter(seed, decades, shift, df):
    g, unit = np.random.default_rng(seed), 10**decades
    x = g.standard_t(df, 101)
    plain, changed = jm.fit_batch(STUDENT, [x, (g.permutation(x) + shift) * unit])
    assert changed.status == plain.status
    assert changed.params["loc"] / unit - shift == pytest.approx(plain.params["loc"], abs=1e-5)
    assert changed.params["scale"] / unit == pytest.approx(plain.params["scale"], rel=1e-5)
    assert 1 / changed.params["df"] == pytest.approx(1 / plain.params["df"], abs=1e-5)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.lists(st.floats(-7, 7), min_size=4, max_size=4))
def test_units_of_the_parameters_do_not_matter(seed, decades):
    g, units = np.random.default_rng(seed), 10 ** np.array(decades)
    X = design(*g.normal(size=(3, 20)))
    y = g.random(20) < scipy.special.expit(X @ [0, 2, -2, 1])
    plain, changed = jm.fit_batch(glm("logit", 4), {"X": [X, X * units], "y": [y, y]})
    assert changed.status == plain.status
    if plain.converged:
        assert_allclose(changed.params["beta"] * units, plain.params["beta"], rtol=1e-6, atol=1e-8)


def _errors_by_mpmath(log_likelihood, point):
    with mpmath.workdps(30):
        orders = np.eye(len(point), dtype=int)
        hessian = [[mpmath.diff(log_likelihood, point, tuple(a + b)) for a in orders] for b in orders]
    return np.sqrt(np.diag(np.linalg.inv(-np.array(hessian, float))))


@pytest.mark.quick
@pytest.mark.parametrize("spread", [0.4, 0.45, 0.1])
def test_beta_at_equal_shapes(spread):
    x = np.linspace(0.5 - spread, 0.5 + spread, 40)
    params = {"a": jm.positive(1.0), "b": jm.positive(1.0)}
    fit = converged(jm.Model(lambda p, x: stats.beta.logpdf(x, p["a"], p["b"]), params=params), x)
    a, b = fit.flat.params
    information = 40 * (np.diag(scipy.special.polygamma(1, [a, b])) - scipy.special.polygamma(1, a + b))
    assert_allclose(fit.flat.params, scipy.stats.beta.fit(x, floc=0, fscale=1)[:2], rtol=1e-7)
    assert_allclose(fit.cov, np.linalg.inv(information), rtol=1e-5)
    assert fit.loglik == pytest.approx(scipy.stats.beta.logpdf(x, a, b).sum(), abs=1e-9)


def _gamma_terms(m, a, rate, x, censored):
    if m is jnp:
        return jnp.where(
            censored, jnp.log(special.gammaincc(a, rate * x)), stats.gamma.logpdf(x, a, scale=1 / rate)
        )
    if censored:
        return m.log(m.gammainc(a, rate * x, regularized=True))
    return a * m.log(rate) + (a - 1) * m.log(x) - rate * x - m.loggamma(a)


def _beta_terms(m, a, b, x, censored):
    if m is jnp:
        return jnp.where(censored, jnp.log1p(-special.betainc(a, b, x)), stats.beta.logpdf(x, a, b))
    if censored:
        return m.log(m.betainc(a, b, x, 1, regularized=True))
    return (a - 1) * m.log(x) + (b - 1) * m.log(1 - x) - m.log(m.beta(a, b))


@pytest.mark.parametrize(
    ("terms", "truth"),
    [
        (_gamma_terms, scipy.stats.gamma(2.5)),
        (_gamma_terms, scipy.stats.gamma(0.3)),
        (_beta_terms, scipy.stats.beta(2, 3)),
    ],
)
def test_censoring_through_incomplete_functions(terms, truth):
    x, limit = truth.rvs(30, random_state=6), truth.ppf(0.7)
    data = {"x": np.minimum(x, limit), "censored": x > limit}
    params = {"a": jm.positive(1.0), "b": jm.positive(1.0)}
    fit = converged(
        jm.Model(lambda p, r: terms(jnp, p["a"], p["b"], r["x"], r["censored"]), params=params), data
    )

    def exact(a, b):
        return sum(terms(mpmath, a, b, x, censored) for x, censored in zip(*data.values(), strict=True))

    assert_allclose(fit.flat.se, _errors_by_mpmath(exact, fit.flat.params.tolist()), rtol=1e-6)


def test_normal_tail_far_out():
    model = jm.Model(
        lambda p, x: special.log_ndtr(x - p["mu"]) + special.log_ndtr(x + p["mu"]), params={"mu": 1.0}
    )
    for x in (-3.0, -50.0, -1e4):
        exact = _errors_by_mpmath(
            lambda mu, x=x: mpmath.log(mpmath.ncdf(x - mu) * mpmath.ncdf(x + mu)), [0.0]
        )
        assert_allclose(converged(model, np.array([x])).flat.se, exact, rtol=1e-6)


def _with_wrong_rule(factor):
    square = jax.custom_jvp(lambda z: z * z)
    square.defjvp(lambda z, t: (square(*z), factor * z[0] * t[0]))
    return square


@pytest.mark.parametrize(
    "square",
    [
        _with_wrong_rule(3.0),
        _with_wrong_rule(np.nan),
        lambda z: z * jax.lax.stop_gradient(z),
        lambda z: jnp.sqrt(z**4 * (z != 0)) + jnp.sqrt(0 * z),
        lambda z: jnp.sort(jnp.array([jnp.where(z > 1e9, jnp.sqrt(-z * z - 1), z * z), jnp.inf]))[0],
    ],
)
def test_errors_are_right_though_autodiff_is_not(square):
    x = np.random.default_rng(7).normal(5, 2, 50)
    model = jm.Model(
        lambda p, x: -square((x - p["loc"]) / p["scale"]) / 2 - jnp.log(p["scale"]), params=LOC_SCALE
    )
    fit = converged(model, x)
    assert_allclose(fit.flat.params, [x.mean(), x.std()], rtol=1e-6)
    assert_allclose(fit.flat.se, x.std() / np.sqrt([50, 100]), rtol=1e-5)


def test_custom_vjp():
    softplus = jax.custom_vjp(lambda a: jnp.log1p(jnp.exp(a)))
    softplus.defvjp(lambda a: (softplus(a), a), lambda a, g: (g * jax.nn.sigmoid(a),))
    fit = converged(
        jm.Model(lambda p, y: y * p["a"] - softplus(p["a"]), params={"a": 0.0}), np.arange(50) < 10
    )
    assert_allclose([fit.params["a"], fit.se["a"]], [np.log(1 / 4), np.sqrt(1 / 8)], rtol=1e-6)


def test_a_stopped_gradient_does_not_move_the_estimate():
    x = np.random.default_rng(7).normal(2, 1, 50)
    model = jm.Model(
        lambda p, x: stats.norm.logpdf(x, p["m"], jax.lax.stop_gradient(jnp.exp(p["m"]))), params={"m": 0.0}
    )
    best = scipy.optimize.minimize_scalar(lambda m: -scipy.stats.norm.logpdf(x, m, np.exp(m)).sum())
    assert converged(model, x).params["m"] == pytest.approx(best.x, abs=1e-6)


@pytest.mark.parametrize("padding", [0.0, np.nan, -np.inf])
@pytest.mark.parametrize("model", [LOGNORMAL, GAMMA, EXPONENTIAL])
def test_rows_of_weight_zero_may_hold_anything(model, padding):
    x = np.random.default_rng(8).lognormal(size=101)
    padded = jm.fit(model, np.r_[padding, x, padding], weights=np.r_[0, np.ones(101), 0])
    plain = jm.fit(model, x)
    assert_allclose(padded.flat.params, plain.flat.params, rtol=1e-10)
    assert_allclose(padded.cov, plain.cov, rtol=1e-8, atol=1e-12)
    assert padded.bic == pytest.approx(plain.bic)
