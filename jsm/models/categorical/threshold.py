"""Classes that are intervals of one utility: the linear predictor plus an error from the link.

Albert and Chib (1993). Given the utilities and their precisions, the model is a regression.
"""

import abc

import jax.numpy as jnp
from jax import Array

from jsm.families import Family, Normal
from jsm.families.stable import LatentFamily
from jsm.families.student_t import GammaMixture
from jsm.models.categorical.coordinates import Parameters
from jsm.models.categorical.likelihood import Likelihood, LikelihoodUpdate
from jsm.models.categorical.predictor import ClassPredictors
from jsm.models.parts.errors import compute_collapsed_log_density, update_precisions
from jsm.models.response import State
from jsm_kernels import Proposal, streams, truncated_normal
from jsm_kernels.rows import derive_shard_key, sum_over_shards


class ThresholdLikelihood(Likelihood):
    @abc.abstractmethod
    def compute_error_bounds(self, cuts: Array, eta: Array) -> tuple[Array, Array]:
        """Between which each row's error lies. `eta` has no class axis."""

    def list_updates(self, predictors: ClassPredictors) -> dict[str, LikelihoodUpdate]:
        if predictors.coordinates.collapses:
            return {"utilities": self.draw_utilities, "coefficients": self.draw_coefficients}
        return {
            "utilities": self.draw_utilities_given_precisions,
            **({"shape": self.update_shape} if predictors.coordinates.link.priors else {}),
            "precisions": self.update_precisions,
            "coefficients": self.draw_coefficients,
        }

    def draw_utilities(self, key: Array, state: State, predictors: ClassPredictors) -> State:
        """The utilities and their precisions together, exactly.

        For the logistic link this is the scheme of Holmes and Held (2006), whose Kolmogorov scales
        are drawn as the Pólya-Gamma variates that they equal.
        """
        (link, cuts, _), eta = predictors.evaluate(state)
        errors, precisions = draw_errors(key, link, *self.compute_error_bounds(cuts, eta[0]))
        return {"utilities": eta + errors, "precisions": precisions[None]}

    def draw_utilities_given_precisions(
        self, key: Array, state: State, predictors: ClassPredictors
    ) -> State:
        (parameters, eta), roots = predictors.evaluate(state), jnp.sqrt(state["precisions"][0])
        lower, upper = self.compute_error_bounds(parameters.cuts, eta[0])
        errors = truncated_normal(derive_shard_key(key), roots * lower, roots * upper) / roots
        return {"utilities": eta + errors}

    def update_shape(self, key: Array, state: State, predictors: ClassPredictors) -> State:
        """The link's parameters given the errors, and any latents that cannot be integrated out."""
        errors = self.where_observed((state["utilities"] - predictors.evaluate(state)[1])[0], 0)
        shapes, latents = predictors.coordinates.shapes, state.get("latents")

        def compute_log_likelihood(shape: Array) -> Array:
            link = shapes.constrain(shape)[1]
            return sum_over_shards(
                compute_collapsed_log_density(link, errors, self.observed, latents)
            )

        proposal = Proposal.isotropic(shapes.size, 1 / jnp.sqrt(predictors.observed_count + 1))
        return {
            "shape": shapes.scalars.update(key, state["shape"], compute_log_likelihood, proposal)
        }

    def update_precisions(self, key: Array, state: State, predictors: ClassPredictors) -> State:
        parameters, eta = predictors.evaluate(state)
        errors = self.where_observed((state["utilities"] - eta)[0], 1)
        changes = update_precisions(
            derive_shard_key(key), parameters.link, errors, state.get("latents")
        )
        return changes | {"precisions": changes["precisions"][None]}

    def initialize_latents(self, predictors: ClassPredictors) -> State:
        latents, shapes = super().initialize_latents(predictors), predictors.coordinates.shapes
        if isinstance(link := shapes.errors.with_values(shapes.typical_values), LatentFamily):
            latents["latents"] = link.initialize_latents(latents["precisions"][0])
        return latents

    def redraw_latents(self, key: Array, state: State, predictors: ClassPredictors) -> State:
        coordinates = predictors.coordinates
        is_unused = coordinates.collapses or isinstance(coordinates.link, LatentFamily)
        return {} if is_unused else self.draw_utilities(key, state, predictors)

    @property
    def latent_names(self) -> tuple[str, ...]:
        return "precisions", "utilities"

    def compute_weights(self, parameters: Parameters, eta: Array) -> Array | None:
        if not isinstance(link := parameters.link, GammaMixture):
            return None
        return link.weight_between(*self.compute_error_bounds(parameters.cuts, eta[0]))


def condition_link(link: Family, state: State) -> tuple[Family, Array | int]:
    """The distribution of the errors times some factors, and those factors.

    A link with no closed-form distribution function is normal given the state's precisions.
    """
    if link.closed_cdf or "precisions" not in state:
        return link, 1
    return Normal(), jnp.sqrt(state["precisions"][0])


def draw_errors(key: Array, link: Family, lower: Array, upper: Array) -> tuple[Array, Array]:
    """Errors between the bounds with their precisions integrated out, and then the precisions."""
    keys = streams.split(derive_shard_key(key), 2)
    errors = link.draw_between(keys[0], lower, upper)
    return errors, link.draw_precisions(keys[1], errors)
