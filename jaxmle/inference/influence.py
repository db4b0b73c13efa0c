"""How much each row moves the estimate."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmle.inference.anchors import anchors_of
from jaxmle.inference.geometry import masked_product
from jaxmle.inference.rows import contribution_count, over_rows
from jaxmle.inference.source import source_of
from jaxmle.runtime.devices import require_memory

if TYPE_CHECKING:
    from jaxmle.inference.result import Fit


def influence(fit: Fit) -> dict[str, Any]:
    """The derivative of each estimate in each row's weight, H⁻¹ scoreᵢ, with the rows on a leading axis.

    Dropping a row moves the estimate by about minus this. It is NaN for a parameter that has no observed
    error, and 0 for a row of weight 0.
    """
    source = source_of(fit)
    rows = source.count * contribution_count(source.batch, "Influence")
    require_memory(24 * rows * fit.model.space.size, f"Keeping the influence of {rows:,} rows")
    anchors = anchors_of(source)
    moves = over_rows(
        source.batch, anchors.params, lambda span, scores, _: masked_product(anchors.bread[span], scores)
    )
    return fit.by_name(fit.like(np.where(np.isnan(source.observed.se)[:, None], np.nan, moves.mT)))
