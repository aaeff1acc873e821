"""Plots of the parameters' draws."""

from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d

from jsm.common.errors import InputError
from jsm.plots.style import BLUE, GREY, create_subplots, format_percent, truncate_label
from jsm.results.record import FitRecord

_MAX_TRACES, _MAX_CHAINS, _MAX_STEPS, _MAX_COEFFICIENTS = 8, 8, 1000, 30


def _list_scalar_draws(fit: FitRecord) -> list[tuple[str, np.ndarray]]:
    """Each scalar's parameter, and its draws (chain, draw), in the order of the summary."""
    tables = {
        name: x.reshape(*x.shape[:2], -1)
        for name in fit.diagnostics.rhat
        for x in [fit.draws[name]]
    }
    return [(name, x[..., j]) for name, x in tables.items() for j in range(x.shape[2])]


def plot_traces(fit: FitRecord, interval: float) -> Any:
    scalars, names = _list_scalar_draws(fit), fit.parameter_names
    rhats, sizes = fit.diagnostics.flat("rhat"), fit.diagnostics.flat("ess_bulk")
    shown = np.sort(np.argsort(sizes)[:_MAX_TRACES])
    figure, axes = create_subplots(
        len(shown), 2, 0.8 + 1.15 * len(shown), width_ratios=(4, 1), sharey="row"
    )
    for (trace, density), i in zip(axes, shown, strict=True):
        draws = scalars[i][1][:_MAX_CHAINS].astype(float)
        steps = np.arange(0, draws.shape[1], -(-draws.shape[1] // _MAX_STEPS))
        trace.plot(steps, draws[:, steps].T, linewidth=0.5, alpha=0.7)
        trace.set_title(
            f"{truncate_label(names[i])}    R-hat {rhats[i]:.3f}, {sizes[i]:,.0f} effective draws"
        )
        trace.margins(x=0)
        trace.tick_params(labelbottom=i == shown[-1])
        if len(finite := draws[np.isfinite(draws)]):
            edges = np.histogram_bin_edges(finite, 120)
            for chain in draws:
                counts = gaussian_filter1d(np.histogram(chain, edges)[0].astype(float), 4)
                density.plot(counts, (edges[1:] + edges[:-1]) / 2, linewidth=0.9)
        density.set_axis_off()
    some = f"; the {len(shown)} slowest of {len(names):,} parameters" * (len(shown) < len(names))
    axes[-1, 0].set_xlabel(f"Draw{some}")
    return figure


def plot_coefficients(fit: FitRecord, interval: float) -> Any:
    pairs = zip(fit.parameter_names, _list_scalar_draws(fit), strict=True)
    found = [(label, draws) for label, (name, draws) in pairs if name in ("beta", "gamma")]
    if not found:
        raise InputError("this fit has no coefficients; plot its traces")
    z_scores = [abs(draws.mean()) / draws.std() for _, draws in found]
    shown = [found[i] for i in np.sort(np.argsort(z_scores)[::-1][:_MAX_COEFFICIENTS])]
    levels = [(1 - interval) / 2, 0.25, 0.5, 0.75, (1 + interval) / 2]
    lower, first, middle, third, upper = np.array([np.quantile(x, levels) for _, x in shown]).T
    figure, ((axis,),) = create_subplots(height=1.3 + 0.28 * len(shown))
    positions = -np.arange(len(shown))
    axis.axvline(0, color=GREY, linewidth=0.8)
    axis.hlines(positions, lower, upper, BLUE, linewidth=1.2)
    axis.hlines(positions, first, third, BLUE, linewidth=4)
    axis.plot(middle, positions, "o", color="white", markeredgecolor=BLUE, markersize=5)
    axis.set_yticks(positions, [truncate_label(label) for label, _ in shown])
    axis.set_ylim(0.4 - len(shown), 0.6)
    some = f"; the {len(shown)} clearest of {len(found):,}" * (len(shown) < len(found))
    axis.set_title(f"Medians, with 50% and {format_percent(interval)} intervals{some}")
    axis.set_xlabel("Coefficient, in its column's units")
    return figure
