"""Draws from explicit priors, in NumPy, each with a first axis of `count`."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jsm.common.errors import InputError
from jsm.distributions.base import Prior, ScalarPrior, get_draw_name
from jsm.distributions.coefficients import CentredNormal, broadcast_per_column
from jsm.priors.shrinkage import Shrinkage
from jsm_kernels import streams

Draws = dict[str, np.ndarray]


class PriorDraws:
    def __init__(self, seed: int, count: int) -> None:
        self.random, self.count = np.random.default_rng(seed), count

    def scalars(self, priors: Mapping[str, Any]) -> Draws:
        """Of those that are not fixed or absent. A prior on a name's square gives the name."""
        draws = {}
        for name, prior in priors.items():
            if isinstance(prior, Prior):
                values = _proper(prior, name).sample(self.random, self.count)
                root = get_draw_name(name)
                draws[root] = values if root == name else np.sqrt(values)
        return draws

    def vector(self, prior: Any, name: str, size: int) -> np.ndarray:
        mean, root = _proper(prior, name).mean_and_root(size, np, float)
        return mean + np.linalg.solve(root, self.random.normal(size=(size, self.count))).T

    def coefficients(self, beta: Any, intercept: Any, spreads: np.ndarray, sigma: Any) -> Draws:
        """`spreads` are the columns' deviations, which a shrinkage prior may standardise."""
        draws, size = {}, len(spreads)
        if isinstance(beta, Shrinkage):
            draws = self._shrunk(beta, spreads if beta.standardize else np.ones(size), sigma)
        elif size:
            draws["beta"] = self.vector(beta, "beta", size)
        if intercept is not None:
            level = self.vector(intercept, "intercept", 1)[:, 0]
            draws = {"intercept": level - compute_fitted_at_centre(intercept, draws)} | draws
        return draws

    def _shrunk(self, prior: Shrinkage, spreads: np.ndarray, sigma: Any) -> Draws:
        values = {
            name: each.sample(self.random, self.count)
            if isinstance(each, ScalarPrior)
            else np.full(self.count, each)
            for name, each in prior.get_hyperparameters().items()
        }
        tau, shape = next(iter(values.values()))[:, None] ** prior.power, (self.count, len(spreads))
        if prior.get_family() is None:
            precisions = (tau * self.random.standard_cauchy(shape)) ** -2
            precisions += values["slab"][:, None] ** -2 if "slab" in values else 0
            beta = self.random.normal(size=shape) / np.sqrt(precisions)
        else:
            keys = streams.split(jax.random.key(self.random.integers(2**31)), self.count)
            one = jax.vmap(lambda key, own: prior.get_family(own).sample(key, len(spreads)))  # type: ignore[union-attr]
            beta = tau * np.asarray(jax.jit(one)(keys, values))
        beta *= np.reshape(sigma, (-1, 1)) / spreads
        if prior.exclude:
            beta[:, list(prior.exclude)] = self.vector(
                prior.controls, "controls", len(prior.exclude)
            )
        free = [
            name for name, each in prior.get_hyperparameters().items() if isinstance(each, Prior)
        ]
        roots = {name: 0.5 if name.endswith("_squared") else 1 for name in free}
        return {"beta": beta} | {n.removesuffix("_squared"): values[n] ** roots[n] for n in free}


def compute_fitted_at_centre(prior: Any, draws: Draws) -> Any:
    """The part of the linear predictor that a `CentredNormal` covers, besides its parameter."""
    if not isinstance(prior, CentredNormal) or "beta" not in draws:
        return np.zeros(1)
    return draws["beta"] @ broadcast_per_column(prior, "at", draws["beta"].shape[1], np)


def _proper(prior: Any, name: str) -> Any:
    if not prior.proper:
        raise InputError(f"{prior} on {name} is improper, so nothing can be drawn from it")
    return prior
