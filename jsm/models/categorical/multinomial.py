"""Multinomial regression. The first class is the baseline, whose linear predictor is zero."""

from typing import Any, ClassVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsm.common.arrays import AnyArray, get_namespace
from jsm.common.errors import InputError
from jsm.data.dataset import Data
from jsm.families import Family, Logistic, Normal
from jsm.models.base import State
from jsm.models.categorical.choices import MaxUtilityLikelihood, SoftmaxLikelihood
from jsm.models.categorical.likelihood import Likelihood
from jsm.models.categorical.model import Categorical
from jsm_kernels.special.normal import normal_log_cdf

_NODES = np.arange(-8.4, 8.5, 0.35)


@final
class Multinomial(Categorical):
    """Class k has the utility intercept[k] + X beta[:, k] + an error, and the greatest is chosen.

    Args:
        link: `Logistic()`, for which log(P(k) / P(first)) is the linear predictor; or `Normal()`,
            for which every class's error is an independent standard normal.
        beta, intercept: As in `Binary`, for each class independently.
    """

    link: Family = eqx.field(default_factory=Logistic)
    beta: Any = None
    intercept: Any = None
    has_class_axis: ClassVar[bool] = True
    _optional_data: ClassVar[tuple[str, ...]] = ()

    def __check_init__(self) -> None:
        if not isinstance(self.link, Logistic | Normal):
            raise InputError(f"Multinomial takes a Logistic or Normal link, not {self.link!r}")

    def build_likelihood(self, data: Data) -> Likelihood:
        kind = SoftmaxLikelihood if isinstance(self.link, Logistic) else MaxUtilityLikelihood
        codes = get_namespace(data).where(data.observed, data.y, 0)
        return kind(None if data.mask is None else data.observed, codes)

    def collapses(self, data: Data) -> bool:
        return isinstance(self.link, Logistic)

    def split_response(self, data: Data) -> tuple[AnyArray, AnyArray]:
        chosen = data.y == get_namespace(data).arange(1, data.class_count)[:, None]
        return chosen, chosen | (data.y == 0)

    def build_constraints(self, X: np.ndarray, has_intercept: bool, data: Data) -> np.ndarray:
        X, y = (
            np.column_stack([X, np.ones((len(X), int(has_intercept)))])[data.observed],
            data.y[data.observed],
        )
        if not X.shape[1]:
            return X
        present = np.unique(y) if has_intercept else np.arange(data.class_count)
        chosen, each = y[:, None] == present[1:], np.eye(len(present))[:, 1:]
        rows = [
            (X[y != k, :, None] * (chosen[y != k] - other)[:, None]).reshape(
                -1, X.shape[1] * each.shape[1]
            )
            for k, other in zip(present, each, strict=True)
        ]
        return np.concatenate(rows)

    def compute_probabilities(self, draw: State, eta: Array) -> Array:
        eta = jnp.pad(eta, ((0, 0), (1, 0)))
        if isinstance(self.link, Logistic):
            return jax.nn.softmax(eta, axis=1)

        # The trapezoid rule over the greatest utility, about the greatest mean.
        def compute_integrand(node: Array) -> Array:
            errors = node + eta.max(axis=1, keepdims=True) - eta
            below = normal_log_cdf(errors)
            return jnp.exp(below.sum(axis=1, keepdims=True) - below - errors**2 / 2)

        nodes = jnp.asarray(_NODES, eta.dtype)
        masses, _ = lax.scan(
            lambda sums, node: (sums + compute_integrand(node), None), 0 * eta, nodes
        )
        return masses / masses.sum(axis=1, keepdims=True)

    def _residuals(self, chances: np.ndarray, data: Data) -> np.ndarray:
        return 1 - chances[np.arange(len(chances)), np.where(data.observed, data.y, 0).astype(int)]

    def describe_response(self, data: Data) -> dict[str, str]:
        return super().describe_response(data) | {"baseline": repr(data.class_labels[0])}

    def get_element_names(self, data: Data) -> dict[str, list[str]]:
        others = data.class_labels[1:]
        hyper = self.beta.get_hyperparameters() if hasattr(self.beta, "get_hyperparameters") else ()
        names = ["intercept", *(name.removesuffix("_squared") for name in hyper)]
        columns = [f"beta[{name}]" if name in names else name for name in data.column_names]
        return {name: [f"{name}[{label}]" for label in others] for name in names} | {
            "beta": [f"{column}[{label}]" for column in columns for label in others]
        }
