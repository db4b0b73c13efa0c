"""A titled table with notes, as text or HTML. Names from users are shown as they are, never as markup."""

from __future__ import annotations

import html
import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

WIDTH = 100
MOST_ROWS = 120


def number(value: float, digits: int = 6) -> str:
    return "-" if math.isnan(value) else f"{value:.{digits}g}"


def with_error(value: float, error: float) -> str:
    """`value (error)`, to the two digits that the error leaves meaningful."""
    if not (math.isfinite(value) and math.isfinite(error) and error > 1e-12 * abs(value)):
        return number(value, 4)
    error = float(f"{error:.1e}")  # so that 0.0996 is 0.10, not 0.100
    decimals = 1 - math.floor(math.log10(error))
    if 0 <= decimals <= 7:
        return f"{value:.{decimals}f} ({error:.{decimals}f})"
    digits = decimals + math.floor(math.log10(max(abs(value), error)))
    return f"{value:.{digits}e} ({error:.1e})"


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    labels: int = 1  # this many leading columns are aligned left

    def _shown(self) -> list[Sequence[str]]:
        if len(self.rows) <= MOST_ROWS:
            return list(self.rows)
        return [*self.rows[: MOST_ROWS // 2], ["..."] * len(self.header), *self.rows[-MOST_ROWS // 2 :]]

    def text(self) -> str:
        rows = [self.header, *self._shown()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                cell.ljust(width) if i < self.labels else cell.rjust(width)
                for i, (cell, width) in enumerate(zip(row, widths, strict=True))
            ).rstrip()
            for row in rows
        ]
        lines.insert(1, "-" * (sum(widths) + 2 * len(widths) - 2))
        notes = [textwrap.fill(note, WIDTH) for note in self.notes]
        parts = (textwrap.wrap(self.title, WIDTH), lines if self.rows else [], notes)
        return "\n\n".join("\n".join(part) for part in parts if part)

    def within_width(self, keys: int) -> list[Table]:
        """Split between columns so that the text fits a terminal. The first `keys` columns are repeated."""
        widths = [2 + max(map(len, column)) for column in zip(self.header, *self._shown(), strict=True)]
        if sum(widths) - 2 <= WIDTH or len(widths) < keys + 2:
            return [self]
        middle = (keys + len(widths)) // 2

        def part(own: slice, **changes: Any) -> list[Table]:
            header, *rows = ([*row[:keys], *row[own]] for row in (self.header, *self.rows))
            return self._replace(header=header, rows=rows, **changes).within_width(keys)

        return [*part(slice(keys, middle), notes=()), *part(slice(middle, None), title="")]

    def html(self) -> str:
        def line(row: Sequence[str], tag: str) -> str:
            sides = ("left" if i < self.labels else "right" for i in range(len(row)))
            cells = (
                f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
                for side, cell in zip(sides, row, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        body = "".join(line(row, "td") for row in self._shown())
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        table = f"<table><thead>{line(self.header, 'th')}</thead><tbody>{body}</tbody></table>"
        title = f"<p><strong>{html.escape(self.title)}</strong></p>"
        return f"<div>{title}{table if self.rows else ''}{notes}</div>"


class ShownAsTable:
    """Gives a result with a `_table` its look in a terminal and in a notebook."""

    def _table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> Any:
        return self._table().html()
