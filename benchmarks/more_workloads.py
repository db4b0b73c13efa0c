"""Further likelihoods that jaxmle is tuned on, with other sizes, spellings and special functions."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jax.scipy.special import gammaln
from scipy.special import expit

from benchmarks.workloads import BETA, COEFFICIENTS, POSITIVE, Workload, draw_design


def beta(p, x):
    return stats.beta.logpdf(x, p["a"], p["b"])


def probit(p, r):
    eta = jnp.dot(p["beta"], r["X"])
    return jnp.where(r["y"] == 1, stats.norm.logcdf(eta), stats.norm.logcdf(-eta))


def draw_probit(rng, count):
    X = np.concatenate([np.ones((count, 150, 1)), rng.normal(size=(count, 150, 4))], -1)
    return {"X": X, "y": 1.0 * (X @ BETA * 0.7 + rng.normal(size=(count, 150)) > 0)}


def zero_inflated(p, r):
    mean = jnp.exp((r["X"] * p["beta"]).sum())
    zero = jax.nn.sigmoid(p["gamma"][0] + p["gamma"][1] * r["X"][1])
    counted = jnp.log1p(-zero) + stats.poisson.logpmf(r["y"], mean)
    return jnp.where(r["y"] == 0, jnp.log(zero + jnp.exp(counted)), counted)


def draw_zero_inflated(rng, count):
    X = np.concatenate([np.ones((count, 1000, 1)), rng.normal(size=(count, 1000, 4))], -1)
    counted = rng.random((count, 1000)) > expit(-0.5 + 0.6 * X[..., 1])
    return {"X": X, "y": 1.0 * counted * rng.poisson(np.exp(0.5 + 0.5 * X @ BETA))}


def gumbel(p, r):
    z = (r["y"] - p["level"] - p["trend"] * r["time"]) / p["scale"]
    return -z - jnp.exp(-z) - jnp.log(p["scale"])


def draw_gumbel(rng, count):
    time = rng.random((count, 5000))
    return {"time": time, "y": rng.gumbel(1 + 0.5 * time, 1.5)}


def hidden_markov(p, x):
    def step(first, x):
        joint = jnp.array([first, 1 - first]) * stats.norm.pdf(x, p["mu"], p["sd"])
        return joint @ jnp.array([p["stay"][0], 1 - p["stay"][1]]) / joint.sum(), jnp.log(joint.sum())

    return jax.lax.scan(step, 0.5, x)[1]


def draw_hidden_markov(rng, count):
    second = np.cumsum(rng.random((count, 300)) < 0.15, -1) % 2
    return rng.normal(np.where(second, 1.5, -1.5), 0.9)


def log_logistic(p, x):
    ratio = (x / p["scale"]) ** p["shape"]
    return jnp.log(p["shape"] / x) + jnp.log(ratio) - 2 * jnp.log1p(ratio)


def draw_log_logistic(rng, count):
    return 2 * np.exp(rng.logistic(size=(count, 30)) / 3)


def skew_normal(p, x):
    z = (x - p["loc"]) / p["scale"]
    return jnp.log(2 / p["scale"]) + stats.norm.logpdf(z) + stats.norm.logcdf(p["skew"] * z)


def draw_skew_normal(rng, count):
    folded, rest = np.abs(rng.normal(size=(count, 5000))), rng.normal(size=(count, 5000))
    return 0.5 + 2 * (3 * folded + rest) / np.sqrt(10)


def gompertz(p, x):
    return jnp.log(p["rate"]) + p["growth"] * x - p["rate"] / p["growth"] * jnp.expm1(p["growth"] * x)


def draw_gompertz(rng, count):
    return np.log1p(2 / 0.1 * rng.exponential(size=(count, 30))) / 2


def poisson(p, r):
    return stats.poisson.logpmf(r["y"], r["exposure"] * jnp.exp(r["X"] @ p["beta"]))


def draw_poisson(rng, count):
    X, exposure = draw_design(rng, count, 100), rng.uniform(0.5, 2, (count, 100))
    return {"X": X, "exposure": exposure, "y": 1.0 * rng.poisson(exposure * np.exp(0.6 * X @ BETA))}


def tobit(p, r):
    mean = r["X"] @ p["beta"]
    return jnp.where(r["y"] > 0, stats.norm.logpdf(r["y"], mean, p["sd"]), stats.norm.logcdf(-mean / p["sd"]))


def draw_tobit(rng, count):
    X = draw_design(rng, count, 400)
    return {"X": X, "y": np.maximum(rng.normal(X @ BETA, 1.5), 0)}


def local_level(p, x):
    def step(carry, y):
        level, variance = carry
        spread = variance + p["noise"]
        gain = variance / spread
        following = level + gain * (y - level), variance * (1 - gain) + p["drift"]
        return following, stats.norm.logpdf(y, level, jnp.sqrt(spread))

    return jax.lax.scan(step, (0.0, 10.0), x)[1]


def draw_local_level(rng, count):
    return np.cumsum(rng.normal(0, 0.5, (count, 1000)), 1) + rng.normal(0, 1.5, (count, 1000))


def generalized_pareto(p, x):
    return -jnp.log(p["scale"]) - (1 + 1 / p["shape"]) * jnp.log1p(p["shape"] * x / p["scale"])


def draw_generalized_pareto(rng, count):
    return 2 * np.expm1(0.3 * rng.exponential(size=(count, 5000))) / 0.3


def exponential(p, x):
    return jnp.log(p["rate"]) - p["rate"] * x


def cox(p, data):
    eta = data["X"] @ p["beta"]  # rows are in order of time
    return data["event"] * (eta - jnp.log(jnp.cumsum(jnp.exp(eta)[::-1])[::-1]))


def draw_cox(rng, count):
    X = rng.normal(size=(count, 300, BETA.size))
    order = np.argsort(rng.exponential(np.exp(-X @ BETA)), 1)
    return {"X": np.take_along_axis(X, order[..., None], 1), "event": 1.0 * (rng.random((count, 300)) < 0.7)}


def random_intercept(p, cluster):
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    eta = (cluster["X"] @ p["beta"])[:, None] + p["sd"] * nodes
    return jax.nn.logsumexp((cluster["y"][:, None] * eta - jax.nn.softplus(eta)).sum(0) + np.log(weights))


def draw_random_intercept(rng, count):
    X = rng.normal(size=(count, 60, 6, 2))
    eta = X @ BETA[:2] + rng.normal(0, 1.3, (count, 60, 1))
    return {"X": X, "y": 1.0 * (rng.logistic(size=eta.shape) < eta)}


def kumaraswamy(p, x):
    a, b = p["a"], p["b"]
    return jnp.log(a * b) + (a - 1) * jnp.log(x) + (b - 1) * jnp.log1p(-(x**a))


def draw_kumaraswamy(rng, count):
    return (1 - rng.random((count, 30)) ** (1 / 3)) ** (1 / 2)


def cloglog(p, r):
    hazard = jnp.exp(r["X"] @ p["beta"])
    return jnp.where(r["y"] == 1, jnp.log(-jnp.expm1(-hazard)), -hazard)


def draw_cloglog(rng, count):
    X = draw_design(rng, count, 200)
    return {"X": X, "y": 1.0 * (rng.exponential(size=(count, 200)) < np.exp(0.5 * X @ BETA - 0.5))}


def robust_regression(p, r):
    return stats.t.logpdf(r["y"], p["df"], r["X"] @ p["beta"], p["scale"])


def draw_robust_regression(rng, count):
    X = draw_design(rng, count, 600)
    return {"X": X, "y": X @ BETA + 1.5 * rng.standard_t(4, (count, 600))}


def durations(p, x):
    def step(expected, wait):
        return p["floor"] + p["news"] * wait + p["memory"] * expected, expected

    z = x / jax.lax.scan(step, x.mean(), x)[1]
    return jnp.log(p["shape"] / x) + p["shape"] * jnp.log(z) - z ** p["shape"]


def draw_durations(rng, count):
    x, expected = rng.weibull(1.3, (count, 1500)), np.ones(count)
    for t in range(x.shape[1]):
        x[:, t] *= expected
        expected = 0.2 + 0.2 * x[:, t] + 0.65 * expected
    return x


def birnbaum_saunders(p, x):
    root = jnp.sqrt(x / p["scale"])
    return stats.norm.logpdf((root - 1 / root) / p["shape"]) + jnp.log(
        (root + 1 / root) / (2 * p["shape"] * x)
    )


def draw_birnbaum_saunders(rng, count):
    half = 0.3 * rng.normal(size=(count, 5000))
    return 2.5 * (half + np.sqrt(half**2 + 1)) ** 2


def nakagami(p, x):
    m, ratio = p["shape"], p["shape"] / p["spread"]
    return jnp.log(2) + m * jnp.log(ratio) - gammaln(m) + (2 * m - 1) * jnp.log(x) - ratio * x**2


def draw_nakagami(rng, count):
    return np.sqrt(rng.gamma(2, 3 / 2, (count, 30)))


def inverse_gaussian(p, r):
    y, mean = r["y"], jnp.exp(r["X"] @ p["beta"])
    return (jnp.log(p["shape"] / (2 * jnp.pi * y**3)) - p["shape"] * (y - mean) ** 2 / (mean**2 * y)) / 2


def draw_inverse_gaussian(rng, count):
    X = draw_design(rng, count, 120)
    return {"X": X, "y": rng.wald(np.exp(0.4 * X @ BETA), 4)}


def heteroskedastic(p, r):
    return stats.norm.logpdf(r["y"], r["X"] @ p["beta"], jnp.exp(r["X"][:3] @ p["gamma"]))


def draw_heteroskedastic(rng, count):
    X = draw_design(rng, count, 400)
    return {"X": X, "y": rng.normal(X @ BETA, np.exp(X[..., :3] @ [0.3, 0.4, -0.2]))}


def count_series(p, x):
    def step(mean, count):
        return p["floor"] + p["news"] * count + p["memory"] * mean, stats.poisson.logpmf(count, mean)

    return jax.lax.scan(step, x.mean(), x)[1]


def draw_count_series(rng, count):
    x, mean = np.empty((count, 1200)), np.full(count, 5.0)
    for t in range(x.shape[1]):
        x[:, t] = rng.poisson(mean)
        mean = 1 + 0.35 * x[:, t] + 0.45 * mean
    return x


def johnson(p, x):
    z = (x - p["loc"]) / p["scale"]
    slope = p["tail"] / (p["scale"] * jnp.sqrt(1 + z**2))
    return stats.norm.logpdf(p["skew"] + p["tail"] * jnp.arcsinh(z)) + jnp.log(slope)


def draw_johnson(rng, count):
    return 0.5 + 1.5 * np.sinh((rng.normal(size=(count, 5000)) + 0.6) / 1.3)


MORE = {
    "beta": Workload(beta, {"a": POSITIVE, "b": POSITIVE}, lambda rng, count: rng.beta(2, 4, (count, 30))),
    "probit": Workload(probit, {"beta": COEFFICIENTS}, draw_probit, peers={"statsmodels": "probit"}),
    "zip": Workload(
        zero_inflated,
        {"beta": COEFFICIENTS, "gamma": ("real", np.zeros(2))},
        draw_zero_inflated,
        datasets=2048,
    ),
    "gumbel": Workload(
        gumbel,
        {"level": ("real", 0.0), "trend": ("real", 0.0), "scale": POSITIVE},
        draw_gumbel,
        datasets=1024,
    ),
    "hmm": Workload(
        hidden_markov,
        {"stay": ("unit", np.full(2, 0.7)), "mu": ("real", np.array([-1.0, 1.0])), "sd": POSITIVE},
        draw_hidden_markov,
        whole=True,
        datasets=2048,
    ),
    "log_logistic": Workload(log_logistic, {"shape": POSITIVE, "scale": POSITIVE}, draw_log_logistic),
    "skew_normal": Workload(
        skew_normal,
        {"loc": ("real", 0.0), "scale": POSITIVE, "skew": ("real", 1.0)},
        draw_skew_normal,
        datasets=1024,
    ),
    "gompertz": Workload(gompertz, {"rate": POSITIVE, "growth": POSITIVE}, draw_gompertz),
    "poisson": Workload(poisson, {"beta": COEFFICIENTS}, draw_poisson, peers={"statsmodels": "poisson"}),
    "tobit": Workload(tobit, {"beta": COEFFICIENTS, "sd": POSITIVE}, draw_tobit),
    "local_level": Workload(
        local_level, {"noise": POSITIVE, "drift": POSITIVE}, draw_local_level, whole=True, datasets=2048
    ),
    "pareto": Workload(
        generalized_pareto,
        {"scale": POSITIVE, "shape": ("positive", 0.1)},
        draw_generalized_pareto,
        datasets=1024,
    ),
    "exponential": Workload(
        exponential, {"rate": POSITIVE}, lambda rng, count: rng.exponential(2, (count, 30))
    ),
    "cox": Workload(cox, {"beta": COEFFICIENTS}, draw_cox, whole=True, datasets=2048),
    "random_intercept": Workload(
        random_intercept,
        {"beta": ("real", np.zeros(2)), "sd": POSITIVE},
        draw_random_intercept,
        datasets=1024,
    ),
    "kumaraswamy": Workload(kumaraswamy, {"a": POSITIVE, "b": POSITIVE}, draw_kumaraswamy),
    "cloglog": Workload(cloglog, {"beta": COEFFICIENTS}, draw_cloglog),
    "robust_regression": Workload(
        robust_regression,
        {"beta": COEFFICIENTS, "scale": POSITIVE, "df": ("positive", 5.0)},
        draw_robust_regression,
        datasets=4096,
    ),
    "durations": Workload(
        durations,
        {"floor": ("positive", 0.1), "news": ("unit", 0.1), "memory": ("unit", 0.8), "shape": POSITIVE},
        draw_durations,
        whole=True,
        datasets=1024,
    ),
    "birnbaum_saunders": Workload(
        birnbaum_saunders, {"shape": POSITIVE, "scale": POSITIVE}, draw_birnbaum_saunders, datasets=1024
    ),
    "nakagami": Workload(nakagami, {"shape": POSITIVE, "spread": POSITIVE}, draw_nakagami),
    "inverse_gaussian": Workload(
        inverse_gaussian, {"beta": COEFFICIENTS, "shape": POSITIVE}, draw_inverse_gaussian
    ),
    "heteroskedastic": Workload(
        heteroskedastic,
        {"beta": COEFFICIENTS, "gamma": ("real", np.zeros(3))},
        draw_heteroskedastic,
        datasets=4096,
    ),
    "count_series": Workload(
        count_series,
        {"floor": POSITIVE, "news": ("unit", 0.2), "memory": ("unit", 0.6)},
        draw_count_series,
        whole=True,
        datasets=2048,
    ),
    "johnson": Workload(
        johnson,
        {"loc": ("real", 0.0), "scale": POSITIVE, "skew": ("real", 0.0), "tail": POSITIVE},
        draw_johnson,
        datasets=1024,
    ),
}
