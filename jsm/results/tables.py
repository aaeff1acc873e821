"""A fit's results as data frames."""

import html
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from jsm.common.errors import InputError
from jsm.data.dataset import Data
from jsm.engine.optimise import Estimate
from jsm.models import Regression
from jsm.results.frames import ResultFrame, get_row_index
from jsm.results.modes import describe_modes
from jsm.results.record import FitRecord
from jsm.results.text import escape_control_characters

_MAX_PRINTED_ROWS = 100
_MAX_PRINTED_COEFFICIENTS = 25  # under a shrinkage prior
_BATCH_ELEMENT_COUNT = 2**22
_EM_NOT_CONVERGED = (
    "NOT CONVERGED: raise max_iterations or, if a parameter of the errors is running away, fix it."
)


class Table(ResultFrame):
    """A data frame that prints below a header. What is derived from it has no header."""

    _metadata: ClassVar[list[str]] = ["header", "footer", "unprinted"]
    header = ""
    footer = ""
    unprinted: Any = ()  # labels of rows that the footer summarises

    def _format_for_display(self) -> pd.DataFrame:
        shown = ResultFrame(self[~self.index.isin(self.unprinted)], dtype=object)
        sds = list(shown.get("sd", ()))
        for name in {"mean", "sd", "q05", "q50", "q95"} & set(self) if "sd" in self else ():
            shown[name] = [
                _format_to_resolution(x, sd) for x, sd in zip(shown[name], sds, strict=True)
            ]
        formats = {
            "mcse_mean": ".2g",
            "mcse_sd": ".2g",
            "ess_bulk": ".0f",
            "ess_tail": ".0f",
            "rhat": ".3f",
            "nested_rhat": ".4f",
        }
        formats |= dict.fromkeys(("elpd", "se", "p_loo", "difference", "difference_se"), ",.1f")
        for name in set(formats) & set(self):
            shown[name] = [format(x, formats[name]) for x in shown[name]]
        if "shrinkage" in shown:
            shown["shrinkage"] = ["" if np.isnan(x) else f"{x:.2f}" for x in shown["shrinkage"]]
        return shown

    def __repr__(self) -> str:
        table = self._format_for_display().to_string(max_rows=_MAX_PRINTED_ROWS)
        return escape_control_characters(f"{self.header}\n\n{table}{self.footer}")

    def _repr_html_(self) -> str:
        table = self._format_for_display().to_html(max_rows=_MAX_PRINTED_ROWS)
        return f"<pre>{html.escape(self.header)}</pre>{table}{html.escape(self.footer)}"


def _format_to_resolution(value: float, sd: float) -> str:
    """Format `value` to the decimal position of the third significant digit of `sd`."""
    if not (0 < sd < np.inf and np.isfinite(value)):
        return f"{value:.4g}"
    last = int(np.floor(np.log10(sd))) - 2
    if -7 <= last <= 6:
        return f"{value:.{max(-last, 0)}f}"
    return f"{value:.{max(int(np.log10(max(abs(value), sd) / sd)) + 2, 2)}e}"


