"""Profile-likelihood intervals, curves and contours."""

import inference_models as models
import jax.numpy as jnp
import matplotlib.figure
import numpy as np
import pytest
from inference_models import N, Z, quietly
from jax.scipy import stats
from scipy import optimize, special
from scipy import stats as scipy_stats

import jaxmle as jm

X = np.random.default_rng(0).normal(size=N)


def deviance_at(fit, name, value):
    return 2 * (fit.loglik - quietly(fit.refit, fixed={name: value}).loglik)


@pytest.mark.quick
def test_normal_intervals_match_their_closed_forms():
    ends = jm.fit(models.normal, X).confint(method="Profile")
    margin = X.std() * np.sqrt(np.expm1(Z**2 / N))
    np.testing.assert_allclose(ends["mean"], X.mean() + np.array([-margin, margin]), atol=1e-6)
    ratio = X.std() / np.array(ends["sd"])
    np.testing.assert_allclose(N * (ratio**2 - 1 - 2 * np.log(ratio)), Z**2, rtol=1e-5)


def test_fixed_parameters_stay_fixed():
    ends = jm.fit(models.normal, X, fixed={"sd": 3}).confint(method="profile")
    np.testing.assert_allclose(ends["mean"], X.mean() + np.array([-3, 3]) * Z / 10, atol=1e-7)
    assert ends["sd"] == (3, 3)


@pytest.mark.parametrize("mean", [-0.3, 0.1, 0.3925, 1.0])
def test_an_interval_stops_at_the_end_of_the_range(mean):
    fit = quietly(jm.fit, models.non_negative_mean, X[:25] - X[:25].mean() + mean)
    margin = np.sqrt(Z**2 / 25 + min(mean, 0) ** 2)
    expected = [max(mean - margin, 0), mean + margin]
    np.testing.assert_allclose(fit.confint(method="profile")["mean"], expected, atol=2e-5)
    if mean == -0.3:
        assert expected[1] == pytest.approx(0.1936, abs=1e-4)


def test_a_range_with_only_an_upper_end():
    model = jm.Model(
        lambda p, x: stats.norm.logpdf(x, p["mean"]), params={"mean": jm.interval(-1.0, -np.inf, 0)}
    )
    ends = jm.fit(model, X - X.mean() - 0.1).confint(method="profile")["mean"]
    np.testing.assert_allclose(ends, [-0.1 - Z / 10, 0], atol=1e-6)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_intervals_scale_with_the_data(scale):
    ends = jm.fit(models.normal, X * scale).interval_ends(method="profile")
    np.testing.assert_allclose(
        np.array(ends) / scale, jm.fit(models.normal, X).interval_ends(method="profile"), rtol=1e-5
    )


def test_an_open_side_is_infinite_exactly_where_the_limit_is_plausible():
    xs = np.random.default_rng(0).standard_t(6, (60, N))
    fits, limits = jm.fit_batch(models.student, xs), jm.fit_batch(models.normal, xs)
    ends = fits.confint(method="profile")
    plausible = 2 * (fits.loglik - limits.loglik) < Z**2
    assert 0 < plausible.sum() < 60 and (fits.status == jm.Status.DIVERGED).any()
    np.testing.assert_array_equal(np.isinf(ends["df"][1]), plausible)
    for name, (low, high) in ends.items():
        for end in (low, np.where(np.isinf(high), low, high)):
            np.testing.assert_allclose(deviance_at(fits, name, end), Z**2, atol=2e-3)
    assert fits[7].confint(method="profile")["df"] == (ends["df"][0][7], ends["df"][1][7])


def test_a_separated_slope_has_one_finite_end():
    data = models.logit_data()
    data["X"][:, 2] = np.arange(N) < 6
    data["y"][:6] = 1
    fit = quietly(jm.fit, models.logit, data)
    low, high = fit.confint(method="profile")["beta"]
    assert fit.status == jm.Status.DIVERGED and high[2] == np.inf
    for element, end in [(2, low[2]), (1, low[1]), (1, high[1])]:
        assert deviance_at(fit, f"beta[{element}]", end) == pytest.approx(Z**2, abs=1e-3)


def test_a_flat_direction_has_no_ends():
    data = models.logit_data()
    data["X"][:, 2] = 2 * data["X"][:, 1]
    low, high = quietly(jm.fit, models.logit, data).confint(method="profile")["beta"]
    reduced = jm.fit(models.logit, data, fixed={"beta[2]": 0}).confint(method="profile")["beta"]
    np.testing.assert_allclose(
        [low, high], [[reduced[0][0], -np.inf, -np.inf], [reduced[1][0], np.inf, np.inf]], rtol=1e-4
    )


def test_kinks_and_edges():
    x = np.random.default_rng(1).laplace(size=101)
    for end in quietly(jm.fit, models.laplace, x).confint(method="profile")["loc"]:
        ratio = np.abs(x - end).sum() / np.abs(x - np.median(x)).sum()
        assert 2 * 101 * np.log(ratio) == pytest.approx(Z**2, abs=1e-3)
    ends = quietly(jm.fit, models.uniform, [2.0, 3.0, 7.0]).confint(method="profile")
    np.testing.assert_allclose(ends["b"], [7, 2 + 5 * np.exp(Z**2 / 6)], rtol=1e-4)


