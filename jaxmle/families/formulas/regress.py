"""`regress`: a fit from a formula and a frame."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmle.families.formulas import frames
from jaxmle.families.formulas.frames import Design
from jaxmle.families.formulas.layout import Layout, beside, missing_in, with_offset
from jaxmle.families.formulas.models import WITH_LEVELS, build, kind_of, read_family
from jaxmle.families.formulas.responses import BINARY, Response, pair_in, require
from jaxmle.families.formulas.result import RegressionFit
from jaxmle.inference.estimates import FitWarning
from jaxmle.inference.fitting import fit
from jaxmle.model.model import Model
from jaxmle.model.space import suggestion
from jaxmle.runtime.intake import read_table, read_weights
from jaxmle.runtime.submission import read_with

if TYPE_CHECKING:
    import pandas as pd


def _sides(
    formula: str, family: str | Model, on: str | None, formulas: Mapping[str, str]
) -> tuple[str, dict[str, str]]:
    """The response, and each parameter's right-hand side."""
    if not isinstance(formula, str):
        raise TypeError(f"The formula comes first, as text such as 'y ~ x', not {type(formula).__name__}.")
    sides = frames.split(formula, "~")
    if len(sides) != 2 or not all(sides):
        raise ValueError(f"A formula has a response, one ~ and terms, as in 'y ~ x + z'; not {formula!r}.")
    main, *further = frames.split(sides[1], "|")
    if isinstance(family, Model):
        first = on or next(name for name in family.params if name != "weights" or len(family.params) == 1)
        second = None
    elif on is not None:
        raise TypeError("on= is for a family that is a Model. For a further parameter, use formulas=.")
    else:
        first, second = "eta", None if family in WITH_LEVELS else kind_of(family, ()).second
    if len(further) > bool(second):
        raise ValueError(f"{formula!r} has a part after | that this family has no use for. See formulas=.")
    texts = {first: main} | ({second: further[0]} if second and further else {})
    for name, text in formulas.items():
        if name in texts:
            raise ValueError(
                f"{name!r} has two formulas. Keep one, or choose the main one's parameter with on=."
            )
        texts[name] = frames.split(text, "~")[-1]
    if family == "zero_inflated_poisson":
        texts.setdefault("zero", "1")
    if any(re.search(r"(?<![\w.(])\([^()]*\|[^()]*\)", text) for text in texts.values()):
        raise ValueError(
            "Random effects, as in (1 | group), are not supported. See cluster= for grouped rows."
        )
    return sides[0], texts


def _rows_that_count(
    frame: Any, names: list[Any], given: Mapping[str, Any], missing: str
) -> tuple[pd.DataFrame, dict[str, Any], int]:
    """The clean rows; the weights, offsets and clusters that go with them; and how many rows were dropped."""
    if str(missing).lower() not in ("raise", "drop"):
        raise ValueError(f"missing must be 'raise' or 'drop', not {missing!r}.")
    known, named = frames.column_names(frame), {role: x for role, x in given.items() if isinstance(x, str)}
    for role, name in named.items():
        if name not in known:
            raise ValueError(f"{role}= names {name!r}, which is no column. {suggestion(name, known)}")
    rows = frames.as_pandas(frame, list(dict.fromkeys([*names, *named.values()])))
    extras = {
        role: beside(rows, rows[x] if role in named else x, role)
        for role, x in given.items()
        if x is not None
    }
    present = extras["weights"] != 0 if "weights" in extras else np.ones(len(rows), bool)
    whole = rows.assign(**{f"{role}=": x for role, x in extras.items()})
    incomplete = whole.isna().any(axis=1).to_numpy() & present
    if incomplete.any() and str(missing).lower() == "raise":
        raise ValueError(f"{missing_in(whole[present])} Fill such rows, or pass missing='drop'.")
    kept = present & ~incomplete
    if not kept.any():
        raise ValueError("The dataset is empty: no row is complete and has a weight above 0.")
    if "weights" in extras:
        read_weights(np.where(kept, extras["weights"], 0), len(rows), None)
    return (
        frames.cleaned(rows[names][kept]),
        {role: x[kept] for role, x in extras.items()},
        int(incomplete.sum()),
    )


