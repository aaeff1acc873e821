"""A regression's fields, their validation, and the distribution of its response."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsm import priors
from jsm.common.arrays import AnyArray
from jsm.common.errors import InputError
from jsm.common.parameters import Parametrised, Range, check_number
from jsm.data.dataset import Data, require_data
from jsm.families import AsymmetricLaplace, Family, StudentT
from jsm.families.student_t import GammaMixture
from jsm.models.base import Model, State
from jsm.models.location_scale import LocationScale
from jsm.models.parts.coefficient_priors import CoefficientPriors, make_prior_error
from jsm.models.shrinkage import columns
from jsm.priors.draws import PriorDraws
from jsm.priors.shrinkage import Shrinkage
from jsm_kernels import streams, t_log_density


class ImproperPriors(NamedTuple):
    """What decides, together with the data, whether a posterior exists."""

    is_flat: bool  # the prior on beta
    is_jeffreys: bool = False
    min_tail_index: AnyArray = math.inf


class RegressionSpecification(LocationScale):
    """`Regression`, which documents the fields, without its set-up on data."""

    errors: Family = eqx.field(default_factory=StudentT)
    beta: Any = None
    intercept: Any = None
    sigma2: Any = None
    shared_scale: bool = eqx.field(default=False, static=True)
    adjust_covariance: bool | None = eqx.field(default=None, static=True)

    def __check_init__(self) -> None:
        if not isinstance(self.errors, Family):
            raise InputError(
                f"errors must be a family, such as jsm.StudentT(), not {self.errors!r}"
            )
        if not isinstance(self.shared_scale, bool):
            raise InputError(f"shared_scale must be True or False, not {self.shared_scale!r}")
        if self.shared_scale and not isinstance(self.errors, GammaMixture):
            name = type(self.errors).__name__
            raise InputError(f"shared_scale needs StudentT or Cauchy errors, not {name}")
        if not isinstance(self.adjust_covariance, bool | None):
            raise InputError(
                f"adjust_covariance must be True or False, not {self.adjust_covariance!r}"
            )
        if self.adjust_covariance and not self.adjusts_draws:
            raise InputError(
                "adjust_covariance needs AsymmetricLaplace errors with a fixed quantile"
            )
        self.coefficient_priors.validate()
        if not isinstance(self.sigma2, Parametrised | None):
            check_number("a fixed sigma2", self.sigma2, Range(lower=0))
        elif not isinstance(self.sigma2, priors.InverseGamma | priors.Jeffreys | None):
            raise make_prior_error("sigma2", self.sigma2, ("InverseGamma", "Jeffreys"))

    @property
    def coefficient_priors(self) -> CoefficientPriors:
        return CoefficientPriors(self.beta, self.intercept)

    @property
    def improper_priors(self) -> ImproperPriors:
        index = math.inf if self.shared_scale else self.errors.least_tail_index()
        is_flat = self.coefficient_priors.has_flat_beta
        return ImproperPriors(is_flat, isinstance(self.sigma2, priors.Jeffreys), index)

    @property
    def can_ignore_rows(self) -> bool:
        """Whether the errors can explain any residual, so that a fit may follow only some rows."""
        return not (self.errors.log_concave or self.shared_scale)

    @property
    def adjusts_draws(self) -> bool:
        is_quantile = isinstance(self.errors, AsymmetricLaplace) and not self.errors.priors
        return is_quantile and self.adjust_covariance is not False

    def disable_adjustment(self) -> Self:
        return dataclasses.replace(self, adjust_covariance=False) if self.adjusts_draws else self

    def get_element_names(self, data: Data) -> dict[str, list[str]]:
        return {"beta": data.column_names}

    def residuals(self, means: Mapping[str, np.ndarray], data: Data) -> np.ndarray:
        data = data.cast()
        X = np.where(data.observed[:, None], data.X, 0)
        fitted = means.get("intercept", 0) + X @ means.get("beta", np.zeros(0))
        return data.y - fitted - (0 if data.offset is None else data.offset)

    def draw_priors(self, source: PriorDraws, data: Data) -> dict[str, np.ndarray]:
        scales = source.scalars({"sigma2": self.sigma2} | self.errors.priors)
        sigma = scales["sigma"] if "sigma" in scales else np.sqrt(self.sigma2)
        return (
            source.coefficients(self.beta, self.intercept, columns.compute_spreads(data), sigma)
            | scales
        )

    @property
    def has_independent_rows(self) -> bool:
        return not self.shared_scale

    def has_likelihood(self, data: Data) -> bool:
        return not self.shared_scale or data.censoring is None

    def log_likelihood(self, draw: State, data: Data) -> Array:
        if not self.shared_scale:
            return super().log_likelihood(draw, data)
        if not self.has_likelihood(data):
            raise InputError("censored rows that share a scale have no pointwise likelihood here")
        errors: Any = self.errors.at(draw)
        scales = self.scales(draw, data)
        x = jnp.where(data.observed, (data.y - self.location(draw, data)) / scales, 0)
        degrees = errors.nu + jnp.sum(data.observed) - 1
        widths = jnp.sqrt((errors.nu + jnp.sum(x * x) - x * x) / degrees)
        return t_log_density(x / widths, degrees) - jnp.log(widths * scales)

    def compute_outlier_weights(self, draw: State, data: Data) -> Array | None:
        if self.shared_scale:
            return None
        x = (data.y - self.location(draw, data)) / self.scales(draw, data)
        return self.errors.at(draw).outlier_weight(x)

    def draw_shared_sigma(self, key: Array, draw: State, data: Data) -> Array:
        """sigma times the root of a draw of the shared V. Given it, the errors are normal."""
        errors: Any = self.errors.at(draw)
        x = (data.y - self.location(draw, data)) / self.scales(draw, data)
        precision = errors.draw_shared_precision(key, jnp.where(data.observed, x, 0), data.observed)
        return self.sigma(draw) / jnp.sqrt(precision)

    def replicate(self, key: Array, draw: State, data: Data) -> Array:
        if not self.shared_scale:
            return super().replicate(key, draw, data)
        keys = streams.split(key, 2)
        errors = jnp.sqrt(self.errors.at(draw).sample_variances(keys[0]))
        errors *= streams.normal(keys[1], data.y.shape, errors.dtype)
        return self.location(draw, data) + self.scales(draw, data) * errors

    @property
    def shrinks(self) -> bool:
        return isinstance(self.beta, Shrinkage)

    def convert(self, data: Data, dtype: Any, xp: Any) -> tuple[Self, Data]:
        require_numeric_data(data)
        model = self
        if self.shrinks:  # names do not reach compiled code
            model = dataclasses.replace(self, beta=columns.resolve_column_indices(self.beta, data))
        return Model.convert(model, data, dtype, xp)


def require_numeric_data(data: Any) -> None:
    require_data(data)
    if data.classes is not None:
        held = "" if data.labels.classes is None else f" ({data.labels.classes})"
        raise InputError(
            f"Regression needs numbers, but {data.labels.response!r} holds classes{held}; use "
            "Binary, Ordinal or Multinomial as the model"
        )
    if data.trials is not None:
        raise InputError("Regression takes no trials; use Binary")
