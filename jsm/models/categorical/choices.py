"""The likelihoods of a choice among unordered classes. `eta` leaves out the baseline's zero."""

import functools
import operator
from typing import Any, final

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsm.common.errors import InputError
from jsm.models.categorical.coordinates import Parameters
from jsm.models.categorical.likelihood import Likelihood, LikelihoodUpdate
from jsm.models.categorical.predictor import ClassPredictors
from jsm.models.response import State
from jsm_kernels import polya_gamma, streams, truncated_normal
from jsm_kernels.rows import derive_shard_key
from jsm_kernels.special.elementary import log
from jsm_kernels.special.normal import normal_log_cdf
from jsm_kernels.special.sums import total_log_softmax

_MAX_UNROLLED = 12


def _reduce_classes(combine: Any, reduce: Any, values: Array) -> Array:
    """Reduce the first axis. Unrolled, this fuses with what computes the values."""
    return (
        functools.reduce(combine, values)
        if len(values) <= _MAX_UNROLLED
        else reduce(values, axis=0)
    )


def _sum_classes(values: Array) -> Array:
    return _reduce_classes(operator.add, jnp.sum, values)


def _max_classes(values: Array) -> Array:
    return _reduce_classes(jnp.maximum, jnp.max, values)


def _mark_chosen(codes: Array, eta: Array) -> Array:
    """Shaped (class, row), with the baseline first."""
    return codes == jnp.arange(len(eta) + 1, dtype=codes.dtype)[:, None]


@final
class SoftmaxLikelihood(Likelihood):
    codes: Array

    def compute_log_likelihood(self, parameters: Parameters, eta: Array, state: State) -> Array:
        return total_log_softmax(eta, self.where_observed(self.codes, -1))

    def list_updates(self, predictors: ClassPredictors) -> dict[str, LikelihoodUpdate]:
        return {"coefficients": self.draw_classes_sequentially}

    def draw_classes_sequentially(
        self, key: Array, state: State, predictors: ClassPredictors
    ) -> State:
        """Each class as a binary logit against the rest, whose log-sum-exp is an offset.

        Holmes and Held (2006), with the Pólya-Gamma variates of Polson, Scott and Windle (2013).
        """
        parameters, eta = predictors.evaluate(state)
        index = jnp.arange(len(eta))

        def draw_class(eta: Array, inputs: tuple[Array, Array, State, Array]) -> tuple[Array, Any]:
            k, key, entries, is_chosen = inputs
            # The baseline's zero takes the place of class k.
            keys, others = streams.split(key, 2), jnp.where((index == k)[:, None], 0, eta)
            largest = _max_classes(others)
            offset = largest + log(_sum_classes(jnp.exp(others - largest)))
            precisions = polya_gamma(derive_shard_key(keys[0]), 1, eta[k] - offset)
            utilities = offset + (is_chosen.astype(eta.dtype) - 0.5) / precisions
            entries = predictors.draw_class(
                keys[1], entries, precisions, self.where_observed(utilities, 0)
            )
            own_eta = predictors.compute_eta(jax.tree.map(lambda x: x[None], entries))[0]
            return eta.at[k].set(own_eta), (entries, precisions)

        keys, is_chosen = streams.split(key, len(index)), _mark_chosen(self.codes, eta)[1:]
        inputs = index, keys, parameters.by_class, is_chosen
        by_class, precisions = lax.scan(draw_class, eta, inputs)[1]
        return predictors.coordinates.unconstrain(by_class, state) | {"precisions": precisions}


@final
class MaxUtilityLikelihood(Likelihood):
    """The probit. Its state keeps the chosen classes' errors, as `winners`. Given those, the other
    errors integrate out."""

    codes: Array

    def initialize_latents(self, predictors: ClassPredictors) -> State:
        latents = super().initialize_latents(predictors)
        return latents | {"winners": latents["precisions"][0] / 2}

    def check_new_data(self) -> None:
        raise InputError(
            "the data of a multinomial probit cannot change between steps, because its "
            "utilities have no exact joint draw; use the Logistic link"
        )

    def _select_chosen(self, eta: Array) -> Array:
        return _sum_classes(jnp.where(_mark_chosen(self.codes, eta)[1:], eta, 0))

    def _compute_max_errors(self, eta: Array, state: State) -> Array:
        """The most that each class's error may be, with the baseline first."""
        return self._select_chosen(eta) + state["winners"] - jnp.pad(eta, ((1, 0), (0, 0)))

    def compute_log_likelihood(self, parameters: Parameters, eta: Array, state: State) -> Array:
        terms = normal_log_cdf(self._compute_max_errors(eta, state))
        terms = _sum_classes(jnp.where(_mark_chosen(self.codes, eta), 0, terms))
        return jnp.sum(self.where_observed(terms, 0))

    def list_updates(self, predictors: ClassPredictors) -> dict[str, LikelihoodUpdate]:
        return {"utilities": self.draw_utilities, "coefficients": self.draw_coefficients}

    def draw_utilities(self, key: Array, state: State, predictors: ClassPredictors) -> State:
        """The other classes' utilities below the chosen one's, and then that above theirs."""
        keys, eta = streams.split(derive_shard_key(key), 2), predictors.evaluate(state)[1]
        errors = truncated_normal(keys[0], -jnp.inf, self._compute_max_errors(eta, state))
        utilities, is_chosen = (
            jnp.pad(eta, ((1, 0), (0, 0))) + errors,
            _mark_chosen(self.codes, eta),
        )
        lower = _max_classes(jnp.where(is_chosen, -jnp.inf, utilities)) - self._select_chosen(eta)
        errors = truncated_normal(keys[1], lower, jnp.inf)
        return {
            "utilities": jnp.where(is_chosen[1:], eta + errors, utilities[1:]),
            "winners": errors,
        }

    def draw_coefficients(self, key: Array, state: State, predictors: ClassPredictors) -> State:
        """The utilities stay, so the chosen classes' errors change."""
        changes = super().draw_coefficients(key, state, predictors)
        shifts = predictors.evaluate(state)[1] - predictors.evaluate(state | changes)[1]
        return changes | {"winners": state["winners"] + self._select_chosen(shifts)}
