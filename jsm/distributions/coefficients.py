"""Normal and flat priors. On coefficients, they apply to the columns exactly as given."""

import math
from typing import Any, ClassVar

import numpy as np

from jsm.common.arrays import AnyArray
from jsm.common.errors import InputError
from jsm.common.parameters import parameter
from jsm.distributions.base import GaussianPrior, ScalarPrior
from jsm.distributions.labels import LabelledPrior


class Flat(GaussianPrior):
    """The improper uniform prior."""

    proper: ClassVar[bool] = False

    def mean_and_root(self, count: int, xp: Any, dtype: Any) -> tuple[AnyArray, AnyArray]:
        return xp.zeros(count, dtype), xp.zeros((count, count), dtype)


class Normal(LabelledPrior, ScalarPrior):
    """Independent normals. `mean` and `sd` are numbers, or have one entry for each column.

    A pandas Series is matched to the columns by its labels.
    """

    mean: Any = parameter(0.0, ndim=1)
    sd: Any = parameter(1.0, lower=0, ndim=1)

    def mean_and_root(self, count: int, xp: Any, dtype: Any) -> tuple[AnyArray, AnyArray]:
        mean, sd = (broadcast_per_column(self, name, count, xp) for name in ("mean", "sd"))
        return mean, xp.diag(1 / sd)

    @property
    def support(self) -> tuple[Any, Any]:
        return -math.inf, math.inf

    @property
    def typical(self) -> AnyArray:
        return self.mean + 0 * self.sd

    def from_real(self, coordinate: AnyArray) -> AnyArray:
        return self.mean + coordinate

    def to_real(self, value: AnyArray) -> AnyArray:
        return value - self.mean

    def sample(self, random: np.random.Generator, count: int) -> np.ndarray:
        return random.normal(self.mean, self.sd, count)

    def real_log_density(self, coordinate: AnyArray) -> AnyArray:
        return -((coordinate / self.sd) ** 2) / 2


class MultivariateNormal(LabelledPrior):
    """A normal whose precision matrix is `precision_root.T @ precision_root`."""

    mean: Any = parameter(ndim=1)
    precision_root: Any = parameter(ndim=2)

    def mean_and_root(self, count: int, xp: Any, dtype: Any) -> tuple[AnyArray, AnyArray]:
        if self.precision_root.shape != (count, count):
            raise InputError(
                f"precision_root of MultivariateNormal must be {count} by {count}, to match the "
                f"columns, but its shape is {self.precision_root.shape}"
            )
        return broadcast_per_column(self, "mean", count, xp), self.precision_root


class CentredNormal(LabelledPrior):
    """For the intercept: a normal prior on the fitted value at the predictors `at`."""

    mean: Any = parameter()
    sd: Any = parameter(lower=0)
    at: Any = parameter(0.0, ndim=1)

    def mean_and_root(self, count: int, xp: Any, dtype: Any) -> tuple[AnyArray, AnyArray]:
        return xp.reshape(self.mean, (1,)), xp.reshape(1 / self.sd, (1, 1))


def broadcast_per_column(prior: GaussianPrior, name: str, count: int, xp: Any) -> AnyArray:
    """A hyperparameter, with one entry for each of `count` columns."""
    value = getattr(prior, name)
    if value.shape not in ((), (count,)):
        raise InputError(
            f"{name} of {type(prior).__name__} has {len(value)} entries, but needs {count}: one "
            "for each coefficient that it covers"
        )
    return xp.broadcast_to(value, (count,))
