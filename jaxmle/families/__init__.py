"""Ready models. Each is an ordinary `Model`: nothing in the engine is specific to them."""

from jaxmle.families.continuous import gamma, normal
from jaxmle.families.linear import linear_gaussian

__all__ = ["gamma", "linear_gaussian", "normal"]
