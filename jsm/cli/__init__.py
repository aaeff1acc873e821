"""The `jsm` command. Its modules import the library lazily, so that `--help` is fast."""

import io
import os
import sys

import typer

import jsm
from jsm.cli import fitting, saved
from jsm.cli.output import BAD_INPUT, FAILED, NOT_CONVERGED, print_text

__all__ = ["BAD_INPUT", "NOT_CONVERGED", "run_command"]

app = typer.Typer(
    add_completion=False,
    help="Exact, fast Bayesian models with heavy tails. Exits with 2 on bad input, and 3 if a run "
    "did not converge.",
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    *(fitting.fit, fitting.run, fitting.resume),
    *(saved.summary, saved.predict, saved.compare, saved.plot),
):
    app.command()(_command)


def run_command() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a column name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = app(sys.argv[1:] or ["--help"], "jsm", standalone_mode=False)
    except jsm.InputError as error:
        code = _report_error(str(error), BAD_INPUT)
    except Exception as error:
        if hasattr(error, "format_message"):  # a usage error from Typer
            code = _report_error(f"{error.format_message()} See --help.", BAD_INPUT)
        elif os.environ.get("JSM_TRACEBACK"):
            raise
        else:
            hint = "set JSM_TRACEBACK=1 to see where"
            code = _report_error(f"unexpected {type(error).__name__}: {error} ({hint})", FAILED)
    sys.exit(code or 0)


def _report_error(message: str, code: int) -> int:
    print_text(f"error: {' '.join(message.splitlines())}", error=True)
    return code
