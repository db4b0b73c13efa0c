"""Likelihoods for the R reference cases, written and started as a user would write and start them.

Each function takes the case's data, a dict of columns with the design matrix under "X", and returns a model.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jax.scipy.special import expit, gammaln

import jaxmle as jm


def coefficients(data):
    return np.zeros(data["X"].shape[1])


def gamma(data):
    def log_prob(p, row):
        return stats.gamma.logpdf(row["y"], p["shape"], scale=1 / p["rate"])

    return jm.Model(log_prob, params={"shape": jm.positive(1.0), "rate": jm.positive(1.0)})


def beta(data):
    def log_prob(p, row):
        return stats.beta.logpdf(row["y"], p["a"], p["b"])

    return jm.Model(log_prob, params={"a": jm.positive(1.0), "b": jm.positive(1.0)})


def lognormal(data):
    def log_prob(p, row):
        return stats.norm.logpdf(jnp.log(row["y"]), p["mu"], p["sigma"]) - jnp.log(row["y"])

    return jm.Model(log_prob, params={"mu": 0.0, "sigma": jm.positive(1.0)})


def weibull(data):
    def log_prob(p, row):
        z = row["y"] / p["scale"]
        return jnp.log(p["shape"] / p["scale"]) + (p["shape"] - 1) * jnp.log(z) - z ** p["shape"]

    return jm.Model(log_prob, params={"shape": jm.positive(1.0), "scale": jm.positive(1.0)})


def student_t(data):
    def log_prob(p, row):
        return stats.t.logpdf(row["y"], p["df"], p["loc"], p["scale"])

    return jm.Model(log_prob, params={"loc": 0.0, "scale": jm.positive(1.0), "df": jm.positive(10.0)})


def gev(data):
    def log_prob(p, row):
        t = 1 + p["shape"] * (row["y"] - p["loc"]) / p["scale"]
        return -jnp.log(p["scale"]) - (1 + 1 / p["shape"]) * jnp.log(t) - t ** (-1 / p["shape"])

    # The formula is undefined at shape 0, which the fit has to cross.
    return jm.Model(log_prob, params={"loc": data["y"].mean(), "scale": jm.positive(1.0), "shape": 0.1})


def negbin_logpmf(y, mean, size):
    return stats.nbinom.logpmf(y, size, size / (size + mean))


def negbin(data):
    def log_prob(p, row):
        return negbin_logpmf(row["y"], p["mu"], p["size"])

    return jm.Model(log_prob, params={"size": jm.positive(1.0), "mu": jm.positive(1.0)})


def normal_mixture(data):
    def log_prob(p, row):
        return jnp.logaddexp(
            jnp.log(p["weight"]) + stats.norm.logpdf(row["y"], p["mu1"], p["sigma1"]),
            jnp.log1p(-p["weight"]) + stats.norm.logpdf(row["y"], p["mu2"], p["sigma2"]),
        )

    mean, sd = data["y"].mean(), data["y"].std()
    params = {
        "weight": jm.interval(0.5, 0.0, 1.0),
        "mu1": mean - sd,
        "mu2": mean + sd,
        "sigma1": jm.positive(sd),
        "sigma2": jm.positive(sd),
    }
    return jm.Model(log_prob, params=params)


def logistic(data):
    def log_prob(p, row):
        return stats.bernoulli.logpmf(row["y"], expit(row["X"] @ p["beta"]))

    return jm.Model(log_prob, params={"beta": coefficients(data)})


def probit(data):
    def log_prob(p, row):
        return stats.norm.logcdf((2 * row["y"] - 1) * jnp.dot(row["X"], p["beta"]))

    return jm.Model(log_prob, params={"beta": coefficients(data)})


def poisson(data):
    def log_prob(p, row):
        return stats.poisson.logpmf(row["y"], jnp.exp(row["X"] @ p["beta"]))

    return jm.Model(log_prob, params={"beta": coefficients(data)})


def poisson_offset(data):
    def log_prob(p, row):
        return stats.poisson.logpmf(row["y"], jnp.exp(row["offset"] + (row["X"] * p["beta"]).sum()))

    return jm.Model(log_prob, params={"beta": coefficients(data)})


def negbin_regression(data):
    def log_prob(p, row):
        return negbin_logpmf(row["y"], jnp.exp(row["X"] @ p["beta"]), p["size"])

    return jm.Model(log_prob, params={"beta": coefficients(data), "size": jm.positive(1.0)})


def zero_inflated_poisson(data):
    def log_prob(p, row):
        y, inflation, log_mean = row["y"], expit(row["X"] @ p["gamma"]), row["X"] @ p["beta"]
        count = jnp.log1p(-inflation) + y * log_mean - jnp.exp(log_mean) - gammaln(y + 1)
        return jnp.where(y == 0, jnp.logaddexp(jnp.log(inflation), count), count)

    return jm.Model(log_prob, params={"beta": coefficients(data), "gamma": coefficients(data)})


def gamma_regression(data):
    def log_prob(p, row):
        return stats.gamma.logpdf(row["y"], p["shape"], scale=jnp.exp(row["X"] @ p["beta"]) / p["shape"])

    return jm.Model(log_prob, params={"beta": coefficients(data), "shape": jm.positive(1.0)})


def beta_regression(data):
    def log_prob(p, row):
        mean = expit(row["X"] @ p["beta"])
        return stats.beta.logpdf(row["y"], mean * p["phi"], (1 - mean) * p["phi"])

    return jm.Model(log_prob, params={"beta": coefficients(data), "phi": jm.positive(1.0)})


def multinomial(data):
    def log_prob(p, row):
        logits = jnp.array([0.0, row["X"] @ p["beta_1"], row["X"] @ p["beta_2"]])
        return jax.nn.log_softmax(logits)[row["y"].astype(int)]

    return jm.Model(log_prob, params={"beta_1": coefficients(data), "beta_2": coefficients(data)})


def ordered_logit(data):
    def log_prob(p, row):
        cumulative = expit(p["cutpoints"] - row["X"] @ p["beta"])
        return jnp.log(jnp.diff(cumulative, prepend=0.0, append=1.0)[row["y"].astype(int)])

    params = {"beta": coefficients(data), "cutpoints": jm.ordered(np.array([-1.0, 1.0]))}
    return jm.Model(log_prob, params=params)


def tobit(data):
    def log_prob(p, row):
        latent = (row["y"], row["X"] @ p["beta"], p["sigma"])
        return jnp.where(row["censored"] == 1, stats.norm.logcdf(*latent), stats.norm.logpdf(*latent))

    return jm.Model(log_prob, params={"beta": coefficients(data), "sigma": jm.positive(1.0)})


def weibull_survival(data):
    def log_prob(p, row):
        z = p["shape"] * (jnp.log(row["time"]) - row["X"] @ p["beta"])
        return row["event"] * (jnp.log(p["shape"] / row["time"]) + z) - jnp.exp(z)

    return jm.Model(log_prob, params={"beta": coefficients(data), "shape": jm.positive(1.0)})


def arma_contributions(y, mu, phi, theta, sigma):
    """The Kalman filter of a stationary ARMA(1, 1), with the state (y - mu, theta * shock)."""
    transition = jnp.array([[phi, 1.0], [0.0, 0.0]])
    loading = jnp.array([1.0, theta])
    noise = sigma**2 * jnp.outer(loading, loading)
    stationary = noise.at[0, 0].set(sigma**2 * (1 + 2 * phi * theta + theta**2) / (1 - phi**2))

    def step(prediction, deviation):
        state, cov = prediction
        contribution = stats.norm.logpdf(deviation, state[0], jnp.sqrt(cov[0, 0]))
        gain = cov[:, 0] / cov[0, 0]
        state, cov = state + gain * (deviation - state[0]), cov - jnp.outer(gain, cov[0])
        return (transition @ state, transition @ cov @ transition.T + noise), contribution

    return jax.lax.scan(step, (jnp.zeros(2), stationary), y - mu)[1]


def arma_params(data, *lags):
    within_one = {lag: jm.interval(0.0, -1.0, 1.0) for lag in lags}
    return {"mu": data["y"].mean(), **within_one, "sigma": jm.positive(1.0)}


def ar1(data):
    def log_likelihood(p, series):
        return arma_contributions(series["y"], theta=0.0, **p)

    return jm.Model(log_likelihood=log_likelihood, params=arma_params(data, "phi"))


def arma11(data):
    def log_likelihood(p, series):
        return arma_contributions(series["y"], **p)

    return jm.Model(log_likelihood=log_likelihood, params=arma_params(data, "phi", "theta"))


def generalised_least_squares(data):
    def log_likelihood(p, dataset):
        return stats.multivariate_normal.logpdf(dataset["y"], dataset["X"] @ p["beta"], dataset["Sigma"])

    return jm.Model(log_likelihood=log_likelihood, params={"beta": coefficients(data)})


MODELS = {
    "ar1_lh": ar1,
    "arma11_lakehuron": arma11,
    "beta_reg_gasoline": beta_regression,
    "beta_swiss": beta,
    "gamma_precip": gamma,
    "gamma_reg_trees": gamma_regression,
    "gev_portpirie": gev,
    "gls_lakehuron": generalised_least_squares,
    "logistic_birthwt": logistic,
    "lognormal_rivers": lognormal,
    "multinomial_housing": multinomial,
    "negbin_reg_quine": negbin_regression,
    "negbin_toxocara": negbin,
    "normal_mixture_faithful": normal_mixture,
    "ordered_logit_housing": ordered_logit,
    "poisson_epil": poisson,
    "poisson_offset_insurance": poisson_offset,
    "probit_swisslabor": probit,
    "student_t_sp500": student_t,
    "tobit_affairs": tobit,
    "weibull_aft_lung": weibull_survival,
    "weibull_groundbeef": weibull,
    "zip_biochemists": zero_inflated_poisson,
}
