"""A progress bar that appears only on a terminal."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(total: int, shown: bool = True) -> Iterator[Callable[[int, str], None]]:
    """Yields a function to call with the amount just done and what is under way."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not (shown and console.is_terminal)) as bar:
        task = bar.add_task("", total=total)
        yield lambda done, description: bar.update(task, advance=done, description=description)
