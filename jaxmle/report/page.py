"""One HTML page of tables and figures that needs no other file and runs no script."""

from __future__ import annotations

import base64
import html
import io
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from jaxmle.report.tables import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1f23; background: #fff; max-width: 66rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #d5d9de }
div { overflow-x: auto; margin-bottom: 1.4rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: .4rem 0;
        border-top: 2px solid; border-bottom: 2px solid }
th, td { padding: .15rem .6rem; white-space: nowrap }
th { border-bottom: 1px solid }
tbody tr:nth-child(even) { background: #f4f6f8 }
p { margin: .15rem 0 }
table ~ p, figcaption { color: #505862; font-size: .9em }
figure { margin: 1.4rem 0; break-inside: avoid }
img { max-width: 100% }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Picture(NamedTuple):
    figure: Figure
    caption: str

    def html(self) -> str:
        image, caption = io.BytesIO(), html.escape(self.caption)
        self.figure.savefig(image, format="png", dpi=160)
        source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
        tag = f'<img src="{source}" alt="{caption}" width="{round(100 * self.figure.get_figwidth())}">'
        return f"<figure>{tag}<figcaption>{caption}</figcaption></figure>"


def require_writable(path: str | PathLike[str]) -> Path:
    file = Path(path).expanduser()
    if file.is_dir() or not file.parent.is_dir():
        why = "is a folder" if file.is_dir() else "is in a folder that does not exist"
        raise ValueError(f"The report needs a file's name, such as study.html, but {str(path)!r} {why}.")
    return file


def page(title: str, sections: Mapping[str, Sequence[Table | Picture]]) -> str:
    body = "\n".join(
        f"<h2>{html.escape(heading)}</h2>\n" + "\n".join(part.html() for part in parts)
        for heading, parts in sections.items()
    )
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>{html.escape(title)}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>{html.escape(title)}</h1>\n{body}\n</body></html>\n"
    )
