"""The style and drawing functions that the plots share."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import pyplot

BLUE, RED, GREY = "#1f5fa8", "#c8452d", "#6b6b6b"

_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "axes.titlelocation": "left",
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": "small",
    "date.converter": "concise",
    # A dollar sign in a column's name is text.
    "text.parse_math": False,
    "text.usetex": False,
}


@contextlib.contextmanager
def use_plot_style() -> Iterator[None]:
    with pyplot.rc_context(_STYLE):
        yield


def create_subplots(
    rows: int = 1, columns: int = 1, height: float = 4.2, **options: Any
) -> tuple[Any, Any]:
    """A figure, and its axes shaped (rows, columns)."""
    size = (9 if columns > 1 or options.get("sharex") else 7.5, height)
    return pyplot.subplots(
        rows, columns, figsize=size, layout="constrained", squeeze=False, **options
    )


def truncate_label(name: Any) -> str:
    text = "".join(c if c.isprintable() else " " for c in str(name))
    return text if len(text) <= 40 else f"{text[:24]}...{text[-12:]}"


def format_percent(interval: float) -> str:
    return f"{100 * interval:g}%"


def draw_band(axis: Any, x: Any, middle: Any, ends: Any, label: str, colour: str = BLUE) -> None:
    axis.fill_between(x, *ends, color=colour, alpha=0.25, linewidth=0)
    axis.plot(x, middle, color=colour, linewidth=1.4, label=label)


def draw_points(axis: Any, x: Any, y: Any, **options: Any) -> None:
    """Draw a scatter plot whose marker size and opacity decrease with the point count."""
    crowding = float(np.clip(200 / max(len(y), 1), 0.02, 1))
    style = {"s": 3 + 15 * crowding, "alpha": 0.8 * crowding**0.3, "color": GREY, "linewidths": 0}
    axis.scatter(x, y, rasterized=len(y) > 2000, **(style | options))


def draw_predictions(axis: Any, x: Any, table: Any) -> None:
    """The bands of a table from `Fit.predict`."""
    ends, style = (table["y_lower"], table["y_upper"]), {"alpha": 0.12, "linewidth": 0}
    axis.fill_between(x, *ends, color=BLUE, label="New observation", **style)
    draw_band(axis, x, table["mean"], (table["lower"], table["upper"]), "Fit")


def convert_index_to_axis(index: Any) -> Any:
    """Convert a period index to timestamps for matplotlib. Return any other index unchanged."""
    return index.to_timestamp() if hasattr(index, "to_timestamp") else index
