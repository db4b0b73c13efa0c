"""The samplers, against SciPy and mpmath. Seeds are fixed, and each bound is a test of level `LEVEL`."""

import functools
import math

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from scipy import special, stats

from jaxmle.numerics import random
from jaxmle.numerics.random import discrete, stream

DRAWS = 200_000
LEVEL = 1e-5
Z = stats.norm.isf(LEVEL / 2)
KEY = jax.random.key(2024)
quick = pytest.mark.quick
seeded = settings(derandomize=True, deadline=None, max_examples=40)


def sample(name, *params):
    """Fresh draws for each set of parameters, from one compiled program for each sampler."""
    key = jax.random.fold_in(KEY, hash(params) % 2**32)
    return np.asarray(getattr(random, name)(key, *params, (DRAWS,)))


def assert_follows(draws, edges, cdf):
    """Pearson's test on the bins that end at `edges`."""
    edges = np.unique(edges)
    observed = np.bincount(np.searchsorted(edges, draws), minlength=len(edges) + 1)
    expected = np.diff(np.r_[0, cdf(edges), 1]) * len(draws)
    possible = expected > 0
    assert not np.isnan(draws).any() and not observed[~possible].any()
    assert stats.chisquare(observed[possible], expected[possible]).pvalue > LEVEL


LEVELS = np.r_[1e-4, 1e-3, 1e-2, np.linspace(0.02, 0.98, 49), 1 - 1e-2, 1 - 1e-3, 1 - 1e-4]
SCIPY = {
    "uniform": stats.uniform,
    "normal": stats.norm,
    "exponential": stats.expon,
    "gamma": stats.gamma,
    "loggamma": stats.loggamma,
    "chisquare": stats.chi2,
    "beta": stats.beta,
    "t": stats.t,
    "poisson": stats.poisson,
    "binomial": stats.binom,
    "negative_binomial": stats.nbinom,
}
CASES = [
    *[(name, ()) for name in ("uniform", "normal", "exponential")],
    *[("gamma", (a,)) for a in (1e-3, 0.3, 0.999, 1, 2.5, 40, 1e4)],
    *[("loggamma", (a,)) for a in (1e-10, 1e-3, 0.5, 3)],
    *[("chisquare", (df,)) for df in (1, 7.5)],
    *[("beta", ab) for ab in ((1e-3, 1e-3), (1e-3, 5), (0.5, 0.5), (2, 2), (3, 0.4), (2, 1e12), (1e5, 3e5))],
    *[("t", (df,)) for df in (0.05, 1, 2, 5, 1e12, np.inf)],
    *[("poisson", (lam,)) for lam in (1e-3, 0.7, 9, 29.99, 30, 47.3, 1e4)],
    *[("binomial", np_) for np_ in ((1, 0.3), (12, 0.8), (59, 0.5), (60, 0.5), (500, 0.93), (1e9, 4e-9))],
    *[("binomial", np_) for np_ in ((1e9, 4e-8), (1e5, 0.3))],
    *[("negative_binomial", np_) for np_ in ((0.01, 0.1), (2, 0.3), (3.5, 0.1), (1e6, 0.99999), (2, 1e-8))],
]


@pytest.mark.parametrize(
    ("name", "params"),
    [pytest.param(n, p, id=f"{n}{p}", marks=[quick] * (n in ("gamma", "poisson"))) for n, p in CASES],
)
def test_follows_scipy(name, params):
    distribution = SCIPY[name](*params)
    edges = distribution.ppf(LEVELS)
    if name in ("gamma", "beta"):  # keep to edges that a float can resolve
        edges = np.clip(edges, 1e-300, 1 - 1e-12 if name == "beta" else np.inf)
    assert_follows(sample(name, *params), edges, distribution.cdf)


@pytest.mark.parametrize(
    ("name", "params", "mean", "variance"),
    [
        ("gamma", (1e12,), 1e12, 1e12),
        ("beta", (1e12, 3e12), 1 / 4, 3 / 16 / 4e12),
        *[("poisson", (lam,), lam, lam) for lam in (1e8, 1e12, 1e15 + 0.5)],
        *[("binomial", (n, p), n * p, n * p * (1 - p)) for n, p in ((1e9, 0.5), (1e15, 0.7), (1e15, 1e-7))],
        ("negative_binomial", (1e12, 0.5), 1e12, 2e12),
    ],
)
def test_huge_parameters_reach_the_normal_limit(name, params, mean, variance):
    draws = sample(name, *params)
    z = (draws - mean) / math.sqrt(variance)
    assert abs(z.mean()) < Z / math.sqrt(DRAWS)
    assert abs(z.var() - 1) < Z * math.sqrt(2 / DRAWS)
    assert_follows(z, stats.norm.ppf(LEVELS), stats.norm.cdf)
    if name not in ("gamma", "beta"):  # lost digits would show in the last ones
        assert stats.chisquare(np.bincount(draws.astype(np.int64) % 16)).pvalue > LEVEL


