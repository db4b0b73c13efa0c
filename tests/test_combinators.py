"""Censoring, truncation, mixtures, zero inflation and NumPyro's distributions."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from family_cases import CASES, student
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats
from test_families import assert_derivatives, assert_follows
from test_families_special import assert_maximises

import jaxmle as jm
from jaxmle import families as fam
from jaxmle.numerics.incomplete import beta_tails, gamma_tails

STANDARD = {"loc": 0.0, "scale": 1.0}
RNG = np.random.default_rng


def student_above(x, loc, scale, df):
    z = (x - loc) / scale
    if abs(z) < 4:
        return mp.log(0.5 - z * mp.exp(student(0, 0, 1, df)) * mp.hyp2f1(0.5, (df + 1) / 2, 1.5, -z * z / df))
    tail = mp.betainc(df / 2, 0.5, 0, df / (df + z * z), regularized=True) / 2
    return mp.log(tail if z > 0 else 1 - tail)


# The log-probability above x, and points (x, *params) in the body and far out.
SURVIVALS = {
    "gamma": (
        lambda x, a, rate: mp.log(mp.gammainc(a, rate * x, regularized=True)),
        [(2, 2.5, 1.5), (5, 3, 1), (5, 1, 1), (0.3, 0.05, 1), (2000, 2.5, 1.5), (1e9, 4, 1), (1010, 1000, 1)],
    ),
    "beta": (
        lambda x, a, b: mp.log(mp.betainc(b, a, 0, 1 - x, regularized=True)),
        [(0.4, 2, 2), (0.2, 0.3, 7), (1 - 1e-12, 2.5, 60), (0.51, 400, 400)],
    ),
    "student_t": (
        student_above,
        [(1, 1, 2, 3), (3, 0, 1, 4), (-5, 0, 1, 2), (1e30, 0, 1, 25), (3, 0, 1, 1e8)],
    ),
    "normal": (lambda x, m, s: mp.log(mp.erfc((x - m) / s / mp.sqrt(2)) / 2), [(0, 0, 1), (40, 0, 1)]),
    "cauchy": (lambda x, m, s: mp.log(mp.atan2(s, x - m) / mp.pi), [(0, 0, 1), (1e20, 0, 1)]),
    "gev": (lambda x, m, s, k: mp.log(-mp.expm1(-((1 + k * (x - m) / s) ** (-1 / k)))), [(900, 0, 1, 1e-7)]),
}


@pytest.mark.parametrize("name", SURVIVALS)
def test_censored_rows_have_exact_derivatives_in_far_tails(name):
    (formula, points), model = SURVIVALS[name], fam.censored(CASES[name].model)

    def log_prob(flat, x):
        return model.log_prob(model.space.unflatten(flat), {"time": x, "event": 0.0})

    assert_derivatives(log_prob, formula, points, digits=48, atol=1e-12)


_gamma_tails, _beta_tails = jax.jit(gamma_tails), jax.jit(beta_tails)
shapes = st.floats(-2, 5).map(lambda x: 10**x)


@pytest.mark.quick
@settings(max_examples=200, deadline=None, derandomize=True)
@given(shapes, shapes, st.floats(0.001, 0.999))
def test_incomplete_functions_invert_scipys_quantiles(a, b, level):
    x = special.gammaincinv(a, level)
    if x > 1e-290:
        np.testing.assert_allclose(np.exp(_gamma_tails(a, x)), [level, 1 - level], rtol=1e-8)
    x = special.betaincinv(a, b, level)
    if 1e-290 < x < 1 - 1e-6:
        factor = stats.beta.logpdf(x, a, b) + np.log(x) + np.log1p(-x)
        np.testing.assert_allclose(np.exp(_beta_tails(a, b, x, 1 - x, factor)), [level, 1 - level], rtol=1e-7)


@pytest.mark.quick
def test_truncated_normal_far_in_the_tail():
    model = fam.truncated(fam.normal(), 40, 41)
    value, slopes = jax.jit(jax.value_and_grad(model.log_prob))(STANDARD, 40.0)
    peer = stats.truncnorm(40, 41)
    assert value == pytest.approx(3.689503, abs=1e-6)
    assert slopes["loc"] == pytest.approx(40 - peer.mean(), rel=1e-7)
    assert_follows(jm.simulate(model.at(STANDARD), 4000, 1)[0], peer, False)


PEERS = {
    "gamma": lambda p: stats.gamma(p[0], scale=1 / p[1]),
    "beta": lambda p: stats.beta(*p),
    "student_t": lambda p: stats.t(p[2], *p[:2]),
    "lognormal": lambda p: stats.lognorm(p[1], scale=np.exp(p[0])),
}


@pytest.mark.parametrize("name", PEERS)
def test_every_kind_of_censored_row_in_one_fit(name):
    truth = CASES[name].scipy
    x = truth.rvs(300, random_state=RNG(0))
    cuts = np.array([truth.support()[0], *truth.ppf([0.2, 0.5, 0.8]), np.inf])
    low, high = cuts[np.searchsorted(cuts, x) - 1], cuts[np.searchsorted(cuts, x)]
    low[:150] = high[:150] = x[:150]

    def log_likelihood(p):
        peer = PEERS[name](p)
        return peer.logpdf(x[:150]).sum() + np.log(peer.cdf(high[150:]) - peer.cdf(low[150:])).sum()

    assert_maximises(jm.fit(fam.censored(CASES[name].model), {"low": low, "high": high}), log_likelihood)


def test_an_infinite_upper_end_is_right_censoring():
    x = RNG(0).weibull(1.5, 200)
    time, event = np.minimum(x, 1.2), x < 1.2
    fits = [
        jm.fit(fam.censored(fam.weibull()), {"time": time, "event": event}, cov="sandwich"),
        jm.fit(
            fam.censored(fam.weibull()), {"low": time, "high": np.where(event, x, np.inf)}, cov="sandwich"
        ),
        jm.fit(fam.censored(fam.weibull(), right=1.2), time, cov="sandwich"),
    ]
    shape, _, scale = stats.weibull_min.fit(stats.CensoredData.right_censored(time, ~event), floc=0)
    np.testing.assert_allclose(fits[0].flat.params, [shape, scale], rtol=1e-3)
    for fit in fits[1:]:
        np.testing.assert_allclose(
            [fit.loglik, *fit.cov.ravel()], [fits[0].loglik, *fits[0].cov.ravel()], rtol=1e-7
        )


def test_delayed_entry_with_censoring_on_a_users_model():
    model = jm.Model(
        lambda p, x: jnp.log(p["rate"]) - p["rate"] * x,
        log_cdf=lambda p, x: jnp.log(-jnp.expm1(-p["rate"] * x)),
        params={"rate": jm.positive(1.0)},
    )
    entry, wait = RNG(0).uniform(0.1, 2, 200), RNG(1).exponential(0.5, 200)
    data = {"entry": entry, "time": entry + np.minimum(wait, 1), "event": wait < 1}
    fit = jm.fit(fam.censored(fam.truncated(model, low="entry")), data)
    rate = data["event"].sum() / np.minimum(wait, 1).sum()
    assert (fit.params["rate"], fit.se["rate"]) == pytest.approx((rate, rate / np.sqrt(data["event"].sum())))


def test_limits_on_counts_include_their_ends():
    y = RNG(0).poisson(2.0, 400)
    fit = jm.fit(fam.truncated(fam.poisson(), low=1), y[y > 0])
    assert fit.params["mean"] == pytest.approx(
        optimize.brentq(lambda m: m / -np.expm1(-m) - y[y > 0].mean(), 0.1, 9)
    )
    capped = fam.censored(fam.poisson(), left=1, right=4)
    masses = [np.exp(capped.log_prob({"mean": 2.0}, k)) for k in (1, 2, 3, 4)]
    peer = stats.poisson(2)
    np.testing.assert_allclose(masses, [peer.cdf(1), *peer.pmf([2, 3]), peer.sf(3)])
    drawn = jm.simulate(fam.truncated(fam.poisson(), 1, 4).at({"mean": 2.0}), 3000, 1)[0]
    inside = peer.pmf([1, 2, 3, 4])
    assert_follows(drawn, stats.rv_discrete(values=([1, 2, 3, 4], inside / inside.sum())), True)


COMBINED = {
    "copies": (
        fam.mixture(fam.normal(), 3),
        {"weights": [0.2, 0.5, 0.3], "loc": [-5, 0, 6], "scale": [1, 1, 2]},
    ),
    "unlike": (
        fam.mixture([fam.exponential(), fam.normal()]),
        {"weights": [0.4, 0.6], "rate_0": 2.0, "loc_1": 5.0, "scale_1": 1.0},
    ),
    "zero counts": (fam.zero_inflated(fam.negative_binomial()), {"mean": 6.0, "alpha": 0.3, "zero": 0.3}),
    "zero amounts": (fam.zero_inflated(fam.lognormal()), {"mu": 1.0, "sigma": 0.5, "zero": 0.3}),
    "random censoring": (
        fam.censored(fam.weibull(), by=fam.exponential().at({"rate": 0.3})),
        CASES["weibull"].truth,
    ),
}


@pytest.mark.parametrize("name", COMBINED)
def test_combined_models_recover_the_truth_and_have_normal_residuals(name):
    model, truth = COMBINED[name]
    data = jax.tree.map(lambda x: x[0], jm.simulate(model.at(truth), 3000, 1, seed=2))
    fit = jm.fit(model, data)
    assert fit.converged
    assert (np.abs(fit.flat.params - model.space.read_all(truth, "truth")) < 4 * fit.flat.se).all()
    assert stats.kstest(jm.quantile_residuals(fit, data), "norm").pvalue > 0.01


def test_numpyro_as_a_model_and_a_truth():
    dist = pytest.importorskip("numpyro.distributions")
    x = jm.simulate(fam.from_numpyro(dist.Gamma(2.5, 1.5)), 500, 1)[0]
    assert_follows(x, CASES["gamma"].scipy, False)
    ours, theirs = jm.fit(fam.gamma(), x), jm.fit(fam.from_numpyro(dist.Gamma), x)
    np.testing.assert_allclose(theirs.cov, ours.cov, rtol=1e-6)
    np.testing.assert_allclose(jm.quantile_residuals(theirs, x), jm.quantile_residuals(ours, x), atol=1e-6)
    counts = fam.from_numpyro(lambda mean: dist.Poisson(mean), {"mean": jm.positive(1.0)})
    assert jm.fit(counts, np.arange(9)).params["mean"] == pytest.approx(4)
    assert counts.discrete and counts.log_prob({"mean": 1.0}, 1.5) == -np.inf


@pytest.mark.quick
@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: fam.censored(fam.gamma), "Call the family"),
        (lambda: fam.censored(fam.arma()), "independent rows"),
        (lambda: fam.truncated(jm.Model(lambda p, x: -x * p["a"], params={"a": 1.0}), 0), "log_cdf="),
        (lambda: fam.truncated(fam.normal(), 2, 1), "low must be below high"),
        (lambda: fam.mixture([fam.normal(), fam.poisson()]), "all discrete or all continuous"),
        (lambda: fam.mixture(fam.normal()), "a model and a count"),
        (lambda: jm.fit(fam.censored(fam.normal()), np.ones(5)), "'time' and 'event'"),
        (lambda: jm.fit(fam.normal(), {"a": np.ones(5), "b": np.ones(5)}), "takes one column"),
    ],
)
def test_misuse_is_explained(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()
