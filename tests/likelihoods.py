"""Likelihoods as users write them. Tests share them so that each compiles once for a shape."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jax.scipy.special import gammaln

import jaxmle as jm

LOC_SCALE = {"loc": 0.0, "scale": jm.positive(1.0)}


def location_scale(family):
    return jm.Model(lambda p, x: family.logpdf(x, p["loc"], p["scale"]), params=LOC_SCALE)


NORMAL, CAUCHY, LAPLACE, LOGISTIC = map(
    location_scale, (stats.norm, stats.cauchy, stats.laplace, stats.logistic)
)
STUDENT = jm.Model(
    lambda p, x: stats.t.logpdf(x, p["df"], p["loc"], p["scale"]),
    params={**LOC_SCALE, "df": jm.positive(5.0)},
)
GAMMA = jm.Model(
    lambda p, x: stats.gamma.logpdf(x, p["shape"], scale=1 / p["rate"]),
    params={"shape": jm.positive(1.0), "rate": jm.positive(1.0)},
)
EXPONENTIAL = jm.Model(lambda p, x: jnp.log(p["rate"]) - p["rate"] * x, params={"rate": jm.positive(1.0)})
LOGNORMAL = jm.Model(
    lambda p, x: stats.norm.logpdf(jnp.log(x), p["loc"], p["scale"]) - jnp.log(x), params=LOC_SCALE
)
MIXTURE = jm.Model(
    lambda p, x: jax.nn.logsumexp(jnp.log(p["w"]) + stats.norm.logpdf(x, p["mu"], p["sd"])),
    params={"w": jm.simplex([0.5, 0.5]), "mu": np.array([-1.0, 1.0]), "sd": jm.positive([1.0, 1.0])},
)

RESPONSES = {
    "logit": lambda y, eta: y * eta - jnp.logaddexp(0.0, eta),
    "naive logit": lambda y, eta: (
        y * jnp.log(jax.nn.sigmoid(eta)) + (1 - y) * jnp.log(1 - jax.nn.sigmoid(eta))
    ),
    "probit": lambda y, eta: stats.norm.logcdf((2 * y - 1) * eta),
    "naive probit": lambda y, eta: stats.bernoulli.logpmf(y, stats.norm.cdf(eta)),
    "cloglog": lambda y, eta: jnp.where(y == 1, jnp.log(-jnp.expm1(-jnp.exp(eta))), -jnp.exp(eta)),
    "poisson": lambda y, eta: stats.poisson.logpmf(y, jnp.exp(eta)),
    "exponential": lambda y, eta: -eta - y * jnp.exp(-eta),
}


@functools.cache
def glm(response, k):
    return jm.Model(
        lambda p, r: RESPONSES[response](r["y"], r["X"] @ p["beta"]), params={"beta": np.zeros(k)}
    )


@functools.cache
def linear(k, errors=stats.norm):
    return jm.Model(
        lambda p, r: errors.logpdf(r["y"], r["X"] @ p["beta"], p["scale"]),
        params={"beta": np.zeros(k), "scale": jm.positive(1.0)},
    )


def negative_binomial(y, mean, size):
    total = jnp.log(size + mean)
    ways = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
    return ways + size * (jnp.log(size) - total) + y * (jnp.log(mean) - total)


def design(*columns):
    return np.column_stack([np.ones(len(columns[0])), *columns])


def verdict(model, data, **options):
    """The fit, after checking that it warned once unless it converged, and that a batch agrees with it."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = jm.fit(model, data, **options)
    assert [w.category for w in caught] == [jm.FitWarning] * (not fit.converged)
    among = jm.fit_batch(model, jax.tree.map(lambda x: np.stack([x[::-1], x]), data), **options)[1]
    assert among.status == fit.status
    np.testing.assert_allclose(among.flat.params, fit.flat.params, rtol=1e-9, atol=1e-12)
    return fit


def blamed(fit):
    """The parameters that the status is about; the message must name each."""
    names = [name for name, culprit in zip(fit.names, fit.flat.culprits, strict=True) if culprit]
    assert all(name in fit.message for name in names)
    return names