def counts_near(mean, spread, most=np.inf):
    counts = np.r_[np.floor(mean + spread * np.linspace(-8, 8, 17)), np.arange(10.0) if mean < 50 else []]
    return counts[(counts >= 0) & (counts <= most)]


@pytest.mark.parametrize("mean", [30.0, 1e4, 1e8, 1e15])
def test_poisson_acceptance_keeps_its_digits(mean):
    counts = counts_near(mean, math.sqrt(mean))
    with mpmath.workdps(50):
        exact = [float(mpmath.exp(k * mpmath.log(mean) - mean - mpmath.loggamma(k + 1))) for k in counts]
    np.testing.assert_allclose(discrete.poisson_mass(jnp.array(counts), mean), exact, rtol=1e-13)


@pytest.mark.parametrize(("n", "p"), [(60.0, 0.5), (2.0**40, 2.0**-35), (1e15, 0.25)])
def test_binomial_acceptance_keeps_its_digits(n, p):
    counts = counts_near(n * p, math.sqrt(n * p), n)
    with mpmath.workdps(50):
        exact = [mpmath.binomial(n, k) * mpmath.mpf(p) ** k * mpmath.mpf(1 - p) ** (n - k) for k in counts]
    ratios = discrete.binomial_weight(jnp.array(counts), n, p) / np.array(exact, float)
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-12)


@pytest.mark.parametrize("p", [0.0, 1e-6, 0.1, 0.37, 0.5], ids=lambda p: f"binomial {p}" if p else "poisson")
def test_hats_cover_the_mass(p):
    """A dip of half a percent is a bias that no affordable sample would reveal."""
    means = np.r_[np.linspace(discrete.INVERSION_BELOW, 60, 70), np.geomspace(60, 1e15, 30)]
    assert 0.98 < np.max([highest_chance(mean, p) for mean in means]) <= 1


@jax.jit
def highest_chance(mean, p):
    u, n = jnp.linspace(-0.4999, 0.4999, 20_001), jnp.ceil(mean / p)
    k, height = discrete.poisson_hat(mean).transform(u)
    poisson = jnp.where(k >= 0, discrete.poisson_mass(k, mean) / height, 0).max()
    k, height = discrete.binomial_hat(n, p).transform(u)
    binomial = jnp.where((k >= 0) & (k <= n), discrete.binomial_weight(k, n, p) / height, 0).max()
    return jnp.where(p == 0, poisson, binomial)


@quick
def test_philox_matches_the_published_known_answer():
    key = jnp.array([0xA4093822, 0x299F31D0], np.uint32)
    counter = jnp.array([0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], np.uint64)
    words = stream.philox(stream.round_keys(key), list(counter))
    assert [int(word) for word in words] == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def test_small_datasets_from_neighbouring_seeds_are_independent():
    keys = jax.vmap(jax.random.key)(jnp.arange(5_000))
    levels = special.gammainc(1.0, np.asarray(lax.map(lambda key: random.gamma(key, 1.0, (30,)), keys)))
    assert_follows(levels.ravel(), LEVELS[1:-1], stats.uniform.cdf)
    for first, second in ((levels[1:], levels[:-1]), (levels[:, 1:], levels[:, :-1])):
        assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < Z / math.sqrt(first.size)


def test_each_element_follows_its_own_parameters():
    n, p = np.array([[0.4], [50.0]]), np.array([0.9, 0.6, 0.01])
    draws = np.asarray(random.negative_binomial(KEY, n, p, (20_001, 2, 3)))
    for i, j in np.ndindex(2, 3):
        distribution = stats.nbinom(n[i, 0], p[j])
        assert_follows(draws[:, i, j], distribution.ppf(LEVELS[1:-1]), distribution.cdf)


