"""The walk through the theory runs, and what it computes is what the theory says."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
from scipy import stats

import jaxmle as jm

matplotlib.use("agg")


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    script = Path(__file__).parents[1] / "examples" / "lecture.py"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [str(script), str(tmp_path_factory.mktemp("figures"))])
        return SimpleNamespace(**runpy.run_path(str(script)))


def assert_within_error(rows, name, exact, slack=0.0):
    assert np.all(np.abs(rows[name] - exact) < 4 * rows[f"{name}_mcse"] + slack), rows


def test_it_writes_its_figures(walk):
    assert len([file for file in walk.folder.iterdir() if file.stat().st_size > 10_000]) == 5


@pytest.mark.parametrize("n", [10, 40, 160])
def test_the_linear_gaussian_estimate(walk, n):
    H, Sigma = walk.design(n)
    information = H.T @ np.linalg.solve(Sigma, H)
    errors = walk.linear.fits(n).params["theta"] - [1, -2, 0.5]
    assert_within_error(walk.linear.summary().query("n == @n"), "bias", 0)
    white = errors @ np.linalg.cholesky(information)
    np.testing.assert_allclose(np.cov(white.T), np.eye(3), atol=4 * np.sqrt(2 / len(white)))
    twice_kl = 2 * n * walk.linear.kl_bound(n)["kl"]
    np.testing.assert_allclose(twice_kl, (white**2).sum(1), atol=1e-6)
    assert stats.kstest(twice_kl, stats.chi2(3).cdf).pvalue > 1e-3
    bound = walk.linear.efficiency().query("n == @n")["bound_se"]
    np.testing.assert_allclose(bound, np.sqrt(np.diag(np.linalg.inv(information))), 1e-8)


def test_a_regular_model_is_consistent_at_the_usual_rate(walk):
    rows = walk.regular.consistency(0.2)
    assert_within_error(rows[1:], "n_kl", 2 / 2)
    assert rows["miss"].is_monotonic_decreasing
    assert rows["miss"].iloc[-1] < 0.01
    assert_within_error(walk.regular.rate(), "slope", -0.5)
    assert walk.bound["holds"].all()
    assert walk.conditions.uniform_convergence.verdict == walk.conditions.separation.verdict == "supported"


def test_the_uniform_converges_at_rate_one(walk):
    assert_within_error(walk.uniform.rate(), "slope", -1)
    assert (walk.uniform.consistency(0.1)["kl"] == np.inf).all()
    assert walk.uniform.efficiency()["bound_se"].isna().all()


def test_only_the_sandwich_covers_under_a_wrong_family(walk):
    rows = walk.wrong.summary().query("n == 5000").set_index("estimator")
    np.testing.assert_allclose(rows["target"], np.exp(-0.5), 1e-8)
    assert_within_error(rows, "bias", 0)
    assert_within_error(rows.loc["mle"], "coverage", 0.95)
    assert_within_error(rows.loc["observed"], "coverage", 2 * stats.norm.cdf(1.96 / np.sqrt(np.e - 1)) - 1)


def test_parameters_that_multiply_break_uniform_convergence(walk):
    found = jm.check_consistency(
        walk.pairs,
        lambda n: {"means": np.zeros(n // 2), "variance": 1},
        shared=lambda n: {"pair": np.arange(n) // 2},
        box={"means": (-3, 3), "variance": (0.2, 2)},
        n=[10, 40],
        reps=10,
    )
    assert found.uniform_convergence.verdict == "violated"


def test_the_failures_show(walk):
    assert_within_error(walk.variances, "bias", -0.5)
    assert walk.incidental.consistency(0.1, "variance")["miss"].iloc[-1] > 0.99
    assert walk.labels.separation.verdict == "violated"
    np.testing.assert_allclose(walk.labels.separation.where["means"], [2, -1], atol=1e-3)
    assert walk.tails.uniform_convergence.verdict == "violated"
