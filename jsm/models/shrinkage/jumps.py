"""Jumps between supports: the local scales of a block of columns are redrawn together.

Throughout, a block's scales are held as s_j = log(tau l_j), in units of sigma.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsm.models.response import State
from jsm.models.shrinkage.block import ShrunkRegression
from jsm.models.shrinkage.scales import PriorScales
from jsm_kernels import streams
from jsm_kernels.batching import batch_min
from jsm_kernels.conditionals.blocks import CollapsedBlock, collapse_block, fit_submodels
from jsm_kernels.linalg import cholesky, dot, qr_root, solve_triangular

_CANDIDATE_COUNT = 3
_MAX_JUMPS_PER_SWEEP = 3
_MAX_SIGNAL_LOG_ODDS = 4.5  # which keeps the prior in the proposal, as a defensive component
_ENTRIES = ("log_sigma", "hyper", "locals", "shrunk", "coefficients")


def jump_in_blocks(key: Array, state: State, regression: ShrunkRegression) -> State:
    """`jump_in_block`, for a few consecutive blocks from a random one on."""
    assert regression.block.jump_blocks is not None
    (subsets, count), keys = (
        regression.block.jump_blocks,
        streams.split(key, _MAX_JUMPS_PER_SWEEP + 1),
    )
    first = (streams.uniform(keys[-1], (), state["shrunk"].dtype) * count).astype(jnp.int32)

    def jump(index: Array, current: State) -> State:
        subset = jnp.asarray(subsets)[(first + index) % jnp.maximum(count, 1)]
        moved = current | jump_in_block(keys[index], state | current, regression, subset)
        # The loop runs for as long as any data set of a batch needs it.
        return {name: jnp.where(index < count, moved[name], current[name]) for name in current}

    jump_count = jnp.minimum(-batch_min(-count), _MAX_JUMPS_PER_SWEEP)
    return lax.fori_loop(jnp.int32(0), jump_count, jump, {name: state[name] for name in _ENTRIES})


def jump_in_block(key: Array, state: State, regression: ShrunkRegression, subset: Array) -> State:
    """The block's scales, with its coefficients and sigma integrated out, and then those.

    The target is the posterior given the other shrunk coefficients and the rows' precisions. The
    controls follow the block's coefficients along their regression on its columns, a shear that
    keeps volume. One of the current state and some independent candidates is picked in proportion
    to target over proposal (Tjelmeland 2004). The proposal is a mixture with a component for each
    submodel, as in the mode jumps of Tjelmeland and Hegstad (2001). `subset` is padded with -1.
    """
    keys, prior, beta = streams.split(key, 3), regression.prior, state["shrunk"]
    used, indices = subset >= 0, jnp.where(subset >= 0, subset, len(beta))
    shapes = (2, _CANDIDATE_COUNT, len(subset)), (_CANDIDATE_COUNT + 1, 3, len(subset))
    normals, uniforms = streams.normal_and_uniform(keys[0], *shapes, beta.dtype)
    current = jnp.where(used, beta[subset], 0)
    table, control_slopes = _reduce_rows(state, regression, subset, current)
    log_sigma = state["log_sigma"]
    is_other = jnp.ones(len(beta), bool).at[indices].set(False, mode="drop")
    conditional = _condition_sigma(uniforms[-1, 0, 0], state, regression, is_other)

    proposal = _build_proposal(table, used, conditional)
    log_scales = prior.draw_block_scales(
        keys[1], state["hyper"], state["locals"][subset], current * jnp.exp(-log_sigma)
    )
    log_scales = jnp.concatenate([log_scales[None], proposal.draw(normals[0], uniforms[:-1])])
    log_scales = jnp.where(used, log_scales, 0)
    deviations = jnp.exp(prior.compute_log_deviations(state["hyper"], log_scales))
    blocks = jax.vmap(collapse_block, (None, 0))(table, deviations)

    shifts, log_weights = conditional.integrate_sigma(blocks.squares)
    sigmas = jnp.exp(log_sigma + shifts)
    drawn = jax.vmap(CollapsedBlock.draw_coefficients)(
        blocks, sigmas, jnp.pad(normals[1], ((1, 0), (0, 0)))
    )
    drawn = jnp.where(used, drawn.at[0].set(current), 0)
    controls = state["coefficients"] - dot(drawn - current, control_slopes.T)
    hypers = jax.vmap(conditional.get_hyper)(shifts)
    of_block = jax.vmap(prior.compute_block_log_prior)(hypers, log_scales, drawn / sigmas[:, None])
    log_weights += jnp.sum(jnp.where(used, of_block, 0), axis=1) - blocks.log_determinant / 2
    log_weights += jax.vmap(regression.controls.log_prior)(controls)
    log_weights += jax.vmap(conditional.compute_log_prior)(shifts)
    log_weights -= jax.vmap(proposal.compute_log_density)(log_scales)

    # A state whose own weight is not finite stays as it is, which keeps a failed chain NaN.
    valid = jnp.isfinite(log_weights) & jnp.isfinite(log_weights[0])
    gumbels = -jnp.log(-jnp.log(uniforms[:, 2, 1]))
    chosen = jnp.argmax(jnp.where(valid, log_weights - log_weights[0] + gumbels, -jnp.inf))
    locals_ = prior.draw_block_locals(
        keys[2], hypers[chosen], log_scales[chosen], drawn[chosen] / sigmas[chosen]
    )
    return {
        "hyper": hypers[chosen],
        "locals": state["locals"].at[indices].set(locals_, mode="drop"),
        "shrunk": beta.at[indices].set(drawn[chosen], mode="drop"),
        "coefficients": controls[chosen],
        "log_sigma": log_sigma + shifts[chosen],
    }


def _reduce_rows(
    state: State, regression: ShrunkRegression, subset: Array, coefficients: Array
) -> tuple[Array, Array]:
    """A triangular [X, y] for the block's partial regression, and X's slopes on the controls."""
    design, controls = regression.design, regression.controls.columns
    weights = design.weights
    columns = jnp.reshape(design.blocks, (-1, len(weights)))[subset] * (subset >= 0)[:, None]
    gram = dot(controls * weights, controls.T)
    # Any slopes keep the move exact, so this ridge only guards against dependent controls.
    limits = jnp.finfo(gram.dtype)
    ridge = 8 * limits.eps * jnp.trace(gram) + limits.tiny
    root = cholesky(gram + ridge * jnp.eye(len(gram), dtype=gram.dtype))
    slopes = solve_triangular(root, dot(controls * weights, columns.T), lower=True)
    slopes = solve_triangular(root, slopes, lower=True, trans=1)
    columns -= dot(slopes.T, controls)
    rows = jnp.concatenate([columns, regression.compute_residuals(state)[None]]) * jnp.sqrt(weights)
    table = qr_root(rows.T)
    return table.at[:, -1].add(dot(table[:, :-1], coefficients)), slopes


class _SigmaConditional(NamedTuple):
    """sigma^2 given the block's scales is InverseGamma(shape, rate + squares / 2).

    If `rescales_tau`, tau sigma is held fixed, or else the other coefficients would pin sigma. A
    `shift` is a change in log sigma.
    """

    prior: PriorScales
    state: State
    is_other: Array
    rescales_tau: Any
    shape: Any
    rate: Any

    @property
    def log_sigma(self) -> Array:
        return self.state["log_sigma"]

    def estimate_shifts(self, squares: Array) -> Array:
        if self.shape is None:
            return 0 * squares
        return jnp.log((self.rate + squares / 2) / self.shape) / 2 - self.log_sigma

    def integrate_sigma(self, squares: Array) -> tuple[Array, Array]:
        """Shifts that keep sigma at the quantile that it has for `squares[0]`, and log evidence."""
        if self.shape is None:
            return 0 * squares, (squares[0] - squares) * jnp.exp(-2 * self.log_sigma) / 2
        log_ratios = jnp.log((2 * self.rate + squares) / (2 * self.rate + squares[0]))
        return log_ratios / 2, -self.shape * log_ratios

    def get_hyper(self, shift: Array) -> Array:
        return self.prior.rescale_tau(self.state["hyper"], -shift * self.rescales_tau)

    def compute_log_prior(self, shift: Array) -> Array:
        """The terms that depend on sigma and that `shape` and `rate` leave out."""
        prior, state, hyper = self.prior, self.state, self.get_hyper(shift)
        before = prior.compute_log_variances(state["hyper"], state["locals"])
        growth = prior.compute_log_variances(hyper, state["locals"]) - before + 2 * shift
        standardised = state["shrunk"] * jnp.exp(-self.log_sigma - before / 2)
        terms = jnp.where(self.is_other, growth + standardised**2 * jnp.expm1(-growth), 0)
        return jnp.where(
            self.rescales_tau, prior.scalars.compute_log_prior(hyper) - jnp.sum(terms) / 2, 0
        )


def _condition_sigma(
    uniform: Array, state: State, regression: ShrunkRegression, is_other: Array
) -> _SigmaConditional:
    if regression.sigma2_conditional is None:
        return _SigmaConditional(regression.prior, state, is_other, False, None, None)
    prior, (shape, rate) = regression.prior, regression.sigma2_conditional
    # Variances that a slab caps do not follow tau, so then either choice can be the better one.
    rescales_tau = prior.free_tau and (prior.proportional or uniform < 0.5)
    included = is_other & ~jnp.asarray(rescales_tau)
    standardised = state["shrunk"] * jnp.exp(
        -prior.compute_log_variances(state["hyper"], state["locals"]) / 2
    )
    shape = shape + jnp.sum(included, dtype=uniform.dtype) / 2
    rate = rate + jnp.sum(jnp.where(included, standardised**2, 0)) / 2
    return _SigmaConditional(prior, state, is_other, rescales_tau, shape, rate)


class _ScaleProposal(NamedTuple):
    """A mixture over submodels, in each of which a scale is a signal's or is from the prior.

    For a signal x under a prior with Cauchy tails, x^2 exp(-2 s) / 2 is standard exponential.
    Arrays are shaped (submodel, column).
    """

    prior: PriorScales
    used: Array
    log_tau: Array
    centres: Array  # log |x|
    log_odds: Array  # of a signal

    @property
    def width(self) -> float:
        """Beyond a slab the likelihood is flat in s, which halves the decay of the upper tail."""
        return 0.5 if self.prior.proportional else 1.0

    @property
    def available(self) -> Array:
        return jnp.append(self.used, jnp.ones(2, bool))

    def draw(self, normals: Array, uniforms: Array) -> Array:
        counts = jnp.cumsum(self.available)
        submodels = jnp.sum(counts < uniforms[:, 2, :1] * counts[-1], axis=1)
        signals = self.centres[submodels] - self.width * jnp.log(-2 * jnp.log(uniforms[:, 0]))
        others = self.log_tau[submodels] + self.prior.convert_to_log_scales(normals, uniforms[:, 0])
        return jnp.where(uniforms[:, 1] < jax.nn.sigmoid(self.log_odds[submodels]), signals, others)

    def compute_log_density(self, log_scales: Array) -> Array:
        exponents = jnp.minimum((self.centres - log_scales) / self.width, 50)
        signals = exponents - jnp.exp(exponents) / 2 - jnp.log(2 * self.width)
        others = self.prior.compute_log_scale_density(log_scales - self.log_tau)
        terms = jnp.logaddexp(self.log_odds + signals, others) - jax.nn.softplus(self.log_odds)
        densities = jnp.sum(jnp.where(self.used, terms, 0), axis=1)
        return jax.nn.logsumexp(densities, where=self.available)


def _build_proposal(table: Array, used: Array, conditional: _SigmaConditional) -> _ScaleProposal:
    """It depends only on what the jump leaves unchanged, so it is the same in both directions."""
    prior, lengths = conditional.prior, jnp.linalg.norm(table[:, :-1], axis=0)
    lengths = jnp.where(lengths > 0, lengths, 1)
    unshrunk = float(jnp.finfo(table.dtype).eps) ** -0.5 / lengths
    fits = fit_submodels(collapse_block(table, unshrunk))
    shifts = conditional.estimate_shifts(fits.squares)
    log_tau = jax.vmap(lambda shift: prior.compute_log_tau(conditional.get_hyper(shift)))(shifts)[
        :, None
    ]
    errors = jnp.maximum(fits.standard_errors, 1 / lengths)
    squared_t = (
        fits.coefficients * jnp.exp(-conditional.log_sigma - shifts)[:, None] / errors
    ) ** 2
    # The prior's tail times the Bayes factor, for a tau that is small beside the standard error.
    log_odds = log_tau - jnp.log(errors * (4 + squared_t)) + squared_t / 2
    centres = jnp.log(errors) + jnp.log1p(squared_t) / 2
    centres = prior.compute_log_deviations(conditional.state["hyper"], centres)
    log_odds = jnp.minimum(log_odds, _MAX_SIGNAL_LOG_ODDS)
    return _ScaleProposal(prior, used, log_tau, centres, log_odds)
