"""Maximum likelihood and Monte Carlo studies for log-densities written in JAX."""

import jax

jax.config.update("jax_enable_x64", True)


class FitWarning(UserWarning):
    """A fit did not end at a regular maximum."""
