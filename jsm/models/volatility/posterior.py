"""A volatility model bound to data, as its updates see it.

Every per-time array has one entry more than the data, so that each return has a next log variance.
The state holds `parameters`, the `path` of h - mu, and its entry just after the data, `next`. As
the model needs, it also holds `coefficients`, `precisions`, `jumps` and the returns' `roundings`.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jsm.families import Normal
from jsm.models.parts.dense import DenseBlock
from jsm.models.parts.scalars import ScalarBlock, Transform
from jsm.models.response import State
from jsm.models.series.sampler import SeriesPosterior
from jsm.models.volatility.specification import VolatilitySpecification
from jsm_kernels.linalg import dot
from jsm_kernels.series.mixtures import Mixture
from jsm_kernels.series.volatility import BLOCK, Dynamics

JUMP_PARAMETERS = ("jump_probability", "jump_sd")
_MIN_MU_UNIT, _MAX_MU_UNIT = 0.15, 3.0


class MuTransform(NamedTuple):
    """`inner`, with the first coordinate in units of about the deviation of mu given phi and sigma.

    Without it the posterior is a funnel, as mu is not identified when phi nears 1.
    """

    inner: Transform
    row_count: Array

    def _compute_unit(self, real: State, block: ScalarBlock) -> Array:
        values, sd = block.convert_to_values(real), block.priors["mu"].sd  # type: ignore[attr-defined]
        gap = 1 - values["phi"]
        precision = gap * (gap * self.row_count + 2 - gap) / values["sigma2"]
        return jnp.sqrt(_MIN_MU_UNIT**2 + 1 / (precision + jnp.minimum(sd, _MAX_MU_UNIT) ** -2))

    def to_real(self, position: Array, block: ScalarBlock) -> tuple[State, Any]:
        real, log_jacobian = self.inner.to_real(position, block)
        unit = self._compute_unit(real, block)
        mu = self.inner.to_real(position.at[0].multiply(unit), block)[0]["mu"]
        return real | {"mu": mu}, log_jacobian + jnp.log(unit)

    def from_real(self, real: State, block: ScalarBlock) -> Array:
        return self.inner.from_real(real, block).at[0].divide(self._compute_unit(real, block))


class VolatilityParameters(NamedTuple):
    """The model at one value of its parameters."""

    values: State
    errors: Any
    scale: Any  # a return over exp(h / 2), times this, is a draw of `errors`
    dynamics: Dynamics

    def standardise(self, residuals: Array, path: Array) -> Array:
        return residuals * self.scale * jnp.exp(-(self.values["mu"] + path) / 2)


class VolatilityPosterior(SeriesPosterior):
    model: VolatilitySpecification
    first_residuals: Array  # at coefficients of zero
    mean: DenseBlock | None
    regressors: Array  # of the log variance, (column, time)
    linearization_point: Array  # rough log variances, which depend on the data and the tuning alone
    mixture: Mixture = eqx.field(static=True)
    block_length: int = eqx.field(static=True, default=BLOCK)

    @property
    def dtype(self) -> Any:
        return self.first_residuals.dtype

    @property
    def has_precisions(self) -> bool:
        return not isinstance(self.model.errors, Normal)

    @property
    def main_block(self) -> slice:
        return self.scalars.find_slice(set(self.scalars.names) - set(JUMP_PARAMETERS))

    def build_parameters(self, position: Array) -> VolatilityParameters:
        values = self.scalars.constrain(position)
        errors, drifts = self.model.errors.at(values), jnp.zeros_like(self.first_residuals)
        if count := len(self.regressors):
            drifts = dot(jnp.stack([values[f"gamma[{j}]"] for j in range(count)]), self.regressors)
        rho = jnp.where(self.observed, values["rho"], 0) if self.model.leverage else None
        dynamics = Dynamics(values["phi"], jnp.sqrt(values["sigma2"]), drifts, rho)
        scale = (
            jnp.asarray(self.model.compute_error_sd(values), self.dtype)
            if self.has_precisions
            else 1.0
        )
        return VolatilityParameters(values, errors, scale, dynamics)

    def compute_residuals(self, state: State, without: str = "") -> Array:
        """The returns less their means and jumps, leaving out one entry of the state."""
        residuals = self.first_residuals
        if self.mean is not None and without != "coefficients":
            fitted = self.mean.compute_fitted(state["coefficients"]) * self.mean.whitening.unit
            residuals -= jnp.pad(fitted, (0, 1))
        for name, sign in (("roundings", 1), ("jumps", -1)):
            residuals += sign * state[name] if name in state and name != without else 0
        return residuals

    def with_path(self, path: Array) -> State:
        return {"path": path, "next": path[self.span, None]}
