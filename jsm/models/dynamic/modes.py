"""An approximation of one mode of a dynamic model's posterior, and how it is fitted.

The states are integrated out. The parameters get a Laplace approximation, and given them each
precision gets a gamma distribution.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jsm.common.arrays import select_tree
from jsm.models.dynamic import updates
from jsm.models.dynamic.posterior import (
    ERRORS,
    INNOVATIONS,
    DynamicPosterior,
)
from jsm.models.response import State
from jsm_kernels.linalg import dot, eigh
from jsm_kernels.series.cavities import Cavity, GammaFactor, compute_posterior_variances
from jsm_kernels.series.states import Smoother
from jsm_kernels.special.elementary import log

_CONSTRAINED_STEPS, _SIGN_STEPS, _NEWTON_STEPS = 14, 30, 4
_FIRST_STEP_SIZE, _RELEASE_STEP_SIZE, _MAX_STEP_SIZE = 0.5, 0.2, 8.0
_STEP_GROWTH, _STEP_DECAY = 1.3, 0.5
_MAX_DEVIATION, _MAX_NEWTON_STEP = 1.2, 0.7  # in the parameters' coordinates


class Approximation(NamedTuple):
    """The precisions' distribution near one position. Its dicts are keyed by role."""

    cavities: dict[str, Cavity]
    factors: dict[str, GammaFactor]
    # The states' mean. The likelihood is evaluated about it, so that all its terms are small.
    states: Array
    innovations: Array

    def refine_factors(self, posterior: DynamicPosterior, position: Array) -> "Approximation":
        factors = {
            role: factor.refine(self.cavities[role], *get_t_parameters(posterior, role, position))
            for role, factor in self.factors.items()
        }
        return self._replace(factors=factors)

    def make_state(self, position: Array, precisions: dict[str, Array]) -> State:
        state = {"parameters": position, "states": self.states, "innovations": self.innovations}
        return state | {f"{role}precisions": each for role, each in precisions.items()}


class Mode(NamedTuple):
    log_mass: Array
    position: Array
    axes: Array  # orthonormal columns
    deviations: Array  # along the axes
    precisions: dict[str, Array]  # their means, by role
    approximation: Approximation

    def whiten_position(self, position: Array) -> Array:
        return dot(position - self.position, self.axes) / self.deviations

    def unwhiten_position(self, white: Array) -> Array:
        return self.position + dot(self.axes, self.deviations * white)


def get_t_parameters(
    posterior: DynamicPosterior, role: str, position: Array
) -> tuple[Array, Array]:
    """Return nu and the squared sigmas, with 1 in place of a sigma of zero."""
    noise = posterior.build_distribution(role, position)
    nu = jnp.asarray(getattr(noise.family, "nu", np.inf), position.dtype)
    return nu, jnp.where(noise.sigmas == 0, 1, noise.sigmas**2)


def compute_log_density(posterior: DynamicPosterior, state: State) -> tuple[Array, Smoother]:
    """Return the log likelihood given the precisions plus the parameters' log prior."""
    smoother = updates.smooth_states(
        state, posterior, posterior.compute_disturbances(ERRORS, state)
    )
    log_precisions = jnp.sum(jnp.where(posterior.observed, log(state["precisions"]), 0))
    log_prior = posterior.scalars.compute_log_prior(state["parameters"])
    return smoother.log_likelihood + log_precisions / 2 + log_prior, smoother


def _update_cavities(
    posterior: DynamicPosterior, position: Array, approximation: Approximation
) -> tuple[Array, Approximation]:
    """Run the smoother at the matched precisions. Also return `compute_log_density` there."""
    precisions = {
        role: factor.compute_matched_precision(
            approximation.cavities[role], *get_t_parameters(posterior, role, position)
        )
        for role, factor in approximation.factors.items()
    }
    state = approximation.make_state(position, precisions)
    log_density, smoother = compute_log_density(posterior, state)
    zeros = jnp.zeros(len(posterior.first_mean) + smoother.rules.offsets.size, position.dtype)
    state |= updates.compute_new_states(state, posterior, smoother, zeros)
    system = posterior.components.system(position.dtype)
    variances, cavities = compute_posterior_variances(system, smoother, posterior.loadings), {}
    for role, variance in zip((ERRORS, INNOVATIONS), variances, strict=True):
        mask, means = (
            posterior.build_distribution(role, position).mask,
            posterior.compute_disturbances(role, state),
        )
        prior = get_t_parameters(posterior, role, position)[1] / precisions.get(role, 1)
        cavities[role] = Cavity(
            jnp.broadcast_to(prior, mask.shape),
            jnp.where(mask, jnp.clip(variance / prior, 0, 1), 1),
            jnp.where(mask, means**2 / prior, 0),
        )
    factors = approximation.factors
    return log_density, Approximation(cavities, factors, state["states"], state["innovations"])


def _compute_local_terms(
    position: Array, posterior: DynamicPosterior, approximation: Approximation
) -> tuple[Array, Array]:
    """Return the change in `compute_log_density` from moving to `position` and integrating out the
    precisions, by the cavities: first with the log prior, to differentiate, and then without."""
    change = jnp.zeros((), position.dtype)
    for role, cavity in approximation.cavities.items():
        nu, sigma2 = get_t_parameters(posterior, role, position)
        if role in approximation.factors:
            terms = approximation.factors[role].compute_log_normalizer(cavity, nu, sigma2)
        else:
            terms = cavity.compute_log_likelihood(sigma2)
        change += jnp.sum(jnp.where(posterior.build_distribution(role, position).mask, terms, 0))
    return change + posterior.scalars.compute_log_prior(position), change


class _Ascent(NamedTuple):
    position: Array
    step_sizes: Array
    signs: Array
    approximation: Approximation


