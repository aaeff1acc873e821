"""The commands that read saved fits."""

from pathlib import Path
from typing import Annotated, Any

import typer

import jsm
from jsm.cli.options import (
    AsJson,
    Decimal,
    Encoding,
    Force,
    Sep,
    Sheet,
    Thousands,
    build_file_options,
)
from jsm.cli.output import (
    NOT_CONVERGED,
    format_table,
    print_json,
    print_report,
    print_text,
    write_csv,
)
from jsm.runtime.interrupts import raise_on_interrupt

Saved = Annotated[Path, typer.Argument(metavar="FIT", help="A file from --output or fit.save.")]
Interval = Annotated[float, typer.Option(help="The probability of an interval.")]
_IMAGE_FORMATS = ("png", "svg", "pdf")


def _report_convergence(*fits: Any) -> int:
    for fit in fits:
        if not fit.converged:
            print_text(f"warning: {fit.shortfall}", error=True)
    return 0 if all(fit.converged for fit in fits) else NOT_CONVERGED


def summary(path: Saved, as_json: AsJson = False) -> int:
    """Print a saved fit's summary."""
    print_report(fit := jsm.load(path), as_json)
    return 0 if fit.converged else NOT_CONVERGED


def predict(
    path: Saved,
    new: Annotated[Path | None, typer.Argument(help="New rows. By default, the fitted.")] = None,
    steps: Annotated[int | None, typer.Option(help="Forecast a time series this far.")] = None,
    interval: Interval = 0.9,
    sheet: Sheet = None,
    sep: Sep = None,
    decimal: Decimal = None,
    thousands: Thousands = None,
    encoding: Encoding = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A CSV file.")] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> int:
    """Predict from a saved fit."""
    from jsm.common.parameters import Range, check_number
    from jsm.inputs.tables import as_frame
    from jsm.results.new_rows import encode_new_rows
    from jsm.runtime.writing import check_target

    check_number("interval", interval, Range(0, 1))
    if output is not None:
        if output.suffix.lower() != ".csv":
            raise jsm.InputError("the output is a CSV file, so its name must end in .csv")
        check_target(output, force, [path, new])
    fit = jsm.load(path)
    options = build_file_options(
        sheet=sheet, sep=sep, decimal=decimal, thousands=thousands, encoding=encoding
    )
    labels = getattr(fit.data, "labels", None)
    encoders = (
        [each for each in (labels.encoder, labels.variance_encoder) if each] if labels else []
    )
    for encoder in encoders if options else ():
        encoder.file_options = options
    rows: Any = new
    if new is not None and labels and not encoders:
        rows = encode_new_rows(fit.data, as_frame(new, **options).rename_axis("row"))
    if steps is None:
        table = fit.predict(rows, interval)
    else:
        table = fit.forecast(steps, rows, quantiles=[(1 - interval) / 2, 0.5, (1 + interval) / 2])
    if table.columns.nlevels > 1:
        names = [f"P({label})" + f" {what}" * (what != "mean") for what, label in table.columns]
        table = table.set_axis(names, axis=1)
    if output is not None:
        write_csv(table, output, force)
    if as_json:
        print_json({"converged": fit.converged, "predictions": table})
    else:
        print_text(format_table(table) if output is None else str(output))
    return _report_convergence(fit)


def compare(
    paths: Annotated[list[Path], typer.Argument(metavar="FITS...", help="Of the same response.")],
    as_json: AsJson = False,
) -> int:
    """Rank saved fits by leave-one-out predictive accuracy."""
    fits = {str(path): jsm.load(path) for path in paths}
    table, converged = jsm.compare(fits), all(fit.converged for fit in fits.values())
    if as_json:
        print_json({"converged": converged, "fits": table.rename_axis("name")})
    else:
        print_text(repr(table))
    return 0 if converged else NOT_CONVERGED


def plot(
    path: Saved,
    kind: Annotated[
        str | None,
        typer.Argument(help="traces, coefficients, outliers, fit, check, volatility or states."),
    ] = None,
    x: Annotated[
        str | None, typer.Option(help="The variable to plot a fit against, or to group a check by.")
    ] = None,
    interval: Interval = 0.9,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A PNG, SVG or PDF file. By default, beside the fit."),
    ] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> int:
    """Plot a saved fit to an image file."""
    import matplotlib

    from jsm.runtime.writing import check_target, write_atomically

    matplotlib.use("agg")
    output = output or path.parent / f"{path.stem}{f'-{kind}' if kind else ''}.png"
    if (form := output.suffix.lower()[1:]) not in _IMAGE_FORMATS:
        raise jsm.InputError("the output's name must end in .png, .svg or .pdf")
    check_target(output, force, [path])
    figure = (fit := jsm.load(path)).plot(kind, x=x, interval=interval)
    with raise_on_interrupt(), write_atomically(output, force) as temporary_path:
        figure.savefig(temporary_path, format=form, dpi=130)
    if as_json:
        print_json({"converged": fit.converged, "plot": str(output)})
    else:
        print_text(str(output))
    return _report_convergence(fit)
