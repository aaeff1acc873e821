"""Diagnostics from the means and variances of consecutive batches of each chain's draws.

Without the draws there are no ranks, so R-hat is the plain split one, the effective sample size
is that of the mean (by batch means; Geyer 1992), and there is none for the tails.
"""

from collections.abc import Collection, Mapping

import numpy as np

from jsm.results.diagnostics import MIN_DRAWS, Diagnostics, bound_ess_by_groups, compute_nested_rhat

_MIN_CHAINS_AS_BATCHES = 64  # from this count, each chain is one independent batch

Moments = tuple[np.ndarray, np.ndarray]  # means and variances, shaped (chain, batch, ...)


def _merge_batches(means: np.ndarray, variances: np.ndarray, counts: np.ndarray) -> Moments:
    """Return each chain's mean and variance over all its batches."""
    centres = np.average(means, 1, counts, keepdims=True)
    return centres, np.average(variances + (means - centres) ** 2, 1, counts, keepdims=True)


def pooled_moments(means: np.ndarray, variances: np.ndarray, counts: np.ndarray) -> Moments:
    """Return the mean and standard deviation over all chains and batches."""
    with np.errstate(invalid="ignore", over="ignore"):
        means, variances = _merge_batches(means, variances, counts)
        variance = variances.mean(axis=(0, 1)) + means.var(axis=(0, 1))
        return np.asarray(means.mean(axis=(0, 1))), np.asarray(np.sqrt(variance))


def _compute_mcse(values: np.ndarray, counts: np.ndarray, groups: int) -> np.ndarray:
    """Return the Monte Carlo standard error of the overall mean of the batch means `values`."""
    chain_means = np.average(values, 1, counts)
    if len(values) >= _MIN_CHAINS_AS_BATCHES:
        values, counts = chain_means[:, None], counts[:1]
    spread = pooled_moments(values, 0 * values, counts)[1]
    size = np.asarray(max(len(values) * len(counts) - 1, 1))
    if groups:
        size = bound_ess_by_groups(size, chain_means, spread**2, groups)
    return spread / np.sqrt(size)


def _compute_split_rhat(means: np.ndarray, variances: np.ndarray, counts: np.ndarray) -> np.ndarray:
    parts = slice(len(counts) // 2), slice(len(counts) // 2, None)
    halves = [_merge_batches(means[:, part], variances[:, part], counts[part]) for part in parts]
    means, variances = (np.concatenate(each)[:, 0] for each in zip(*halves, strict=True))
    shortfall = 1 - 2 / counts.sum()  # of a variance that is taken about its own mean
    return np.sqrt(shortfall * (1 + means.var(axis=0, ddof=1) / variances.mean(axis=0)))


def _compute_statistics(batches: Moments, counts: np.ndarray, groups: int) -> list[np.ndarray]:
    (means, variances), (mean, sd) = batches, pooled_moments(*batches, counts)
    unknown, long = np.full(sd.shape, np.nan), counts.sum() >= MIN_DRAWS
    rhat = _compute_split_rhat(*batches, counts) if long else unknown
    nested = unknown
    if groups:
        centres, spreads = _merge_batches(*batches, counts)
        nested = compute_nested_rhat(centres[:, 0], spreads[:, 0], int(counts.sum()), groups)
    mcse_mean = _compute_mcse(means, counts, groups) if long or groups else unknown
    mcse_sd = _compute_mcse(variances + (means - mean) ** 2, counts, groups) / (2 * sd)
    unbounded = (sd / _compute_mcse(means, counts, 0)) ** 2
    moved = np.ptp(means, axis=(0, 1)) + variances.max(axis=(0, 1)) > 0
    statistics = rhat, (sd / mcse_mean) ** 2, unknown, mcse_mean, mcse_sd, nested, unbounded
    return [np.where(moved, each, np.nan) for each in statistics]


def diagnose_batches(
    batches: Mapping[str, Moments], counts: np.ndarray, must_move: Collection[str], groups: int
) -> Diagnostics:
    """`groups` is zero unless the chains share starts."""
    failed: set[int] = set()
    for means, _ in batches.values():
        failed.update(np.flatnonzero(~np.isfinite(means.reshape(len(means), -1)).all(1)).tolist())
    constant_names = {n for n, (m, v) in batches.items() if np.all(m == m[0, 0]) and not v.any()}
    with np.errstate(all="ignore"):
        table = {name: _compute_statistics(each, counts, groups) for name, each in batches.items()}
    stuck = [name for name in must_move if name in constant_names]
    chains = len(next(iter(batches.values()))[0])
    return Diagnostics.from_statistics(
        table, sorted(failed), stuck, groups, chains, int(counts.sum())
    )
