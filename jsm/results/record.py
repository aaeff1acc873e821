"""The stored fields of a fit, which tables, plots and storage read."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jsm.common.errors import format_list, format_noun_with_items
from jsm.models.base import Model
from jsm.results.diagnostics import Diagnostics
from jsm.results.text import escape_control_characters

OUT_OF_MEMORY = "The run used up its memory budget: raise it, thin, or keep summaries only."


class RowSummary(NamedTuple):
    """A running posterior mean and standard deviation. Per-row summaries average over the
    conditional sweeps only."""

    mean: np.ndarray
    sd: np.ndarray

    @classmethod
    def pooled(cls, means: np.ndarray, squares: np.ndarray, count: int) -> "RowSummary":
        """From each chain's mean and sum of squared deviations over `count` sweeps."""
        return cls(means.mean(axis=0), np.sqrt(squares.mean(axis=0) / count + means.var(axis=0)))


class Run(NamedTuple):
    """The settings and statistics of the sampling run."""

    seed: int
    warmup: int
    thin: int
    ess: int  # the target
    marginal_moves: int  # after each conditional sweep
    acceptance: float  # of those moves; NaN if there were none
    draws: int = 0  # made by each chain
    groups: int = 0  # of chains that shared a start, if any did
    devices: int = 1
    interrupted: bool = False


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class FitRecord:
    """The fields and the convergence status of a `Fit`, which documents them."""

    model: Model
    data: Any
    draws: dict[str, np.ndarray]
    rows: dict[str, RowSummary]
    paths: dict[str, np.ndarray]
    diagnostics: Diagnostics
    run: Run
    notes: list[str]
    summaries: dict[str, RowSummary] = dataclasses.field(default_factory=dict)

    @property
    def converged(self) -> bool:
        """Whether every parameter passes the R-hat test and has at least `run.ess` effective
        draws."""
        return self.diagnostics.estimate_run_length_factor(self.run.ess) <= 1

    @property
    def shortfall(self) -> str:
        """The reason that the run has not converged, or an empty string if it has."""
        if self.converged:
            return ""
        if failed := self.diagnostics.failed_chains:
            chain_list = format_noun_with_items("chain", failed)
            return f"NOT CONVERGED: {chain_list} (counted from 0) failed numerically."
        if stuck := self.diagnostics.stuck:
            return f"NOT CONVERGED: the updates never moved {format_list(stuck)}."
        if np.isnan(self.diagnostics.unvisited_mode_shares).any():
            return "NOT CONVERGED: the posterior has a mode that no chain started in. Use 4 chains."
        if shares := self.diagnostics.unvisited_mode_shares:
            return (
                f"NOT CONVERGED: no chain reached a mode with an estimated {max(shares):.0%} of "
                "the posterior mass. With more chains, some start in it."
            )
        flat, names = self.diagnostics.flat, self.parameter_names
        ess = np.fmin(flat("ess_bulk"), flat("ess_tail"))
        if np.isnan(ess).all():
            return "NOT CONVERGED: there are too few draws to diagnose, or nothing moved."
        violations = [
            f"{names[worst]} has {kind} {value:.3f}, which must be below {limit:.4g}"
            for kind, worst, value, limit in self.diagnostics.find_rhat_violations()
        ]
        if np.nanmin(ess) < self.run.ess:
            worst = np.nanargmin(ess)
            violations.append(
                f"{names[worst]} has {ess[worst]:,.0f} effective draws of {self.run.ess:,} wanted"
            )
        reasons = escape_control_characters("; ".join(violations))
        return f"NOT CONVERGED: {reasons}. Run longer, or see summarize_modes()."

    @property
    def parameter_names(self) -> list[str]:
        """One name for each scalar parameter, in the order of the summary."""
        given, names = self.model.get_element_names(self.data), []
        for name, values in self.diagnostics.rhat.items():
            if name in given:
                names += [f"{name}[{each}]" if each in self.draws else each for each in given[name]]
            elif values.ndim:
                names += [f"{name}{list(index)}" for index in np.ndindex(values.shape)]
            else:
                names.append(name)
        return names
