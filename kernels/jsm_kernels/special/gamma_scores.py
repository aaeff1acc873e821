"""Gamma variables as scores whose distribution barely depends on the shape.

Holding the scores fixed lets the shape move, where holding the variables would pin it. Each log
density that takes `observed` is that of the scores, summed over those, up to a constant.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln

from jsm_kernels.special.elementary import exp_remainder, log, log1p, polynomial
from jsm_kernels.special.sums import total

_NEWTON_STEPS = 4


class CubeRootScores(NamedTuple):
    """A score s stands for d (1 + s / sqrt(9 d))^3, where d = shape - 1/3, with rate 1.

    These are very nearly normal (Wilson and Hilferty 1931), unless the shape is small.
    """

    shape: Array

    def of(self, values: Array) -> Array:
        d = self.shape - 1 / 3
        return (jnp.exp(log(values / d) / 3) - 1) * jnp.sqrt(9 * d)

    def values(self, scores: Array) -> Array:
        d = self.shape - 1 / 3
        return d * (1 + scores * (9 * d) ** -0.5) ** 3

    def log_density(self, scores: Array, observed: Array) -> Array:
        """NaN if a score stands for no positive value."""
        a, d = self.shape, self.shape - 1 / 3
        s = jnp.where(observed, scores * (9 * d) ** -0.5, 0)
        constant = (a - 0.5) * jnp.log1p(-1 / (3 * a)) - _stirling_remainder(a)
        terms = log1p(s) - s * (1 + s * (1 + s * (1 / 3)))
        return 3 * d * total(terms) + jnp.sum(observed, dtype=s.dtype) * constant


class LogScores(NamedTuple):
    """A score is the roughly standardised logarithm of a gamma variable with mean 1."""

    shape: Array

    @property
    def _moments(self) -> tuple[Array, Array]:
        a = self.shape
        return jnp.log1p(0.5 / a) - 1 / a, jnp.sqrt(1 / (a * a) + 1 / (a + 0.5))

    def of(self, values: Array) -> Array:
        mean, sd = self._moments
        return (log(values) - mean) / sd

    def values(self, scores: Array) -> Array:
        mean, sd = self._moments
        return jnp.exp(mean + sd * scores)

    def log_density(self, scores: Array, observed: Array) -> Array:
        a, (mean, sd) = self.shape, self._moments
        terms = jnp.where(observed, exp_remainder(mean + sd * scores), 0)
        constant = jnp.log(sd * jnp.sqrt(a)) - _stirling_remainder(a)
        return jnp.sum(observed, dtype=terms.dtype) * constant - a * total(terms)


class UnitGamma(NamedTuple):
    """The logarithm u of a gamma variable with mean 1, and its nearly standard normal score.

    The score is the standardised signed root of 2 (e^u - 1 - u) (Temme 1979). Unlike a cube root,
    it maps onto the whole real line, and suits any shape above 1/18. Methods are elementwise.
    """

    shape: Array

    def log_density(self, logs: Array) -> Array:
        """Return the log density of u, plus log(2 pi) / 2."""
        a = self.shape
        return log(a) / 2 - _stirling_remainder(a) - a * exp_remainder(logs)

    def compute_scores(self, logs: Array) -> Array:
        precision = self.shape - 1 / 18
        return (_compute_signed_root(logs)[0] + 1 / (3 * precision)) * jnp.sqrt(precision)

    def invert_scores(self, scores: Array) -> tuple[Array, Array]:
        """Return u, accurate to rounding, and its derivative with respect to the score."""
        precision = self.shape - 1 / 18
        root = scores / jnp.sqrt(precision) - 1 / (3 * precision)
        below = jnp.where(
            root > -2.5, root * polynomial(root, (1, -1 / 6, 1 / 36)), -1 - root**2 / 2
        )
        start = jnp.where(root > 0, log(1 + root * (1 + root / 3)), below)

        def take_newton_step(_: Array, logs: Array) -> Array:
            value, slope = _compute_signed_root(logs)
            return logs - (value - root) * slope

        logs = lax.fori_loop(0, _NEWTON_STEPS, take_newton_step, start)
        return logs, _compute_signed_root(logs)[1] / jnp.sqrt(precision)


def _compute_signed_root(logs: Array) -> tuple[Array, Array]:
    """Return the signed root of 2 (e^u - 1 - u), and the derivative of u with respect to it."""
    remainder = exp_remainder(logs)
    root = jnp.sign(logs) * jnp.sqrt(2 * remainder)
    return root, jnp.where(jnp.abs(logs) < 1e-15, 1, root / (logs + remainder))


def _stirling_remainder(a: Array) -> Array:
    series = polynomial(a**-2, (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)) / a
    direct = gammaln(a) - (a - 0.5) * jnp.log(a) + a - jnp.log(2 * jnp.pi * jnp.ones_like(a)) / 2
    return jnp.where(a > (12 if a.dtype == jnp.float64 else 2), series, direct)
