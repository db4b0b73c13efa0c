"""Likelihood-ratio, Wald and score tests, and the comparison of models."""

import inference_models as models
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from inference_models import N, assert_rate, quietly
from jax.scipy import stats as jax_stats
from scipy import stats

import jaxmle as jm
from jaxmle.numerics.chi_square import weighted_chi_square_tail

SLOPES = {"beta[1]": 0, "beta[2]": 0}
lognormal = jm.Model(
    lambda p, x: models.normal.log_prob(p, jnp.log(x)) - jnp.log(x), params=models.normal.params
)


@pytest.mark.quick
def test_lr_and_wald_match_statsmodels():
    data = models.logit_data()
    full, theirs = jm.fit(models.logit, data), sm.Logit(data["y"], data["X"]).fit(disp=0)
    lr = jm.lr_test(full, full.refit(fixed=SLOPES))
    assert (lr.statistic, lr.df, lr.pvalue) == pytest.approx((theirs.llr, 2, theirs.llr_pvalue), rel=1e-6)
    for null, matrix in [(SLOPES, np.eye(3)[1:]), (lambda p: p["beta"][1] - p["beta"][2], [[0, 1, -1]])]:
        ours, expected = jm.wald_test(full, null), theirs.wald_test(matrix, scalar=True)
        assert (ours.statistic, ours.df, ours.pvalue) == pytest.approx(
            (expected.statistic, len(matrix), expected.pvalue)
        )
    assert f"{lr.statistic:.6g}" in str(lr)


@pytest.mark.parametrize(("cov", "theirs"), [(None, {}), ("sandwich", {"cov_type": "HC0"})])
def test_score_test_matches_statsmodels(cov, theirs):
    data = models.count_data()
    small = sm.GLM(data["y"], data["X"][:, :1], sm.families.Poisson()).fit(tol=1e-13)
    expected = small.score_test(exog_extra=data["X"][:, 1:], **theirs)
    ours = jm.score_test(jm.fit(models.poisson_regression, data, fixed=SLOPES, cov=cov))
    assert ours.df == 2
    # For its robust test statsmodels centres the scores and divides by n − 1.
    statistic = ours.statistic * ((N - 1) / (N - ours.statistic) if cov else 1)
    np.testing.assert_allclose(statistic, expected.statistic, rtol=1e-6)
    assert ours.pvalue == pytest.approx(stats.chi2.sf(ours.statistic, 2))


def test_score_test_of_some_fixed_values_and_by_opg():
    x = np.random.default_rng(0).normal(0.2, 1, N)
    fit = jm.fit(models.normal, x, fixed={"mean": 0, "sd": 2})
    assert jm.score_test(fit, "mean").statistic == pytest.approx(N * x.mean() ** 2 / 4)
    assert jm.score_test(fit, "mean", information="opg").statistic == pytest.approx(x.sum() ** 2 / (x @ x))
    assert jm.score_test(fit).df == 2


def test_tests_on_a_simplex_are_pearsons_and_neymans():
    model = jm.Model(lambda p, k: jnp.log(p["p"][k]), params={"p": jm.simplex(np.full(3, 1 / 3))})
    counts, null = np.array([20, 30, 50]), {"p": [0.25, 0.35, 0.4]}
    full = jm.fit(model, np.repeat([0, 1, 2], counts))
    for test, kind in [
        (jm.wald_test(full, null), "neyman"),
        (jm.lr_test(full, full.refit(fixed=null)), "log-likelihood"),
    ]:
        expected = stats.power_divergence(counts, N * np.array(null["p"]), lambda_=kind)
        assert (test.statistic, test.df, test.pvalue) == pytest.approx(
            (expected.statistic, 2, expected.pvalue)
        )
    assert jm.score_test(full.refit(fixed=null)).df == 2


def test_the_three_tests_have_their_size():
    full = jm.fit_batch(models.gamma, np.random.default_rng(0).exponential(2, (2000, N)))
    restricted = full.refit(fixed={"shape": 1})
    simpler = jm.fit_batch(models.exponential, np.random.default_rng(0).exponential(2, (2000, N)))
    np.testing.assert_allclose(
        jm.lr_test(full, simpler).pvalue, jm.lr_test(full, restricted).pvalue, atol=1e-5
    )
    for test in (jm.lr_test(full, restricted), jm.wald_test(full, {"shape": 1}), jm.score_test(restricted)):
        assert_rate(test.pvalue < 0.05, 0.05)
        assert "2,000" in str(test)


def test_poisson_against_negative_binomial_is_on_the_boundary():
    ys = np.random.default_rng(0).poisson(3, (1000, N))
    full, restricted = jm.fit_batch(models.negative_binomial, ys), jm.fit_batch(models.poisson, ys)
    test = jm.lr_test(full, restricted, boundary=True)
    assert (test.statistic >= 0).all()
    np.testing.assert_array_equal(test.pvalue < 0.05, test.statistic > 2.70554)
    assert (test.pvalue[full.status == jm.Status.BOUNDARY] == 1).all()
    assert_rate(test.pvalue < 0.05, 0.05)
    assert "boundary=True" in str(jm.lr_test(full[0], restricted[0]))