def regress(
    formula: str,
    frame: Any,
    family: str | Model = "linear",
    *,
    formulas: Mapping[str, str] | None = None,
    on: str | None = None,
    offset: Any = None,
    weights: Any = None,
    cluster: Any = None,
    event: str | None = None,
    levels: Sequence[Any] | None = None,
    missing: str = "raise",
    context: Mapping[str, Any] | None = None,
    **options: Any,
) -> RegressionFit:
    """Fit a formula to a pandas or Polars frame. The coefficients are `params["beta"]`.

    A formula is code: never take one from someone you do not trust.

    Args:
        formula: such as `"y ~ x + group + offset(log(time))"`. The response may be `Surv(time, event)`, or
            `cbind(successes, failures)`. Terms after a `|` are for the family's second parameter.
        family: "linear", "logistic", "probit", "poisson", "negative_binomial", "gamma", "beta", "tobit",
            "weibull", "multinomial", "ordered_logit", "zero_inflated_poisson", or any `Model`.
        formulas: further parameters' terms, such as `{"scale": "~ x"}`, with coefficients `beta_scale`.
        on: where the family is a `Model`, the parameter that `formula` is for; by default its first.
        offset, weights, cluster: a column's name, or a value for each row. Weights are frequencies.
        event: the column that is 1 where the response was seen and 0 where it is right-censored.
        levels: a categorical response's levels in order; the first is the reference, or the failure.
        missing: "raise", or "drop" to leave out and count the rows with a missing value.
        context: further functions and values that the formula may name.
        options: `left` (0 by default) and `right` for "tobit"; the rest go to `fit`.
    """
    family, context = read_family(family), dict(context or {})
    left_side, texts = _sides(formula, family, on, formulas or {})
    if event is not None:
        if not isinstance(event, str) or pair_in(left_side)[0]:
            raise TypeError("event= is the name of a column, in place of Surv(time, event).")
        left_side = f"Surv({left_side}, `{event}`)"
    pair, known = pair_in(left_side)[0], frames.column_names(frame)
    own: dict[str, Any] = {name: options.pop(name) for name in ("left", "right") if name in options}
    if own and family != "tobit":
        raise TypeError("left= and right= are for family='tobit'. Otherwise use family=censored(model, ...).")
    if (pair == "cbind" and family not in BINARY) or (
        pair == "Surv" and family in (*BINARY, *WITH_LEVELS, "tobit")
    ):
        raise ValueError(f"{left_side} is no response for this family.")
    if pair == "Surv" and isinstance(family, Model) and family.response == "time":
        raise ValueError("Surv() censors the family already: give the model without censored().")
    for text in [*pair_in(left_side)[1], *texts.values()]:
        frames.require_columns(text, known, context)
    in_response = frames.mentioned(left_side, known)
    if not in_response:
        raise ValueError(f"The response {left_side} names no column. {suggestion(left_side, known)}")
    # A lone dot stands for the columns that have no other part.
    given = {"weights": weights, "offset": offset, "cluster": cluster}
    taken = [*in_response, *(x for x in given.values() if isinstance(x, str))]
    in_terms = {name: frames.mentioned(text, known, taken) for name, text in texts.items()}
    others = _read_by(family, known)
    names = list(dict.fromkeys([*in_response, *(name for own in in_terms.values() for name in own), *others]))
    rows, extras, dropped = _rows_that_count(frame, names, given, missing)

    response = Response.learn(left_side, rows, context, family, levels)
    learnt = {
        name: Design.learn(text, rows[in_terms[name]], context, family != "ordered_logit")
        for name, text in texts.items()
    }
    own |= (
        {"levels": len(response.levels)}
        if family in WITH_LEVELS
        else {"trials": True}
        if pair == "cbind"
        else {}
    )
    columns = tuple((name, design.labels) for name, (design, _) in learnt.items())
    shown = tuple(map(str, response.levels)) if family in WITH_LEVELS else ()
    regression = model, linked, kind = build(
        family, columns, tuple(sorted(own.items())), shown, pair == "Surv"
    )

    data = response.read(rows, context, family, linked.response)
    if kind:
        y = data[linked.response]
        require(kind.support[0](y), pair_in(left_side)[1][0], kind.support[1], y, rows)
    shared: dict[Any, np.ndarray] = dict(read_table(rows[others]).arrays)
    shared |= {
        key + linked.predictors[name].suffix: x for name, (_, own) in learnt.items() for key, x in own.items()
    }
    shared |= {"trials": data.pop("trials")} if pair == "cbind" else {}
    if offset is not None:
        shared = with_offset(shared, extras.pop("offset"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)  # given below, so that it points at the caller's line
        result = fit(model, data, shared=shared, **extras, **options)
    if not result.converged:
        warnings.warn(f"{result.status.name}: {result.message}", FitWarning, stacklevel=2)
    layout = Layout(
        "; ".join([formula.strip(), *(f"{name} ~ {texts[name]}" for name in formulas or ())]),
        family if isinstance(family, str) else None,
        regression,
        response,
        {name: design for name, (design, _) in learnt.items()},
        offset if isinstance(offset, str) else offset is not None,
        others,
        {name: np.array(x) for name, x in (data | shared).items()},
        rows.index,
    )
    return RegressionFit(model, result.flat, layout, dropped, source=result.source)


def _read_by(family: str | Model, known: list[Any]) -> list[Any]:
    """The frame's columns that a model with dicts for rows reads beside its response."""
    if isinstance(family, str) or family.response is None:
        return []
    table = read_table({name: np.zeros(1) for name in [family.response, *known]})
    reading = read_with(family, table, frozenset(table.arrays))
    return [name for name in reading.columns if name != family.response]
