"""Priors on single parameters, such as sigma^2 and nu."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsm.common.arrays import AnyArray, get_namespace, is_traced
from jsm.common.errors import InputError
from jsm.common.parameters import parameter
from jsm.distributions.base import ScalarPrior


class _AboveBound(ScalarPrior):
    """A prior on (lower, infinity), with coordinate log(value - lower)."""

    @property
    def support(self) -> tuple[Any, Any]:
        return getattr(self, "lower", 0.0), math.inf

    def from_real(self, coordinate: Array) -> Array:
        return self.support[0] + jnp.exp(coordinate)

    def to_real(self, value: AnyArray) -> AnyArray:
        return get_namespace(value).log(value - self.support[0])


class Gamma(_AboveBound):
    """Density proportional to x^(shape - 1) exp(-rate x), truncated to x > lower."""

    shape: Any = parameter(lower=0)
    rate: Any = parameter(lower=0)
    lower: Any = parameter(0.0, lower=0, includes_lower=True)

    @property
    def typical(self) -> AnyArray:
        return self.lower + self.shape / self.rate

    def sample(self, random: np.random.Generator, count: int) -> np.ndarray:
        from scipy.special import gammaincc, gammainccinv  # slow to import

        above = gammaincc(self.shape, self.rate * self.lower) * (1 - random.random(count))
        return gammainccinv(self.shape, above) / self.rate

    def real_log_density(self, coordinate: Array) -> Array:
        log_value = jnp.logaddexp(jnp.log(self.lower), coordinate)
        return (self.shape - 1) * log_value - self.rate * jnp.exp(coordinate) + coordinate


class Exponential(_AboveBound):
    """Density proportional to exp(-rate x) for x > lower."""

    rate: Any = parameter(lower=0)
    lower: Any = parameter(0.0, lower=0, includes_lower=True)

    @property
    def typical(self) -> AnyArray:
        return self.lower + 1 / self.rate

    def sample(self, random: np.random.Generator, count: int) -> np.ndarray:
        return self.lower + random.exponential(1 / self.rate, count)

    def real_log_density(self, coordinate: Array) -> Array:
        return coordinate - self.rate * jnp.exp(coordinate)


class HalfCauchy(_AboveBound):
    """Density proportional to 1 / (1 + ((x - lower) / scale)^2) for x > lower."""

    scale: Any = parameter(1.0, lower=0)
    lower: Any = parameter(0.0, lower=0, includes_lower=True)

    @property
    def typical(self) -> AnyArray:
        return self.lower + self.scale

    def sample(self, random: np.random.Generator, count: int) -> np.ndarray:
        return self.lower + self.scale * np.abs(random.standard_cauchy(count))

    def real_log_density(self, coordinate: Array) -> Array:
        distance = jnp.abs(coordinate - jnp.log(self.scale))
        return -distance - jnp.log1p(jnp.exp(-2 * distance))


class InverseGamma(_AboveBound):
    """Density proportional to x^(-shape - 1) exp(-scale / x)."""

    shape: Any = parameter(lower=0)
    scale: Any = parameter(lower=0)

    @property
    def typical(self) -> AnyArray:
        return self.scale / self.shape

    def sample(self, random: np.random.Generator, count: int) -> np.ndarray:
        return self.scale / random.gamma(self.shape, size=count)

    def real_log_density(self, coordinate: Array) -> Array:
        return -self.shape * coordinate - jnp.exp(jnp.log(self.scale) - coordinate)


class Jeffreys(_AboveBound):
    """The improper density 1 / x, for sigma^2: the inverse gamma with no shape and no scale."""

    proper: ClassVar[bool] = False
    shape: ClassVar[float] = 0.0
    scale: ClassVar[float] = 0.0

    @property
    def typical(self) -> AnyArray:
        return 1.0

    def sample(self, random: np.random.Generator, count: int) -> np.ndarray:
        raise InputError("Jeffreys() is improper, so nothing can be drawn from it")

    def real_log_density(self, coordinate: Array) -> Array:
        return jnp.zeros_like(coordinate)


class Beta(ScalarPrior):
    """A Beta(a, b) distribution, stretched from (0, 1) to (lower, upper)."""

    a: Any = parameter(lower=0)
    b: Any = parameter(lower=0)
    lower: Any = parameter(0.0)
    upper: Any = parameter(1.0)

    def __check_init__(self) -> None:
        numbers = all(isinstance(bound, int | float) for bound in self.support)
        if numbers and not self.lower < self.upper:
            raise InputError(
                f"lower of Beta must be below upper, not {self.lower} and {self.upper}"
            )

    def in_range(self) -> AnyArray:
        return super().in_range() & (self.lower < self.upper)

    @property
    def support(self) -> tuple[Any, Any]:
        return self.lower, self.upper

    @property
    def typical(self) -> AnyArray:
        return self.lower + (self.upper - self.lower) * self.a / (self.a + self.b)

    def from_real(self, coordinate: Array) -> Array:
        return self.lower + (self.upper - self.lower) * jax.nn.sigmoid(coordinate)

    def to_real(self, value: AnyArray) -> AnyArray:
        return get_namespace(value).log((value - self.lower) / (self.upper - value))

    def sample(self, random: np.random.Generator, count: int) -> np.ndarray:
        return self.lower + (self.upper - self.lower) * random.beta(self.a, self.b, count)

    def real_log_density(self, coordinate: Array) -> Array:
        return self.a * jax.nn.log_sigmoid(coordinate) + self.b * jax.nn.log_sigmoid(-coordinate)


class Grid(ScalarPrior):
    """Equal probability on each of `values`.

    The coordinate is standard logistic, and each value owns an equally likely interval of it. So
    the moves that serve continuous priors are exact for this one too.
    """

    values: Any = parameter(ndim=1)
    smooth: ClassVar[bool] = False

    def __check_init__(self) -> None:
        if not isinstance(self.values, np.ndarray | jax.Array) or self.values.ndim != 1:
            raise InputError(f"values of Grid must be a list of numbers, not {self.values!r}")
        if not is_traced(self.values) and not np.all(np.diff(self.values) > 0):
            raise InputError("values of Grid must be finite and increasing, with no repeats")

    @property
    def support(self) -> tuple[Any, Any]:
        return self.values[0], self.values[-1]

    @property
    def typical(self) -> AnyArray:
        return self.values[len(self.values) // 2]

    def from_real(self, coordinate: Array) -> Array:
        cell = (jax.nn.sigmoid(coordinate) * len(self.values)).astype(jnp.int32)
        return coordinate * 0 + jnp.take(self.values, cell, mode="clip")  # NaN stays NaN

    def to_real(self, value: AnyArray) -> AnyArray:
        return self.draw_coordinate(value, jnp.full_like(value, 0.5))

    def draw_coordinate(self, value: Array, uniform: Array) -> Array:
        cell = jnp.argmin(abs(self.values - value)).astype(value.dtype)
        return jnp.log((cell + uniform) / (len(self.values) - cell - uniform))

    def sample(self, random: np.random.Generator, count: int) -> np.ndarray:
        return random.choice(self.values, count)

    def real_log_density(self, coordinate: Array) -> Array:
        return jax.nn.log_sigmoid(coordinate) + jax.nn.log_sigmoid(-coordinate)
