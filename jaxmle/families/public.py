"""The names that this part adds to `jaxmle`."""

from jaxmle.families.diagnostics import (
    plot_density,
    plot_diagnostics,
    plot_qq,
    plot_residuals,
    quantile_residuals,
)
from jaxmle.families.formulas.regress import regress
from jaxmle.families.formulas.result import RegressionFit
from jaxmle.model.declarations import covariance, interval, ordered, positive, real, simplex
from jaxmle.model.model import Distribution, Model

__all__ = [
    "Distribution",
    "Model",
    "RegressionFit",
    "covariance",
    "interval",
    "ordered",
    "plot_density",
    "plot_diagnostics",
    "plot_qq",
    "plot_residuals",
    "positive",
    "quantile_residuals",
    "real",
    "regress",
    "simplex",
]
