"""iminuit's MIGRAD and HESSE on likelihoods compiled by numba.

Each function takes a dataset and returns its negative log-likelihood, less constants, as a function of
the parameters. What depends on the data alone is computed once a fit.
"""

import math

import numba
import numpy as np
from iminuit import Minuit

from benchmarks.batches import one_at_a_time

LIMITS = {"real": (-np.inf, np.inf), "positive": (0.0, np.inf), "unit": (0.0, 1.0)}

compiled = numba.njit(fastmath={"reassoc", "contract", "arcp", "afn", "nsz"}, error_model="numpy")


@compiled
def _gamma(p, n, sum_x, sum_log_x):
    shape, rate = p
    return n * (math.lgamma(shape) - shape * math.log(rate)) - shape * sum_log_x + rate * sum_x


def gamma(x):
    n, sum_x, sum_log_x = x.size, x.sum(), np.log(x).sum()
    return lambda p: _gamma(p, n, sum_x, sum_log_x)


@compiled
def _student(p, x):
    loc, scale, df = p
    total = 0.0
    for value in x:
        total += math.log(1 + (value - loc) ** 2 / (df * scale**2))
    constant = math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - math.log(scale * math.sqrt(df))
    return (df + 1) / 2 * total - x.size * constant


def student(x):
    return lambda p: _student(p, x)


@compiled
def _logit(p, X, y):
    total = 0.0
    for i, eta in enumerate(X @ p):
        total += max(eta, 0.0) + math.log(1 + math.exp(-abs(eta))) - y[i] * eta
    return total


def logit(dataset):
    X, y = dataset["X"], dataset["y"]
    return lambda p: _logit(p, X, y)


@compiled
def _weibull(p, X, log_y, event):
    shape, log_shape, total = p[-1], math.log(p[-1]), 0.0
    for i, eta in enumerate(X @ p[:-1]):
        z = (log_y[i] - eta) * shape
        total += math.exp(z) - event[i] * (log_shape + z)
    return total


def weibull(dataset):
    X, log_y, event = dataset["X"], np.log(dataset["y"]), dataset["event"]
    return lambda p: _weibull(p, X, log_y, event)


@compiled
def _negbin(p, X, y):
    size = p[-1]
    total = y.size * (math.lgamma(size) - size * math.log(size))
    for i, eta in enumerate(X @ p[:-1]):
        total += (size + y[i]) * math.log(size + math.exp(eta)) - y[i] * eta - math.lgamma(y[i] + size)
    return total


def negbin(dataset):
    X, y = dataset["X"], dataset["y"]
    return lambda p: _negbin(p, X, y)


@compiled
def _mixture(p, x):
    w, mu0, mu1, sd0, sd1 = p
    total = 0.0
    for value in x:
        first = w / sd0 * math.exp(-0.5 * ((value - mu0) / sd0) ** 2)
        second = (1 - w) / sd1 * math.exp(-0.5 * ((value - mu1) / sd1) ** 2)
        total -= math.log(first + second + 1e-300)  # both can underflow at a wild trial step
    return total


def mixture(x):
    return lambda p: _mixture(p, x)


@compiled
def _garch(p, squares, h):
    omega, alpha, beta = p
    total = 0.0
    for square in squares:
        total += math.log(h) + square / h
        h = omega + alpha * square + beta * h
    return total / 2


def garch(x):
    squares, variance = x * x, x.var()
    return lambda p: _garch(p, squares, variance)


def build(workload, variant):
    cost_of, cost = globals()[variant], None
    # One Minuit serves every dataset: building it costs as much as a small fit.
    minuit = Minuit(lambda p: cost(p), workload.start)
    minuit.errordef = Minuit.LIKELIHOOD
    minuit.limits = [LIMITS[kind] for kind in workload.kinds]
    minuit.errors = 0.1
    minuit.strategy = 0  # HESSE follows, so MIGRAD need not compute a Hessian too

    def fit_one(dataset, tolerance):
        nonlocal cost
        cost, minuit.tol = cost_of(dataset), tolerance
        minuit.reset().migrad().hesse()
        return np.array(minuit.values), np.array(minuit.errors)

    return one_at_a_time(fit_one)
