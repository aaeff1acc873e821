"""R-hat, effective sample sizes and Monte Carlo errors (Vehtari et al. 2021), and nested R-hat.

They are in NumPy, which sorts twenty times faster than XLA does, and needs no compilation for each
new length of run.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy import fft
from scipy.special import chdtri, ndtri

from jsm.common.errors import InputError
from jsm.engine.groups import check_groups, compute_group_indices
from jsm.runtime.cores import count_available_cores

RHAT_LIMIT = 1.01
MIN_DRAWS = 8
_MANY_CHAINS = 128
# With groups, short chains can have a plain R-hat above 1.01, so only long chains have a limit.
_LONG_CHAIN, _RHAT_LIMIT_IN_GROUPS = 100, 1.5
# Draws per parameter: threads give no speed-up below this range, and use too much memory above it.
_MIN_THREADED_SIZE, _MAX_THREADED_SIZE = 2**13, 2**20
_MAX_THREADS = 4
# Laplace's estimate of a mode's share can be several times too large.
_SUBSTANTIAL_SHARE, _MIN_VISITED_FRACTION = 0.05, 0.02
_FALSE_POSITIVE_RATE = 0.005  # of a test that the groups' means differ by more than chance
_STATISTICS = ("rhat", "ess_bulk", "ess_tail", "mcse_mean", "mcse_sd")
_ROW_LENGTH = len(_STATISTICS) + 2  # with nested R-hat, and the size that its limit depends on

ByParameter = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Diagnostics:
    """Each statistic by parameter, shaped like one draw. NaN for a constant parameter."""

    rhat: ByParameter
    ess_bulk: ByParameter
    ess_tail: ByParameter
    mcse_mean: ByParameter
    mcse_sd: ByParameter
    failed_chains: list[int]  # those with a value that is not finite
    stuck: list[str]  # parameters in `must_move` whose draws are constant
    nested_rhat: ByParameter = dataclasses.field(default_factory=dict)  # if chains share starts
    rhat_limit: float = RHAT_LIMIT
    unvisited_mode_shares: list[float] = dataclasses.field(default_factory=list)  # NaN if unknown
    nested_rhat_limit: ByParameter = dataclasses.field(default_factory=dict)  # for short chains

    @classmethod
    def from_statistics(
        cls, table: Mapping[str, Any], failed: list[int], stuck: list[str], groups: int,
        chains: int, draws: int,
    ) -> "Diagnostics":  # fmt: skip
        """From each parameter's `_STATISTICS`, then its nested R-hat, and then its effective sample
        size before `bound_ess_by_groups`."""
        *columns, nested, sizes = (
            {name: np.asarray(each[i]) for name, each in table.items()} for i in range(_ROW_LENGTH)
        )
        found: dict[str, Any] = dict(zip(_STATISTICS, columns, strict=True))
        if groups:
            found["nested_rhat"] = nested
            found["rhat_limit"] = _RHAT_LIMIT_IN_GROUPS if draws >= _LONG_CHAIN else math.inf
        if groups and draws < _LONG_CHAIN:
            found["nested_rhat_limit"] = _compute_nested_rhat_limits(sizes, groups, chains)
        return cls(**found, failed_chains=failed, stuck=stuck)

    def flat(self, statistic: str) -> np.ndarray:
        return np.concatenate([values.ravel() for values in getattr(self, statistic).values()])

    def find_rhat_violations(self) -> list[tuple[str, int, float, float]]:
        """For each kind of R-hat over its limit: its name, worst index, value and limit."""
        kinds: list[Any] = [("R-hat", self.flat("rhat"), self.rhat_limit)]
        if self.nested_rhat:
            limits = self.flat("nested_rhat_limit") if self.nested_rhat_limit else RHAT_LIMIT
            kinds.append(("nested R-hat", self.flat("nested_rhat"), limits))
        found = []
        for kind, values, limits in kinds:
            if np.any(is_over := (values >= limits) & np.isfinite(limits)):
                worst = int(np.argmax(np.where(is_over, values, 0)))
                limit = np.broadcast_to(limits, values.shape)[worst]
                found.append((kind, worst, float(values[worst]), float(limit)))
        return found

    def estimate_run_length_factor(self, ess: float) -> float:
        """Roughly how many times longer the run must be. At most 1 if it is long enough."""
        sizes = np.fmin(self.flat("ess_bulk"), self.flat("ess_tail"))
        if self.failed_chains or self.stuck or np.isnan(sizes).all():
            return math.inf
        factor = ess / max(float(np.nanmin(sizes)), 1e-9)
        return (
            max(factor, 1.5)
            if self.find_rhat_violations() or self.unvisited_mode_shares
            else factor
        )


def diagnose(
    draws: Mapping[str, np.ndarray],
    must_move: Collection[str] = (),
    *,
    groups: int | None = None,
    batched: bool = False,
) -> Any:
    """Return the `Diagnostics` of draws shaped (chain, draw, ...).

    Args:
        must_move: The names that may not be constant.
        groups: For nested R-hat, how many consecutive groups of chains share a start.
        batched: Whether a first axis runs over data sets, as after `jax.vmap`. The result is then a
            list.
    """
    if batched:
        if len(counts := {np.shape(values)[:1] for values in draws.values()}) != 1 or () in counts:
            raise InputError("batched draws must all be shaped (data set, chain, draw, ...)")
        members = zip(*map(np.asarray, draws.values()), strict=True)
        return [
            diagnose(dict(zip(draws, x, strict=True)), must_move, groups=groups) for x in members
        ]
    shapes = {np.shape(values)[:2] for values in draws.values()}
    if len(shapes) != 1 or len(shape := shapes.pop()) != 2:
        raise InputError("draws must be arrays that are all shaped (chain, draw, ...)")
    groups = check_groups(groups, shape[0]) if groups else 0
    stuck = [
        name for name in must_move if name in draws and np.all(draws[name] == draws[name][0, 0])
    ]
    table, failed = {}, set()
    series = {name: np.asarray(values).reshape(*shape, -1) for name, values in draws.items()}
    scalars = [each for values in series.values() for each in np.moveaxis(values, 2, 0)]
    found = iter(_diagnose_scalars(scalars, groups))
    for name, values in series.items():
        failed.update(np.flatnonzero(~np.isfinite(values).all(axis=(1, 2))).tolist())
        rows = np.transpose(list(itertools.islice(found, values.shape[2])))
        table[name] = rows.reshape(_ROW_LENGTH, *np.shape(draws[name])[2:])
    return Diagnostics.from_statistics(table, sorted(failed), stuck, groups, *shape)


def find_unvisited_modes(estimated_shares: np.ndarray, draw_shares: np.ndarray) -> list[float]:
    """The estimated shares of the substantial modes that have almost none of the draws."""
    is_unvisited = draw_shares < _MIN_VISITED_FRACTION * estimated_shares
    return estimated_shares[is_unvisited & (estimated_shares > _SUBSTANTIAL_SHARE)].tolist()


def _split_into_groups(values: np.ndarray, groups: int) -> list[np.ndarray]:
    return np.split(values, np.flatnonzero(np.diff(compute_group_indices(len(values), groups))) + 1)


def _compute_critical_ratio(groups: int, test_count: int = 1) -> float:
    """Return the critical ratio of the variance of the group means to its expectation."""
    return chdtri(groups - 1, _FALSE_POSITIVE_RATE / test_count) / (groups - 1)


def bound_ess_by_groups(
    ess: np.ndarray, means: np.ndarray, variance: np.ndarray, groups: int
) -> np.ndarray:
    """The size that the spread of the groups' means implies, where it is significantly below `ess`.

    Chains that share a start are dependent until they have mixed. With few groups this
    estimate is noisy, so a plain minimum would halve the size of some converged parameters.
    """
    group_means = [part.mean(axis=0) for part in _split_into_groups(means, groups)]
    with np.errstate(divide="ignore", invalid="ignore"):
        bound = groups * variance / np.var(group_means, axis=0, ddof=1)
    return np.where(bound * _compute_critical_ratio(groups) < ess, bound, ess)


def _compute_nested_rhat_limits(sizes: ByParameter, groups: int, chains: int) -> ByParameter:
    """Converged chains have B / W near groups / ESS, which is 1 / M for M chains of one draw."""
    test_count = max(2 * sum(each.size for each in sizes.values()), 1)  # ranked, and also folded
    ratio = groups * _compute_critical_ratio(groups, test_count)
    return {
        name: np.asarray(np.maximum(np.sqrt(1 + ratio / np.fmax(each, chains)), RHAT_LIMIT))
        for name, each in sizes.items()
    }


def compute_nested_rhat(
    means: np.ndarray, variances: np.ndarray, draws: int, groups: int
) -> np.ndarray:
    """From each chain's mean and variance: sqrt(1 + B / W), where B is the variance of the groups'
    means and W their mean variance (Margossian et al. 2024)."""
    parts = _split_into_groups(means, groups)
    between = np.var([part.mean(axis=0) for part in parts], axis=0, ddof=1)
    within = np.mean([part.var(axis=0, ddof=int(len(part) > 1)) for part in parts], axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt(1 + between / (within + variances.mean(axis=0) * draws / max(draws - 1, 1)))


def _diagnose_scalars(scalars: list[np.ndarray], groups: int) -> list[list[float]]:
    """Diagnose each scalar parameter, in threads, since sorting and FFTs release the GIL."""

    diagnose_scalar = functools.partial(_diagnose_scalar, groups=groups)
    if not scalars or not _MIN_THREADED_SIZE < scalars[0].size <= _MAX_THREADED_SIZE:
        return list(map(diagnose_scalar, scalars))
    with ThreadPoolExecutor(min(count_available_cores(), _MAX_THREADS)) as pool:
        return list(pool.map(diagnose_scalar, scalars))


def _diagnose_scalar(draws: np.ndarray, groups: int) -> list[float]:
    draws, short = draws.astype(float), draws.shape[1] < MIN_DRAWS
    if (short and not groups) or not np.isfinite(draws).all() or np.ptp(draws) == 0:
        return [math.nan] * _ROW_LENGTH
    draws = draws if short else draws[:, : draws.shape[1] // 2 * 2]
    low, middle, high = np.quantile(draws, [0.05, 0.5, 0.95])
    spread = np.ptp(draws) or 1.0
    centred = (draws - draws.mean()) / spread  # so that fourth powers stay in range
    ranked = [_compute_normal_scores(draws), _compute_normal_scores(np.abs(draws - middle))]
    series = np.stack([*ranked, draws <= low, draws >= high, centred, centred**2])
    rhat, ess = _estimate_from_chain_means(series) if short else _estimate_from_split_chains(series)
    if len(draws) >= _MANY_CHAINS:  # a few lags can overstate it by half
        ess = np.minimum(ess, _estimate_from_chain_means(series)[1])
    unbounded = np.fmin(*ess[:2])
    if groups:
        ess = bound_ess_by_groups(ess, series.mean(axis=2).T, series.var(axis=(1, 2)), groups)
    variance, ess = np.mean(centred**2), np.maximum(ess, 1e-9)
    mcse_mean = spread * np.sqrt(variance / ess[4])
    mcse_sd = spread * np.sqrt(np.var(centred**2) / ess[5] / max(4 * variance, 1e-300))
    nested = math.nan
    if groups:
        moments = series[:2].mean(axis=2).T, series[:2].var(axis=2).T
        nested = np.fmax(*compute_nested_rhat(*moments, draws.shape[1], groups))
    return [np.fmax(*rhat[:2]), ess[0], np.fmin(*ess[2:4]), mcse_mean, mcse_sd, nested, unbounded]


def _estimate_from_split_chains(series: np.ndarray) -> np.ndarray:
    """R-hat and the effective sample size of each series, shaped (series, chain, draw)."""
    halves = series.reshape(len(series), -1, series.shape[2] // 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        estimates = np.transpose([_estimate_rhat_and_ess(each) for each in halves])
    return np.where(np.ptp(halves, axis=(1, 2)) > 0, estimates, np.nan)


def _estimate_from_chain_means(series: np.ndarray) -> np.ndarray:
    """Return NaN for R-hat, and the effective sample size implied by the chain means' variance."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ess = series.shape[1] * series.var(axis=(1, 2)) / series.mean(axis=2).var(axis=1)
    return np.stack([np.full(len(series), np.nan), ess])


