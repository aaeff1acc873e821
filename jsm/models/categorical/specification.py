"""What the categorical models share before they see data: their checks, and their response."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jsm import priors
from jsm.common.arrays import AnyArray, is_traced
from jsm.common.errors import InputError
from jsm.common.jax_config import use_host_config
from jsm.data import classes
from jsm.data.dataset import MAX_COLUMNS, Data, require_data
from jsm.families import Family
from jsm.models.base import Model, State
from jsm.models.categorical.coordinates import CutpointPrior
from jsm.models.categorical.defaults import Splits, mask_splits
from jsm.models.categorical.likelihood import Likelihood
from jsm.models.parts.coefficient_priors import CoefficientPriors
from jsm.models.response import QUADRATURE_COST
from jsm.models.shrinkage import columns
from jsm.priors.draws import PriorDraws
from jsm.priors.shrinkage import Shrinkage
from jsm_kernels import streams


class CategoricalSpecification(Model):
    link: eqx.AbstractVar[Family]
    beta: eqx.AbstractVar[Any]
    has_class_axis: ClassVar[bool] = False  # whether each class has coefficients of its own
    has_event: ClassVar[bool] = False  # whether results speak of the second class alone
    _optional_data: ClassVar[tuple[str, ...]] = ("offset",)

    def __check_init__(self) -> None:
        if not isinstance(self.link, Family):
            raise InputError(f"link must be a family, such as jsm.Normal(), not {self.link!r}")
        if not is_traced(symmetric := self.link.is_symmetric()) and not symmetric:
            raise InputError(f"a link must be symmetric, and {self.link} is skewed; set skew=0")
        CoefficientPriors(self.beta, getattr(self, "intercept", None)).validate()

    @abc.abstractmethod
    def compute_probabilities(self, draw: State, eta: Array) -> Array:
        """Shaped (row, class), from one draw and the rows' offset + intercept + X beta."""

    @abc.abstractmethod
    def build_likelihood(self, data: Data) -> Likelihood: ...

    @abc.abstractmethod
    def split_response(self, data: Data) -> tuple[AnyArray, AnyArray]:
        """The successes and trials of binomial views, shaped (view, row), for default priors."""

    def build_search_splits(self, data: Data) -> Splits:
        """Binomial views in which every misclassified row shows, each with its own offset."""
        return mask_splits(data, *self.split_response(data), 0 * data.y[None])

    def build_constraints(self, X: np.ndarray, has_intercept: bool, data: Data) -> np.ndarray:
        """Rows A such that no observation's probability falls along a direction d with A d >= 0."""
        X = np.column_stack([X, np.ones((len(X), int(has_intercept)))])
        (successes,), (trials,) = self.split_response(data)
        return np.concatenate(
            [X[data.observed & (successes > 0)], -X[data.observed & (trials > successes)]]
        )

    def collapses(self, data: Data) -> bool:
        """Whether the likelihood is quick to find with every latent variable integrated out."""
        return self.link.closed_cdf or data.trials is not None

    @property
    def shrinks(self) -> bool:
        return isinstance(self.beta, Shrinkage)

    def build_cutpoint_prior(self, data: Data) -> CutpointPrior | None:
        return None

    @property
    def level_prior(self) -> Any:
        """The prior on the intercept, or on what takes its place."""
        return self.intercept  # type: ignore[attr-defined]

    def build_intercept_prior(self, data: Data) -> Any:
        return self.level_prior

    def with_priors(self, explicit: CoefficientPriors, data: Data) -> Self:
        return dataclasses.replace(self, **explicit._asdict())

    def label_data(self, data: Data) -> Data:
        require_data(data)
        if data.classes is not None:
            return data
        if is_traced(data.y):
            raise InputError("inside jit or vmap, give Data the number of classes")
        used = True if is_traced(data.mask) or data.mask is None else np.asarray(data.mask)
        values = np.asarray(data.y)[np.broadcast_to(used, data.y.shape)]
        return data.with_classes(classes.infer_numeric_classes(values, data.labels.response))

    def convert(self, data: Data, dtype: Any, xp: Any) -> tuple[Self, Data]:
        model, data = self, self.label_data(data)
        if self.shrinks:  # names do not reach compiled code
            model = dataclasses.replace(self, beta=columns.resolve_column_indices(self.beta, data))
        self.check_structure(data)
        return Model.convert(model, data, dtype, xp)

    def check_structure(self, data: Data) -> None:
        kind = type(self).__name__
        if data.weights is not None:
            raise InputError(f"{kind} takes no weights; repeat the rows, or give Binary trials")
        for name in {"censoring", "trials", "offset"} - set(self._optional_data):
            if getattr(data, name) is not None:
                raise InputError(f"{kind} takes no {name}")
        if data.class_count < 2:
            raise InputError(
                f"{data.labels.response!r} has only one class; declare the others with classes"
            )
        unshrunk = len(getattr(self.beta, "exclude", data.column_names))
        if self.has_class_axis and (count := unshrunk * (data.class_count - 1)) > MAX_COLUMNS:
            raise InputError(
                f"there are {count:,} unshrunk slopes, and the limit is {MAX_COLUMNS:,}"
            )

    def check(self, data: Data, dtype: Any) -> None:
        data = self.label_data(data)
        self.check_structure(data)
        data.check(dtype)

    def find_flat_priors(self, data: Data) -> tuple[bool, bool]:
        """Whether the slopes have a flat prior, and whether the intercepts do."""
        slopes = isinstance(getattr(self.beta, "controls", self.beta), priors.Flat)
        level = self.get_predictor_data(data).intercept and self.level_prior
        return slopes, isinstance(level, priors.Flat)

    def get_predictor_data(self, data: Data) -> Data:
        return data

    def get_unshrunk_columns(self, data: Data) -> np.ndarray:
        return np.array(getattr(self.beta, "exclude", range(data.X.shape[1])), int)

    def describe_response(self, data: Data) -> dict[str, str]:
        labels = zip(data.class_labels, data.cast().class_counts, strict=True)
        return {"classes": ", ".join(f"{label!r} ({count:,.0f})" for label, count in labels)}

    def get_element_names(self, data: Data) -> dict[str, list[str]]:
        return {"beta": data.column_names}

    def residuals(self, means: Mapping[str, np.ndarray], data: Data) -> np.ndarray:
        with use_host_config():
            chances = jax.jit(type(self).compute_expectation)(
                self, dict(means), data := data.cast()
            )
        return self._residuals(np.asarray(chances), data)

    def compute_expectation(self, draw: State, data: Data) -> Array:
        return self.compute_probabilities(draw, self.compute_linear_predictor(draw, data))

    def log_likelihood(self, draw: State, data: Data) -> Array:
        codes = data.y.astype(jnp.int32)[:, None]
        return jnp.log(
            jnp.take_along_axis(self.compute_expectation(draw, data), codes, axis=1)[:, 0]
        )

    def replicate(self, key: Array, draw: State, data: Data) -> Array:
        below = jnp.cumsum(self.compute_expectation(draw, data)[:, :-1], axis=1)
        u = streams.uniform(key, (len(below), 1), below.dtype)
        return jnp.sum(below < u, axis=1, dtype=below.dtype)

    def draw_priors(self, source: PriorDraws, data: Data) -> dict[str, np.ndarray]:
        given = (
            self.beta,
            getattr(self, "intercept", None),
            columns.compute_spreads(self.get_predictor_data(data)),
            1,
        )
        if not self.has_class_axis:
            return source.coefficients(*given) | source.scalars(self.link.priors)
        each = [source.coefficients(*given) for _ in range(data.class_count - 1)]
        return {name: np.stack([own[name] for own in each], axis=-1) for name in each[0]}

    def estimate_row_cost(self, data: Data) -> int:
        return data.class_count * (1 if self.link.closed_cdf else QUADRATURE_COST)

    def _residuals(self, chances: np.ndarray, data: Data) -> np.ndarray:
        """The code, or the share of successes, less its mean."""
        shares = data.y if data.trials is None else data.y / np.maximum(data.trials, 1)
        return shares - chances @ np.arange(data.class_count)
