"""A finished study: its fits, their summary, and any replication on demand."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmle.inference.messages import counts_in_words, status_counts
from jaxmle.inference.result import Fit, normal_quantile
from jaxmle.model.model import Model
from jaxmle.montecarlo.measures import MEASURES, measure
from jaxmle.report.tables import ShownAsTable, Table, number, with_error
from jaxmle.runtime.simulation import Simulator, as_drawn, whole_number

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Study(ShownAsTable):
    model: Model
    target: np.ndarray  # flat
    seed: int
    level: float
    options: Mapping[str, Any]  # those of `fit` that were given
    by_size: Mapping[int, Fit]

    @property
    def n(self) -> list[int]:
        return list(self.by_size)

    @property
    def reps(self) -> int:
        return len(self.by_size[self.n[0]])

    def fits(self, n: int) -> Fit:
        """The batch of fits at this sample size, in the order of the replications."""
        if n not in self.by_size:
            raise ValueError(f"This study has no n = {n}; it has {', '.join(map(str, self.n))}.")
        return self.by_size[n]

    def dataset(self, n: int, rep: int) -> Any:
        """One simulated dataset, drawn again."""
        index = whole_number(rep, "rep", 0, len(self.fits(n)) - 1)
        simulator = Simulator(self.model.at(self.model.space.unflatten(self.target)), n, self.reps, self.seed)
        return as_drawn({name: x[0].copy() for name, x in simulator.draw(np.array([index])).items()})

    def _rows(self) -> Iterator[dict[str, Any]]:
        z = normal_quantile(self.level)
        for n, fits in self.by_size.items():
            for i in np.flatnonzero(~fits.flat.fixed[0]):
                estimates, se = fits.flat.params[:, i], fits.flat.se[:, i]
                measures = measure(self.target[i], estimates, se, estimates - z * se, estimates + z * se)
                labels = {"scenario": 0, "estimator": "mle", "n": n, "parameter": self.model.names[i]}
                yield labels | measures | {"reps": len(fits)}

    def summary(self) -> pd.DataFrame:
        """A row for each n and free parameter; each measure has its Monte Carlo error under `_mcse`.

        `used` counts the finite estimates, which bias, `empirical_se` and RMSE rest on; `intervals` counts
        the finite intervals, which `model_se` and coverage rest on.
        """
        import pandas as pd

        return pd.DataFrame(self._rows())

    def status_counts(self) -> pd.DataFrame:
        """How many fits ended in each status, for each n."""
        import pandas as pd

        counts = [
            {kind.name: k for kind, k in status_counts(fits.status).items()} for fits in self.by_size.values()
        ]
        return pd.DataFrame(counts, pd.Index(self.n, name="n"))

    def _table(self) -> Table:
        rows = [
            [
                row["parameter"],
                str(row["n"]),
                number(row["target"]),
                *(with_error(row[name], row[f"{name}_mcse"]) for name in MEASURES),
                str(row["used"]),
                str(row["intervals"]),
            ]
            for row in sorted(self._rows(), key=lambda row: self.model.names.index(row["parameter"]))
        ]
        header = [
            "parameter",
            "n",
            "target",
            "bias",
            "empirical se",
            "model se",
            "rmse",
            "coverage",
            "used",
            "intervals",
        ]
        notes = [f"n = {n}: {counts_in_words(fits.status)}" for n, fits in self.by_size.items()]
        notes.append(
            f"Monte Carlo errors are in brackets. Coverage is of {100 * self.level:g}% Wald intervals."
        )
        if self.options:
            shown = (
                name if name == "optimizer" else f"{name}={value!r}" for name, value in self.options.items()
            )
            notes.append(f"Fitted with {', '.join(shown)}.")
        return Table(f"Monte Carlo study: {self.reps:,} replications, seed {self.seed}", header, rows, notes)
