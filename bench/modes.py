"""How often a default fit to contaminated data finds the clean mode, beside scikit-learn's RANSAC.

An independent sampler in NumPy judges whether the clean mode dominates the posterior.
"""

import collections
import itertools
import warnings

import numpy as np
from scipy import linalg, special

from bench.processes import timed

ROW_COUNTS, COLUMN_COUNTS = (100, 500, 2000, 20_000), (1, 5, 20, 50)
KINDS, SHARES = ("vertical", "leverage", "plane"), (0.05, 0.1, 0.2, 0.3, 0.4)
_SIGMA = 0.5
_SWEEP_COUNT = 600
_MIN_LOG_MASS_RATIO = 5.0  # for the clean mode to dominate


def simulate_data(seed, row_count, column_count, share, kind):
    """X, y and the indicator of the clean rows, on which y = sum(X) + 0.5 e."""
    random = np.random.default_rng([seed, row_count, column_count, round(100 * share)])
    X = random.normal(size=(row_count, column_count))
    is_clean = random.permutation(row_count) >= round(share * row_count)
    direction = random.normal(size=column_count)
    direction /= np.linalg.norm(direction)
    shifts = random.choice([-1, 1]) * random.uniform(5, 50) * np.ones(row_count)
    if kind == "leverage":
        X[~is_clean] = random.uniform(3, 12) * direction + random.uniform(0.1, 1) * X[~is_clean]
    elif kind == "plane":
        shifts *= X @ direction / 2
    noise = _SIGMA * random.normal(size=row_count)
    return X, X.sum(axis=1) + np.where(is_clean, 0, shifts) + noise, is_clean


def compute_log_density(residuals, log_sigma, log_excess):
    """Of t errors, with the default Gamma(2, 0.1) prior on nu = 1 + exp(log_excess) and an
    InverseGamma(0.5, 0.5^2 / 8) prior on sigma^2. The coefficients' prior is flat."""
    nu, count = 1 + np.exp(log_excess), len(residuals)
    constant = special.gammaln((nu + 1) / 2) - special.gammaln(nu / 2) - np.log(nu) / 2 - log_sigma
    tails = (nu + 1) / 2 * np.log1p((residuals * np.exp(-log_sigma)) ** 2 / nu).sum()
    prior = np.log(nu) - 0.1 * nu + log_excess - log_sigma - _SIGMA**2 / 8 * np.exp(-2 * log_sigma)
    return count * constant - tails + prior


def run_reference_chain(design, y, coefficients, sigma, nu):
    """The mean coefficients of a Gibbs chain, and its mode's log mass: the mean log density plus
    the entropy of a normal with the draws' covariance."""
    random, scales = np.random.default_rng(0), np.log([sigma, nu - 1])
    draws, densities = [], []
    for _ in range(_SWEEP_COUNT):
        residuals = y - design @ coefficients
        density = compute_log_density(residuals, *scales)
        for step in ([2 / np.sqrt(len(y)), 0], [0, 10 ** random.uniform(-1.5, 0.3)]):
            candidate = scales + step * random.normal(size=2)
            value = compute_log_density(residuals, *candidate)
            if np.log(random.uniform()) < value - density:
                scales, density = candidate, value
        draws.append([*coefficients, *scales])
        densities.append(density)
        sigma2, nu = np.exp(2 * scales[0]), 1 + np.exp(scales[1])
        weights = random.gamma((nu + 1) / 2, 2 / (nu * sigma2 + residuals**2))
        weighted = design * np.sqrt(weights)[:, None]
        root = linalg.cholesky(weighted.T @ weighted)
        mean = linalg.solve_triangular(root, (weights * y) @ design, trans="T")
        coefficients = linalg.solve_triangular(root, mean + random.normal(size=len(mean)))
    draws, densities = np.array(draws)[_SWEEP_COUNT // 4 :], densities[_SWEEP_COUNT // 4 :]
    entropy = np.linalg.slogdet(np.cov(draws.T))[1] / 2
    return draws.mean(axis=0)[:-2], np.mean(densities) + entropy


def evaluate_data_set(X, y, is_clean):
    """Whether the clean mode dominates, and if so whether each method finds it, and its seconds."""
    from sklearn.linear_model import RANSACRegressor

    import jsm

    design = np.column_stack([np.ones(len(y)), X])
    clean = np.linalg.lstsq(design[is_clean], y[is_clean])[0]

    def is_in_clean_mode(coefficients):
        return np.sqrt(np.mean((design[is_clean] @ (coefficients - clean)) ** 2)) < _SIGMA

    mean, log_mass = run_reference_chain(design, y, clean, _SIGMA, 1.2)
    if not is_in_clean_mode(mean):
        return None
    fit, seconds = timed(jsm.fit, jsm.Regression(), jsm.Data(y, X))
    means = {name: draws.mean(axis=(0, 1)) for name, draws in fit.draws.items()}
    ours = np.hstack([means["intercept"], means["beta"]])
    ordinary = np.linalg.lstsq(design, y)[0]
    rivals = [(ordinary, np.std(y - design @ ordinary), 10)]
    rivals += [] if is_in_clean_mode(ours) else [(ours, means["sigma"], means["nu"])]
    for start in rivals:
        mean, rival_log_mass = run_reference_chain(design, y, *start)
        if not is_in_clean_mode(mean) and rival_log_mass > log_mass - _MIN_LOG_MASS_RATIO:
            return None
    result = {"jsm": is_in_clean_mode(ours), "converged": fit.converged, "jsm seconds": seconds}
    # Its default threshold is the spread of y, so it also gets one from the true noise.
    informed = {"residual_threshold": 3 * _SIGMA, "max_trials": 1000}
    for name, settings in (("ransac", {}), ("informed ransac", informed)):
        peer = RANSACRegressor(random_state=0, **settings).fit(X, y).estimator_
        result[name] = is_in_clean_mode(np.hstack([peer.intercept_, peer.coef_]))
    return result


def compare(_name, options):
    warnings.simplefilter("ignore")
    totals, misses = collections.defaultdict(collections.Counter), []
    for shape in itertools.product(ROW_COUNTS, COLUMN_COUNTS):
        for seed, share, kind in itertools.product(range(options.seeds), SHARES, KINDS):
            result = evaluate_data_set(*simulate_data(seed, *shape, share, kind))
            counts = {"data sets": 1} | ({"dominant": 1} | result if result else {})
            for group in ("all", kind, f"{shape[0]:,} rows", f"{shape[1]} columns"):
                totals[group].update({name: float(value) for name, value in counts.items()})
            if result and not (result["jsm"] and result["converged"]):
                misses.append([seed, *shape, share, kind, bool(result["jsm"]), result["converged"]])
                print("missed or not converged:", misses[-1], flush=True)
    names = ("data sets", "dominant", "jsm", "converged", "ransac", "informed ransac")
    print(f"{'':14}" + "".join(f"{name:>17}" for name in names))
    for group, counts in totals.items():
        print(f"{group:14}" + "".join(f"{counts[name]:17.0f}" for name in names))
    return {"totals": totals, "misses": misses}
