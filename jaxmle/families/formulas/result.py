"""The fit of a formula, which can predict."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmle.families.diagnostics import quantiles_of
from jaxmle.families.formulas.layout import Layout
from jaxmle.families.rows import Params, require_rows
from jaxmle.inference.estimates import normal_quantile
from jaxmle.inference.result import Fit
from jaxmle.model.declarations import Interval
from jaxmle.model.space import suggestion
from jaxmle.report.tables import Table
from jaxmle.runtime.batch import remembered

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class RegressionFit(Fit):
    """A `Fit` from `regress`. `dropped` counts the rows left out for missing values."""

    layout: Layout
    dropped: int

    @property
    def levels(self) -> list[Any]:
        """The levels of a categorical response, in the order of their codes."""
        return list(self.layout.response.levels)

    def columns_for(self, frame: Any = None) -> dict[str, np.ndarray]:
        """The arrays that `model` reads, such as "y" and "X", for the fitted rows or for new ones."""
        return dict(self.layout.read(frame, response=True)[0])

    def linear_predictor(self, frame: Any = None) -> np.ndarray:
        """Xβ plus any offset."""
        first = self.layout.regression.linked.first
        return np.asarray(jax.vmap(first.linear, (None, 0))(self.params, self.layout.read(frame)[0]))

    def _quantities(self) -> dict[str, tuple[Callable[[Params, Any], Array], Callable[[Array], Array]]]:
        """For each, its value on the scale on which its interval is symmetric, and the way back."""
        _, linked, kind = self.layout.regression
        found: dict[str, Any] = {}
        if kind:
            found["mean"] = (lambda params, row: kind.centre(linked.params_at(params, row)), kind.back)
        for name, predictor in linked.predictors.items():
            if not isinstance(predictor.declaration, Interval):
                found[name] = (
                    lambda params, row, name=name: linked.params_at(params, row)[name].ravel(),
                    jnp.asarray,
                )
            elif not (kind and name == "eta"):
                found[name] = (predictor.linear, predictor.natural)
        return found | {"link": (linked.first.linear, jnp.asarray)}

    def predict(
        self, frame: Any = None, *, kind: str | None = None, level: float = 0.95, offset: Any = None
    ) -> pd.DataFrame:
        """For each new row, or each fitted one: `estimate`, `se`, and an interval from `low` to `high`.

        Args:
            kind: "mean" (the default; for levels, a row for each one's probability), "link",
                or the name of a parameter that has a formula (the default where the family is a model). Their
                intervals are confidence intervals. "observation" gives the fitted distribution's median and
                central range for a new response, which leaves out the error of the estimates.
            offset: the new rows' offsets, where the fit had them as values.
        """
        import pandas as pd

        quantities, z = self._quantities(), normal_quantile(level)
        names = {name.lower(): name for name in [*quantities, "observation"]}
        wanted = next(iter(quantities)) if kind is None else names.get(str(kind).lower())
        if wanted is None:
            raise ValueError(
                f"There is no kind {kind!r} of prediction. {suggestion(str(kind), names.values())}"
            )
        if not np.isfinite(self.flat.params).all():
            raise ValueError(f"This fit has no finite estimate to predict with. {self.message}")
        columns, index = self.layout.read(frame, offset)
        if wanted == "observation":
            return pd.DataFrame(self._central_range(columns, len(index), level), index)
        table = self._with_errors(wanted, *quantities[wanted], columns, z)
        if table["estimate"].ndim > 1:
            count = table["estimate"].shape[1]
            levels = self.levels[-count:] or range(count)
            index = pd.MultiIndex.from_product(
                [index.to_flat_index(), levels], names=[index.name or "row", "level"]
            )
        return pd.DataFrame({name: values.ravel() for name, values in table.items()}, index)

    def _with_errors(
        self, name: str, centre: Any, back: Any, columns: Any, z: float
    ) -> dict[str, np.ndarray]:
        space = self.model.space

        def one(flat: Array, cov: Array, z: Array, row: Any) -> Any:
            def at(flat: Array) -> Array:
                return centre(space.unflatten(flat), row)

            value, slopes, unknown = at(flat), jax.jacfwd(at)(flat), jnp.isnan(jnp.diag(cov))
            spread = jnp.sqrt(((slopes @ jnp.nan_to_num(cov)) * slopes).sum(-1))
            # A parameter without an error takes it only from the predictions that depend on it.
            spread = jnp.where((unknown & (slopes != 0)).any(-1), jnp.nan, spread)
            estimate, error = jax.jvp(back, [value], [spread])
            ends = back(value - z * spread), back(value + z * spread)
            return estimate, jnp.abs(error), jnp.minimum(*ends), jnp.maximum(*ends)

        each = remembered(
            self.model, ("predict", name), lambda: jax.jit(jax.vmap(one, (None, None, None, 0)))
        )
        found = each(self.flat.params, self.cov, z, columns)
        return dict(zip(["estimate", "se", "low", "high"], map(np.asarray, found), strict=True))

    def _central_range(self, columns: Any, rows: int, level: float) -> dict[str, Any]:
        require_rows(self.model, "kind='observation'", cdf=True)
        if self.levels:
            raise ValueError("A categorical response has no range. The default kind gives its probabilities.")
        if "trials" in self.layout.fitted and "trials" not in columns:
            raise ValueError("New rows have no number of trials, so no range. The default kind gives p.")
        shares = {"estimate": 0.5, "low": (1 - level) / 2, "high": (1 + level) / 2}
        return {
            name: quantiles_of(self.model, self.params, np.full(rows, p), columns)
            for name, p in shares.items()
        }

    def _table(self) -> Table:
        table, layout = super()._table(), self.layout
        notes = [f"Formula: {layout.formula}" + (f" ({layout.family})" if layout.family else "")]
        notes += layout.response.in_words(layout.family)
        if self.dropped:
            notes.append(f"Rows dropped for missing values: {self.dropped:,}.")
        return table._replace(notes=[*notes, *table.notes])
