"""Each status in words: which parameters it is about, and what to do."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jaxmle.solver.status import Status

_MOST_NAMED = 12
_MESSAGES = {
    Status.CONVERGED: "Converged to an interior maximum with positive definite information.",
    Status.BOUNDARY: (
        "The maximum is on the boundary of what was declared (an end of a range, a tie, or a singular "
        "matrix): {values}. Wald errors do not apply there, and the other errors treat it as known. Widen "
        "the declaration, or hold it there with fixed=."
    ),
    Status.NONSMOOTH: (
        "The maximum is at a kink or at the edge of the support in {names}. The estimate stands, but "
        "curvature gives no error there. At a kink cov='opg' does; at an edge, simulate its distribution."
    ),
    Status.NOT_IDENTIFIED: (
        "The likelihood is flat in {names}: the data cannot tell this estimate from others. Remove a "
        "redundant parameter, or pin one with fixed=."
    ),
    Status.DIVERGED: (
        "The likelihood keeps rising towards a finite limit as {values}, so there is no maximum. Look for "
        "separated data or a simpler limiting model; drop, bound or penalise what runs away."
    ),
    Status.UNBOUNDED: (
        "The likelihood grows without limit in {names}, so there is no estimate. Either the density "
        "collapses onto some rows, or its sign is wrong. Bound it away from the collapse with interval(), "
        "or seek a regular maximum with starts=."
    ),
    Status.NO_CONVERGENCE: (
        "No maximum was found in {names}. Try a start= nearer the data or several starts=, rescale the data, "
        "and run check_model on the likelihood."
    ),
    Status.INVALID: (
        "This dataset has NaN in a row that counts, no row that counts, or no finite likelihood at any point "
        "tried. Fit it alone to see the row."
    ),
}


def _listed(items: Sequence[str]) -> str:
    shown = [*items[:_MOST_NAMED], f"{len(items) - _MOST_NAMED} more"] if len(items) > _MOST_NAMED else items
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def message(status: Status, names: Sequence[str], params: np.ndarray, culprits: np.ndarray) -> str:
    blamed = np.flatnonzero(culprits).tolist() or range(len(names))
    values = [f"{names[i]} {'->' if np.isinf(params[i]) else '='} {params[i]:.6g}" for i in blamed]
    return _MESSAGES[status].format(names=_listed([names[i] for i in blamed]), values=_listed(values))


def status_counts(status: np.ndarray) -> dict[Status, int]:
    counts = np.bincount(status.ravel(), minlength=len(Status))
    return {kind: int(counts[kind]) for kind in Status}


def counts_in_words(status: np.ndarray) -> str:
    return ", ".join(f"{count:,} {kind.name}" for kind, count in status_counts(status).items() if count)
