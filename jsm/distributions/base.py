"""What samplers need from a prior."""

import abc
from typing import Any, ClassVar

import jax
import numpy as np
from jax import Array

from jsm.common.arrays import AnyArray, is_traced
from jsm.common.errors import InputError
from jsm.common.parameters import Parametrised, Range, check_number


class Prior(Parametrised):
    """Any prior. Its hyperparameters are pytree leaves, so new values never recompile."""

    proper: ClassVar[bool] = True


class ScalarPrior(Prior):
    """A prior on one number, which samplers move through a coordinate on the whole real line."""

    smooth: ClassVar[bool] = True  # whether the value is differentiable in the coordinate

    @property
    @abc.abstractmethod
    def support(self) -> tuple[Any, Any]:
        """The least and greatest values."""

    @property
    @abc.abstractmethod
    def typical(self) -> AnyArray:
        """A central value, around which chains start."""

    @abc.abstractmethod
    def from_real(self, coordinate: Array) -> Array: ...

    @abc.abstractmethod
    def to_real(self, value: AnyArray) -> AnyArray: ...

    @abc.abstractmethod
    def sample(self, random: np.random.Generator, count: int) -> np.ndarray: ...

    def draw_coordinate(self, value: Array, uniform: Array) -> Array:
        """The coordinate given the value, which is random only for a discrete prior."""
        return self.to_real(value)

    @abc.abstractmethod
    def real_log_density(self, coordinate: Array) -> Array:
        """The coordinate's log density, Jacobian included, up to a constant."""


class GaussianPrior(Prior):
    """A prior on coefficients b whose log density is -|root (b - mean)|^2 / 2."""

    @abc.abstractmethod
    def mean_and_root(self, count: int, xp: Any, dtype: Any) -> tuple[AnyArray, AnyArray]: ...


def get_draw_name(name: str) -> str:
    """A prior on a square, such as `sigma2`, gives draws of its root."""
    return name.removesuffix("_squared").replace("sigma2", "sigma")


def check_hyperparameter(name: str, value: Any, limits: Range) -> None:
    """Reject all but a number within the limits, or a proper prior on such numbers."""
    if not isinstance(value, Prior):
        return check_number(name, value, limits)
    if not value.proper:
        raise InputError(
            f"the posterior does not exist with {value} on {name}: the likelihood does not "
            "vanish at the end of its range; use a proper prior or a fixed value"
        )
    scalar = isinstance(value, ScalarPrior) and np.ndim(value.typical) == 0
    if not (scalar and (is_traced(value) or is_prior_within(jax.device_get(value), limits))):
        raise InputError(f"{name} must be {limits}, but its prior {value} allows other values")


def are_priors_within_range(owner: Parametrised) -> AnyArray:
    valid = True
    for _, value, limits in owner.ranges():
        valid &= is_prior_within(value, limits) if isinstance(value, ScalarPrior) else True
    return valid


def is_prior_within(prior: Any, limits: Range) -> AnyArray:
    least, greatest = prior.support
    if prior.smooth:
        return (least >= limits.lower) & (greatest <= limits.upper)
    return limits.holds(least) & limits.holds(greatest)
