"""Regressions whose posterior under a prior with a spike has modes with different supports."""

import numpy as np


def make_opposed_sets(seed, sizes=(2,), shape=(48, 100), effect=100.0, spread=0.05):
    """In each set the last column is nearly the scaled sum of the others, and y is their gap.

    Returns X, the mean of y, standard normal errors and the coefficients.
    """
    random = np.random.default_rng(seed)
    X, beta, first = random.normal(size=shape), np.zeros(shape[1]), 0
    for size in sizes:
        last, weight = first + size - 1, (size - 1) ** -0.5
        X[:, last] = weight * X[:, first:last].sum(axis=1) + spread * X[:, last]
        beta[first:last], beta[last], first = effect * weight, -effect, last + 1
    return X, X @ beta, random.normal(size=shape[0]), beta


def make_factors(seed, effects=((0, 0, 10, 10),), shape=(48, 100), level_sizes=None):
    """The leading columns are all the levels of each factor. Returns what the above does."""
    random = np.random.default_rng(seed)
    X, beta, first = random.normal(size=shape), np.zeros(shape[1]), 0
    for each in effects:
        levels = np.arange(shape[0]) % len(each)
        if level_sizes is not None:
            levels = np.repeat(np.arange(len(each)), level_sizes)
        X[:, first : first + len(each)] = np.eye(len(each))[random.permutation(levels)]
        beta[first : first + len(each)], first = each, first + len(each)
    return X, X @ beta, random.normal(size=shape[0]), beta
