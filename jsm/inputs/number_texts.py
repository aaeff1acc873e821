"""Numbers that a file holds as text, such as a workbook's text cells."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from jsm.inputs import layout

_MINUS_SIGN = "\N{MINUS SIGN}"
_UNAMBIGUOUS_GROUP_MARKS = " '\N{RIGHT SINGLE QUOTATION MARK}"
_TWO_MARKS = re.compile(rf"\d([.,\s{_UNAMBIGUOUS_GROUP_MARKS}])\d{{3}}(?!\1)([.,])\d")


def convert_number_texts(
    frame: pd.DataFrame, names: Iterable[str], file_options: Mapping[str, Any]
) -> pd.DataFrame:
    """Convert each of the columns `names` in which every text is unambiguously a number."""
    if not frame.columns.is_unique:
        return frame
    frame = frame.copy(deep=False)
    for name in frame[list(names)].select_dtypes(["object", "string"]):
        texts = [each for each in frame[name].unique() if isinstance(each, str)]
        marks = file_options.get("decimal"), file_options.get("thousands")
        numbers = _parse_numbers(texts, *(marks if any(marks) else _infer_marks(texts)))
        if numbers:
            frame[name] = pd.Series([numbers.get(x, x) for x in frame[name]], frame.index)
    return frame


def _infer_marks(texts: list[str]) -> tuple[str | None, str | None]:
    """Return the decimal and thousands marks of the first text that has both, such as 1,550.29."""
    for match in filter(None, map(_TWO_MARKS.search, texts)):
        return match[2], match[1] if match[1] in ".," else None
    return None, None


def _parse_numbers(
    texts: list[str], decimal: str | None, thousands: str | None
) -> dict[str, float]:
    """Return the value of each text, or an empty dict if any is not a number."""
    point = decimal or ("," if thousands == "." else ".")
    group = f"[{re.escape(_UNAMBIGUOUS_GROUP_MARKS + (thousands or ''))}]"
    whole = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+|\d+"
    pattern = re.compile(rf"[-+]?(?:{whole})(?:{re.escape(point)}\d+)?(?:[eE][-+]?\d+)?", re.ASCII)
    normalized = {}
    for text in texts:
        # Compatibility normalisation would also turn 10² into 102.
        plain = text if re.search("[²³¹⁰-₎]", text) else unicodedata.normalize("NFKC", text)
        normalized[text] = plain.replace(_MINUS_SIGN, "-")
        if not pattern.fullmatch(normalized[text]):
            return {}
    marked = [each for each in normalized.values() if point in each]
    if (
        marked
        and not (decimal or thousands)
        and all(re.fullmatch(layout.make_ambiguous_number_pattern(point), x) for x in marked)
    ):
        return {}  # the point in 1.234 could separate thousands
    return {text: float(re.sub(group, "", x).replace(point, ".")) for text, x in normalized.items()}
