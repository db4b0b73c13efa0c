"""How a fit can end."""

from enum import IntEnum


class Status(IntEnum):
    CONVERGED = 0
    """An interior maximum with positive definite information."""
    BOUNDARY = 1
    """The maximum is at a finite end of a declared range."""
    NONSMOOTH = 2
    """The maximum is at a kink or at the edge of the support."""
    NOT_IDENTIFIED = 3
    """The likelihood is flat in some direction."""
    DIVERGED = 4
    """A finite supremum, approached as parameters run to infinity."""
    UNBOUNDED = 5
    """The likelihood grows without limit."""
    NO_CONVERGENCE = 6
    """The search gave up."""
    INVALID = 7
    """This dataset of a batch has NaN, or no finite likelihood."""