def _make_initial_ascent(
    posterior: DynamicPosterior, position: Array, squares: dict[str, Array]
) -> _Ascent:
    cavities = {role: Cavity(jnp.ones_like(x), 0 * x, 0 * x) for role, x in squares.items()}
    factors = {}
    for role in posterior.heavy_roles:
        leverages = (squares[role] > 0).astype(position.dtype)
        factors[role] = GammaFactor(leverages, squares[role], leverages / 2)
    states, innovations = jnp.zeros_like(posterior.loadings), 0 * squares[INNOVATIONS]
    approximation = Approximation(cavities, factors, states, innovations)
    return _Ascent(position, 0 * position + _FIRST_STEP_SIZE, 0 * position, approximation)


def _evaluate_position(
    posterior: DynamicPosterior, position: Array, approximation: Approximation, constrained: Array
) -> tuple[Array, Array, Approximation]:
    """Return the approximate log posterior and its gradient, after one update of the precisions'
    distributions. If `constrained`, those keep their factors."""

    def refine(approximation: Approximation) -> Approximation:
        refined = approximation.refine_factors(posterior, position).factors
        return approximation._replace(
            factors=select_tree(constrained, approximation.factors, refined)
        )

    log_density, approximation = _update_cavities(posterior, position, refine(approximation))
    approximation = refine(approximation)
    gradient, change = jax.grad(_compute_local_terms, has_aux=True)(
        position, posterior, approximation
    )
    return log_density + change, gradient, approximation


def _take_sign_step(ascent: _Ascent, gradient: Array, index: Array) -> _Ascent:
    """Follow the gradient's signs (Rprop; Riedmiller and Braun 1993), which needs no scaling."""
    overshot = gradient * ascent.signs < 0
    factors = jnp.where(overshot, _STEP_DECAY, jnp.where(ascent.signs == 0, 1, _STEP_GROWTH))
    min_size = jnp.where(index == _CONSTRAINED_STEPS, _RELEASE_STEP_SIZE, 0)
    sizes = jnp.clip(ascent.step_sizes * factors, min_size, _MAX_STEP_SIZE)
    signs = jnp.where(overshot | (index >= _SIGN_STEPS), 0, jnp.sign(gradient))
    return _Ascent(ascent.position + sizes * signs, sizes, signs, ascent.approximation)


def _take_newton_step(
    posterior: DynamicPosterior, ascent: _Ascent, value: Array, gradients: Array, spacing: Array
) -> tuple[Array, Mode]:
    """Return the next position, and the Laplace approximation at the present one.

    `gradients` are those at the position, and then at `spacing` above and below it.
    """
    above, below = jnp.split(gradients[1:], 2)
    curvature = (below - above) / (2 * spacing)
    eigenvalues, axes = eigh(jnp.nan_to_num(curvature + curvature.T) / 2)
    deviations = jnp.maximum(eigenvalues, _MAX_DEVIATION**-2) ** -0.5
    white_gradient = deviations * dot(gradients[0], axes)
    limits = _MAX_NEWTON_STEP / deviations
    step = white_gradient.clip(-limits, limits)
    log_mass = value + jnp.sum(jnp.log(deviations))
    precisions = {
        role: factor.compute_posterior(*get_t_parameters(posterior, role, ascent.position))[1]
        for role, factor in ascent.approximation.factors.items()
    }
    log_mass = jnp.where(jnp.isfinite(log_mass), log_mass, -jnp.inf)
    mode = Mode(log_mass, ascent.position, axes, deviations, precisions, ascent.approximation)
    return mode.unwhiten_position(step), mode


def fit_mode(posterior: DynamicPosterior, start: Array, squares: dict[str, Array]) -> Mode:
    """Ascend from the position `start`, and the disturbances' `squares` by role.

    Sign steps come first, some with the precisions constrained to the start. Newton steps follow,
    with central differences of the gradient. All share one loop, so the smoother compiles once.
    """
    size, dtype = posterior.scalars.size, posterior.y.dtype
    spacing = 2 / jnp.sqrt(jnp.sum(posterior.observed, dtype=dtype))
    center = _SIGN_STEPS + 1  # The step before it lets the precisions adapt to the position.
    offsets = np.vstack([np.zeros((center + 1, size)), np.eye(size), -np.eye(size)]).astype(dtype)

    def run_step(index: Array, carry: tuple[_Ascent, Array, Array]) -> tuple[_Ascent, Array, Array]:
        ascent, values, gradients = carry
        position = ascent.position + spacing * jnp.asarray(offsets)[index]
        value, gradient, approximation = _evaluate_position(
            posterior, position, ascent.approximation, index < _CONSTRAINED_STEPS
        )
        moved = _take_sign_step(ascent._replace(approximation=approximation), gradient, index)
        ascent = select_tree(index <= center, moved, ascent)
        return ascent, values.at[index].set(value), gradients.at[index].set(gradient)

    def run_round(ascent: _Ascent, first_index: Array) -> tuple[_Ascent, tuple[Array, Mode]]:
        carry = ascent, jnp.zeros(len(offsets), dtype), jnp.zeros_like(offsets)
        ascent, values, gradients = lax.fori_loop(first_index, len(offsets), run_step, carry)
        value = jnp.nan_to_num(values[center], nan=-np.inf, neginf=-np.inf)
        position, mode = _take_newton_step(posterior, ascent, value, gradients[center:], spacing)
        return ascent._replace(position=position), (value, mode)

    first_indices = jnp.array([0] + [_SIGN_STEPS] * (_NEWTON_STEPS - 1), np.int32)
    values, modes = lax.scan(
        run_round, _make_initial_ascent(posterior, start, squares), first_indices
    )[1]
    return jax.tree.map(lambda each: each[jnp.argmax(values)], modes)
