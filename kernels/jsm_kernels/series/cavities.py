"""Gamma approximations to the precisions of t disturbances, with the states integrated out.

A disturbance is an error or an innovation. Its cavity is the likelihood of its variance, given the
variances of all the others (Minka 2001). Every function here but the first is elementwise.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsm_kernels.linalg import solve_triangular
from jsm_kernels.series.recurrence import product
from jsm_kernels.series.states import Smoother, System
from jsm_kernels.special.elementary import log
from jsm_kernels.special.gamma_scores import UnitGamma

_MIN_SHAPE = 0.2
_NODES = np.linspace(-3.6, 2.7, 8)  # in deviations of the log precision


def compute_posterior_variances(
    system: System, smoother: Smoother, loadings: Array
) -> tuple[Array, Array]:
    """Return the posterior variances of the signal (time,) and innovations (time, innovation)."""
    identity = np.eye(len(system.transition), dtype=loadings.dtype)

    def step(covariance: Array, rule: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
        gains, variances, loading = rule
        covariance = product(system.transition, product(system.transition, covariance).T)
        marginals = []
        for k, j in enumerate(system.noisy):
            cross = product(covariance, gains[k])
            marginals.append(variances[k] + product(gains[k], cross))
            change = identity[j, :, None] * (marginals[-1] / 2 * identity[j] - cross)
            covariance += change + change.T
        return covariance, (product(loading, product(covariance, loading)), jnp.stack(marginals))

    inverse_root = solve_triangular(smoother.root, identity, lower=True)
    first = product(inverse_root.T, inverse_root)
    rules = smoother.rules.gains, smoother.rules.variances, loadings[1:]
    signal, innovations = lax.scan(step, first, rules)[1]
    first_signal = product(loadings[0], product(first, loadings[0]))
    return jnp.concatenate([first_signal[None], signal]), jnp.pad(innovations, ((1, 0), (0, 0)))


class Cavity(NamedTuple):
    """The posterior moments of a disturbance whose prior is N(0, `variance`), relative to that."""

    variance: Array
    relative_variance: Array
    relative_squared_mean: Array

    def compute_variance_ratios(self, variance: Array) -> tuple[Array, Array]:
        """Return the ratios, new to old, of the disturbance's and its prediction's variances."""
        ratio = variance / self.variance
        return ratio, self.relative_variance + (1 - self.relative_variance) * ratio

    def compute_log_likelihood(self, variance: Array) -> Array:
        """Return the log likelihood at `variance`, less that at `self.variance`."""
        ratio, predictive = self.compute_variance_ratios(variance)
        return (self.relative_squared_mean * (ratio - 1) / predictive - log(predictive)) / 2


class GammaFactor(NamedTuple):
    """A factor that multiplies the Gamma(nu / 2, rate nu / 2) prior of a precision.

    It approximates a cavity. If the states are known, it is (1, squared disturbance, 1/2).
    """

    leverage: Array
    squared_value: Array
    extra_shape: Array

    def compute_posterior(self, nu: Array, sigma2: Array) -> tuple[Array, Array]:
        """Return the shape and the mean of the precision's gamma distribution."""
        shape = jnp.maximum(nu / 2 + self.extra_shape, _MIN_SHAPE)
        return shape, (nu + self.leverage) / (nu + self.squared_value / sigma2)

    def refine(self, cavity: Cavity, nu: Array, sigma2: Array) -> "GammaFactor":
        """Take a fixed-point step towards the moments of the prior times the cavity.

        It matches the cavity's slope in the log precision, so a gamma-shaped cavity is exact.
        """
        logs, precisions, weights, _ = self._integrate(cavity, nu, sigma2)
        ratio, predictive = cavity.compute_variance_ratios(sigma2 / precisions)
        leverages = (1 - cavity.relative_variance) * ratio / predictive
        squares = cavity.relative_squared_mean * ratio / predictive / predictive
        slopes, centered = (leverages - squares) / 2, logs - _sum_nodes(weights * logs)
        rate = -_sum_nodes(weights * centered * slopes) / _sum_nodes(
            weights * centered * precisions
        )
        mean = _sum_nodes(weights * precisions)
        return GammaFactor(
            _sum_nodes(weights * leverages),
            sigma2 * _sum_nodes(weights * squares) / mean,
            jnp.clip(jnp.nan_to_num(_sum_nodes(weights * slopes) + rate * mean), -nu / 4, 1),
        )

    def compute_matched_precision(self, cavity: Cavity, nu: Array, sigma2: Array) -> Array:
        """Return the one precision that gives the prediction's mean inverse variance."""
        _, precisions, weights, _ = self._integrate(cavity, nu, sigma2)
        weights /= cavity.compute_variance_ratios(sigma2 / precisions)[1]
        return _sum_nodes(weights) / _sum_nodes(weights / precisions)

    def compute_log_normalizer(self, cavity: Cavity, nu: Array, sigma2: Array) -> Array:
        """Return the log of the cavity's mean under the prior, near this factor's posterior."""
        return self._integrate(cavity, nu, sigma2)[3]

    def _integrate(self, cavity: Cavity, nu: Array, sigma2: Array) -> tuple[Array, ...]:
        """Return the nodes' log precisions, precisions and weights, and the log normalizer.

        This is the trapezoid rule, stretched towards the long lower tail, and scaled to be exact
        for the factor's own posterior. The nodes are constant under differentiation.
        """
        shape, mean = lax.stop_gradient(self.compute_posterior(nu, sigma2))
        nodes = _NODES.astype(mean.dtype).reshape(-1, *[1] * mean.ndim)
        log_widths = -nodes / (3 * jnp.sqrt(shape))
        offsets = 3 * (1 - jnp.exp(log_widths))
        logs = offsets + log(mean)
        precisions = jnp.exp(logs)
        terms = UnitGamma(nu / 2).log_density(logs) + log_widths
        terms += cavity.compute_log_likelihood(sigma2 / precisions)
        largest = lax.stop_gradient(terms.max(axis=0))
        weights = jnp.exp(terms - largest)
        own_total = _sum_nodes(jnp.exp(UnitGamma(shape).log_density(offsets) + log_widths))
        total = _sum_nodes(weights)
        return logs, precisions, weights / total, largest + log(total / own_total)


def _sum_nodes(values: Array) -> Array:
    return values.sum(axis=0)
