"""A local level's posterior by quadrature in NumPy: a grid of parameters, and a filter on a grid
of levels. It shares no code with jsm, and reads only the priors' numbers from a model."""

import itertools

import numpy as np
from scipy import special, stats


def _make_transition(levels, sigma, nu):
    spacing, steps = levels[1] - levels[0], levels[:, None] - levels
    if nu is not None:  # Cell averages, at half the width, keep the variance of a narrow step.
        width = spacing * np.clip(1 - sigma / spacing, 0.05, 1)
        upper, lower = (
            special.stdtr(nu, (h - abs(steps)) / sigma) for h in (width / 2, -width / 2)
        )
        kernel = upper - lower
        return kernel / kernel[len(levels) // 2].sum()
    if sigma < 0.6 * spacing:  # Three points have the exact variance.
        side = (sigma / spacing) ** 2 / 2
        return np.eye(len(levels)) * (1 - 2 * side) + side * np.isclose(abs(steps), spacing)
    kernel = stats.norm.pdf(steps, scale=sigma) * spacing
    return np.where(kernel > 1e-150, kernel, 0)  # Subnormal products are slow.


def _make_axis(lower, upper, count):
    """Return midpoints that are evenly spaced in the square root, and their log cell widths."""
    roots = np.sqrt(upper - lower) * (np.arange(count) + 0.5) / count
    return lower + roots**2, np.log(roots)


def compute_shift_probability(
    model, y, row, threshold, *, sigmas=(0, 4, 24), level_sigmas=(0, 6, 40), nus=(1, 80, 24),
    spacing=0.125, column=None, coefficients=(0.0,),
):  # fmt: skip
    """Return P(level[row] > threshold). Each axis is (lower, upper, count).

    The priors must be the defaults, or nu fixed. A `column` has a constant coefficient, whose prior
    is as good as flat on the evenly spaced `coefficients`.
    """
    column = np.zeros(len(y)) if column is None else column
    series = y - np.mean(coefficients) * column
    levels = np.arange(np.nanmin(series) - 6, np.nanmax(series) + 6, spacing)
    levels += (threshold - levels[0]) % spacing - spacing / 2
    sigma, log_prior = _make_axis(*sigmas)
    log_prior = log_prior - model.sigma2.rate * sigma**2
    nu, nu_log_prior = np.array([model.errors.nu]), np.zeros(1)
    if model.errors.priors:
        nu, nu_log_prior = _make_axis(*nus)
        nu_log_prior += np.log(nu) - 0.1 * nu
    log_prior = (log_prior[:, None] + nu_log_prior).ravel()
    sigma, nu = (each.reshape(-1, 1) for each in np.meshgrid(sigma, nu, indexing="ij"))

    # A table of each error's mean density over a cell, which is finite as sigma falls to zero.
    distances = np.arange(0, np.ptp(levels) + 6, spacing / 16)
    width = spacing * np.clip(1 - sigma / spacing, 0.05, 1)
    upper, lower = (special.stdtr(nu, (h - distances) / sigma) for h in (width / 2, -width / 2))
    table = ((upper - lower) / width).T.copy()

    log_masses = []
    steps = zip(*_make_axis(*level_sigmas), strict=True)
    for (step, log_width), coefficient in itertools.product(steps, coefficients):
        transition = _make_transition(levels, step, getattr(model.innovations, "nu", None))
        log_mass = log_prior + log_width - model.level_sigma2.rate * step**2
        mass = np.ones((1, len(levels), len(log_prior)))
        for t, value in enumerate(y - coefficient * column):
            mass = transition @ mass if t else mass
            if np.isfinite(value):
                mass = mass * table[np.rint(abs(value - levels) * 16 / spacing).astype(int)]
            if t == row:
                mass = np.stack([levels <= threshold, levels > threshold])[:, :, None] * mass
            total = mass.sum(axis=(0, 1)) + 1e-300
            mass, log_mass = mass / total, log_mass + np.log(total)
            mass[mass < 1e-150] = 0
        log_masses.append(special.logsumexp(log_mass + np.log(mass.sum(axis=1) + 1e-300), axis=1))
    return special.softmax(special.logsumexp(log_masses, axis=0))[1]
