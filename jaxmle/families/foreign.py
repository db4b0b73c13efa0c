"""NumPyro's distributions as models and truths. NumPyro itself is never imported."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.families.rows import Params, only_column, tails_between, where_possible
from jaxmle.model.declarations import Declaration, interval, real
from jaxmle.model.model import Distribution, Model
from jaxmle.numerics.incomplete import Tails


def _checked(distribution: Any) -> Any:
    if not all(hasattr(distribution, name) for name in ("log_prob", "sample", "batch_shape", "support")):
        raise TypeError(f"Expected a NumPyro distribution, not {type(distribution).__name__}.")
    if distribution.batch_shape:
        raise ValueError(
            f"The distribution has batch shape {distribution.batch_shape}, but must describe one row. "
            "Use .to_event() if the row is a vector."
        )
    return distribution


def _log_prob(distribution: Any, row: Any) -> Array:
    x = only_column(row)
    # Unless it validates, NumPyro gives a finite density outside the support.
    possible = distribution.support(x)
    return where_possible(
        possible, distribution.log_prob(x.astype(int) if distribution.support.is_discrete else x)
    )


def _declaration(name: str, constraint: Any) -> Declaration:
    if getattr(constraint, "is_discrete", True) or constraint.event_dim:
        raise ValueError(f"{name!r} is no real scalar. Give from_numpyro() a function, and declare params=.")
    low, high = (
        float(getattr(constraint, f"{end}_bound", x)) for end, x in [("lower", -np.inf), ("upper", np.inf)]
    )
    if np.isinf(low) and np.isinf(high):
        return real(0.0)
    return interval(high - 1 if np.isinf(low) else low + 1 if np.isinf(high) else (low + high) / 2, low, high)


def _declared_by(kind: Any) -> dict[str, Declaration]:
    constraints = getattr(kind, "arg_constraints", None)
    if not isinstance(constraints, Mapping) or not constraints:
        raise TypeError("from_numpyro() cannot tell this distribution's parameters: declare them in params=.")
    try:
        return {name: _declaration(name, constraint) for name, constraint in constraints.items()}
    except NotImplementedError:
        raise TypeError(
            "This distribution's ranges depend on one another: declare them in params=."
        ) from None


def from_numpyro(
    distribution: Any, params: Mapping[str, Any] | None = None, *, start: Callable[..., Any] | None = None
) -> Any:
    """A `Distribution` from a NumPyro distribution; a `Model` from its class, or a function that makes one.

    The class or function is called with the parameters as keywords. A class of scalars needs no `params`.
    """
    if hasattr(distribution, "batch_shape") and not isinstance(distribution, type):
        if params is not None:
            raise TypeError("With params=, give the distribution's class or a function, not an instance.")
        _checked(distribution)
        return Distribution(
            lambda key, n: distribution.sample(key, (n,)), lambda row: _log_prob(distribution, row)
        )
    if not callable(distribution):
        raise TypeError(f"Expected a NumPyro distribution, its class or a function, not {distribution!r}.")
    plain = Model(
        lambda p, row: _log_prob(distribution(**p), row),
        params=_declared_by(distribution) if params is None else params,
    )
    example = _checked(distribution(**plain.space.unflatten(jnp.asarray(plain.space.start))))

    def log_cdf(p: Params, row: Any) -> Tails:
        own, x = distribution(**p), only_column(row)
        x = jnp.floor(x) if own.support.is_discrete else x
        inside, inner = own.support(x), own.support.feasible_like(x)
        below = own.cdf(jnp.where(inside, x, inner))
        before, after = jnp.where(inside, below <= 0, x < inner), jnp.where(inside, below >= 1, x > inner)
        below = jnp.where(before | after, 0.5, below)
        return tails_between(before, after, (jnp.log(below), jnp.log1p(-below)))

    return Model(
        plain.log_prob,
        params=plain.params,
        sample=lambda key, p, n: distribution(**p).sample(key, (n,)),
        start=start,
        log_cdf=log_cdf if _has_cdf(example) else None,
        discrete=bool(example.support.is_discrete),
    )


def _has_cdf(distribution: Any) -> bool:
    try:
        return (
            not distribution.event_shape
            and distribution.cdf(distribution.support.feasible_like(0.0)) is not None
        )
    except NotImplementedError:
        return False
