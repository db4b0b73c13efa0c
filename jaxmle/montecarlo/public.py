"""The names that this part adds to `jaxmle`."""

from jaxmle.inference.expectation_information import fisher_information
from jaxmle.montecarlo.result import Study
from jaxmle.montecarlo.run import study
from jaxmle.runtime.simulation import simulate
from jaxmle.theory.consistency import check_consistency
from jaxmle.theory.divergence import excess_risk, kl, risk
from jaxmle.theory.paths import log_ratio_paths
from jaxmle.theory.projection import pseudo_true

__all__ = [
    "Study",
    "check_consistency",
    "excess_risk",
    "fisher_information",
    "kl",
    "log_ratio_paths",
    "pseudo_true",
    "risk",
    "simulate",
    "study",
]
