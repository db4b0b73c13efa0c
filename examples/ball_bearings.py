"""Fit a Weibull likelihood to real lifetimes, then study the estimator at the fitted values.

The data are the millions of revolutions to failure of 23 ball bearings, from Lieblein and Zelen (1956),
Journal of Research of the National Bureau of Standards 57, 273-316.
"""

import jax.numpy as jnp

import jaxmle as jm

REVOLUTIONS = [
    17.88, 28.92, 33.00, 41.52, 42.12, 45.60, 48.48, 51.84, 51.96, 54.12, 55.56, 67.80,
    68.64, 68.64, 68.88, 84.12, 93.12, 98.64, 105.12, 105.84, 127.92, 128.04, 173.40,
]  # fmt: skip


def log_prob(params, x):
    z = params["shape"] * jnp.log(x / params["scale"])
    return jnp.log(params["shape"] / x) + z - jnp.exp(z)


def sample(key, params, n):
    return params["scale"] * jm.random.exponential(key, (n,)) ** (1 / params["shape"])


weibull = jm.Model(log_prob, params={"shape": jm.positive(1.0), "scale": jm.positive(1.0)}, sample=sample)

if __name__ == "__main__":
    fit = jm.fit(weibull, REVOLUTIONS)
    print(fit, end="\n\n")

    # With 23 bearings, how biased is the shape, and do the Wald intervals cover?
    study = jm.study(weibull, fit.params, n=[23, 100], reps=10_000, seed=0)
    print(study)
