"""The names that this part adds to `jaxmle`."""

from jaxmle.inference.fitting import FitWarning, fit, fit_batch
from jaxmle.inference.result import Fit

__all__ = ["Fit", "FitWarning", "fit", "fit_batch"]
