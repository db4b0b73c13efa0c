"""User-written models that the inference tests share, so that each is compiled once."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jax.scipy.special import gammaln

import jaxmle as jm

N = 100
Z = 1.959963984540054

normal = jm.Model(
    lambda p, x: stats.norm.logpdf(x, p["mean"], p["sd"]),
    params={"mean": 0.0, "sd": jm.positive(1.0)},
    sample=lambda key, p, n: p["mean"] + p["sd"] * jax.random.normal(key, (n,)),
)
gamma = jm.Model(
    lambda p, x: stats.gamma.logpdf(x, p["shape"], scale=1 / p["rate"]),
    params={"shape": jm.positive(1.0), "rate": jm.positive(1.0)},
    sample=lambda key, p, n: jm.random.gamma(key, p["shape"], (n,)) / p["rate"],
)
exponential = jm.Model(
    lambda p, x: jnp.log(p["rate"]) - p["rate"] * x,
    params={"rate": jm.positive(1.0)},
    sample=lambda key, p, n: jax.random.exponential(key, (n,)) / p["rate"],
)
student = jm.Model(
    lambda p, x: stats.t.logpdf(x, p["df"], p["loc"], p["scale"]),
    params={"loc": 0.0, "scale": jm.positive(1.0), "df": jm.positive(5.0)},
)
laplace = jm.Model(
    lambda p, x: stats.laplace.logpdf(x, p["loc"], p["scale"]),
    params={"loc": 0.0, "scale": jm.positive(1.0)},
    sample=lambda key, p, n: p["loc"] + p["scale"] * jax.random.laplace(key, (n,)),
)
uniform = jm.Model(
    lambda p, x: stats.uniform.logpdf(x, p["a"], p["b"] - p["a"]), params={"a": 0.0, "b": 10.0}
)
non_negative_mean = jm.Model(
    lambda p, x: stats.norm.logpdf(x, p["mean"]),
    params={"mean": jm.positive(1.0)},
    sample=lambda key, p, n: p["mean"] + jax.random.normal(key, (n,)),
)
poisson = jm.Model(lambda p, y: stats.poisson.logpmf(y, p["mean"]), params={"mean": jm.positive(1.0)})


def _negative_binomial(p, y):
    size, odds = 1 / p["alpha"], p["alpha"] * p["mean"]
    return (
        gammaln(y + size) - gammaln(size) - gammaln(y + 1) + y * jnp.log(odds) - (y + size) * jnp.log1p(odds)
    )


negative_binomial = jm.Model(_negative_binomial, params={"mean": jm.positive(1.0), "alpha": jm.positive(0.5)})


def logit_log_prob(p, row):
    eta = row["X"] @ p["beta"]
    return row["y"] * eta - jnp.logaddexp(0.0, eta)


def logit_sample(key, p, n, shared):
    return {"y": jax.random.bernoulli(key, jax.nn.sigmoid(shared["X"] @ p["beta"])) * 1.0}


logit = jm.Model(logit_log_prob, params={"beta": np.zeros(3)}, sample=logit_sample)
poisson_regression = jm.Model(
    lambda p, row: stats.poisson.logpmf(row["y"], jnp.exp(row["X"] @ p["beta"])),
    params={"beta": np.zeros(3)},
    sample=lambda key, p, n, shared: {"y": jm.random.poisson(key, jnp.exp(shared["X"] @ p["beta"]), (n,))},
)


def design(rng):
    return np.c_[np.ones(N), rng.normal(size=(N, 2))]


def logit_data(seed=0, beta=(0.3, 0.8, 0.0)):
    rng = np.random.default_rng(seed)
    X = design(rng)
    return {"X": X, "y": (rng.random(N) < 1 / (1 + np.exp(-X @ beta))) * 1.0}


def count_data(seed=0):
    rng = np.random.default_rng(seed)
    X = design(rng)
    return {"X": X, "y": rng.poisson(np.exp(X @ [0.8, 0.3, 0.1]) * rng.gamma(3, 1 / 3, N))}


def quietly(function, *args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jm.FitWarning)
        return function(*args, **options)


def assert_rate(events, nominal, slack=0.0):
    """Within 3.5 Monte Carlo errors, and `slack` for what is only asymptotically right."""
    error = np.sqrt(nominal * (1 - nominal) / np.size(events))
    assert abs(np.mean(events) - nominal) < 3.5 * error + slack