def _compute_normal_scores(values: np.ndarray) -> np.ndarray:
    """Blom's scores of the ranks, with ties sharing their mean rank."""
    _, group, counts = np.unique(values.ravel(), return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - (counts - 1) / 2
    return ndtri((ranks - 3 / 8) / (values.size + 1 / 4))[group].reshape(values.shape)


def _estimate_rhat_and_ess(chains: np.ndarray) -> tuple[float, float]:
    """R-hat, and the size from the initial monotone sequence of correlations (Geyer 1992)."""
    length, means = chains.shape[1], chains.mean(axis=1, keepdims=True)
    padded = fft.next_fast_len(2 * length, real=True)
    spectra = fft.rfft(chains - means, padded)
    covariances = fft.irfft(np.mean(spectra.real**2 + spectra.imag**2, axis=0), padded) / length
    within, pooled = covariances[0] * length / (length - 1), covariances[0] + means.var(ddof=1)
    correlations = 1 - (within - covariances[: length // 2 * 2]) / pooled
    correlations[0] = 1
    correlations = np.pad(correlations, (0, 2))  # so that short chains use every lag
    pairs = correlations[::2] + correlations[1::2]
    end = np.argmin(pairs > 0)
    time = 2 * np.minimum.accumulate(pairs[:end]).sum() - 1 + max(correlations[2 * end], 0)
    return np.sqrt(pooled / within), chains.size / max(time, 1 / math.log10(chains.size))
