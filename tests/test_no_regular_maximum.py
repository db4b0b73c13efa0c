"""Likelihoods with no regular maximum: each gets its true status, alone and in a batch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.stats
import statsmodels.api as sm
from jax.scipy import stats
from likelihoods import (
    GAMMA,
    LAPLACE,
    LOC_SCALE,
    LOGNORMAL,
    MIXTURE,
    NORMAL,
    STUDENT,
    blamed,
    design,
    glm,
    linear,
    negative_binomial,
    verdict,
)  # fmt: skip
from numpy.testing import assert_allclose, assert_array_equal

import jaxmle as jm
from jaxmle import Status


@pytest.mark.quick
@pytest.mark.parametrize("unit", [1, 1e-6, 1e6])
@pytest.mark.parametrize("response", ["logit", "probit", "naive logit"])
def test_complete_separation(response, unit):
    x = np.array([-3.0, -2, -1, 1, 2, 3])
    fit = verdict(glm(response, 2), {"X": design(x * unit), "y": x > 0})
    assert fit.status == Status.DIVERGED
    assert blamed(fit) == ["beta[1]"]
    assert fit.params["beta"][1] == np.inf
    assert fit.loglik == pytest.approx(0, abs=1e-6)
    assert np.isnan(fit.se["beta"]).all()


@pytest.mark.parametrize(
    ("response", "family", "extreme"),
    [
        ("logit", sm.families.Binomial(), 1),
        ("cloglog", sm.families.Binomial(sm.families.links.CLogLog()), 0),
        ("probit", sm.families.Binomial(sm.families.links.Probit()), 1),
        ("poisson", sm.families.Poisson(), 0),
    ],
)
def test_one_dummy_separates(response, family, extreme):
    g = np.random.default_rng(1)
    x, dummy = g.normal(size=206), np.arange(206) >= 200
    y = np.where(dummy, extreme, g.random(206) < scipy.special.expit(x))
    fit = verdict(glm(response, 3), {"X": design(x, dummy), "y": y})
    rest = sm.GLM(y[:200], design(x[:200]), family).fit(method="newton", tol=1e-13)
    assert fit.status == Status.DIVERGED
    assert blamed(fit) == ["beta[2]"]
    assert_allclose(fit.params["beta"], [*rest.params, np.inf if extreme else -np.inf], atol=1e-6)
    assert_allclose(fit.se["beta"], [*rest.bse, np.nan], rtol=1e-5)
    assert fit.loglik == pytest.approx(rest.llf, abs=1e-6)


def test_separation_along_a_contrast():
    g = np.random.default_rng(2)
    a = g.normal(size=206)
    b, y = a + (np.arange(206) >= 200), np.where(np.arange(206) >= 200, 1, g.random(206) < 0.5)
    fit = verdict(glm("logit", 3), {"X": design(a, b), "y": y})
    assert fit.status == Status.DIVERGED
    assert_allclose(fit.params["beta"][1:], [-np.inf, np.inf])
    assert np.isfinite(fit.se["beta"][0])


def test_separation_beside_collinearity():
    x = np.random.default_rng(3).normal(size=206)
    y = np.where(np.arange(206) >= 200, 1, np.arange(206) % 2)
    fit = verdict(glm("logit", 4), {"X": design(x, 2 * x, np.arange(206) >= 200), "y": y})
    assert fit.status == Status.DIVERGED
    assert blamed(fit) == ["beta[3]"]
    assert np.isnan(fit.se["beta"]).tolist() == [False, True, True, True]


def test_diverged_agrees_with_linear_programming():
    g = np.random.default_rng(4)
    X = g.normal(size=(10_000, 20, 4))
    X[..., 0] = 1
    y = g.random((10_000, 20)) < scipy.special.expit(X @ [0.5, 1.5, -1.0, 0.5])
    fits = jm.fit_batch(glm("logit", 4), {"X": X, "y": y})

    def separated(signed):
        # Some direction puts no row on the wrong side, and at least one strictly on the right side.
        best = scipy.optimize.linprog(-signed.sum(0), -signed, np.zeros(20), bounds=(-1, 1))
        return -best.fun > 1e-7

    truth = np.array([separated(rows) for rows in X * np.where(y, 1, -1)[..., None]])
    assert 500 < truth.sum() < 5000
    assert ((fits.status == Status.DIVERGED) == truth).mean() >= 0.999
    assert not fits.converged[truth].any()


UNDERDISPERSED = np.tile([2.0, 3, 4], 20)
POISSON_LOGLIK = scipy.stats.poisson.logpmf(UNDERDISPERSED, 3).sum()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("log_prob", "extra", "status", "end"),
    [
        (lambda y, m, alpha: negative_binomial(y, m, 1 / alpha), jm.positive(1.0), Status.BOUNDARY, 0),
        (negative_binomial, jm.positive(1.0), Status.DIVERGED, np.inf),
        (lambda y, m, log_size: negative_binomial(y, m, jnp.exp(log_size)), 0.0, Status.DIVERGED, np.inf),
        (
            lambda y, m, zeros: jnp.log(zeros * (y == 0) + (1 - zeros) * stats.poisson.pmf(y, m)),
            jm.interval(0.3, 0, 1),
            Status.BOUNDARY,
            0,
        ),
    ],
)
def test_limit_is_the_poisson_model(log_prob, extra, status, end):
    model = jm.Model(
        lambda p, y: log_prob(y, p["mean"], p["extra"]), params={"mean": jm.positive(1.0), "extra": extra}
    )
    for repeats in (1, 100):
        fit = verdict(model, UNDERDISPERSED, weights=np.full(60, repeats))
        assert (fit.status, blamed(fit), fit.params["extra"]) == (status, ["extra"], end)
        assert fit.params["mean"] == pytest.approx(3, abs=1e-6)
        assert fit.se["mean"] == pytest.approx(np.sqrt(3 / 60 / repeats), rel=1e-4)
        assert fit.loglik / repeats == pytest.approx(POISSON_LOGLIK, abs=1e-5)
        assert np.isnan(fit.se["extra"])


def test_a_ray_on_which_the_hessian_turns_to_noise_first():
    model = jm.Model(
        lambda p, y: stats.nbinom.logpmf(y, p["size"], p["size"] / (p["size"] + p["mean"])),
        params={"size": jm.positive(1.0), "mean": jm.positive(1.0)},
    )
    y = np.random.default_rng(200).poisson(4.0, (1000, 200))
    excess = y.var(1) / y.mean(1) - 1  # the maximum is finite exactly where this is positive
    y, excess = y[np.abs(excess) > 8e-4], excess[np.abs(excess) > 8e-4]
    fits = jm.fit_batch(model, y)
    assert_array_equal(fits.status, np.where(excess > 0, Status.CONVERGED, Status.DIVERGED))
    poisson = scipy.stats.poisson.logpmf(y, y.mean(1, keepdims=True)).sum(1)
    assert_allclose(fits.loglik[excess < 0], poisson[excess < 0], rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    "x", [np.linspace(-1, 1, 101), np.linspace(1e4, 3e4, 101), np.sin(np.arange(101.0)) * 1e-5]
)
def test_student_on_light_tails_tends_to_the_normal(x):
    fit = verdict(STUDENT, x)
    assert (fit.status, blamed(fit), fit.params["df"]) == (Status.DIVERGED, ["df"], np.inf)
    assert_allclose([fit.params["loc"], fit.params["scale"]], [x.mean(), x.std()], atol=1e-6 * x.std())
    assert_allclose([fit.se["loc"], fit.se["scale"]], x.std() / np.sqrt([101, 202]), rtol=1e-4)
    assert fit.loglik == pytest.approx(scipy.stats.norm.logpdf(x, x.mean(), x.std()).sum(), abs=1e-5)


def test_student_in_small_samples_never_gains_from_rounding():
    x = np.random.default_rng(5).normal(size=(1500, 101))
    fits = jm.fit_batch(STUDENT, x)
    excess_kurtosis = scipy.stats.kurtosis(x, axis=1)
    normal = scipy.stats.norm.logpdf(x, x.mean(1, keepdims=True), x.std(1, keepdims=True)).sum(1)
    clear = np.abs(excess_kurtosis) > 0.01
    assert_allclose(
        fits.status[clear], np.where(excess_kurtosis > 0, Status.CONVERGED, Status.DIVERGED)[clear]
    )
    assert np.isin(fits.status, [Status.CONVERGED, Status.DIVERGED]).all()
    assert_allclose(fits.loglik[excess_kurtosis < 0], normal[excess_kurtosis < 0], atol=1e-5)


@pytest.mark.parametrize(
    ("declared", "mean", "end"),
    [
        (jm.positive(1.0), -0.3, 0),
        (jm.interval(0.0, -1, 2), 2.4, 2),
        (jm.interval(1.0, -np.inf, 5e3), 6e3, 5e3),
    ],
)
def test_mean_outside_its_range(declared, mean, end):
    x = np.linspace(-1, 1, 25) + mean
    fit = verdict(jm.Model(lambda p, x: stats.norm.logpdf(x, p["mean"]), params={"mean": declared}), x)
    assert (fit.status, blamed(fit), fit.params["mean"]) == (Status.BOUNDARY, ["mean"], end)
    assert fit.loglik == pytest.approx(scipy.stats.norm.logpdf(x, end).sum(), abs=1e-6)


def test_start_next_to_an_end_is_no_boundary():
    model = jm.Model(lambda p, x: stats.norm.logpdf(x, p["mean"]), params={"mean": jm.positive(1e-18)})
    fit = verdict(model, np.linspace(0, 2, 25))
    assert fit.converged
    assert fit.params["mean"] == pytest.approx(1)


@pytest.mark.parametrize("unseen", [0, 2])
def test_unseen_category(unseen):
    model = jm.Model(lambda p, y: jnp.log(p["p"][y]), params={"p": jm.simplex(np.ones(3) / 3)})
    y = np.repeat(np.delete([0, 1, 2], unseen), [5, 15])
    fit = verdict(model, y)
    assert fit.status == Status.BOUNDARY
    assert_allclose(fit.params["p"], np.bincount(y, minlength=3) / 20, atol=1e-8)
    assert blamed(fit) == [f"p[{unseen}]"]
    assert_allclose(np.delete(fit.se["p"], unseen), np.sqrt(0.25 * 0.75 / 20), rtol=1e-4)


def test_an_error_that_collapses_in_the_limit_is_withheld():
    def skew_normal(p, x):
        z = (x - p["loc"]) / p["scale"]
        return jnp.log(2 / p["scale"]) + stats.norm.logpdf(z) + stats.norm.logcdf(p["skew"] * z)

    x = np.abs(np.random.default_rng(0).normal(size=30))
    fit = verdict(jm.Model(skew_normal, params={**LOC_SCALE, "skew": 1.0}), x)
    assert (fit.status, fit.params["skew"]) == (Status.DIVERGED, np.inf)
    assert np.isnan(fit.se["loc"])


def test_rice_at_and_near_its_boundary():
    def rice(p, x):
        variance = p["s"] ** 2
        bessel = jax.scipy.special.i0e(x * p["v"] / variance)
        return jnp.log(x / variance * bessel) - (x - p["v"]) ** 2 / (2 * variance)

    x = np.hypot(*np.random.default_rng(0).normal(size=(2, 150, 20)))
    fits = jm.fit_batch(jm.Model(rice, params={"v": jm.positive(1.0), "s": jm.positive(1.0)}), x)
    assert set(fits.status) == {Status.CONVERGED, Status.BOUNDARY}
    rayleigh, at_end = np.sqrt((x**2).mean(1) / 2), fits.status == Status.BOUNDARY
    assert not at_end[(x**4).mean(1) < 1.999 * (x**2).mean(1) ** 2].any()
    assert_allclose(fits.params["s"][at_end], rayleigh[at_end], rtol=1e-4)
    assert_allclose(fits.se["s"][at_end], rayleigh[at_end] / np.sqrt(80), rtol=2e-3)


def test_a_bent_ray():
    def truncated(p, x):
        return stats.norm.logpdf(x, p["loc"], p["scale"]) - stats.norm.logcdf(p["loc"] / p["scale"])

    x = np.random.default_rng(0).exponential(size=(40, 15))
    fits, heavy = jm.fit_batch(jm.Model(truncated, params=LOC_SCALE), x), x.std(1) > x.mean(1)
    assert_allclose(fits.status, np.where(heavy, Status.DIVERGED, Status.CONVERGED))
    assert_allclose(fits.loglik[heavy], -15 * (1 + np.log(x.mean(1)[heavy])), atol=1e-4)


def test_overflow_on_a_ray_is_no_edge_of_the_support():
    def cloglog(p, r):
        chance = 1 - jnp.exp(-jnp.exp(p["a"] + p["b"] * r["x"]))
        return r["y"] * jnp.log(chance) + (1 - r["y"]) * jnp.log(1 - chance)

    x = np.random.default_rng(0).normal(size=(100, 15))
    y = 2 * x + np.random.default_rng(1).normal(size=(100, 15)) > 0
    fits = jm.fit_batch(jm.Model(cloglog, params={"a": 0.0, "b": 0.0}), {"x": x, "y": y})
    separated = np.where(y, x, np.inf).min(1) > np.where(y, -np.inf, x).max(1)
    assert_allclose(fits.converged, ~separated)
    # Where the derivatives overflow long before the ray flattens, giving up is the honest answer.
    assert set(fits.status[separated]) <= {Status.DIVERGED, Status.NO_CONVERGENCE}
    assert (fits.status[separated] == Status.DIVERGED).mean() > 0.9


def test_collapsed_mixture_has_no_errors():
    def log_prob(p, x):
        return jnp.log(jnp.array([p["w"], 1 - p["w"]]) @ (p["rate"] * jnp.exp(-p["rate"] * x)))

    model = jm.Model(log_prob, params={"w": jm.interval(0.4, 0, 1), "rate": jm.positive([0.5, 2])})
    fit = verdict(model, np.linspace(0.5, 2, 30))
    assert fit.status == Status.NOT_IDENTIFIED
    assert np.isnan(fit.flat.se).all()


def test_covariance_of_too_few_rows_is_unbounded():
    params = {"mean": np.zeros(3), "S": jm.covariance(np.eye(3))}
    model = jm.Model(lambda p, y: stats.multivariate_normal.logpdf(y, p["mean"], p["S"]), params=params)
    assert jm.fit_batch(model, np.random.default_rng(0).normal(size=(1, 3, 3))).status == Status.UNBOUNDED


def test_variance_component_at_zero():
    def log_prob(p, pair):
        between, within = pair.mean(), pair[0] - pair[1]
        spread = jnp.sqrt(p["between"] ** 2 + p["within"] ** 2 / 2)
        return stats.norm.logpdf(between, 0, spread) + stats.norm.logpdf(within, 0, jnp.sqrt(2) * p["within"])

    first = np.random.default_rng(6).normal(size=30)
    pairs = np.column_stack([first, -0.5 * first])
    fit = verdict(jm.Model(log_prob, params={"between": jm.positive(1.0), "within": jm.positive(1.0)}), pairs)
    assert (fit.status, fit.params["between"]) == (Status.BOUNDARY, 0)
    assert fit.params["within"] == pytest.approx(np.sqrt((pairs**2).mean()), rel=1e-6)


def _with_three_copies(unit=1):
    g = np.random.default_rng(7)
    return unit * np.concatenate([g.normal(-2, 1, 100), g.normal(2, 1, 100), [8, 8, 8]])


@pytest.mark.parametrize("unit", [1, 1e-5, 1e5])
def test_mixture_component_collapses(unit):
    start = {"mu": [0, 8 * unit], "sd": [2 * unit, 0.1 * unit]}
    fit = verdict(MIXTURE, _with_three_copies(unit), start=start)
    assert (fit.status, blamed(fit)) == (Status.UNBOUNDED, ["sd[1]"])
    assert np.isnan(fit.flat.params).all()


@pytest.mark.parametrize("starts", [12, [{"mu": [-2, 2], "sd": [1, 1]}]])
def test_multistart_prefers_the_regular_maximum(starts):
    fit = jm.fit(MIXTURE, _with_three_copies(), start={"mu": [0, 8], "sd": [2, 0.1]}, starts=starts)
    assert fit.converged
    assert fit.loglik >= jm.fit(MIXTURE, _with_three_copies()).loglik - 1e-6
    assert fit.maxima["loglik"][0] == fit.loglik
    assert "UNBOUNDED" in set(fit.maxima["status"]) and "UNBOUNDED" in str(fit)


def test_mixture_escapes_its_symmetric_saddle():
    x = _with_three_copies()[:200]
    fit = verdict(MIXTURE, x, start={"mu": [0, 0]})
    assert fit.converged
    assert fit.loglik == pytest.approx(jm.fit(MIXTURE, x).loglik)


@pytest.mark.parametrize(
    ("model", "value", "culprit"),
    [
        (NORMAL, 3.0, "scale"),
        (NORMAL, 0.0, "scale"),
        (NORMAL, 1e7 / 3, "scale"),
        (LOGNORMAL, 0.7, "scale"),
        (LAPLACE, 0.1, "scale"),
        (STUDENT, -2.0, "scale"),
        (GAMMA, 2.0, "shape"),
    ],
)
def test_equal_values_are_unbounded(model, value, culprit):
    fit = verdict(model, np.full(5, value))
    assert fit.status == Status.UNBOUNDED
    assert culprit in blamed(fit)
    assert fit.loglik == np.inf


def test_exact_regression_is_unbounded():
    x = np.linspace(0, 1, 40)
    assert verdict(linear(2), {"X": design(x), "y": 0.3 + 1.7 * x}).status == Status.UNBOUNDED


def test_threshold_at_a_pole_is_unbounded():
    x = 5 + np.random.default_rng(8).gamma(0.5, size=50)
    model = jm.Model(lambda p, x: stats.gamma.logpdf(x, 0.5, p["loc"], p["scale"]), params=LOC_SCALE)
    fit = verdict(model, x)
    assert (fit.status, blamed(fit)) == (Status.UNBOUNDED, ["loc"])


def _uniform(p, x):
    return jnp.where((p["a"] <= x) & (x <= p["b"]), -jnp.log(p["b"] - p["a"]), -jnp.inf)


@pytest.mark.quick
@pytest.mark.parametrize("unit", [1, 1e-6, 1e6])
def test_uniform(unit):
    fit = verdict(jm.Model(_uniform, params={"a": 0.0, "b": 1.0}), unit * np.array([2.0, 3, 7]))
    assert (fit.status, blamed(fit)) == (Status.NONSMOOTH, ["a", "b"])
    assert_allclose(fit.flat.params, [2 * unit, 7 * unit], rtol=1e-9)
    assert np.isnan(fit.cov).all()


def test_uniform_by_location_and_scale():
    model = jm.Model(lambda p, x: stats.uniform.logpdf(x, p["loc"], p["scale"]), params=LOC_SCALE)
    fit = verdict(model, np.array([2.0, 3, 7]))
    assert fit.status == Status.NONSMOOTH
    assert_allclose(fit.flat.params, [2, 5], rtol=1e-9)


def test_pareto_keeps_the_error_of_its_shape():
    x = 3 * (1 + np.random.default_rng(9).pareto(2.5, 80))
    params = {"shape": jm.positive(1.0), "low": jm.positive(1.0)}
    fit = verdict(jm.Model(lambda p, x: stats.pareto.logpdf(x, p["shape"], scale=p["low"]), params=params), x)
    shape = 1 / np.log(x / x.min()).mean()
    assert (fit.status, blamed(fit)) == (Status.NONSMOOTH, ["low"])
    assert_allclose(fit.flat.params, [shape, x.min()], rtol=1e-8)
    assert_allclose(fit.flat.se, [shape / np.sqrt(80), np.nan], rtol=1e-6)


@pytest.mark.parametrize("n", [101, 100])
def test_laplace(n):
    x = np.random.default_rng(10).laplace(40, 2, (30, n))
    fits, middle = jm.fit_batch(LAPLACE, x), np.sort(x)[:, (n - 1) // 2 : n // 2 + 1]
    scale = np.abs(x - middle[:, :1]).mean(1)
    assert (fits.status == Status.NONSMOOTH).all()
    assert blamed(verdict(LAPLACE, x[0])) == ["loc"]
    assert ((middle[:, 0] - 1e-9 <= fits.params["loc"]) & (fits.params["loc"] <= middle[:, -1] + 1e-9)).all()
    assert_allclose(fits.params["scale"], scale, rtol=1e-9)
    assert_allclose(fits.se["scale"], scale / np.sqrt(n), rtol=1e-6)
    assert np.isnan(fits.se["loc"]).all()


def test_least_absolute_deviations():
    g = np.random.default_rng(11)
    X = design(*g.normal(size=(3, 61)) * [[1], [100], [0.01]])
    y = X @ [1, 2, 0.03, 50] + g.laplace(size=61)
    costs, identity = np.r_[np.zeros(4), np.ones(122)], np.eye(61)
    exact = scipy.optimize.linprog(
        costs, A_eq=np.hstack([X, identity, -identity]), b_eq=y, bounds=[(None, None)] * 4 + [(0, None)] * 122
    )
    fit = verdict(linear(4, stats.laplace), {"X": X, "y": y})
    assert fit.status == Status.NONSMOOTH
    assert_allclose(fit.flat.params, [*exact.x[:4], exact.fun / 61], rtol=1e-7)


def test_change_point():
    t = np.arange(60.0)
    y = np.where(t < 37, 0, 5) + np.random.default_rng(12).normal(size=60)
    model = jm.Model(
        lambda p, r: stats.norm.logpdf(r["y"], jnp.where(r["t"] < p["at"], p["level"][0], p["level"][1])),
        params={"at": 20.0, "level": np.zeros(2)},
    )
    fit = verdict(model, {"t": t, "y": y})
    assert (fit.status, blamed(fit)) == (Status.NONSMOOTH, ["at"])
    assert 36 < fit.params["at"] <= 37
    assert_allclose(fit.params["level"], [y[:37].mean(), y[37:].mean()], atol=1e-7)


@pytest.mark.quick
@pytest.mark.parametrize("unit", [1, 1e5])
@pytest.mark.parametrize("model", [linear(4), glm("poisson", 4), glm("logit", 4)])
def test_collinear_columns(model, unit):
    g = np.random.default_rng(13)
    a, b = g.normal(size=(2, 206))
    y = g.random(206) < scipy.special.expit(a - b)
    fit = verdict(model, {"X": design(a * unit, b, a + b), "y": y})
    reduced = jm.fit(model, {"X": design(a * unit, b, a + b), "y": y}, fixed={"beta[3]": 0})
    assert (fit.status, blamed(fit)) == (Status.NOT_IDENTIFIED, ["beta[1]", "beta[2]", "beta[3]"])
    assert_allclose(fit.se["beta"], [reduced.se["beta"][0], np.nan, np.nan, np.nan], rtol=1e-6)
    assert fit.loglik == pytest.approx(reduced.loglik, abs=1e-8)
    assert np.isfinite(fit.flat.params).all()


@pytest.mark.parametrize(
    ("mean", "declared", "names"),
    [
        (lambda a, b: a * b, 1.0, ["a", "b"]),
        (lambda a, b: a + b, jm.positive(1.0), ["a", "b"]),
        (lambda a, b: jnp.exp(a) / (1 + b**2), 1.0, ["a", "b"]),
        (lambda a, b: a, 1.0, ["b"]),
    ],
)
def test_redundant_parameters(mean, declared, names):
    x = np.random.default_rng(14).normal(0.7, 0.5, 50)
    params = {"a": declared, "b": declared, "sd": jm.positive(1.0)}
    fit = verdict(
        jm.Model(lambda p, x: stats.norm.logpdf(x, mean(p["a"], p["b"]), p["sd"]), params=params), x
    )
    assert (fit.status, blamed(fit)) == (Status.NOT_IDENTIFIED, names)
    assert mean(fit.params["a"], fit.params["b"]) == pytest.approx(x.mean(), rel=1e-6)
    assert fit.se["sd"] == pytest.approx(x.std() / 10, rel=1e-5)


def test_softmax_without_a_reference_class():
    model = jm.Model(lambda p, y: jax.nn.log_softmax(p["logits"])[y], params={"logits": np.zeros(3)})
    fit = verdict(model, np.repeat([0, 1, 2], [5, 10, 25]))
    assert fit.status == Status.NOT_IDENTIFIED
    assert_allclose(jax.nn.softmax(fit.params["logits"]), [5 / 40, 10 / 40, 25 / 40], atol=1e-7)
