"""The stochastic volatility model."""

from typing import Any, final

import numpy as np
from jax import Array

from jsm import priors
from jsm.data.dataset import Data
from jsm.families import Normal
from jsm.models.base import Density, Sampler, State
from jsm.models.regression.model import Regression
from jsm.models.response import QUADRATURE_COST
from jsm.models.series.base import Future, count_unpadded_rows
from jsm.models.volatility import binding, forecast, response, returns
from jsm.models.volatility.density import VolatilityDensity
from jsm.models.volatility.sampler import VolatilitySampler
from jsm.models.volatility.specification import VolatilitySpecification
from jsm.models.volatility.zeros import find_zeros
from jsm.priors.draws import PriorDraws
from jsm_kernels import streams


@final
class Volatility(VolatilitySpecification):
    """y[t] = offset + intercept + X beta + jump + exp(h[t] / 2) e[t], with e from `errors`, and
    h[t] = mu + Z gamma + phi (h[t - 1] - mu) + sigma eta[t], from a stationary start.

    Z is the data's `variance_X`, centred. A parameter is a prior, or a number that fixes it.

    Args:
        errors: A symmetric family. `StudentT()` takes the prior nu - 2 ~ Exponential(0.1) here.
        leverage: Whether the normal part of e[t] has correlation `rho` with eta[t + 1].
        jumps: Whether each time has a N(0, `jump_sd`^2) jump with probability `jump_probability`.
        unit_variance: Whether e is rescaled to variance 1, so that exp(h) is a variance.
        mu, gamma: `Normal` priors, or numbers.
        beta, intercept: As in `Regression`, but without shrinkage.
        resolution: The tick to which returns were rounded. Each is then known only to within half
            a tick. By default it is found from the data. If it is 0, zeros count as missing.
        components: 10 or 7, the size of the mixture that proposes the path.
        correct: False accepts every such proposal, which makes the posterior approximate.
    """

    def check(self, data: Data, dtype: Any) -> None:
        super().check(data, dtype)
        returns.check(data.cast(), count_unpadded_rows(data.cast()))

    def check_existence(self, data: Data) -> None:
        rows = binding.resolve_zeros(self, data.cast())[1]
        Regression(Normal(), self.beta, self.intercept).check_existence(rows)

    def bind(self, data: Data, searching: bool = True, evaluate: Any = None) -> VolatilitySampler:
        return binding.bind(self, data)

    def build_density(self, sampler: Sampler, data: Data) -> Density:
        assert isinstance(sampler, VolatilitySampler)
        return VolatilityDensity(sampler, data)

    def mark_counted_rows(self, data: Data) -> np.ndarray:
        return find_zeros(data).mask_excluded(self.resolution).observed

    def compute_expectation(self, draw: State, data: Data) -> Array:
        return self.compute_linear_predictor(draw, data)

    def log_likelihood(self, draw: State, data: Data) -> Array:
        return response.log_likelihood(self, draw, data)

    def replicate(self, key: Array, draw: State, data: Data) -> Array:
        return response.replicate(key, self, draw, data)

    def estimate_row_cost(self, data: Data) -> int:
        return QUADRATURE_COST if self.leverage or self.jumps else 1

    def draw_priors(self, source: PriorDraws, data: Data) -> dict[str, np.ndarray]:
        draws = source.coefficients(self.beta, self.intercept, np.ones(data.X.shape[1]), 1)
        draws |= source.scalars(
            {name: getattr(self, name) for name in self.get_limits()} | self.errors.priors
        )
        if isinstance(self.gamma, priors.Normal):
            draws["gamma"] = source.vector(self.gamma, "gamma", len(data.variance_names))
        return draws

    def generate(self, key: Array, draw: State, data: Data) -> State:
        keys, value = streams.split(key, 2), self.values(draw)
        spread = value["sigma"] / (1 - value["phi"] ** 2) ** 0.5
        first = {"h_next": value["mu"] + spread * streams.normal(keys[0], (), data.y.dtype)}
        made = self.simulate(keys[1], draw | first, self.horizon(data, data), data.y, False).values
        return made | {"y": response.round_to_tick(made["y"], self.resolution)}

    def horizon(self, fitted: Data, new: Data) -> forecast.Horizon:
        centres = returns.centre_regressors(fitted, count_unpadded_rows(fitted))[1]
        Z = np.zeros((len(new.y), 0)) if new.variance_X is None else new.variance_X - centres
        return forecast.Horizon(
            new.X, Z, np.zeros(len(new.y)) if new.offset is None else new.offset
        )

    def simulate(self, key: Array, draw: State, horizon: Any, y: Array, cumulative: bool) -> Future:
        return forecast.simulate(key, self, draw, horizon, y, cumulative)
