"""Maximum likelihood and Monte Carlo studies for log-densities written in JAX.

Importing jaxmle turns on JAX's float64 mode for the whole process.
"""

import jax

from jaxmle import families as families
from jaxmle.families.public import *  # noqa: F403
from jaxmle.inference.checking.run import check_model as check_model
from jaxmle.inference.public import *  # noqa: F403
from jaxmle.montecarlo.public import *  # noqa: F403
from jaxmle.numerics import random as random
from jaxmle.solver.newton import newton as newton
from jaxmle.solver.status import Status as Status

jax.config.update("jax_enable_x64", True)

__version__ = "0.1.0"
