"""Parameters whose elements have names, such as a regression's coefficients."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxmle.model.space import Space, suggestion


class LabelledSpace(Space):
    """Shows `beta[age]` in place of `beta[1]`, and reads both. Where they clash, the label wins."""

    def __init__(self, params: Mapping[str, Any], labels: Mapping[str, Sequence[Any]]) -> None:
        super().__init__(params)
        names = list(self.names)
        self._aliases = {name: position for position, name in enumerate(names)}
        for name, given in labels.items():
            if name not in self.parts:
                raise ValueError(
                    f"labels names {name!r}, which is no parameter. {suggestion(name, self.parts)}"
                )
            at, own = self.parts[name].flat, [f"{name}[{label}]" for label in given]
            if not len(own) == len(set(own)) == at.stop - at.start:
                raise ValueError(f"{name!r} needs {at.stop - at.start} different labels, not {list(given)}.")
            names[at] = own
        self.names = tuple(names)
        self._aliases |= {name.replace(" ", ""): position for position, name in enumerate(names)}
        self._aliases |= {name: position for position, name in enumerate(names)}

    def positions(self, label: str, role: str) -> np.ndarray:
        for spelling in (label, str(label).replace(" ", "")):
            if spelling in self._aliases and spelling not in self.parts:
                return np.array(self._aliases[spelling])
        return super().positions(label, role)
