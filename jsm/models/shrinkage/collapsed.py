"""The update of a shrunk regression that integrates its coefficients out."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jsm.models.response import State
from jsm.models.shrinkage.block import ShrunkRegression
from jsm_kernels import WhitenedRegression, gamma, streams
from jsm_kernels.batching import batch_min
from jsm_kernels.conditionals.shrunk import Collapsed, TallDesign, WideDesign
from jsm_kernels.linalg import cholesky, dot, solve_triangular

_MIN_CHOLESKY_EIGENVALUE = 2e-3


def draw_collapsed_block(key: Array, state: State, regression: ShrunkRegression) -> State:
    """tau, sigma, the controls and then beta, each with beta integrated out until its own turn.

    sigma is integrated out for tau too (Johndrow, Orenstein and Bhattacharya 2020), unless it is
    fixed or skewed errors put it in the mean.
    """
    (block, controls, design, _), prior = regression, regression.prior
    keys, beta, locals_ = streams.split(key, 4), state["shrunk"], state["locals"]
    centre, candidate, log_u = _propose_tau(keys[0], state["hyper"], regression)
    # A coefficient so large that it would swamp the matrix is held fixed. `update_locals` moves it.
    leverages = design.norms * jnp.exp(prior.compute_log_variances(centre, locals_))
    is_held = leverages > block.max_leverage
    free = jnp.where(is_held, 0, beta)
    targets = jnp.concatenate([regression.compute_residuals(state)[None], controls.columns])

    def compute_deviations(hyper: Array) -> Array:
        return jnp.where(is_held, 0, jnp.exp(prior.compute_log_variances(hyper, locals_) / 2))

    is_reusable = prior.proportional and isinstance(design, WideDesign)
    shared = design.inner(compute_deviations(centre)) if is_reusable else None
    draw_sigma = _collapse_sigma(keys[1], state, is_held, regression)

    def collapse_at(hyper: Array) -> Collapsed:
        deviations = compute_deviations(hyper)
        growth = jnp.exp(2 * (prior.compute_log_tau(hyper) - prior.compute_log_tau(centre)))
        inner = design.inner(deviations) if shared is None else growth * shared
        if not (isinstance(design, TallDesign) and block.has_qr):
            return design.collapse(inner, deviations, free, targets)
        return lax.cond(
            batch_min(block.least_eigenvalue) > _MIN_CHOLESKY_EIGENVALUE,
            lambda: design.collapse(inner, deviations, free, targets),
            lambda: design.collapse_by_qr(deviations, free, targets),
        )

    current = collapse_at(state["hyper"])
    noise = design.noise(keys[3], current, jnp.exp(state["log_sigma"]))

    def draw_given_tau(hyper: Array, found: Collapsed) -> tuple[State, Array]:
        """Everything else given tau, and tau's own log density."""
        log_variances = prior.compute_log_variances(hyper, locals_)
        standardised = jnp.where(is_held, beta * jnp.exp(-log_variances / 2), 0)
        sigma, penalty = draw_sigma(found.products[0, 0] + jnp.sum(standardised**2))
        change = _draw_control_change(keys[2], found.products / sigma**2, state, controls)
        mix = jnp.concatenate([jnp.ones(1, beta.dtype), -change])
        scaled_noise = _depend_on(sigma * noise, found.products, change)
        drawn = design.draw(scaled_noise, found, compute_deviations(hyper), free, mix)
        changes = {
            "hyper": hyper,
            "coefficients": state["coefficients"] + change,
            "shrunk": jnp.where(is_held, beta, drawn),
            "log_sigma": jnp.log(sigma),
        }
        log_determinant = found.log_determinant + jnp.sum(jnp.where(is_held, log_variances, 0))
        return changes, prior.scalars.compute_log_prior(hyper) - log_determinant / 2 - penalty

    changes, log_density = draw_given_tau(state["hyper"], current)

    def try_candidate() -> State:
        found = collapse_at(_depend_on(candidate, changes["shrunk"]))
        new, new_log_density = draw_given_tau(candidate, found)
        accept = log_u < new_log_density - log_density
        return {name: jnp.where(accept, new[name], old) for name, old in changes.items()}

    if prior.free_tau:
        is_due = block.tau_period == 1 or batch_min(state["turn"]) == 0
        changes = lax.cond(is_due, try_candidate, lambda: changes)
    return changes | {"turn": (state["turn"] + 1) % block.tau_period}


