"""Student's t and the Cauchy distribution: gamma mixing of the precision."""

from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from jsm.common.arrays import AnyArray
from jsm.common.parameters import parameter
from jsm.distributions.scalars import Gamma
from jsm.families.base import pointwise
from jsm.families.gig import GigMixture
from jsm_kernels import draw_precisions, gamma, streams, sum_t_log_density, t_log_cdf, t_log_density
from jsm_kernels.special.sums import total
from jsm_kernels.variates.inversion import log_mass_between


class GammaMixture(GigMixture):
    nu: eqx.AbstractVar[Any]
    closed_cdf: ClassVar[bool] = True

    def mixing(self) -> tuple[Any, Any, Any]:
        return -self.nu / 2, self.nu, 0.0

    @pointwise
    def log_density(self, x: Array) -> Array:
        return t_log_density(x, self.nu)

    @pointwise
    def log_cdf(self, x: Array) -> Array:
        return t_log_cdf(x, self.nu)

    def total_log_density(self, x: Array, observed: Array | None) -> Array:
        return sum_t_log_density(x, jnp.asarray(self.nu, x.dtype), _count(x, observed))

    def draw_precisions(self, key: Array, x: Array) -> Array:
        return draw_precisions(key, x, self.nu)

    def shared_log_density(self, x: Array, observed: Array | None) -> Array:
        """Of a vector whose entries share one V: the multivariate t, up to a constant."""
        half_nu, half_n = jnp.asarray(self.nu, x.dtype) / 2, _count(x, observed) / 2
        constant = gammaln(half_nu + half_n) - gammaln(half_nu) - half_n * jnp.log(half_nu)
        return constant - (half_nu + half_n) * jnp.log1p(total(x * x) / self.nu)

    def draw_shared_precision(self, key: Array, x: Array, observed: Array | None) -> Array:
        return gamma(key, (self.nu + _count(x, observed)) / 2) * 2 / (self.nu + total(x * x))

    @pointwise
    def weight(self, x: Array) -> Array:
        return self.approximate_weight(x)

    def weight_between(self, lower: Array, upper: Array) -> Array:
        """E[1 / V] given that x lies between the bounds. Weighted by 1 / V, x is a narrower t."""
        nu = jnp.asarray(self.nu, lower.dtype)
        factor = jnp.sqrt(1 + 2 / nu)
        weighted = log_mass_between(lambda x: t_log_cdf(factor * x, nu + 2), lower, upper, True)
        return jnp.exp(weighted - log_mass_between(self.log_cdf, lower, upper, True))

    def approximate_weight(self, x: AnyArray) -> AnyArray:
        return (self.nu + 1) / (self.nu + x * x)

    def tail_index(self) -> AnyArray:
        return self.values.get("nu", self.nu)


def _count(x: Array, observed: Array | None) -> Array:
    return jnp.asarray(len(x), x.dtype) if observed is None else jnp.sum(observed, dtype=x.dtype)


class StudentT(GammaMixture):
    """Student's t with unit scale: 1 / V ~ Gamma(nu / 2, rate nu / 2).

    The default prior on `nu` is the Gamma(2, 0.1) of Juárez and Steel (2010), cut off below 1.
    Heavier tails let a minority of rows that lie on one plane take over the fit.
    """

    nu: Any = parameter(lambda: Gamma(2.0, 0.1, lower=1.0), lower=0)
    tail_parameter: ClassVar[str] = "nu"

    def log_width(self) -> AnyArray:
        # The Fisher information between nu and sigma (nu + 1) / nu is zero.
        return jnp.log1p(1 / self.nu)


class Cauchy(GammaMixture):
    """Student's t with one degree of freedom."""

    nu: ClassVar[float] = 1.0  # type: ignore[misc]

    def draw_precisions(self, key: Array, x: Array) -> Array:
        """Exponential with rate (1 + x^2) / 2, which needs no rejection loop."""
        return -2 * jnp.log1p(-streams.uniform(key, x.shape, x.dtype)) / (1 + x * x)
