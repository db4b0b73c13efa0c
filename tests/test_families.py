"""The contract that every family keeps."""

import itertools

import jax
import mpmath as mp
import numpy as np
import pytest
from family_cases import CASES
from scipy import integrate, stats

import jaxmle as jm
from jaxmle import families as fam
from jaxmle.runtime.submission import submit

QUICK = {"negative_binomial", "gev"}
every_case = pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=name, marks=[pytest.mark.quick] * (name in QUICK))
        for name, case in CASES.items()
    ],
)


def truth_of(case):
    return {name: np.array(value) for name, value in case.truth.items()}


def assert_derivatives(log_prob, formula, points, digits, atol):
    """At each (x, *params), the value, gradient and Hessian are mpmath's differences of the formula."""

    def gradient(*at):
        value, slopes = jax.value_and_grad(log_prob)(*at)
        return slopes, (value, slopes)

    def exact(x, flat, orders):
        with mp.workdps(digits):
            x, *flat = (mp.mpf(float(value)) for value in (x, *flat))
            return float(mp.diff(lambda *p: formula(x, *p), flat, orders, h=mp.mpf(10) ** -(digits // 4)))

    expansion = jax.jit(jax.jacfwd(gradient, has_aux=True))
    for x, *flat in points:
        unit = np.eye(len(flat), dtype=int)
        hessian, (value, slopes) = expansion(np.array(flat, float), float(x))
        orders = [0 * unit[0], *unit, *(i + j for i in unit for j in unit)]
        expected = [exact(x, flat, order) for order in orders]
        found = [value, *slopes, *hessian.ravel()]
        np.testing.assert_allclose(found, expected, rtol=1e-8, atol=atol, err_msg=f"at {x}, {flat}")


def test_every_family_has_a_case():
    elsewhere = {"arma", "garch", "linear_gaussian", "multivariate_normal", "regression", "with_predictors"}
    combinators = {"censored", "truncated", "mixture", "zero_inflated", "from_numpyro"}
    assert set(fam.__all__) - elsewhere - combinators == set(CASES)


@every_case
def test_density_and_tails_agree_with_scipy(case):
    model, peer, truth = case.model, case.scipy, truth_of(case)
    inner = peer.ppf([1e-6, 0.01, 0.3, 0.5, 0.8, 0.999, 1 - 1e-6])
    x = np.concatenate([inner, inner + 0.25, [-50.0, -1.5, 40.0]])
    density, (below, above) = jax.jit(
        jax.vmap(lambda x: (model.log_prob(truth, x), model.log_tails(truth, x)))
    )(x)
    np.testing.assert_allclose(
        density, (peer.logpmf if model.discrete else peer.logpdf)(x), rtol=1e-11, atol=1e-13
    )
    x = np.floor(x) if model.discrete else x
    np.testing.assert_allclose(np.exp(below), peer.cdf(x), rtol=1e-9, atol=1e-300)
    np.testing.assert_allclose(np.exp(above), peer.sf(x), rtol=1e-9, atol=1e-300)


@every_case
def test_density_integrates_to_one(case):
    density = jax.jit(lambda x: jax.numpy.exp(case.model.log_prob(truth_of(case), x)))
    if case.model.discrete:
        total = sum(float(density(float(k))) for k in range(-2, 200))
    else:
        low, high = case.scipy.support()
        pieces = itertools.pairwise([low, case.scipy.median(), high])
        total = sum(integrate.quad(density, *piece, epsabs=1e-11, epsrel=1e-11)[0] for piece in pieces)
    assert total == pytest.approx(1, abs=1e-9)


@every_case
def test_derivatives_agree_with_mpmath(case):
    model = case.model

    def log_prob(flat, x):
        return model.log_prob(model.space.unflatten(flat), x)

    truth = model.space.read_all(case.truth, "truth")
    points = [*((x, *truth) for x in case.scipy.ppf([0.1, 0.65, 0.99])), *case.limits]
    assert_derivatives(log_prob, case.formula, points, digits=140, atol=1e-13)


def assert_follows(values, peer, discrete):
    if not discrete:
        assert stats.kstest(values, peer.cdf).pvalue > 1e-3
        return
    cuts = np.unique(peer.ppf(np.linspace(0.01, 0.99, 30)))
    cuts = cuts[peer.cdf(cuts) < 1 - 1e-9]
    counts = np.bincount(np.searchsorted(cuts, values), minlength=len(cuts) + 1)
    assert stats.chisquare(counts, len(values) * np.diff([0, *peer.cdf(cuts), 1])).pvalue > 1e-3


@every_case
def test_sampler_passes_a_distribution_test_and_fits_recover_the_truth(case):
    model, n, reps = case.model, 801, 100 if case.regular else 20
    data = jm.simulate(model.at(case.truth), n, reps, seed=1)
    assert_follows(data.ravel(), case.scipy, model.discrete)
    fits = jm.fit_batch(model, data)
    assert (fits.status == (jm.Status.CONVERGED if case.regular else jm.Status.NONSMOOTH)).all()
    errors = fits.flat.params - model.space.read_all(case.truth, "truth")
    # Four Monte Carlo errors, and an estimator's own bias: n^(-1/2) of its spread, or all of it at an edge.
    allowed = errors.std(0) * (4 / np.sqrt(reps) + (4 / np.sqrt(n) if case.regular else 1))
    assert (np.abs(errors.mean(0)) < allowed).all()
    if case.regular:
        np.testing.assert_allclose(fits.flat.se.mean(0), errors.std(0), rtol=4 / np.sqrt(2 * reps))
    assert submit(model, data, batched=True).program.objective.compiled
