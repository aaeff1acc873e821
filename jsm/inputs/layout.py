"""Detection of a table's header row, separator and decimal mark."""

import collections
import csv
import io
import itertools
import re
from collections.abc import Sequence

from jsm.common.errors import InputError

# pandas would add "None", which is a common level of a factor.
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"]
SAMPLE_ROWS = 200
NO_SEPARATOR = "\x1f"
_SEPARATORS = "\t;|,"  # on a tie, the one least likely to be part of a name
NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_NAME = re.compile(r"(?!(?i:inf|infinity)$)[^\W\d](?!.*\d[.,]\d).*")

Rows = Sequence[Sequence[str]]


def _get_nonempty_cells(row: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def _is_numeric(row: Sequence[str]) -> bool:
    return all(NUMBER.fullmatch(cell) for cell in _get_nonempty_cells(row))


def find_header_index(rows: Rows) -> int | None:
    """Return the index of the first row that has the most common length and is mostly nonempty."""
    present = [i for i, row in enumerate(rows) if _get_nonempty_cells(row)]
    if not present:
        return None
    width = collections.Counter(len(rows[i]) for i in reversed(present)).most_common(1)[0][0]
    first = next(i for i in present if len(rows[i]) == width)
    if (
        first - 1 in present
        and 1 < len(rows[first - 1]) == width - 1
        and any(map(NUMBER.fullmatch, rows[first]))
    ):
        return first - 1  # the rows end in a separator, or have a cell too many
    present = [i for i in present if len(rows[i]) == width]
    counts = sorted(len(_get_nonempty_cells(rows[i])) for i in present)
    typical_count = max(counts[len(counts) // 2], 2)
    if counts[-1] == 1:  # the last name before the numbers
        texts = list(itertools.takewhile(lambda i: not _is_numeric(rows[i]), present))
        names = [
            i
            for i in texts
            if _NAME.fullmatch(cell := _get_nonempty_cells(rows[i])[0]) and cell not in MISSING
        ]
        return names[-1] if names and len(texts) < len(present) else present[0]
    # A row index has no name.
    counted = (
        (i, len(_get_nonempty_cells(rows[i])) + (typical_count == 2 and not rows[i][0].strip()))
        for i in present
    )
    header = next(i for i, count in counted if 2 * count > typical_count)
    return header + _is_group_header(rows[header : header + 3])


def _is_group_header(rows: Rows) -> bool:
    """Whether the first row names groups of columns, the second the columns, and data follow."""
    if len(rows) < 3 or len(rows[0]) != len(rows[1]):
        return False
    groups, names, values = map(_get_nonempty_cells, rows)
    are_names = all(_NAME.fullmatch(cell) and cell not in MISSING for cell in names)
    return are_names and len(groups) < len(names) and any(map(NUMBER.fullmatch, values))


def locate_header(rows: Rows, name: str) -> int:
    """Return the header index of the file `name`. Reject a second table above the header."""
    if (header := find_header_index(rows)) is None:
        raise InputError(f"{name} is empty")
    counts = [
        sum(bool(NUMBER.fullmatch(cell)) for cell in _get_nonempty_cells(row))
        for row in rows[:header]
    ]
    if sum(count > 1 for count in counts) > 1:
        raise InputError(
            f"{name} seems to have a second table, which starts at line {header + 1} and has "
            "another width; keep one table in each file or sheet"
        )
    return header


def has_row_names(rows: Rows, header: int, text: str, sep: str) -> bool:
    """Whether each row starts with a name that the header leaves out, as R's write.table does."""
    body = [row for row in rows[header + 1 :] if _get_nonempty_cells(row)]
    if {len(row) for row in body} != {len(rows[header]) + 1} or not any(r[-1] for r in body):
        return False
    names = [row[0] for row in body]
    if len(set(names)) < len(names):
        return False
    if f'\n"{names[0]}"{sep}' in text:
        return True
    # Between commas, the extra cell could come from a decimal comma.
    is_count = names == [str(i + 1) for i in range(len(names))]
    return sep != "," and (is_count or not any(map(NUMBER.fullmatch, names)))


def split_sample_rows(text: str, sep: str) -> Rows:
    """Return the first `SAMPLE_ROWS` rows of `text`, split at `sep`."""
    lines = io.StringIO(text[: 2**22], newline="")
    reader = csv.reader(
        map(str.strip, lines) if sep == " " else lines, delimiter=sep, skipinitialspace=True
    )
    rows: list[list[str]] = []
    try:
        rows.extend(itertools.islice(reader, SAMPLE_ROWS))
    except csv.Error:  # an unbalanced quote, which `read_delimited` reports
        return rows
    return rows


def infer_separator(text: str, decimal: str | None = None) -> str:
    """Return the separator that gives the earliest multi-column header, or else `NO_SEPARATOR`."""
    headers = {}
    for sep in _SEPARATORS:
        rows = split_sample_rows(text, sep)
        if (header_index := find_header_index(rows)) is not None:
            several = len(rows[header_index]) > 1 and not (
                header_index and _is_numeric(rows[header_index])
            )
            # A first row that `sep` splits is a candidate header, even if row lengths differ.
            first = next(i for i, row in enumerate(rows) if _get_nonempty_cells(row))
            if several:
                headers[sep] = header_index
            elif len(rows[first]) > 1 and len(rows[header_index]) > 1:
                headers[sep] = SAMPLE_ROWS
    best = min(headers, key=headers.__getitem__, default=NO_SEPARATOR)
    if _is_space_separated(text, best):
        return " "
    return NO_SEPARATOR if best == "," and _has_decimal_commas_only(text, decimal) else best


def _is_space_separated(text: str, alternative: str) -> bool:
    """Spaces also occur in names and titles, so the `alternative` separator takes precedence."""
    rows = split_sample_rows(text, " ")
    header_index = find_header_index(rows)
    if header_index is None or header_index + 1 == len(rows) or _is_numeric(rows[header_index]):
        return False
    if len(rows[header_index + 1]) < 2 or len(rows[header_index + 1]) - len(
        rows[header_index]
    ) not in (0, 1):
        return False
    if alternative == NO_SEPARATOR:
        return True
    others = split_sample_rows(text, alternative)
    return (find_header_index(others) or 0) == header_index + 1 and not all(
        map(_NAME.fullmatch, others[header_index + 1])
    )


def _has_decimal_commas_only(text: str, decimal: str | None) -> bool:
    """Whether this is one column of numbers like 70,5 under a name that holds a comma."""
    rows = [row for row in split_sample_rows(text, NO_SEPARATOR) if _get_nonempty_cells(row)]
    body = [row[0].strip() for row in rows[1:] if row[0].strip() not in MISSING]
    if not body or rows[0][0].count(",") != 1 or decimal == ".":
        return False
    if not all(re.fullmatch(r"[-+]?\d+(,\d+)?", cell) for cell in body):
        return False
    if decimal is None and ", " in rows[0][0]:
        raise InputError(
            f"{rows[0][0]!r} could name one column with decimal commas, or two columns; set "
            "decimal to ',' for one, or sep to ',' for two"
        )
    return decimal == ","


def make_ambiguous_number_pattern(mark: str) -> str:
    """The pattern of a number whose one mark could be either for decimals or for thousands."""
    return rf"[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}"


def infer_decimal_mark(text: str, sep: str) -> str:
    """Return "," if some number has a decimal comma and none a decimal point, and otherwise "."."""
    if sep == ",":
        return "."

    def find(mark: str, ambiguous: bool) -> re.Match | None:
        edge, group = rf"[{re.escape(sep)}\n]", make_ambiguous_number_pattern(mark)
        plain = rf"(?!{group}(?![\deE]))[-+]?(?:0?|[1-9]\d*)[{mark}]\d+(?:[eE][-+]?\d+)?"
        cell = rf'{edge}[ "]*({group if ambiguous else plain})[ "]*(?:{edge}|$)'
        return re.search(cell, text) if mark in text else None

    if find(".", False):
        return "."
    if find(",", False):
        return ","
    if sep == ";" and (ambiguous := find(".", True)):
        raise InputError(
            f"{ambiguous[1]!r} could be a decimal or a count of thousands; set decimal to '.', or "
            "set it to ',' and thousands to '.'"
        )
    return "."
