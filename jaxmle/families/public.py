"""The names that this part adds to `jaxmle`."""

from jaxmle.model.declarations import covariance, interval, ordered, positive, real, simplex
from jaxmle.model.model import Distribution, Model

__all__ = ["Distribution", "Model", "covariance", "interval", "ordered", "positive", "real", "simplex"]
