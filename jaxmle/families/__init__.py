"""Ready models. Each is an ordinary `Model`: nothing in the engine is specific to them."""

from jaxmle.families.bounded import beta, exponential, gamma, lognormal, pareto, uniform, weibull
from jaxmle.families.censoring import censored, truncated
from jaxmle.families.continuous import cauchy, laplace, logistic, normal, student_t
from jaxmle.families.discrete import bernoulli, binomial, categorical, geometric, negative_binomial, poisson
from jaxmle.families.extremes import generalized_pareto, gev
from jaxmle.families.foreign import from_numpyro
from jaxmle.families.formulas.models import regression
from jaxmle.families.formulas.predictors import with_predictors
from jaxmle.families.linear import linear_gaussian
from jaxmle.families.mixing import mixture, zero_inflated
from jaxmle.families.multivariate import multivariate_normal
from jaxmle.families.time_series import arma, garch

__all__ = [
    "arma",
    "bernoulli",
    "beta",
    "binomial",
    "categorical",
    "cauchy",
    "censored",
    "exponential",
    "from_numpyro",
    "gamma",
    "garch",
    "generalized_pareto",
    "geometric",
    "gev",
    "laplace",
    "linear_gaussian",
    "logistic",
    "lognormal",
    "mixture",
    "multivariate_normal",
    "negative_binomial",
    "normal",
    "pareto",
    "poisson",
    "regression",
    "student_t",
    "truncated",
    "uniform",
    "weibull",
    "with_predictors",
    "zero_inflated",
]
