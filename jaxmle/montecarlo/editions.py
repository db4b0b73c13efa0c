"""Making a study see the present values of the outer variables that users' functions read.

Compiled code holds those values as they were when it was traced. A digest of a function's code and outer
values names its edition, and what was compiled serves that edition only.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from jax.tree_util import Partial

from jaxmle.inference.expectation_information import log_density
from jaxmle.model.model import Distribution, Model, in_edition
from jaxmle.montecarlo.sameness.code import Code, read_code


def _of_model(model: Model) -> Code:
    functions = (model.log_prob, model.log_likelihood, model.sample, model.start)
    return read_code([*functions, model._log_cdf, model.closed_form], users_only=True)


def _of_distribution(q: Distribution) -> Code:
    # A `Partial`'s arguments are not compiled in.
    functions = (q.sample, q.log_prob, q.log_likelihood)
    return read_code([f.func if isinstance(f, Partial) else f for f in functions], users_only=True)


def renew(model: Any) -> None:
    """Drop what was compiled for a model, unless its functions read the same values as at the last call."""
    if isinstance(model, Model) and (code := _of_model(model)).is_users and code.exact != model._edition:
        model._edition = code.exact
        if vars(model).pop("_remembered", None):
            log_density.cache_clear()  # expectations are compiled for each of its results


def renew_models_in(functions: Iterable[Any]) -> None:
    """Those that these functions refer to, such as the null model that a statistic fits."""
    for model in read_code(list(functions)).models:
        renew(model)


def renewed(q: Distribution) -> Distribution:
    code = _of_distribution(q)
    if not code.is_users:
        return q
    return Distribution(*(in_edition(f, code.exact) for f in (q.sample, q.log_prob, q.log_likelihood)))


def outer_values(model: Model, q: Distribution, derived: Iterable[Any]) -> tuple[str, ...]:
    """Changes with any value that these read, but not from one process or Python to another."""
    return _of_model(model).digest, _of_distribution(q).digest, read_code(list(derived), True).digest
