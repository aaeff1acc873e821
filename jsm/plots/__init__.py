"""Plots of a fit, as matplotlib figures."""

from typing import Any

from jsm.common.errors import InputError, make_unknown_name_error
from jsm.common.parameters import Range, check_number
from jsm.plots import checks, curves, parameters, series
from jsm.plots.style import RED, use_plot_style
from jsm.results.record import FitRecord

_KINDS: dict[str, Any] = {
    "traces": parameters.plot_traces,
    "coefficients": parameters.plot_coefficients,
    "outliers": checks.plot_outliers,
    "fit": curves.plot_fit,
    "check": checks.plot_predictive_check,
    "volatility": series.plot_volatility,
    "states": series.plot_states,
}


def plot(fit: FitRecord, kind: str | None, x: Any, interval: float) -> Any:
    kind = kind or (_choose_default_kind(fit) if x is None else "fit")
    if kind not in _KINDS:
        raise make_unknown_name_error("kind of plot", kind, _KINDS)
    if x is not None and kind not in ("fit", "check"):
        raise InputError("x applies only to the plots 'fit' and 'check'")
    if kind == "fit" and not isinstance(x, str | None):
        raise InputError("for the plot 'fit', x must be the name of a variable")
    check_number("interval", interval, Range(0, 1))
    with use_plot_style():
        figure = _KINDS[kind](fit, interval, **({} if x is None else {"x": x}))
        if not fit.converged:
            figure.suptitle("NOT CONVERGED", color=RED)
    return figure


def _choose_default_kind(fit: FitRecord) -> str:
    if fit.diagnostics.failed_chains:
        return "traces"
    if fit.paths:
        return "volatility" if "log_variance" in fit.paths else "states"
    if "beta" not in fit.model.get_element_names(fit.data) or "beta" not in fit.draws:
        return "traces"
    return "fit" if curves.find_single_numeric_variable(fit.data) else "coefficients"
