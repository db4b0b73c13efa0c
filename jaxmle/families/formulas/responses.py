"""A formula's left-hand side as the columns that a model reads."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmle.families.formulas.frames import numbers_from, row_name, split
from jaxmle.families.formulas.models import WITH_LEVELS

if TYPE_CHECKING:
    import pandas as pd

BINARY = ("logistic", "probit")


def pair_in(text: str) -> tuple[str, list[str]]:
    """The function and arguments of `Surv(a, b)` or `cbind(a, b)`; otherwise "" and the text."""
    call = re.fullmatch(r"(Surv|cbind)\s*\((.*)\)", text, re.DOTALL)
    if call and len(split(call[2], ",")) != 2:
        raise ValueError(f"Write Surv(time, event) or cbind(successes, failures), not {text}.")
    return (call[1], split(call[2], ",")) if call else ("", [text])


def _values(text: str, frame: pd.DataFrame, context: Mapping[str, Any]) -> pd.Series:
    import pandas as pd

    name = re.sub(r"^(?:C|factor)\((.*)\)$", r"\1", text).strip("`")
    return frame[name] if name in frame else pd.Series(numbers_from(text, frame, context), frame.index)


def _is_numeric(values: pd.Series) -> bool:
    return values.dtype.kind in "biuf"


def _levels_of(values: pd.Series, text: str, family: Any) -> tuple[Any, ...]:
    """The levels in their own order, where they have one, and otherwise sorted."""
    if family in BINARY and _is_numeric(values):
        return ()
    categorical = values.astype("category").cat
    levels = categorical.categories
    chosen = categorical.ordered or not levels.is_monotonic_increasing or _is_numeric(levels)
    if family == "ordered_logit" and not chosen:
        raise ValueError(
            f"{text} has no order but the alphabet's: {list(levels[:8])}. Give levels=[lowest, ...], "
            "or make it an ordered Categorical or an Enum."
        )
    if _is_numeric(levels) and (np.asarray(levels, float) % 1).any() and len(levels) > 12:
        raise ValueError(
            f"{text} has {len(levels):,} different values, not all whole. It must be a category."
        )
    return tuple(levels.astype(int) if levels.dtype.kind == "f" and not (levels % 1).any() else levels)


@dataclasses.dataclass(frozen=True)
class Response:
    text: str
    levels: tuple[Any, ...] = ()  # where values are coded 0, 1, ...

    @classmethod
    def learn(
        cls,
        text: str,
        frame: pd.DataFrame,
        context: Mapping[str, Any],
        family: Any,
        levels: Sequence[Any] | None,
    ) -> Response:
        if pair_in(text)[0] or family not in (*BINARY, *WITH_LEVELS):
            if levels is not None:
                raise TypeError("levels= is for a logistic, probit, multinomial or ordered_logit response.")
            return cls(text)
        found = _levels_of(_values(text, frame, context), text, family) if levels is None else tuple(levels)
        if len(set(found)) < len(found):
            raise ValueError(f"levels= repeats a level: {list(found)}.")
        if len(found) == 1 or (family in BINARY and len(found) > 2):
            needed = "two" if family in BINARY else "two or more"
            raise ValueError(f"A {family} response needs {needed} levels, but {text} has {list(found[:8])}.")
        return cls(text, found)

    def read(
        self, frame: pd.DataFrame, context: Mapping[str, Any], family: Any, name: str
    ) -> dict[str, np.ndarray]:
        """The response under `name`, and the column "event" or "trials" if it has one."""
        function, texts = pair_in(self.text)
        first, *second = (self._coded(text, _values(text, frame, context), frame) for text in texts)
        if function == "Surv":
            require(
                np.isin(second[0], [0, 1]), texts[1], "1 for an event and 0 if censored", second[0], frame
            )
            return {"time": first, "event": second[0]}
        if function == "cbind":
            require(
                (second[0] >= 0) & (second[0] % 1 == 0), texts[1], "a count of failures", second[0], frame
            )
            return {name: first, "trials": first + second[0]}
        if family in BINARY:
            rule = "0 or 1 (for other codes give levels=, and for counts cbind(successes, failures))"
            require(np.isin(first, [0, 1]), self.text, rule, first, frame)
        return {name: first}

    def _coded(self, text: str, values: pd.Series, frame: pd.DataFrame) -> np.ndarray:
        import pandas as pd

        if self.levels:
            codes = pd.Index(self.levels, dtype=object).get_indexer(values.astype(object))
            require(codes >= 0, text, f"one of {list(self.levels)}", values.to_numpy(), frame)
            return codes.astype(float)
        if not _is_numeric(values):
            raise ValueError(
                f"{text} holds {values.iloc[0]!r}, but must be numbers here. Text and categories suit the "
                "logistic, probit, multinomial and ordered_logit families."
            )
        require(np.isfinite(values.to_numpy(float)), text, "finite", values.to_numpy(), frame)
        return values.to_numpy(float)

    def in_words(self, family: Any) -> list[str]:
        if not self.levels:
            return []
        if family in BINARY:
            return [f"The probability is that of {self.text} = {self.levels[1]}, against {self.levels[0]}."]
        if family == "multinomial":
            return [f"Coefficients are log odds against {self.text} = {self.levels[0]}."]
        return [f"Levels: {' < '.join(map(str, self.levels))}."]


def require(holds: Any, text: str, rule: str, values: np.ndarray, frame: pd.DataFrame) -> None:
    fails = ~np.asarray(holds)
    if fails.any():
        raise ValueError(f"{text} is {values[fails][0]} at {row_name(frame, fails)}, but must be {rule}.")