def test_a_value_fixed_at_the_end_of_its_range_is_found_to_be_on_the_boundary():
    x = np.random.default_rng(0).normal(size=25)
    full = jm.fit(models.non_negative_mean, x - x.mean() + 0.3)
    restricted = full.refit(fixed={"mean": 0})
    assert jm.lr_test(full, restricted).pvalue == pytest.approx(stats.norm.sf(1.5))
    assert jm.lr_test(full, restricted, boundary=False).pvalue == pytest.approx(2 * stats.norm.sf(1.5))


def test_a_badly_started_full_fit_gives_no_negative_statistic():
    cauchy = jm.Model(lambda p, x: jax_stats.cauchy.logpdf(x, p["loc"]), params={"loc": 0.0})
    x = [0.0, 0.1, 9.0, 9.1, 9.2, 9.3]
    stuck, restricted = jm.fit(cauchy, x), jm.fit(cauchy, x, fixed={"loc": 8.5})
    assert stuck.loglik < restricted.loglik
    with pytest.warns(jm.FitWarning, match="local maximum"):
        test = jm.lr_test(stuck, restricted)
    assert test.statistic == pytest.approx(
        2 * (jm.fit(cauchy, x, start={"loc": 9}).loglik - restricted.loglik)
    )


def test_models_that_are_not_nested_get_no_statistic():
    x = np.random.default_rng(0).exponential(size=N)
    with pytest.warns(jm.FitWarning, match="nested"):
        assert np.isnan(jm.lr_test(jm.fit(models.normal, x), jm.fit(models.exponential, x)).pvalue)
    with pytest.raises(ValueError, match="larger model first"):
        jm.lr_test(jm.fit(models.exponential, x), jm.fit(models.gamma, x))


def test_a_diverged_fit_still_has_a_likelihood_ratio():
    data = models.logit_data()
    data["y"] = 1.0 * (data["X"][:, 1] > 0)
    full = quietly(jm.fit, models.logit, data)
    restricted = full.refit(fixed=SLOPES)
    test = jm.lr_test(full, restricted)
    assert test.statistic == pytest.approx(-2 * restricted.loglik, abs=1e-4) and "DIVERGED" in str(test)
    assert np.isnan(jm.wald_test(full, SLOPES).pvalue)


def test_robust_tests_keep_their_size_in_a_wrong_model():
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(400), rng.uniform(-1, 1, (400, 2))]
    ys = {"y": rng.negative_binomial(4, 0.4, (2000, 400))}
    full = jm.fit_batch(models.poisson_regression, ys, shared={"X": X}, cov="sandwich")
    restricted = full.refit(fixed=SLOPES)
    assert (jm.lr_test(full, restricted, robust=False).pvalue < 0.05).mean() > 0.25
    simpler = jm.fit_batch(models.poisson, ys["y"])
    for test in (
        jm.lr_test(full, restricted),
        jm.lr_test(full, simpler),
        jm.wald_test(full, SLOPES),
        jm.score_test(restricted),
    ):
        assert_rate(test.pvalue < 0.05, 0.05)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.floats(1e-6, 900), st.integers(1, 300), st.floats(1e-3, 1e3))
def test_equal_weights_give_the_chi_square_tail(x, df, weight):
    tail = weighted_chi_square_tail(np.array(x * weight), np.full(df, weight))
    assert tail == pytest.approx(stats.chi2.sf(x, df), rel=1e-6, abs=0)


@pytest.mark.parametrize("x", [0.01, 2.0, 9.0, 80.0])
def test_unequal_weights_match_mpmath(x):
    def tail(z):
        return mpmath.npdf(z) * mpmath.erfc(mpmath.sqrt(max(x - 3 * z**2, 0) / 0.2))

    edge = np.sqrt(x / 3)
    expected = 2 * mpmath.quad(tail, np.linspace(0, edge, 40)) + mpmath.erfc(edge / np.sqrt(2))
    assert weighted_chi_square_tail(np.array(x), np.array([3, 0.1, 0])) == pytest.approx(
        float(expected), rel=1e-5
    )


def test_fits_of_different_data_are_refused():
    data, x = models.logit_data(), np.random.default_rng(0).exponential(size=N)
    pairs = [
        (jm.fit(models.gamma, x), jm.fit(models.exponential, 2 * x)),
        (jm.fit(models.gamma, x), jm.fit_batch(models.exponential, np.stack([x, x]))),
        (jm.fit(models.logit, data), jm.fit(models.logit, data | {"y": 1 - data["y"]}, fixed=SLOPES)),
        (jm.fit(models.logit, data), jm.fit(models.logit, data, weights=np.arange(N) > 0, fixed=SLOPES)),
    ]
    for pair in pairs:
        for function in (jm.lr_test, jm.vuong_test, jm.compare):
            with pytest.raises(ValueError, match="different data"):
                function(*pair)
    other_covariates = jm.fit(models.logit, data | {"X": data["X"] ** 2})
    assert len(jm.compare(pairs[2][0], other_covariates)) == 2


