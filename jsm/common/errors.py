"""What jsm raises and warns with, and the phrases that its messages share."""

import difflib
import numbers
from collections.abc import Iterable
from typing import Any


class InputError(ValueError):
    """Bad input. The message names the column, row or argument, and the remedy."""


class ConvergenceWarning(UserWarning):
    """A run ended short of its R-hat or effective sample size."""


def format_list(items: Iterable[Any], most: int = 8) -> str:
    """The first few items, and how many more there are."""
    items = list(items)
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def format_noun_with_items(noun: str, items: Iterable[Any], plural: str = "") -> str:
    """Such as 'row 3' or 'rows 3, 7'."""
    items = list(items)
    return f"{noun if len(items) == 1 else plural or noun + 's'} {format_list(items)}"


def make_unknown_name_error(kind: str, name: Any, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the known ones."""
    known = list(known)
    close = [each for each in known if str(each).casefold() == str(name).casefold()]
    close = close or difflib.get_close_matches(str(name), known, n=1)
    choices = f"choose from {format_list(known, 20)}" if known else "there are none"
    return InputError(
        f"unknown {kind} {name!r}; " + (f"did you mean {close[0]!r}?" if close else choices)
    )


def check_count(name: str, value: Any, least: int, most: int = 2**31 - 1) -> int:
    """`value` as an integer within its limits."""
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or not least <= value <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
    return int(value)
