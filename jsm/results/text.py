"""Escaping of users' text, so that a terminal or a spreadsheet shows it and does not execute it."""

import re

# Control characters except the line feed, bidirectional overrides, and what XML cannot hold.
_CONTROL = re.compile(
    r"[\x00-\t\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_FORMULA_START = re.compile(r"^(?=\s*[-=+@])")


def escape_control_characters(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_cell(text: str) -> str:
    """A spreadsheet evaluates a cell that starts with -, =, + or @, unless ' precedes it."""
    return _FORMULA_START.sub("'", escape_control_characters(text))
