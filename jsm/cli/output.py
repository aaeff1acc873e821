"""What the commands print and write."""

import json
import math
from pathlib import Path
from typing import Any

import typer

from jsm.results.text import escape_control_characters
from jsm.runtime.interrupts import raise_on_interrupt

FAILED, BAD_INPUT, NOT_CONVERGED = 1, 2, 3
_ROWS_SHOWN, _PARAMETERS_SHOWN = 5, 8


def print_text(text: str, error: bool = False) -> None:
    """Print `text` with control characters escaped, so that a terminal does not interpret them."""
    typer.echo(escape_control_characters(text), err=error)


def print_json(content: Any) -> None:
    typer.echo(json.dumps(_convert_to_json_value(content), indent=1, allow_nan=False))


def _convert_to_json_value(value: Any) -> Any:
    """A table becomes a list of rows, and a number that is not finite becomes null."""
    if hasattr(value, "columns"):
        value = flatten_table(value).to_dict("records")
    if isinstance(value, dict):
        return {str(key): _convert_to_json_value(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json_value(each) for each in value]
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, bool | int | str) else str(value)


def flatten_table(table: Any) -> Any:
    """Return `table` with its index as the first column, and any dates as text."""
    table = table.reset_index(allow_duplicates=True)
    for position, kind in enumerate(table.dtypes):
        if kind.kind in "Mm":
            table.isetitem(position, table.iloc[:, position].astype(str))
    return table


def format_table(table: Any, digits: int = 4) -> str:
    """Format `table`, choosing each float column's decimals from its median and spread."""
    table = flatten_table(table)
    for position, kind in enumerate(table.dtypes):
        if kind.kind == "f" and len(column := table.iloc[:, position]):
            sizes = [
                x for x in (column.abs().median(), 100 * column.std()) if 0 < x < math.inf
            ] or [1]
            decimals = digits - 1 - math.floor(math.log10(max(min(sizes), max(sizes) * 1e-8)))
            form = f"{{:.{max(decimals, 0)}f}}" if -12 < decimals < 12 else f"{{:.{digits}g}}"
            table.isetitem(position, column.map(form.format))
    return table.to_string(index=False)


def write_csv(table: Any, path: Path, force: bool) -> None:
    from jsm.runtime.writing import write_atomically

    with raise_on_interrupt(), write_atomically(path, force) as temporary_path:
        flatten_table(table).to_csv(temporary_path, index=False)


def print_report(fit: Any, as_json: bool) -> None:
    """Print the summary, and any tables of outliers, shifts, volatility and modes."""
    tables = {}
    if not fit.diagnostics.failed_chains and fit.model.has_likelihood(fit.data):
        if "weight" in fit.rows:
            tables["outliers"] = "Most outlying rows", fit.outliers().head(_ROWS_SHOWN)
        if "innovation_weight" in fit.rows:
            tables["shifts"] = "Most abrupt changes", fit.shifts().head(_ROWS_SHOWN)
        if "volatility" in fit.rows:
            latest = fit.volatility().tail(_ROWS_SHOWN)
            tables["volatility"] = "Latest volatility, with a 90% band", latest
    summary = fit.summary()
    if "summarize_modes()" in summary.header and len(modes := fit.summarize_modes()) > 1:
        rows = modes.pop("downweighted_rows")
        modes = modes.iloc[:, : 2 + _PARAMETERS_SHOWN]
        counts = [None if each is None else len(each) for each in rows]
        tables["modes"] = "Modes", modes.assign(downweighted_row_count=counts)
    if not as_json:
        print_text(repr(summary))
        for title, table in tables.values():
            print_text(f"\n{title}\n{format_table(table, 3)}")
        return
    from jsm.results.tables import describe_fit

    status = {"converged": fit.converged, "shortfall": fit.shortfall, "notes": fit.notes}
    status["interrupted"] = fit.run.interrupted
    parts = {"model": describe_fit(fit), "parameters": summary.rename_axis("name")}
    print_json(status | parts | {name: table for name, (_, table) in tables.items()})
