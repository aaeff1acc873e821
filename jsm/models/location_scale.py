"""The distribution of a response that is a location plus sigma times an error."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jsm.data.dataset import Data
from jsm.families import Family
from jsm.families.stable import LatentFamily
from jsm.models.base import Model, State
from jsm.models.response import QUADRATURE_COST
from jsm_kernels.special.elementary import one_minus_exp


class LocationScale(Model):
    errors: eqx.AbstractVar[Family]
    sigma2: eqx.AbstractVar[Any]

    def location(self, draw: State, data: Data) -> Array:
        return self.compute_linear_predictor(draw, data)

    def sigma(self, draw: State) -> Array:
        return draw["sigma"] if "sigma" in draw else jnp.sqrt(self.sigma2)

    def scales(self, draw: State, data: Data) -> Array:
        weights = jnp.ones_like(data.y) if data.weights is None else data.weights
        return self.sigma(draw) / jnp.sqrt(weights)

    def compute_expectation(self, draw: State, data: Data) -> Array:
        centre = self.errors.at(draw).prediction()
        return self.location(draw, data) + self.scales(draw, data) * centre

    def log_likelihood(self, draw: State, data: Data) -> Array:
        errors, scales = self.errors.at(draw), self.scales(draw, data)
        x = (data.y - self.location(draw, data)) / scales
        densities = errors.log_density(x) - jnp.log(scales)
        if data.censoring is None:
            return densities
        least, most = (x + (each + data.half_widths) / scales for each in data.excess_bounds)
        below, within = errors.log_cdf(jnp.stack([least, most]))
        masses = within + jnp.log(one_minus_exp(below - within))
        return jnp.where(data.censoring == 0, densities, masses)

    def estimate_row_cost(self, data: Data) -> int:
        by_quadrature = data.censoring is not None and not self.errors.closed_cdf
        return QUADRATURE_COST if by_quadrature or isinstance(self.errors, LatentFamily) else 1

    def replicate(self, key: Array, draw: State, data: Data) -> Array:
        errors = self.errors.at(draw).sample(key, len(data.y))
        return self.location(draw, data) + self.scales(draw, data) * errors
