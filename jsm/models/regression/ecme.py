"""One ascent step on a regression's likelihood or posterior density, for `jsm.em`."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jsm.families.laplace import PiecewiseLinear
from jsm.models.base import State
from jsm.models.regression.posterior import RegressionPosterior
from jsm.models.regression.sampler import RegressionSampler
from jsm_kernels.conditionals.coefficients import WhitenedRegression, compute_whitened_mean
from jsm_kernels.linalg import dot
from jsm_kernels.quantile_fit import fit_piecewise_linear

_NEWTON_FRACTIONS = (1.0, 0.4, 0.1, 0.01, 0.001)
_OVERRELAXATIONS = (3.0, 10.0, 40.0)
_LONGEST_SCALE_STEP = 1.0
_AT_A_BOUND = 9.0


@dataclasses.dataclass(frozen=True)
class EcmeOptimizer:
    """A sampler's density as an objective, in the sampler's coordinates."""

    sampler: RegressionSampler
    includes_prior: bool

    @property
    def target(self) -> RegressionPosterior:
        return self.sampler.posterior

    @property
    def regression(self) -> WhitenedRegression:
        return self.target.predictor.dense.regression

    @property
    def piecewise_linear(self) -> bool:
        return isinstance(self.sampler.model.errors, PiecewiseLinear)

    @property
    def needs_one_step(self) -> bool:
        """A quantile fit does not depend on sigma, unless there is a prior."""
        return self.piecewise_linear and not self.includes_prior

    @property
    def has_standard_errors(self) -> bool:
        return not self.piecewise_linear

    def get_start(self, chain: Array, robust: Array) -> State:
        return self.sampler.starts.get_central_state(self.target.scales, chain, robust)

    def _compute_scale_terms(self, scale: Array, residuals: Array) -> Array:
        scales, value = (
            self.target.scales,
            self.target.likelihood.compute_log_likelihood({"scale": scale}, residuals),
        )
        if not self.includes_prior:
            return value
        # The mode is that of sigma^2 and the family's own parameters, so undo the Jacobians.
        (real, jacobian), priors = scales.restore_shapes(scale), scales.errors.priors
        jacobian += sum(jnp.log(jax.grad(priors[name].from_real)(real[name])) for name in real)
        jacobian += 2 * scales.constrain(scale)[0] * scales.free_sigma
        return value + scales.scalars.compute_log_prior(scale) - jacobian

    def compute_objective(self, state: State) -> Array:
        prior = self.regression.log_prior(state["coefficients"])
        return prior + self._compute_scale_terms(
            state["scale"], self.target.compute_residuals(state)
        )

    def compute_weights(self, state: State) -> Array:
        """The E-step. A residual of zero counts as a tiny one, to keep its weight finite."""
        errors, x = self.target.standardise(state)
        least = math.sqrt(jnp.finfo(x.dtype).eps)
        return self.target.likelihood.where_observed(
            errors.weight(jnp.where(jnp.abs(x) < least, least, x)), 0
        )

    def step(self, state: State) -> tuple[State, Array]:
        """An ECME step (Liu and Rubin 1994), and the objective after it, which is never lower.

        The coefficients get their M-step. Then the best of several candidates is kept: Newton
        steps on the objective itself, longer M-steps, and closed forms for sigma.
        """
        target, weights = self.target, self.compute_weights(state)
        moved = state | {"coefficients": self._maximise_coefficients(state, weights)}
        old, new = target.flatten_state(state), target.flatten_state(moved)
        rescaled = [new.at[0].add(jnp.log(f)) for f in self._compute_sigma_factors(moved, weights)]
        if self.needs_one_step:
            moved = target.unflatten_position([new, *rescaled][-1])
            return moved, self.compute_objective(moved)
        gradient, information = self.compute_derivatives(moved)
        size = target.scales.size
        # At a cusp of the density the coefficients have no useful curvature, but the scale has.
        blocks = [size] * (size > 0) + [len(new)] * (not self.piecewise_linear)
        candidates = [new, old, *rescaled, *(old + f * (new - old) for f in _OVERRELAXATIONS)]
        for k in blocks:
            steps = compute_newton_steps(gradient[:k], information[:k, :k], size)
            candidates += [new.at[:k].add(step) for step in steps]
        position, value = select_best_candidate(
            lambda each: self.compute_objective(target.unflatten_position(each)), candidates
        )
        return target.unflatten_position(position), value

    def _compute_sigma_factors(self, state: State, weights: Array) -> list[Array]:
        if not self.target.scales.free_sigma:
            return []
        (errors, x), count = self.target.standardise(state), self.target.likelihood.count
        if isinstance(errors, PiecewiseLinear):
            left, right = errors.slopes()
            loss = jnp.sum(jnp.maximum(-left * x, right * x)) / count
            return [jnp.maximum(loss, jnp.finfo(x.dtype).eps)]
        # The M-step, and its parameter-expanded form (Liu, Rubin and Wu 1998).
        return [jnp.sqrt(jnp.sum(weights * x * x) / each) for each in (count, jnp.sum(weights))]

    def _maximise_coefficients(self, state: State, weights: Array) -> Array:
        regression, (log_sigma, errors) = (
            self.regression,
            self.target.scales.constrain(state["scale"]),
        )
        sigma = jnp.exp(log_sigma)
        if self.piecewise_linear:
            left, right = (slope / sigma for slope in errors.slopes())
            return fit_piecewise_linear(regression, state["coefficients"], left, right)
        shift = (
            0
            if errors.drift is None
            else -sigma * errors.drift * jnp.sum(regression.columns, axis=1)
        )
        return compute_whitened_mean(regression, weights, sigma * sigma, shift)

    def compute_derivatives(self, state: State) -> tuple[Array, Array]:
        """The objective's gradient and minus its Hessian. Each row's terms involve one residual."""
        regression, scale = self.regression, state["scale"]
        columns, residuals = regression.columns, self.target.compute_residuals(state)
        (by_scale, by_row), change = jax.linearize(
            jax.grad(self._compute_scale_terms, (0, 1)), scale, residuals
        )
        # One pass for each coordinate of the scale, and one for all the residuals at once.
        basis = jnp.eye(len(scale) + 1, dtype=scale.dtype)
        scale_rows, row_rows = jax.vmap(lambda e: change(e[:-1], e[-1] + 0 * residuals))(basis)
        cross = dot(row_rows[:-1], columns.T)
        inner = regression.prior_precision - dot(columns * row_rows[-1], columns.T)
        gradient = jax.grad(regression.log_prior)(state["coefficients"]) - dot(columns, by_row)
        return jnp.concatenate([by_scale, gradient]), jnp.block(
            [[-scale_rows[:-1], cross], [cross.T, inner]]
        )

    def compute_standard_errors(self, state: State) -> State:
        """From the observed information, by the delta method. NaN where that is not a maximum's."""
        target = self.target
        root = jnp.linalg.cholesky(self.compute_derivatives(state)[1])
        directions = jax.scipy.linalg.solve_triangular(
            root, jnp.eye(len(root), dtype=root.dtype), lower=True
        )
        _, change = jax.linearize(
            lambda position: target.convert_to_draw(target.unflatten_position(position)),
            target.flatten_state(state),
        )
        errors = jax.tree.map(lambda x: jnp.linalg.norm(x, axis=0), jax.vmap(change)(directions))
        for name, coordinate in target.scales.restore_shapes(state["scale"])[0].items():
            least, most = target.scales.errors.priors[name].support
            bound = jnp.where(coordinate < 0, least, most)
            at_a_bound = jnp.isfinite(bound) & (jnp.abs(coordinate) > _AT_A_BOUND)
            errors[name] = jnp.where(at_a_bound, jnp.nan, errors[name])
        curved = target.scales.constrain(state["scale"])[1].has_curvature()
        return jax.tree.map(lambda error: jnp.where(curved, error, jnp.nan), errors)


def select_best_candidate(
    objective: Callable[[Array], Array], candidates: list[Array]
) -> tuple[Array, Array]:
    """The highest candidate and its value; the first of any that tie."""
    positions = jnp.stack(candidates)
    values = jax.vmap(objective)(positions)
    best = jnp.argmax(jnp.where(jnp.isfinite(values), values, -jnp.inf))
    return positions[best], values[best]


def compute_newton_steps(slope: Array, information: Array, scales: int) -> list[Array]:
    """Fractions of Newton's step, bounded in the first `scales` coordinates."""
    # With a unit diagonal and absolute curvatures, the step is always an ascent direction.
    lengths = jnp.sqrt(jnp.abs(jnp.diag(information)) + jnp.finfo(slope.dtype).eps)
    curvatures, axes = jnp.linalg.eigh(information / lengths / lengths[:, None])
    step = dot(axes, dot(slope / lengths, axes) / jnp.maximum(jnp.abs(curvatures), 1e-8)) / lengths
    step /= jnp.max(jnp.abs(step[:scales]) / _LONGEST_SCALE_STEP, initial=1)
    return [fraction * step for fraction in _NEWTON_FRACTIONS]
