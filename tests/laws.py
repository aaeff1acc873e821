"""Checks of draws against exact distributions."""

import numpy as np
from scipy import stats

SIGNIFICANCE = 1e-4


def assert_follows(draws, cdf):
    """By Kolmogorov-Smirnov, and by counts in bins that reach far into both tails."""
    u = cdf(np.asarray(draws, float).ravel())
    assert stats.kstest(u, "uniform").pvalue > SIGNIFICANCE
    tail = np.array([0, 20 / len(u), 100 / len(u), 0.05])
    edges = np.concatenate([tail, [0.25, 0.5, 0.75], 1 - tail[::-1]])
    counts, _ = np.histogram(u, edges)
    assert stats.chisquare(counts, np.diff(edges) * len(u)).pvalue > SIGNIFICANCE


def cdf_by_quadrature(log_density, lower, upper):
    """The distribution function of an unnormalised density with all its mass in (lower, upper)."""
    grid = np.linspace(lower, upper, 400_001)
    with np.errstate(over="ignore"):
        density = np.exp((values := log_density(grid)) - values.max())
    mass = np.concatenate([[0], np.cumsum(density[1:] + density[:-1])])
    return lambda x: np.interp(x, grid, mass / mass[-1])
