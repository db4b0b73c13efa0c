"""The names that this part adds to `jaxmle`."""

from jaxmle.inference.bias import BiasCorrection, correct_bias
from jaxmle.inference.bootstrap import Bootstrap, bootstrap
from jaxmle.inference.comparison import compare, vuong_test
from jaxmle.inference.delta import Delta, delta
from jaxmle.inference.estimates import FitWarning
from jaxmle.inference.fitting import fit, fit_batch
from jaxmle.inference.influence import influence
from jaxmle.inference.information_matrix import information_matrix_test
from jaxmle.inference.likelihood_ratio import lr_test
from jaxmle.inference.profiles import Profile, profile
from jaxmle.inference.pure import estimate
from jaxmle.inference.restrictions import score_test, wald_test
from jaxmle.inference.result import Fit
from jaxmle.inference.testing import HypothesisTest

__all__ = [
    "BiasCorrection",
    "Bootstrap",
    "Delta",
    "Fit",
    "FitWarning",
    "HypothesisTest",
    "Profile",
    "bootstrap",
    "compare",
    "correct_bias",
    "delta",
    "estimate",
    "fit",
    "fit_batch",
    "influence",
    "information_matrix_test",
    "lr_test",
    "profile",
    "score_test",
    "vuong_test",
    "wald_test",
]
