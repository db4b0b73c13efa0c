"""The names that this part adds to `jaxmle`."""

from jaxmle.montecarlo.result import Study
from jaxmle.montecarlo.run import study
from jaxmle.runtime.simulation import simulate

__all__ = ["Study", "simulate", "study"]
