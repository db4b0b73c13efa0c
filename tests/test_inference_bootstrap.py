"""The bootstrap, and the bias correction."""

import pickle

import inference_models as models
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from inference_models import N, assert_rate, quietly
from jax.scipy import stats as jax_stats
from scipy import special, stats

import jaxmle as jm

X = np.random.default_rng(0).exponential(2, N)


def spread_of(draws):
    """The relative Monte Carlo error of a standard deviation of nearly normal draws, times four."""
    return 4 / np.sqrt(2 * draws)


@pytest.mark.quick
@pytest.mark.parametrize(("ours", "theirs"), [("bootstrap", "percentile"), ("bca", "BCa")])
def test_intervals_by_rows_match_scipy(ours, theirs):
    fit = jm.fit(models.exponential, X)
    expected = stats.bootstrap(
        (X,), lambda x, axis: 1 / x.mean(axis), n_resamples=40_000, method=theirs, random_state=0
    )
    # Each 2.5% quantile of 40,000 draws has an error of 0.014 standard errors.
    np.testing.assert_allclose(
        fit.confint(method=ours, reps=40_000)["rate"],
        expected.confidence_interval,
        atol=0.07 * fit.se["rate"],
    )


def test_bca_from_the_model_is_nearly_the_exact_interval():
    fit = jm.fit(models.exponential, X[:20])
    resampled, exact = (
        fit.bootstrap(40_000, scheme="model"),
        stats.gamma.ppf([0.025, 0.975], 20) / X[:20].sum(),
    )
    np.testing.assert_allclose(resampled.confint(method="bca")["rate"], exact, atol=0.09 * fit.se["rate"])
    assert np.abs(resampled.confint()["rate"] - exact).min() > 0.2 * fit.se["rate"]


def test_clusters_are_resampled_whole():
    groups = np.arange(N) // 4
    x = X[groups] + np.random.default_rng(1).normal(0, 0.1, N)
    plain = jm.fit(models.normal, x)
    by_fit, by_argument = plain.refit(cluster=groups).bootstrap(4000), plain.bootstrap(4000, cluster=groups)
    assert by_fit.scheme == "clusters" and by_fit.se == by_argument.se
    assert by_fit.se["mean"] == pytest.approx(x.reshape(25, 4).mean(1).std() / 5, rel=spread_of(4000))
    assert by_fit.confint(method="bca")["mean"][1] > by_fit.confint()["mean"][1]


def test_weights_are_resampled_as_repeated_rows():
    weights = np.random.default_rng(0).integers(0, 6, N)
    fit = jm.fit(models.normal, np.where(weights > 0, X, np.nan), weights=weights, fixed={"sd": 3})
    by_rows, by_model = fit.bootstrap(4000), fit.bootstrap(4000, scheme="model")
    assert by_rows.se["mean"] == pytest.approx(
        X.repeat(weights).std() / np.sqrt(weights.sum()), rel=spread_of(4000)
    )
    assert by_model.se["mean"] == pytest.approx(3 / np.sqrt(weights.sum()), rel=spread_of(4000))
    assert by_rows.confint(method="bca")["sd"] == (3, 3) and by_rows.se["sd"] == 0


@pytest.mark.parametrize("as_shared", [True, False])
def test_the_model_bootstrap_holds_covariates_fixed(as_shared):
    model = jm.Model(
        lambda p, row: jax_stats.norm.logpdf(row["y"], p["slope"] * row["x"], row["sd"]),
        params={"slope": 0.0},
        sample=lambda key, p, n, s: {"y": p["slope"] * s["x"] + s["sd"] * jax.random.normal(key, (n,))},
    )
    design, y = {"x": np.r_[50.0, np.ones(9)], "sd": np.full(10, 2.0)}, {"y": X[:10]}
    fit = jm.fit(model, y, shared=design) if as_shared else jm.fit(model, y | design)
    assert fit.bootstrap(4000, scheme="model").se["slope"] == pytest.approx(
        2 / np.sqrt(2509), rel=spread_of(4000)
    )


def test_resamples_depend_on_the_seed_and_the_dataset_alone():
    fits = jm.fit_batch(models.exponential, np.stack([2 * X, np.full(N, np.nan), X]))
    for scheme in ("rows", "model"):
        together, alone = (
            fits.bootstrap(99, scheme=scheme),
            jm.fit(models.exponential, X).bootstrap(99, scheme=scheme),
        )
        np.testing.assert_allclose(together.params["rate"][2], alone.params["rate"], rtol=1e-12)
        assert abs(np.corrcoef(together.params["rate"][[0, 2]])[0, 1]) < 0.4
        assert list(together.failed) == [0, 99, 0] and np.isnan(together.confint(method="bca")["rate"][0][1])
        assert fits[2].bootstrap(99, scheme=scheme, seed=1).se != alone.se
    assert pickle.loads(pickle.dumps(alone)).confint() == alone.confint()


def test_failed_resamples_are_counted_and_shown():
    fit = jm.fit(models.normal, [1.0, 1, 1, 2, 3])
    resampled = fit.bootstrap(400)
    assert_rate(resampled.status == jm.Status.UNBOUNDED, 0.6**5 + 2 * 0.2**5)
    assert f"{resampled.failed} UNBOUNDED" in str(resampled)
    with pytest.warns(jm.FitWarning, match="UNBOUNDED"):
        fit.confint(method="bootstrap", reps=99)


