"""One ascent step on the lasso's posterior density, for `jsm.em`."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsm.common.arrays import select_tree
from jsm.models.base import State
from jsm.models.regression.ecme import EcmeOptimizer, compute_newton_steps, select_best_candidate
from jsm.models.regression.sampler import RegressionSampler
from jsm.models.shrinkage.block import ShrunkBlock
from jsm_kernels.conditionals.coordinates import scan_coordinates
from jsm_kernels.linalg import dot

_MAX_PASSES = 2000


class LassoOptimizer(EcmeOptimizer):
    """Reweighting each coefficient would never make one zero, so they get coordinate descent."""

    @property
    def block(self) -> ShrunkBlock:
        assert self.target.predictor.shrunk is not None
        return self.target.predictor.shrunk

    @property
    def has_standard_errors(self) -> bool:
        return False

    @property
    def _penalty(self) -> Array:
        return jnp.exp(-self.block.prior.compute_log_tau(jnp.zeros(0)))

    def get_start(self, chain: Array, robust: Array) -> State:
        zeros = jnp.zeros_like(self.block.standardisation.spreads)
        state = super().get_start(chain, robust) | {"shrunk": zeros, "hyper": zeros[:0]}
        if (unshrunk := self.sampler.unshrunk) is None:
            return state
        assert isinstance(unshrunk, RegressionSampler)
        posterior = unshrunk.posterior
        draw = posterior.convert_to_draw(unshrunk.starts.get_central_state(posterior.scales, chain))
        draw = self.sampler.expand_unshrunk_draw(draw, self.target.convert_to_draw(state))
        found = self.sampler.convert_draw_to_state(jax.random.key(0), draw)
        return select_tree(unshrunk.has_searched_starts, {n: found[n] for n in state}, state)

    def compute_objective(self, state: State) -> Array:
        log_sigma, beta = self.target.scales.constrain(state["scale"])[0], state["shrunk"]
        penalty = self._penalty * jnp.exp(-log_sigma) * jnp.sum(jnp.abs(beta))
        return super().compute_objective(state) - penalty - len(beta) * log_sigma

    def step(self, state: State) -> tuple[State, Array]:
        state = state | self._run_coordinate_descent(
            state | {"precisions": self.compute_weights(state)}
        )
        if not len(scale := state["scale"]):
            return state, self.compute_objective(state)

        def objective(scale: Array) -> Array:
            return self.compute_objective(state | {"scale": scale})

        steps = compute_newton_steps(
            jax.grad(objective)(scale), -jax.hessian(objective)(scale), len(scale)
        )
        scale, value = select_best_candidate(objective, [scale, *(scale + step for step in steps)])
        return state | {"scale": scale}, value

    def _run_coordinate_descent(self, state: State) -> State:
        """Given the rows' precisions (Friedman, Hastie, Höfling and Tibshirani 2007)."""
        weights, controls = state["precisions"], self.regression
        regression = self.target.predictor.condition_on(
            self.target.likelihood.build_working_response(state)
        )
        design, sigma = regression.design, jnp.exp(self.target.scales.constrain(state["scale"])[0])
        table = jnp.where(design.norms > 0, 1 / design.norms, 0)[None]
        weighted = controls.columns * weights / sigma**2
        covariance = jnp.linalg.inv(dot(weighted, controls.columns.T) + controls.prior_precision)

        def soft_threshold(gradient: Array, row: Array) -> Array:
            threshold = self._penalty * sigma
            return (gradient - jnp.clip(gradient, -threshold, threshold)) * row[0]

        def run_pass(carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
            old, passes, _ = carry
            residuals = regression.compute_residuals(old)
            gradient = controls.prior_shift - dot(controls.prior_precision, old["coefficients"])
            change = dot(covariance, gradient + dot(weighted, residuals))
            residuals -= dot(change, controls.columns)
            gradients = scan_coordinates(soft_threshold, design, residuals, old["shrunk"], table)
            beta = soft_threshold(gradients, table)
            moved = jnp.max(design.norms * (beta - old["shrunk"]) ** 2)
            rounding = (8 * jnp.finfo(beta.dtype).eps) ** 2 * jnp.max(design.norms * beta**2)
            new = {"coefficients": old["coefficients"] + change, "shrunk": beta}
            return new, passes + 1, moved > rounding + 1e-18 * sigma**2

        first = {name: state[name] for name in ("coefficients", "shrunk")}
        carry = first, jnp.int32(0), jnp.array(True)
        return lax.while_loop(lambda c: c[2] & (c[1] < _MAX_PASSES), run_pass, carry)[0]
