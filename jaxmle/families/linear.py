"""The linear Gaussian model with a known covariance."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxmle.model.declarations import real
from jaxmle.model.model import Model
from jaxmle.numerics import random
from jaxmle.runtime.intake import numbers_of


def _root(Sigma: np.ndarray, n: int) -> np.ndarray:
    """The lower Cholesky factor, as a vector where it is diagonal."""
    if Sigma.shape not in ((), (n,), (n, n)):
        raise ValueError(f"H has {n} rows, so Sigma must have shape ({n}, {n}) or ({n},), not {Sigma.shape}.")
    variances = np.diag(Sigma) if Sigma.ndim == 2 else np.broadcast_to(Sigma, n)
    if (variances > 0).all() and np.isfinite(Sigma).all():
        if Sigma.ndim < 2 or np.count_nonzero(Sigma) == n:
            return np.sqrt(variances)
        if (np.abs(Sigma - Sigma.T) <= 1e-8 * np.sqrt(np.outer(variances, variances))).all():
            try:
                return np.linalg.cholesky(Sigma)
            except np.linalg.LinAlgError:
                pass
    raise ValueError("Sigma must be symmetric and positive definite.")


def linear_gaussian(H: ArrayLike, Sigma: ArrayLike) -> Model:
    """x ~ N(Hθ, Σ), with the parameter `theta`. The dataset is the vector x, with a row for each row of H.

    `Sigma` is a matrix, a vector of variances, or one variance. The estimate is (HᵀΣ⁻¹H)⁻¹HᵀΣ⁻¹x, with
    covariance (HᵀΣ⁻¹H)⁻¹. The contributions are the densities of each element given those before it.
    """
    from scipy.linalg import solve_triangular

    design = numbers_of(H, "H").astype(float)
    if design.ndim != 2 or not design.size or not np.isfinite(design).all():
        raise ValueError(f"H must be a matrix of finite numbers; it has shape {design.shape}.")
    n, k = design.shape
    root = _root(numbers_of(Sigma, "Sigma").astype(float), n)
    diagonal = root.ndim == 1
    whitener = 1 / root if diagonal else solve_triangular(root, np.eye(n), lower=True)
    whitened_design = design / root[:, None] if diagonal else solve_triangular(root, design, lower=True)
    constants = np.log(root if diagonal else np.diag(root)) + np.log(2 * np.pi) / 2
    times: Any = jnp.multiply if diagonal else jnp.matmul

    def log_likelihood(params: dict[str, Array], x: Array) -> Array:
        if jnp.shape(x) != (n,):
            raise ValueError(f"H has {n} rows, so x must have shape ({n},), not {jnp.shape(x)}.")
        return -((times(whitener, x) - whitened_design @ params["theta"]) ** 2) / 2 - constants

    def sample(key: Array, params: dict[str, Array], rows: int) -> Array:
        if rows != n:
            raise ValueError(f"H has {n} rows, so n must be {n}, not {rows}.")
        return design @ params["theta"] + times(root, random.normal(key, (n,)))

    return Model(log_likelihood=log_likelihood, params={"theta": real(np.zeros(k))}, sample=sample)
