"""How the command line responds to Ctrl-C, and to the SIGTERM of a batch scheduler."""

import contextlib
import os
import signal
from collections.abc import Iterator

INTERRUPTED = 130  # the exit code
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def _exit_immediately(*_: object) -> None:
    os._exit(INTERRUPTED)


def exit_on_interrupt() -> None:
    """A `KeyboardInterrupt` inside an import can be swallowed, or become an `ImportError`."""
    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _exit_immediately)


@contextlib.contextmanager
def raise_on_interrupt() -> Iterator[None]:
    """Suspend `exit_on_interrupt` for code that has draws to keep or a temporary file to delete."""
    numbers = [number for number in _SIGNALS if signal.getsignal(number) is _exit_immediately]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, _exit_immediately)