@quick
@pytest.mark.parametrize(
    ("name", "rest", "rows"), [("gamma", (), 600), ("poisson", (), 30), ("binomial", (0.6,), 30)]
)
def test_vmap_and_map_equal_the_loop(name, rest, rows):
    def one(key, first):
        return getattr(random, name)(key, first, *rest, (rows,))

    keys, firsts = jax.random.split(KEY, 4), jnp.array([0.2, 3.0, np.nan, 1e4])
    loop = [one(key, first) for key, first in zip(keys, firsts, strict=True)]
    np.testing.assert_allclose(jax.vmap(one)(keys, firsts), loop, rtol=1e-13)
    np.testing.assert_allclose(lax.map(lambda pair: one(*pair), (keys, firsts)), loop, rtol=1e-13)


def test_every_kind_of_key():
    draws = functools.partial(random.normal, shape=(5,))
    np.testing.assert_array_equal(draws(jax.random.PRNGKey(7)), draws(jax.random.key(7)))
    assert np.all(draws(jax.random.key(1, impl="rbg")) != draws(jax.random.key(2, impl="rbg")))


NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("name", "cases"),
    [
        ("gamma", [(0, 0), (-0.0, 0), (INF, INF), (1e300, 1e300), (-0.5, NAN), (-INF, NAN), (NAN, NAN)]),
        ("t", [(0, NAN), (-1, NAN), (NAN, NAN)]),
        ("beta", [(0, 1, NAN), (1, -1, NAN), (NAN, 1, NAN), (INF, 1, 1), (1, INF, 0), (INF, INF, NAN)]),
        ("poisson", [(0, 0), (1e-300, 0), (-1, -1), (NAN, -1), (INF, -1), (1e19, -1), (1e300, -1)]),
        ("binomial", [(0, 0.5, 0), (9, 0, 0), (1e15, 1, 1e15), (2.7, 1, 2), (-1, 0.5, NAN), (INF, 0.5, NAN)]),
        ("binomial", [(9, -0.1, NAN), (9, 1.1, NAN), (9, NAN, NAN), (NAN, 0.5, NAN)]),
        (
            "negative_binomial",
            [(3, 1, 0), (0, 0.5, 0), (3, 0, -1), (3, 1.5, -1), (-1, 0.5, -1), (3, NAN, -1)],
        ),
    ],
)
def test_edge_and_invalid_parameters(name, cases):
    for *params, expected in cases:
        np.testing.assert_array_equal(sample(name, *params), expected, err_msg=str(params))


def test_shapes_and_dtypes():
    assert random.gamma(KEY, 2).shape == ()
    assert random.gamma(KEY, 2.0, (0, 3), jnp.float32).dtype == np.float32
    assert random.normal(KEY, 3).shape == (3,)
    assert random.uniform(KEY, (2,), jnp.float32).dtype == np.float32
    assert random.uniform(KEY, (2,), minval=jnp.array([3, 5]), maxval=jnp.array([4, 6])).astype(
        int
    ).tolist() == [3, 5]
    assert random.poisson(KEY, [0, 1e10], dtype=jnp.int32).tolist() == [0, -1]
    assert sample("poisson", 1).dtype == np.int64
    assert sample("binomial", 1, 0.5).dtype == np.float64


def test_bad_arguments_raise():
    with pytest.raises(ValueError, match="do not broadcast"):
        random.gamma(KEY, jnp.ones((2, 3)), (3,))
    with pytest.raises(ValueError, match="dtype"):
        random.gamma(KEY, 1.0, dtype=int)
    with pytest.raises(ValueError, match="dtype"):
        random.poisson(KEY, 1.0, dtype=np.uint32)
    with pytest.raises(ValueError, match="one key"):
        random.normal(jax.random.split(KEY))
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="x64"):
        random.normal(KEY)


def test_derivative_in_the_shape_is_unbiased():
    slope = jax.jit(jax.jacfwd(lambda a: random.loggamma(KEY, a, (50_000,))))
    for a in (0.3, 1.0, 4.0):
        slopes = np.asarray(slope(a))
        assert abs(slopes.mean() - special.polygamma(1, a)) < Z * stats.sem(slopes)


@seeded
@given(st.floats(0, 1e15), st.floats(0, 1))
def test_binomial_draws_are_whole_and_in_range(n, p):
    draws = sample("binomial", n, p)
    assert np.all((draws >= 0) & (draws <= n) & (draws == np.floor(draws)))


@seeded
@given(st.floats(0.1, 1e12))
def test_loggamma_is_the_log_of_gamma(a):
    logs, draws = random.loggamma(KEY, a, (DRAWS,)), random.gamma(KEY, a, (DRAWS,))
    np.testing.assert_allclose(logs, np.log(draws), rtol=1e-14, atol=1e-14)