def test_diverged_resamples_stay_in_the_interval():
    data = models.logit_data()
    data["X"][:, 2], data["y"][:12] = np.arange(N) < 12, np.arange(12) > 0
    resampled = jm.fit(models.logit, data).bootstrap(199)
    assert_rate(resampled.status == jm.Status.DIVERGED, 0.99**N)
    low, high = resampled.confint()["beta"]
    assert high[2] == np.inf and np.isfinite([*low, *high[:2]]).all()


def test_there_is_no_interval_where_the_bootstrap_is_inconsistent():
    at_end = quietly(jm.fit, models.non_negative_mean, -X[:25]).bootstrap(39)
    at_edge = quietly(jm.fit, models.uniform, X[:25] / 2).bootstrap(39)
    assert np.isnan(at_end.interval_ends()).all() and np.isnan(at_edge.interval_ends()).all()
    assert "does not apply" in str(at_end)
    at_kink = quietly(jm.fit, models.laplace, np.random.default_rng(0).laplace(size=101)).bootstrap(39)
    assert np.isfinite(at_kink.interval_ends()).all()


def test_bootstrap_intervals_cover():
    fits = jm.fit_batch(models.exponential, np.random.default_rng(0).exponential(2, (1000, N)))
    for options in ({"method": "bootstrap"}, {"method": "bca", "scheme": "model"}):
        low, high = fits.confint(0.9, reps=199, **options)["rate"]
        assert_rate((low < 0.5) & (high > 0.5), 0.9)


def autoregression():
    def log_likelihood(p, x):
        return jax_stats.norm.logpdf(x, p["phi"] * jnp.r_[0, x[:-1]])

    def sample(key, p, n):
        return jax.lax.scan(lambda x, e: (p["phi"] * x + e,) * 2, 0.0, jax.random.normal(key, (n,)))[1]

    model = jm.Model(log_likelihood=log_likelihood, params={"phi": 0.0}, sample=sample)
    return jm.fit(model, jm.simulate(model.at({"phi": 0.6}), N, 1)[0])


def test_dependent_data_are_drawn_from_the_model():
    fit = autoregression()
    phi, resampled, correction = fit.params["phi"], fit.bootstrap(), fit.correct_bias()
    assert resampled.scheme == "model"
    assert resampled.se["phi"] == pytest.approx(np.sqrt((1 - phi**2) / N), rel=0.1)
    assert correction.bias["phi"] == pytest.approx(-2 * phi / N, abs=4 * correction.error["phi"] + 5 / N**2)
    with pytest.raises(ValueError, match="dependent"):
        fit.bootstrap(scheme="rows")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reps": 1}, "at least 2"),
        ({"reps": 10}, "too few"),
        ({"scheme": "wild"}, "must be 'rows'"),
        ({"scheme": "clusters"}, "needs cluster="),
        ({"reps": 4 * 10**9}, "memory"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        jm.fit(models.normal, X).confint(method="bootstrap", **options)


def test_the_bias_matches_its_closed_forms():
    fit = jm.fit(models.normal, X)
    np.testing.assert_allclose(fit.correct_bias().flat_bias, [0, -0.75 * fit.params["sd"] / N], atol=1e-9)
    known_mean = fit.refit(fixed={"mean": 2})
    np.testing.assert_allclose(
        known_mean.correct_bias().flat_bias, [0, -0.25 * known_mean.params["sd"] / N], atol=1e-9
    )


def test_the_bias_of_a_logit_is_cordeiro_and_mccullaghs():
    data = models.logit_data()
    fit, design = jm.fit(models.logit, data), data["X"]
    p = special.expit(design @ fit.params["beta"])
    leverage = p * (1 - p) * np.einsum("ij,jk,ik->i", design, fit.cov, design)
    np.testing.assert_allclose(
        fit.correct_bias().bias["beta"], fit.cov @ design.T @ (leverage * (p - 0.5)), atol=1e-7
    )


def test_the_correction_removes_the_gamma_shapes_bias():
    xs = np.random.default_rng(0).gamma(2.5, 1 / 1.5, (4000, 20))
    xs[0] = 1
    fits = jm.fit_batch(models.gamma, xs)
    correction, shape = jm.correct_bias(fits), fits.params["shape"][1:]
    first, second = special.polygamma(1, shape), special.polygamma(2, shape)
    expected = (shape * (first - shape * second) - 2) / (2 * 20 * (shape * first - 1) ** 2)
    np.testing.assert_allclose(correction.bias["shape"], [np.nan, *expected], rtol=1e-5)
    corrected = correction.params["shape"][1:]
    error = stats.sem(corrected)
    assert shape.mean() - 2.5 > 20 * error and abs(corrected.mean() - 2.5) < 3.5 * error
    assert "3,999 of 4,000" in str(correction)


def test_a_correction_that_leaves_the_range_is_withheld():
    correction = jm.fit(models.gamma, [1.0, 1.2]).correct_bias()
    assert correction.bias["shape"] > correction.fit.params["shape"]
    assert np.isnan(correction.params["shape"]) and "too large" in str(correction)