def draw_collapsed_or_coordinatewise(
    key: Array, state: State, regression: ShrunkRegression
) -> State:
    """Between moves of tau, well-conditioned columns need no factorisation."""
    return lax.cond(
        regression.block.is_well_conditioned & (batch_min(state["turn"]) > 0),
        lambda: state | draw_coordinatewise(key, state, regression),
        lambda: state | draw_collapsed_block(key, state, regression),
    )


def draw_coordinatewise(key: Array, state: State, regression: ShrunkRegression) -> State:
    """Each coefficient given the others, then sigma given them all, then the controls."""
    keys, (block, controls, design, _) = streams.split(key, 3), regression
    assert isinstance(design, TallDesign)
    precisions, sigma = jnp.exp(-block.compute_log_variances(state)), jnp.exp(state["log_sigma"])
    residuals = regression.compute_residuals(state)
    beta = design.draw_coordinatewise(keys[0], residuals, state["shrunk"], precisions, sigma)
    residuals -= design.fitted(beta - state["shrunk"])
    targets = jnp.concatenate([residuals[None], controls.columns])
    products = dot(targets * design.weights, targets.T)
    draw_sigma = _collapse_sigma(keys[1], state, jnp.ones(len(beta)), regression)
    sigma, _ = draw_sigma(products[0, 0] + jnp.sum(beta * beta * precisions))
    change = _draw_control_change(keys[2], products / sigma**2, state, controls)
    return {
        "shrunk": beta,
        "coefficients": state["coefficients"] + change,
        "log_sigma": jnp.log(sigma),
        "turn": (state["turn"] + 1) % block.tau_period,
    }


def _collapse_sigma(
    key: Array, state: State, is_held: Array, regression: ShrunkRegression
) -> Callable[[Array], tuple[Array, Array]]:
    """From the quadratic form in y: a draw of sigma, and what the form takes off tau's density."""
    log_sigma = state["log_sigma"]
    if regression.sigma2_conditional is None:
        return lambda squares: (jnp.exp(log_sigma), squares * jnp.exp(-2 * log_sigma) / 2)
    shape, scale = regression.sigma2_conditional
    shape = shape + jnp.sum(is_held, dtype=log_sigma.dtype) / 2
    variate = gamma(key, shape)
    return lambda squares: (
        jnp.sqrt((scale + squares / 2) / variate),
        shape * jnp.log(scale + squares / 2),
    )


def _depend_on(value: Array, *earlier: Array) -> Array:
    """`value`, once the others are known.

    On a CPU with few cores, two large batches of LAPACK calls that run at once can deadlock.
    """
    return value + sum(0 * jnp.sum(each) for each in earlier)


def _propose_tau(
    key: Array, hyper: Array, regression: ShrunkRegression
) -> tuple[Array, Array, Array]:
    """A centre, a candidate that is exchangeable with `hyper` given it, and a log uniform."""
    z, u = streams.normal_and_uniform(key, (2,), (2,), hyper.dtype)
    # The data inform tau through anything from one coefficient to all of them.
    min_step = 1.2 / math.sqrt(regression.block.order)
    steps = z * min_step * (max(0.5, min_step) / min_step) ** u[0]
    centre = regression.prior.rescale_tau(hyper, steps[0])
    return centre, regression.prior.rescale_tau(centre, steps[1]), jnp.log(u[1])


def _draw_control_change(
    key: Array, products: Array, state: State, controls: WhitenedRegression
) -> Array:
    old, root = state["coefficients"], cholesky(products[1:, 1:] + controls.prior_precision)
    gradient = products[1:, 0] + controls.prior_shift - dot(controls.prior_precision, old)
    noise = streams.normal(key, old.shape, old.dtype)
    whitened = solve_triangular(root, gradient, lower=True) + noise
    return solve_triangular(root, whitened, lower=True, trans=1)