def build_summary(fit: FitRecord) -> Table:
    chains, draws = next(iter(fit.draws.values())).shape[:2]
    parts = []
    for name in fit.diagnostics.rhat:
        pooled = fit.draws[name].reshape(chains * draws, -1)
        step = max(_BATCH_ELEMENT_COUNT // (chains * draws), 1)
        parts += [
            _compute_statistics(pooled[:, j : j + step]) for j in range(0, pooled.shape[1], step)
        ]
    statistics = dict(zip(("mean", "sd", "q05", "q50", "q95"), np.hstack(parts), strict=True))
    for name in ("mean", "sd") if fit.summaries else ():
        statistics[name] = np.hstack([getattr(x, name).ravel() for x in fit.summaries.values()])
    for name in ("mcse_mean", "mcse_sd", "ess_bulk", "ess_tail", "rhat", "nested_rhat"):
        if getattr(fit.diagnostics, name) and not (fit.summaries and name == "ess_tail"):
            statistics[name] = fit.diagnostics.flat(name)
    table = Table(statistics, index=fit.parameter_names)
    notes = [*fit.notes, *describe_modes(fit)]
    lines = [fit.shortfall] * (not fit.converged) + [f"Note: {note}" for note in notes]
    table.header = "\n".join(lines + _format_aligned_lines(describe_fit(fit)))
    if "shrinkage" in fit.rows:
        _add_shrinkage(table, fit)
    return table


def _compute_statistics(pooled: np.ndarray) -> np.ndarray:
    pooled = pooled.astype(float)
    with np.errstate(invalid="ignore"):  # failed chains
        moments = pooled.mean(axis=0), pooled.std(axis=0, ddof=int(len(pooled) > 1))
        return np.vstack([*moments, np.quantile(pooled, [0.05, 0.5, 0.95], axis=0)])


def _add_shrinkage(table: Table, fit: FitRecord) -> None:
    """Add the shrinkage factors. With many coefficients, print only the unshrunk ones and those
    with the largest |mean| / sd."""
    factors, first = fit.rows["shrinkage"].mean, np.size(fit.diagnostics.rhat.get("intercept", ()))
    after = len(table) - first - factors.size
    table["shrinkage"] = np.pad(factors.ravel(), (first, after), constant_values=np.nan)
    indices = first + np.arange(factors.size).reshape(factors.shape)
    shrunk = table.iloc[np.delete(indices, list(fit.model.beta.exclude), axis=0).ravel()]  # type: ignore[attr-defined]
    if len(shrunk) <= 2 * _MAX_PRINTED_COEFFICIENTS:
        return
    distances = (shrunk["mean"].abs() / shrunk["sd"]).to_numpy()
    order = np.argsort(-distances)[_MAX_PRINTED_COEFFICIENTS:]
    rest = shrunk.iloc[order]
    table.unprinted = rest.index
    table.footer = (
        f"\n\nNot printed: {len(rest):,} coefficients within {distances[order[0]]:.1f} sd of zero, "
        f"with R-hat up to {rest['rhat'].max():.3f} and at least "
        f"{rest.filter(like='ess_').min().min():,.0f} effective draws."
    )


def describe_fit(fit: FitRecord) -> dict[str, str]:
    """Return one-line descriptions of the data, the model and the run, by label."""
    chains, draws = next(iter(fit.draws.values())).shape[:2]
    parts = {"model": type(fit.model).__name__}
    parts |= _describe_data(fit.data) | fit.model.describe_response(fit.data) | fit.model.describe()
    run, grouped = fit.run, f" in {fit.run.groups} groups" if fit.run.groups else ""
    size = f"{chains:,} x {run.draws or draws:,}{grouped}"
    parts["draws"] = f"{size}, after {run.warmup:,} of warm-up, seed {run.seed}"
    if fit.summaries:
        parts["kept"] = f"running summaries, and {chains * draws:,} draws for quantiles"
    return parts


def _describe_data(data: Any) -> dict[str, str]:
    if not isinstance(data, Data):
        return {}
    used, labels = int(data.cast().observed.sum()), data.labels
    rows = f"{used:,}"
    if labels.dropped:
        rows += f" ({labels.dropped:,} dropped for missing values)"
    if censored := used - int(data.cast().uncensored.sum()):
        rows += f" ({censored:,} censored)"
    if used < len(data.y):
        empty = "of weight zero" if data.trials is None else "without trials"
        rows += f" ({len(data.y) - used:,} masked or {empty})"
    return ({"formula": labels.formula} if labels.formula else {}) | {"rows": rows}


def rank_outliers(fit: FitRecord) -> pd.DataFrame:
    means = {name: fit.draws[name].mean(axis=(0, 1), dtype=float) for name in fit.diagnostics.rhat}
    row_summary = fit.rows.get("residual")
    residuals = row_summary.mean if row_summary else fit.model.residuals(means, fit.data)
    if residuals is None:
        raise InputError("this model has no outlier weights; its per-row summaries are in fit.rows")
    data = fit.data.cast()
    weights = fit.rows["weight"].mean if "weight" in fit.rows else np.ones(len(residuals))
    sizes = np.abs(residuals) * (1 if data.weights is None else np.sqrt(np.abs(data.weights)))
    order = np.lexsort([-sizes, weights])
    table = ResultFrame({"weight": weights, "residual": residuals}, get_row_index(data))
    if "residual" in fit.rows and (dates := data.labels.dates) is not None:
        table.insert(0, dates.name or "date", dates, allow_duplicates=True)
    counted = data.observed & ~np.isnan(residuals) if "residual" in fit.rows else data.observed
    return table.iloc[order[counted[order]]]


def format_estimate(estimate: Estimate, model: Regression, data: Data) -> str:
    """The result of `jsm.em`, as the command line prints it."""
    lines = [] if estimate.converged else [_EM_NOT_CONVERGED]
    if estimate.params.get("sigma") == 0:
        lines.append("Note: most rows lie exactly on one plane, so the scale is zero.")
    parts = _describe_data(data) | {"errors": repr(model.errors)}
    parts["log likelihood"] = (
        f"{estimate.log_likelihood:.8g}, after {estimate.iterations} iterations"
    )
    text = build_estimate_table(estimate, model, data).to_string(float_format="{:.6g}".format)
    return "\n".join([*lines, *_format_aligned_lines(parts), "", text])


def build_estimate_table(estimate: Estimate, model: Regression, data: Data) -> pd.DataFrame:
    order = [
        name
        for name in ("intercept", "beta", "sigma", *model.errors.priors)
        if name in estimate.params
    ]
    names = [each for name in order for each in model.get_element_names(data).get(name, [name])]
    columns = {"estimate": estimate.params, "standard_error": estimate.standard_errors}
    table = {key: np.hstack([x[name] for name in order]) for key, x in columns.items() if x}
    return ResultFrame(table, index=names)


def _format_aligned_lines(parts: dict[str, str]) -> list[str]:
    width = max(map(len, parts)) + 2
    return [f"{name:<{width}}{text}" for name, text in parts.items()]
