"""The usual Gibbs samplers for the horseshoe and the lasso, in NumPy and LAPACK.

Makalic and Schmidt (2016), and Park and Casella (2008). sigma^2 is drawn with beta integrated out
(Rajaratnam et al. 2019), and wide data use the n by n draw of Bhattacharya et al. (2016).
"""

import numpy as np
from scipy.linalg.blas import dsyrk, dtrsv
from scipy.linalg.lapack import dpotrf

from bench.workloads import PENALTY_SQUARED_PRIOR


def _tall_draw(X, y):
    gram, shift, squares = np.asfortranarray(X.T @ X), X.T @ y, y @ y
    diagonal = np.diag_indices(len(gram))

    def draw(random, variances):
        precision = gram.copy(order="F")
        precision[diagonal] += 1 / variances
        root, _ = dpotrf(precision, lower=1, clean=0, overwrite_a=1)
        mean = dtrsv(root, shift, lower=1)
        sigma = np.sqrt((squares - mean @ mean) / random.chisquare(len(y) - 1))
        noise = sigma * random.standard_normal(len(mean))
        return sigma, dtrsv(root, mean + noise, lower=1, trans=1)

    return draw


def _wide_draw(X, y):
    X, diagonal = np.asfortranarray(X), np.diag_indices(len(y))

    def draw(random, variances):
        deviations = np.sqrt(variances)
        scaled = X * deviations
        covariance = dsyrk(1.0, scaled, lower=1)
        covariance[diagonal] += 1
        root, _ = dpotrf(covariance, lower=1, clean=0, overwrite_a=1)
        white = dtrsv(root, y, lower=1)
        sigma = np.sqrt(white @ white / random.chisquare(len(y) - 1))
        prior = random.standard_normal(len(variances))
        gap = white / sigma - dtrsv(root, scaled @ prior + random.standard_normal(len(y)), lower=1)
        return sigma, sigma * deviations * (prior + dtrsv(root, gap, lower=1, trans=1) @ scaled)

    return draw


def _horseshoe(random, p):
    """Yields the prior variances and tau, and is sent beta / sigma."""
    locals2, tau2 = np.ones(p), 1 / p
    while True:
        halves = (yield tau2 * locals2, np.sqrt(tau2)) ** 2 / 2
        first, second = random.standard_exponential((2, p))
        locals2 = (first / (1 + 1 / locals2) + halves / tau2) / second
        rate = random.standard_exponential() / (1 + 1 / tau2) + halves @ (1 / locals2)
        tau2 = rate / random.standard_gamma((p + 1) / 2)


def _lasso(random, p):
    (shape, rate), variances, square = PENALTY_SQUARED_PRIOR, np.full(p, 1 / p), p
    while True:
        x = yield variances, np.sqrt(square)
        variances = 1 / random.wald(np.sqrt(square) / np.abs(x), square)
        square = random.standard_gamma(shape + p) / (rate + variances.sum() / 2)


def _chain(random, workload, X, y, warmup, draws):
    (n, p), x_mean, y_mean = X.shape, X.mean(axis=0), y.mean()
    draw = (_wide_draw if p > n else _tall_draw)(X - x_mean, y - y_mean)
    scales = (_horseshoe if workload.prior == "horseshoe" else _lasso)(random, p)
    (variances, _), out = next(scales), np.empty((draws, p + 3))
    for i in range(-warmup, draws):
        sigma, beta = draw(random, variances)
        variances, level = scales.send(beta / sigma)
        if i >= 0:
            out[i, 1:-2], out[i, -2], out[i, -1] = beta, sigma, level
    noise = out[:, -2] * random.standard_normal(draws) / np.sqrt(n)
    out[:, 0] = y_mean - out[:, 1:-2] @ x_mean + noise
    return out


def run_numpy(workload, draws, chains, warmup):
    X, y = workload.data()

    def run(seed):
        generators = np.random.default_rng(seed).spawn(chains)
        return np.stack([_chain(each, workload, X, y, warmup, draws) for each in generators])

    return run
