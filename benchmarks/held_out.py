"""Likelihoods that jaxmle is never tuned on. They show whether its speed carries over.

One that has guided a change belongs in `more_workloads.py`, and a new one takes its place here.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jax.scipy.special import gammaln
from scipy.special import expit

from benchmarks.workloads import BETA, COEFFICIENTS, POSITIVE, Workload, draw_design


def exponentiated_exponential(p, x):
    decay = p["rate"] * x
    return jnp.log(p["power"] * p["rate"]) - decay + (p["power"] - 1) * jnp.log(-jnp.expm1(-decay))


def draw_exponentiated_exponential(rng, count):
    return -np.log1p(-(rng.random((count, 30)) ** (1 / 2.5))) / 0.7


def meta_regression(p, r):
    mean = p["level"] + p["slope"] * r["dose"]
    return stats.norm.logpdf(r["effect"], mean, jnp.sqrt(r["variance"] + p["between"]))


def draw_meta_regression(rng, count):
    dose, variance = rng.normal(size=(count, 80)), rng.uniform(0.02, 0.3, (count, 80))
    return {
        "dose": dose,
        "variance": variance,
        "effect": rng.normal(0.3 + 0.2 * dose, np.sqrt(variance + 0.4)),
    }


def beta_regression(p, r):
    a = p["precision"] * jax.nn.sigmoid(r["X"] @ p["beta"])
    b = p["precision"] - a
    kernel = (a - 1) * jnp.log(r["y"]) + (b - 1) * jnp.log1p(-r["y"])
    return kernel + gammaln(p["precision"]) - gammaln(a) - gammaln(b)


def draw_beta_regression(rng, count):
    X = draw_design(rng, count, 300)
    mean = expit(0.4 * X @ BETA)
    return {"X": X, "y": rng.beta(20 * mean, 20 * (1 - mean))}


def arma(p, x):
    def step(forecast, value):
        error = value - p["mean"] - forecast
        return p["ar"] * (value - p["mean"]) + p["ma"] * error, error

    return stats.norm.logpdf(jax.lax.scan(step, 0.0, x)[1], 0, p["sd"])


def draw_arma(rng, count):
    errors = rng.normal(0, 1.5, (count, 1000))
    x = errors.copy()
    for t in range(1, x.shape[1]):
        x[:, t] += 0.6 * x[:, t - 1] + 0.3 * errors[:, t - 1]
    return x + 1


def dagum(p, x):
    log_odds = p["a"] * jnp.log(x / p["scale"])
    return jnp.log(p["a"] * p["p"] / x) + p["p"] * log_odds - (p["p"] + 1) * jnp.logaddexp(0, log_odds)


def draw_dagum(rng, count):
    return 2 * (rng.random((count, 5000)) ** (-1 / 0.7) - 1) ** (-1 / 3)


HELD_OUT = {
    "exponentiated_exponential": Workload(
        exponentiated_exponential, {"power": POSITIVE, "rate": POSITIVE}, draw_exponentiated_exponential
    ),
    "meta_regression": Workload(
        meta_regression,
        {"level": ("real", 0.0), "slope": ("real", 0.0), "between": POSITIVE},
        draw_meta_regression,
    ),
    "beta_regression": Workload(
        beta_regression, {"beta": COEFFICIENTS, "precision": POSITIVE}, draw_beta_regression, datasets=4096
    ),
    "arma": Workload(
        arma,
        {"mean": ("real", 0.0), "ar": ("unit", 0.5), "ma": ("unit", 0.5), "sd": POSITIVE},
        draw_arma,
        whole=True,
        datasets=2048,
    ),
    "dagum": Workload(dagum, {"a": POSITIVE, "p": POSITIVE, "scale": POSITIVE}, draw_dagum, datasets=1024),
}
