"""Maximum likelihood and Monte Carlo studies for log-densities written in JAX.

Importing jaxmle turns on JAX's float64 mode for the whole process.
"""

import importlib
from typing import TYPE_CHECKING, Any

import jax

from jaxmle.inference.bias import BiasCorrection, correct_bias
from jaxmle.inference.bootstrap import Bootstrap, bootstrap
from jaxmle.inference.comparison import compare, vuong_test
from jaxmle.inference.delta import Delta, delta
from jaxmle.inference.estimates import FitWarning
from jaxmle.inference.expectation_information import fisher_information
from jaxmle.inference.fitting import fit, fit_batch
from jaxmle.inference.influence import influence
from jaxmle.inference.information_matrix import information_matrix_test
from jaxmle.inference.likelihood_ratio import lr_test
from jaxmle.inference.profiles import Profile, profile
from jaxmle.inference.pure import estimate
from jaxmle.inference.restrictions import score_test, wald_test
from jaxmle.inference.result import Fit
from jaxmle.inference.testing import HypothesisTest
from jaxmle.model.closed_form import ClosedForm
from jaxmle.model.declarations import covariance, interval, ordered, positive, real, simplex
from jaxmle.model.model import Distribution, Model
from jaxmle.numerics import random
from jaxmle.runtime.simulation import simulate
from jaxmle.solver.newton import newton
from jaxmle.solver.status import Status

if TYPE_CHECKING:
    from jaxmle import families
    from jaxmle.families.diagnostics import (
        plot_density,
        plot_diagnostics,
        plot_qq,
        plot_residuals,
        quantile_residuals,
    )
    from jaxmle.families.formulas.regress import regress
    from jaxmle.families.formulas.result import RegressionFit
    from jaxmle.inference.checking.run import check_model
    from jaxmle.montecarlo.result import Study
    from jaxmle.montecarlo.run import study
    from jaxmle.montecarlo.store.loading import load_study
    from jaxmle.report.latex import to_latex
    from jaxmle.theory.consistency import check_consistency
    from jaxmle.theory.divergence import excess_risk, kl, risk
    from jaxmle.theory.paths import log_ratio_paths
    from jaxmle.theory.projection import pseudo_true

jax.config.update("jax_enable_x64", True)

__version__ = "0.2.1"
__all__ = [
    "BiasCorrection",
    "Bootstrap",
    "ClosedForm",
    "Delta",
    "Distribution",
    "Fit",
    "FitWarning",
    "HypothesisTest",
    "Model",
    "Profile",
    "RegressionFit",
    "Status",
    "Study",
    "bootstrap",
    "check_consistency",
    "check_model",
    "compare",
    "correct_bias",
    "covariance",
    "delta",
    "estimate",
    "excess_risk",
    "families",
    "fisher_information",
    "fit",
    "fit_batch",
    "influence",
    "information_matrix_test",
    "interval",
    "kl",
    "load_study",
    "log_ratio_paths",
    "lr_test",
    "newton",
    "ordered",
    "plot_density",
    "plot_diagnostics",
    "plot_qq",
    "plot_residuals",
    "positive",
    "profile",
    "pseudo_true",
    "quantile_residuals",
    "random",
    "real",
    "regress",
    "risk",
    "score_test",
    "simplex",
    "simulate",
    "study",
    "to_latex",
    "vuong_test",
    "wald_test",
]

# Loaded on first use, which keeps the import quick.
_LATER = {
    "families.diagnostics": [
        "plot_density",
        "plot_diagnostics",
        "plot_qq",
        "plot_residuals",
        "quantile_residuals",
    ],
    "families.formulas.regress": ["regress"],
    "families.formulas.result": ["RegressionFit"],
    "inference.checking.run": ["check_model"],
    "montecarlo.result": ["Study"],
    "montecarlo.run": ["study"],
    "montecarlo.store.loading": ["load_study"],
    "report.latex": ["to_latex"],
    "theory.consistency": ["check_consistency"],
    "theory.divergence": ["excess_risk", "kl", "risk"],
    "theory.paths": ["log_ratio_paths"],
    "theory.projection": ["pseudo_true"],
}


def __getattr__(name: str) -> Any:
    if name == "families":
        return importlib.import_module("jaxmle.families")
    for module, names in _LATER.items():
        if name in names:
            return getattr(importlib.import_module(f"jaxmle.{module}"), name)
    raise AttributeError(f"module 'jaxmle' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