def test_a_declared_response_must_be_the_same():
    def line(response):
        return jm.Model(
            lambda p, row: jax_stats.norm.logpdf(row[response], p["b"][0] * row["x"]),
            params={"b": np.zeros(1)},
            response=response,
            labels={"b": ["dose in mg"]},
        )

    data = {"x": np.arange(5.0), "y": np.exp(np.arange(5.0)), "log_y": np.arange(5.0) + 0.1}
    raw, logged = jm.fit(line("y"), data), jm.fit(line("log_y"), data)
    with pytest.raises(ValueError, match="no response in common"):
        jm.compare(raw, logged)
    assert raw.profile("b[dose in mg]").names == raw.profile("b[0]").names


def test_compare_and_vuong_follow_their_formulas():
    x = np.random.default_rng(0).lognormal(0, 0.8, N)
    fits = {"exponential": jm.fit(models.exponential, x), "lognormal": jm.fit(lognormal, x)}
    rows = [
        stats.expon.logpdf(x, scale=x.mean()),
        stats.lognorm.logpdf(x, np.log(x).std(), scale=stats.gmean(x)),
    ]
    deviance, k = -2 * np.sum(rows, 1), np.array([1, 2])
    effective = [x.var() / x.mean() ** 2, 2 + stats.kurtosis(np.log(x)) / 2]
    penalties = {
        "aic": 2 * k,
        "aicc": 2 * k * N / (N - k - 1),
        "bic": k * np.log(N),
        "tic": 2 * np.array(effective),
    }
    table = jm.compare(fits)
    for name, penalty in penalties.items():
        np.testing.assert_allclose(table[name], deviance + penalty, rtol=1e-9)
    assert list(table.index) == list(fits) and table["aic_weight"].sum() == pytest.approx(1)
    gaps = rows[0] - rows[1]
    for correction, charge in [(None, 0), ("BIC", np.log(N) / 2)]:
        test, z = jm.vuong_test(*fits.values(), correction), (gaps.sum() + charge) / (10 * gaps.std())
        assert (test.statistic, test.pvalue) == pytest.approx((z, 2 * stats.norm.sf(abs(z))))


def test_vuongs_test_has_its_size():
    # The truth lies midway between the two models.
    xs = np.random.default_rng(0).normal(size=(2000, N))
    left, right = (jm.fit_batch(models.normal, xs, fixed={"mean": mean}) for mean in (-0.7, 0.7))
    assert_rate(jm.vuong_test(left, right).pvalue < 0.05, 0.05, slack=0.005)
    assert jm.compare(left=left, right=right).loc[(17, "right"), "aic"] == right.aic[17]


def test_the_information_matrix_test_has_size_and_power():
    rng = np.random.default_rng(0)
    right, wrong = (
        jm.fit_batch(models.normal, xs) for xs in (rng.normal(size=(600, N)), rng.standard_t(3, (50, N)))
    )
    test = jm.information_matrix_test(right, reps=99)
    assert test.df == 2
    assert_rate(test.pvalue <= 0.1, 0.1)
    assert (jm.information_matrix_test(wrong, reps=99).pvalue <= 0.05).mean() > 0.7


def test_the_asymptotic_information_matrix_test_is_a_regression_on_hermite_polynomials():
    x = np.random.default_rng(0).normal(size=N)
    regressors = np.polynomial.hermite_e.hermevander(stats.zscore(x), 4)[:, 1:]
    expected = N - np.linalg.lstsq(regressors, np.ones(N))[1][0]
    test = jm.information_matrix_test(jm.fit(models.normal, x), "asymptotic")
    assert (test.statistic, test.df, test.pvalue) == pytest.approx((expected, 2, stats.chi2.sf(expected, 2)))


def test_misuse_is_named():
    fit = jm.fit(models.normal, np.arange(N), fixed={"sd": 30})
    for call, message in [
        (lambda: jm.wald_test(fit, {"sd": 1}), "is fixed"),
        (lambda: jm.wald_test(fit, {"maen": 1}), "Did you mean"),
        (lambda: jm.wald_test(fit, lambda p: p["sd"] - 1), "no free parameter"),
        (lambda: jm.score_test(fit.refit()), "fit with fixed="),
        (lambda: jm.lr_test(fit, fit.refit(fixed={"mean": 0, "sd": 2})), "not nested"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="Expected a Fit"):
        jm.lr_test(fit, models.normal)
