"""The likelihoods of one binary trial a row, and of several."""

from typing import ClassVar, final

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from jsm.families.student_t import GammaMixture
from jsm.models.categorical.coordinates import Parameters
from jsm.models.categorical.likelihood import Likelihood, LikelihoodUpdate
from jsm.models.categorical.predictor import ClassPredictors
from jsm.models.categorical.threshold import ThresholdLikelihood, condition_link, draw_errors
from jsm.models.response import State
from jsm_kernels import polya_gamma, streams
from jsm_kernels.batching import batch_any, batch_min
from jsm_kernels.rows import derive_shard_key, sum_over_shards
from jsm_kernels.variates.polya_gamma import MAX_TERMS

_MAX_CHEAP_TRIALS = 20


def _compute_error_bounds(is_success: Array, eta: Array) -> tuple[Array, Array]:
    return jnp.where(is_success, -eta, -jnp.inf), jnp.where(is_success, jnp.inf, -eta)


def average_trial_weights(link: GammaMixture, eta: Array, success_share: Array) -> Array:
    bounds = _compute_error_bounds(jnp.array([[True], [False]]), eta)
    of_success, of_failure = link.weight_between(*bounds)
    return success_share * of_success + (1 - success_share) * of_failure


@final
class BinaryLikelihood(ThresholdLikelihood):
    signs: Array
    uses_polya_gamma: bool = eqx.field(static=True)

    def compute_error_bounds(self, cuts: Array, eta: Array) -> tuple[Array, Array]:
        return _compute_error_bounds(self.signs > 0, eta)

    def compute_log_likelihood(self, parameters: Parameters, eta: Array, state: State) -> Array:
        link, factors = condition_link(parameters.link, state)
        return link.total_log_cdf(factors * eta[0], self.signs, self.observed)

    def list_updates(self, predictors: ClassPredictors) -> dict[str, LikelihoodUpdate]:
        if not self.uses_polya_gamma:
            return super().list_updates(predictors)
        return {"precisions": self.draw_polya_gamma, "coefficients": self.draw_coefficients}

    @property
    def latent_names(self) -> tuple[str, ...]:
        return ("precisions",) if self.uses_polya_gamma else super().latent_names

    def draw_polya_gamma(self, key: Array, state: State, predictors: ClassPredictors) -> State:
        """w ~ PG(1, eta), given which (y - 1/2) / w is normal about eta with precision w.

        Polson, Scott and Windle (2013).
        """
        precisions = polya_gamma(derive_shard_key(key), 1, predictors.evaluate(state)[1])
        return {"precisions": precisions, "utilities": self.signs / 2 / precisions}


@final
class BinomialLikelihood(Likelihood):
    """A row's `precisions` are its trials' sum, and its `utilities` their weighted mean."""

    successes: Array
    trials: Array
    uses_polya_gamma: bool = eqx.field(static=True)
    is_always_augmented: ClassVar[bool] = False

    def compute_log_likelihood(self, parameters: Parameters, eta: Array, state: State) -> Array:
        of_success, of_failure = parameters.link.log_cdf(jnp.concatenate([eta, -eta]))
        return jnp.sum(self.successes * of_success + (self.trials - self.successes) * of_failure)

    def compute_weights(self, parameters: Parameters, eta: Array) -> Array | None:
        if not isinstance(parameters.link, GammaMixture):
            return None
        return average_trial_weights(parameters.link, eta[0], self.successes / self.trials)

    def list_updates(self, predictors: ClassPredictors) -> dict[str, LikelihoodUpdate]:
        return {"coefficients": self.draw_given_trials}

    def draw_given_trials(self, key: Array, state: State, predictors: ClassPredictors) -> State:
        """Latents for every trial, and then the coefficients, unless the trials are too many."""
        keys = streams.split(key, 2)

        def augment() -> State:
            new = state | self._sum_over_trials(keys[0], *predictors.evaluate(state))
            return new | self.draw_coefficients(keys[1], new, predictors)

        limit = MAX_TERMS if predictors.linear.shrunk else _MAX_CHEAP_TRIALS
        is_costly = batch_any(sum_over_shards(jnp.sum(self.trials > limit)) > 0)
        return lax.cond(is_costly, lambda: state, augment)

    def _sum_over_trials(self, key: Array, parameters: Parameters, eta: Array) -> State:
        def add_trial(i: Array, sums: Array) -> Array:
            bounds = _compute_error_bounds(i < self.successes, eta[0])
            errors, precisions = draw_errors(streams.substream(key, i), parameters.link, *bounds)
            terms = jnp.stack([precisions, precisions * (eta[0] + errors)])
            return sums + jnp.where(i < self.trials, terms, 0)

        if self.uses_polya_gamma:
            precisions = polya_gamma(derive_shard_key(key), self.trials, eta[0])
            totals = self.successes - self.trials / 2
        else:
            count, zeros = (
                -batch_min(-self.trials.astype(jnp.int32)),
                0 * jnp.concatenate([eta, eta]),
            )
            precisions, totals = lax.fori_loop(jnp.int32(0), count, add_trial, zeros)
        precisions = self.where_observed(precisions, 1)
        return {"precisions": precisions[None], "utilities": (totals / precisions)[None]}
