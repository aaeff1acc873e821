"""The normal distribution, and a mixture of two normals."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jsm.common.arrays import AnyArray, get_namespace
from jsm.common.parameters import parameter
from jsm.distributions.scalars import Beta, HalfCauchy
from jsm.families.base import Family, pointwise
from jsm_kernels import streams, truncated_normal
from jsm_kernels.arguments import Shape, as_floats, output_shape
from jsm_kernels.special.elementary import log_cdf_from_tail
from jsm_kernels.special.normal import normal_log_cdf
from jsm_kernels.special.sums import total, total_log1p

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Normal(Family):
    """Standard normal: V = 1."""

    log_concave: ClassVar[bool] = True
    closed_cdf: ClassVar[bool] = True

    @pointwise
    def log_density(self, x: Array) -> Array:
        return -x * x / 2 - _LOG_ROOT_TWO_PI

    @pointwise
    def log_cdf(self, x: Array) -> Array:
        return normal_log_cdf(x)

    def draw_between(self, key: Array, lower: Array, upper: Array) -> Array:
        return truncated_normal(key, lower, upper)

    def draw_precisions(self, key: Array, x: Array) -> Array:
        return jnp.ones_like(x)

    def sample_variances(self, key: Array, shape: Shape = ()) -> Array:
        return jnp.ones(output_shape(shape))

    def mixing_moment(self, order: int) -> Array:
        return jnp.ones(())

    def mixing_transform(self, s: Array) -> Array:
        return jnp.exp(-s)

    @pointwise
    def weight(self, x: Array) -> Array:
        return self.approximate_weight(x)

    def approximate_weight(self, x: AnyArray) -> AnyArray:
        return get_namespace(x).ones_like(x)


class Contaminated(Family):
    """V is `inflation` with probability `fraction`, and otherwise 1 (Tukey 1960).

    The default prior on `inflation` has a heavy tail, or sigma would absorb a gross outlier.
    """

    fraction: Any = parameter(lambda: Beta(1.5, 6.0, 0.0, 0.5), lower=0, upper=1)
    inflation: Any = parameter(lambda: HalfCauchy(20.0, lower=2.0), lower=1)
    closed_cdf: ClassVar[bool] = True

    def _log_odds(self, x: Array) -> Array:
        """That a row is not inflated."""
        at_zero = jnp.log1p(-self.fraction) - jnp.log(self.fraction) + jnp.log(self.inflation) / 2
        return at_zero - x * x * ((1 - 1 / self.inflation) / 2)

    def _log_inflated(self, squares: Array, count: Any = 1) -> Array:
        constant = jnp.log(self.fraction) - jnp.log(self.inflation) / 2 - _LOG_ROOT_TWO_PI
        return count * constant - squares / (2 * self.inflation)

    @pointwise
    def log_density(self, x: Array) -> Array:
        return self._log_inflated(x * x) + jax.nn.softplus(self._log_odds(x))

    @pointwise
    def log_cdf(self, x: Array) -> Array:
        below = jnp.where(x < 0, x, -x)
        plain, inflated = normal_log_cdf(jnp.stack([below, below / jnp.sqrt(self.inflation)]))
        share = jnp.where(inflated > -jnp.inf, jnp.exp(plain - inflated), 0)
        return log_cdf_from_tail(x, inflated, self.fraction + (1 - self.fraction) * share)

    def total_log_density(self, x: Array, observed: Array | None) -> Array:
        odds, count = jnp.exp(self._log_odds(x)), len(x)
        if observed is not None:
            odds, count = jnp.where(observed, odds, 0), jnp.sum(observed, dtype=x.dtype)  # type: ignore[assignment]
        return self._log_inflated(total(x * x), count) + total_log1p(odds)

    def draw_precisions(self, key: Array, x: Array) -> Array:
        inflated = streams.uniform(key, x.shape, x.dtype) * (1 + jnp.exp(self._log_odds(x))) < 1
        return jnp.where(inflated, 1 / self.inflation, jnp.ones_like(x))

    def sample_variances(self, key: Array, shape: Shape = ()) -> Array:
        u = streams.uniform(key, output_shape(shape), self.dtype)
        return jnp.where(u < self.fraction, self.inflation, jnp.ones_like(u))

    def mixing_moment(self, order: int) -> Array:
        fraction, inflation = as_floats(*self.values.values())
        return 1 + fraction * (inflation**order - 1)

    def mixing_transform(self, s: Array) -> Array:
        return (1 - self.fraction) * jnp.exp(-s) + self.fraction * jnp.exp(-s * self.inflation)
