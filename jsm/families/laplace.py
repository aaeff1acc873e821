"""The Laplace distributions: exponential mixing."""

import abc
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jsm.common.arrays import AnyArray, get_namespace
from jsm.common.parameters import parameter
from jsm.families.base import pointwise
from jsm.families.gig import GigMixture


class PiecewiseLinear(GigMixture):
    """A log density that is linear on each side of zero, so that its mode is a quantile fit."""

    log_concave: ClassVar[bool] = True
    closed_cdf: ClassVar[bool] = True

    @abc.abstractmethod
    def slopes(self) -> tuple[Any, Any]:
        """How fast the log density falls to the left of zero, and to the right."""

    def mixing(self) -> tuple[Any, Any, Any]:
        left, right = self.slopes()
        return 1.0, 0.0, left * right

    @pointwise
    def log_density(self, x: Array) -> Array:
        left, right = self.slopes()
        constant = jnp.log(jnp.asarray(left * right / (left + right), x.dtype))
        return constant - jnp.maximum(-left * x, right * x)

    @pointwise
    def log_cdf(self, x: Array) -> Array:
        left, right = self.slopes()
        above = jnp.log1p(-left / (left + right) * jnp.exp(-right * jnp.maximum(x, 0)))
        return jnp.where(x < 0, jnp.log(right / (left + right)) + left * x, above)

    @pointwise
    def weight(self, x: Array) -> Array:
        return sum(self.slopes()) / 2 / jnp.abs(x)

    def outlier_weight(self, x: Array) -> Array:
        """E[V] / E[V | x], because the posterior mean of 1 / |x| is infinite for every row."""
        left, right = self.slopes()
        root = (left + right) / 2
        return 2 * root**2 / (left * right) / (1 + root * jnp.abs(x))

    def approximate_weight(self, x: AnyArray) -> AnyArray:
        xp = get_namespace(x)
        return xp.where(x < 0, *self.slopes()).astype(x.dtype) / xp.hypot(0.5, x)


class Laplace(PiecewiseLinear):
    """Density exp(-|x|) / 2, with variance 2: V is exponential with mean 2."""

    def slopes(self) -> tuple[Any, Any]:
        return 1.0, 1.0


class AsymmetricLaplace(PiecewiseLinear):
    """Density q (1 - q) exp(-x (q - [x < 0])), whose q-quantile is zero: quantile regression.

    V is exponential with mean 2 / (q (1 - q)); the drift is 1/2 - q (Kozumi and Kobayashi 2011).
    """

    quantile: Any = parameter(0.5, lower=0, upper=1)

    def slopes(self) -> tuple[Any, Any]:
        return 1 - self.quantile, self.quantile

    def get_sigma_ratio(self) -> AnyArray:
        return 1.0 if self.priors else 4 * self.quantile * (1 - self.quantile)

    def prediction(self) -> AnyArray:
        return 0.0  # the quantile is what is wanted

    def get_em_unsupported_reason(self) -> str:
        return "the likelihood has many maxima in the quantile; fix it" if self.priors else ""

    @property
    def drift(self) -> AnyArray:
        return 0.5 - self.quantile