def test_datasets_without_an_estimate_have_no_interval():
    xs = np.stack([X, np.ones(N), np.where(np.arange(N) == 3, np.nan, X)])
    low, high = jm.fit_batch(models.normal, xs).interval_ends(method="profile")
    assert np.isfinite([low[0], high[0]]).all() and np.isnan([low[1:], high[1:]]).all()


def test_a_higher_maximum_is_noticed():
    cauchy = jm.Model(lambda p, x: stats.cauchy.logpdf(x, p["loc"]), params={"loc": 0.0})
    fit = jm.fit(cauchy, [0.0, 0.1, 5.0, 5.1, 5.2], start={"loc": 0.0})
    assert fit.params["loc"] < 2
    with pytest.warns(jm.FitWarning, match="only a local maximum"):
        assert np.isnan(fit.confint(method="profile")["loc"]).all()


def test_a_simplex_element_has_the_binomial_interval():
    model = jm.Model(lambda p, k: jnp.log(p["p"][k]), params={"p": jm.simplex(np.full(3, 1 / 3))})
    for counts in ([20, 30, 50], [0, 40, 60]):
        low, high = quietly(jm.fit, model, np.repeat([0, 1, 2], counts)).confint(method="profile")["p"]
        for k, end in [*zip(counts, low, strict=True), *zip(counts, high, strict=True)]:
            deviance = 2 * (special.rel_entr(k, N * end) + special.rel_entr(N - k, N * (1 - end)))
            assert deviance == pytest.approx(Z**2, abs=1e-3) or k == end == 0


def test_a_variance_in_a_covariance_matrix_has_its_marginal_interval():
    def log_prob(p, x):
        (a, b), (_, c) = p["S"]
        return -jnp.log(a * c - b**2) / 2 - (c * x[0] ** 2 - 2 * b * x[0] * x[1] + a * x[1] ** 2) / (
            2 * (a * c - b**2)
        )

    rows = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 1.9], [1.9, 4]], 30)
    fit = jm.fit(jm.Model(log_prob, params={"S": jm.covariance(np.eye(2))}), rows)
    low, high = fit.confint(method="profile")["S"]
    for end in (low, high):
        ratio = (rows**2).mean(0) / np.diag(end)
        np.testing.assert_allclose(30 * (ratio - 1 - np.log(ratio)), Z**2, rtol=1e-4)
        assert end[0, 1] == end[1, 0]
        assert deviance_at(fit, "S[0,1]", end[0, 1]) == pytest.approx(Z**2, abs=1e-3)


def test_profile_intervals_cover():
    xs = np.random.default_rng(0).gamma(2.5, 1 / 1.5, (4000, N))
    ends = jm.fit_batch(models.gamma, xs).confint(0.9, "profile", parameters="shape")
    models.assert_rate((ends["shape"][0] < 2.5) & (ends["shape"][1] > 2.5), 0.9)
    assert np.isnan(ends["rate"]).all()


def test_a_sandwich_widens_the_profile_of_a_wrong_model():
    ys = np.random.default_rng(0).negative_binomial(2, 0.25, (3000, N))
    low, high = jm.fit_batch(models.poisson, ys, cov="sandwich").confint(method="profile")["mean"]
    models.assert_rate((low < 6) & (high > 6), 0.95, slack=0.005)


def test_a_curve_matches_scipy():
    x = np.random.default_rng(0).gamma(2.5, size=N)
    curve = jm.fit(models.gamma, x).profile("shape")
    (shapes,) = curve.values
    expected = [scipy_stats.gamma.logpdf(x, a, scale=x.mean() / a).sum() for a in shapes]
    np.testing.assert_allclose(curve.loglik, expected, rtol=1e-10)
    np.testing.assert_allclose(curve.params["rate"], shapes / x.mean(), rtol=1e-7)
    assert curve.deviance[[0, -1]].min() > 10
    ax = matplotlib.figure.Figure().subplots()
    assert curve.plot(ax=ax) is ax.figure
    np.testing.assert_allclose(ax.lines[1].get_ydata(), Z**2)
    batch = jm.fit_batch(models.gamma, np.stack([x, x[::-1]])).profile("shape", values=[-1, *shapes])
    np.testing.assert_allclose(batch.loglik, [[-np.inf, *expected]] * 2, rtol=1e-10)


def test_contours_maximise_over_the_rest():
    x = np.random.default_rng(0).standard_t(3, N)
    surface = jm.fit(models.student, x).profile("df", "loc", points=7)
    df, loc = surface.values[0][1], surface.values[1][5]
    best = optimize.minimize_scalar(lambda s: -scipy_stats.t.logpdf(x, df, loc, s).sum(), bounds=(0.1, 5))
    assert surface.loglik[1, 5] == pytest.approx(-best.fun, abs=1e-6)
    figure = surface.plot(0.95, matplotlib.figure.Figure().subplots())
    np.testing.assert_allclose(figure.axes[0].collections[0].levels, scipy_stats.chi2.ppf(0.95, 2))


@pytest.mark.parametrize(
    ("names", "message"),
    [(["maen"], "Did you mean 'mean'"), (["sd"], "is fixed"), (["mean"] * 2, "the same"), ([], "one or two")],
)
def test_bad_names_are_refused(names, message):
    with pytest.raises(ValueError, match=message):
        jm.fit(models.normal, X, fixed={"sd": 1}).profile(*names)
