"""The progress bar, which the host updates between chunks."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any


class Progress:
    """Shows nothing without a display."""

    def __init__(self, display: Any = None) -> None:
        self.display = display
        self.task = display.add_task("Compiling", total=None) if display else None

    def begin(self, description: str, total: int, completed: int = 0) -> None:
        if self.display:
            self.display.reset(self.task, description=description, total=total, completed=completed)

    def advance(self, count: int) -> None:
        if self.display:
            self.display.advance(self.task, count)


@contextlib.contextmanager
def progress_bar(wanted: bool | None) -> Iterator[Progress]:
    if not (sys.stderr.isatty() if wanted is None else wanted):
        yield Progress()
        return
    import rich.console
    import rich.progress

    console = rich.console.Console(stderr=True)
    with rich.progress.Progress(console=console, transient=console.is_terminal) as display:
        yield Progress(display)
