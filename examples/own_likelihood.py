"""A likelihood of your own: the sequential logit, with one intercept and slope for every step.

A row passes from class k to the next with probability sigmoid(eta), until it fails or reaches the
last class (Tutz 1991). Every prior on coefficients works with it, as do predictions and LOO.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

import jsm
from jsm.common.arrays import get_namespace
from jsm.models.categorical.likelihood import Likelihood
from jsm.models.categorical.model import Categorical
from jsm_kernels.rows import derive_shard_key


class SequentialLikelihood(Likelihood):
    successes: jax.Array
    trials: jax.Array

    def compute_log_likelihood(self, parameters, eta, state):
        terms = self.successes * eta[0] - self.trials * jax.nn.softplus(eta[0])
        return jnp.sum(self.where_observed(terms, 0))

    def list_updates(self, predictors):
        return {"latents": self.draw_latents, "coefficients": self.draw_coefficients}

    def draw_latents(self, key, state, predictors):
        """Given w ~ PG(trials, eta), (successes - trials / 2) / w is normal about eta."""
        _, eta = predictors.evaluate(state)
        precisions = jsm.kernels.polya_gamma(derive_shard_key(key), self.trials, eta)
        utilities = (self.successes - self.trials / 2) / precisions
        return {"precisions": precisions, "utilities": utilities}


class SequentialLogit(Categorical):
    class_count: int = eqx.field(static=True)
    beta: Any = None
    intercept: Any = None
    link: jsm.Family = eqx.field(default_factory=jsm.Logistic)

    def check_structure(self, data):
        super().check_structure(data)
        if data.class_count != self.class_count:
            raise jsm.InputError(f"y has {data.class_count} classes, not {self.class_count}")

    def split_response(self, data):
        successes = get_namespace(data).where(data.observed, data.y, 0)
        return successes[None], (successes + (successes < data.class_count - 1))[None]

    def build_likelihood(self, data):
        (successes,), (trials,) = self.split_response(data)
        return SequentialLikelihood(data.observed, successes, trials)

    def compute_probabilities(self, draw, eta):
        reached = jax.nn.sigmoid(eta)[:, None] ** jnp.arange(self.class_count)
        return -jnp.diff(reached, append=0)
