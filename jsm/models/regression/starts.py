"""Where a regression's chains start."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jsm.common.arrays import select_tree
from jsm.models.modes.search import Fits
from jsm.models.parts.errors import ErrorScale
from jsm.models.regression.posterior import RegressionPosterior
from jsm.models.response import State
from jsm.models.shrinkage.block import SPARE_ROW_COUNT, ShrunkBlock
from jsm_kernels import streams
from jsm_kernels.linalg import dot

_UNSHRUNK_DEVIATION = 1e4  # of a prior that shrinks almost nothing, in units of sigma


class Starts(NamedTuple):
    """Two robust fits in the sampler's coordinates, near which chains start by turns."""

    coefficients: Array
    log_sigma: Array
    candidates: Fits | None = None  # the modes of the search's surrogate, used if there are several

    def get_candidate_state(self, scales: ErrorScale, index: Array) -> State:
        """A mode of the search's surrogate, with the family's tail index set to its nu."""
        assert self.candidates is not None
        sigma2, nu = self.candidates.scales[index]
        scale = scales.unconstrain_with_tail_index(jnp.log(sigma2) / 2, nu)
        return {"scale": scale, "coefficients": self.candidates.coefficients[index]}

    def get_central_state(self, scales: ErrorScale, chain: Array, is_robust: Any = False) -> State:
        """The mode or the robust fit that chain number `chain` starts near.

        For a log-concave posterior that is its mode, unless `is_robust`.
        """
        is_used = is_robust | (not scales.errors.log_concave)  # multiplying by zero keeps NaN
        centre, log_sigma = (each[chain % 2] * is_used for each in self[:2])
        # Heavy tails hold a chain near its robust fit for the first sweeps.
        shifts = [2 * (name == scales.errors.tail_parameter) for name in scales.scalars.names]
        scale = scales.unconstrain(log_sigma, scales.typical_values) - jnp.array(
            shifts, centre.dtype
        )
        state = {"scale": scale, "coefficients": centre}
        if self.candidates is None:
            return state
        found = self.get_candidate_state(scales, chain % jnp.maximum(self.candidates.count, 1))
        return select_tree(self.candidates.count > 1, found, state)

    def draw_state(
        self, key: Array, chain: Array, posterior: RegressionPosterior, rank: Array
    ) -> State:
        """A dispersed start, without the likelihood's latents. `rank` is the dense block's."""
        scales, is_shrunk = posterior.scales, posterior.predictor.shrunk is not None
        state = self.get_central_state(scales, chain)
        scale, centre = state["scale"], state["coefficients"]
        own_key = streams.split(key, 3)[2] if is_shrunk else key
        z, u = streams.normal_and_uniform(own_key, centre.shape, scale.shape, scale.dtype)
        # Fitted values start about half a sigma away.
        spread = jnp.sqrt(4 + posterior.likelihood.count / (4 * max(len(centre), 1)))
        coefficients = centre + z * spread * jnp.exp(scales.constrain(scale)[0])
        state = {"scale": scale + 2 * (u - 0.5), "coefficients": coefficients}
        return _draw_shrunk_start(key, chain, posterior, rank, state) if is_shrunk else state


def _draw_shrunk_start(
    key: Array, chain: Array, posterior: RegressionPosterior, rank: Array, state: State
) -> State:
    """By turns from zero, from an almost unshrunk fit, and from each support that was found.

    From zero, a chain can miss large opposed effects, or take a rare group for outliers.
    """
    block, count = posterior.predictor.shrunk, posterior.likelihood.count
    assert block is not None
    support_count = 0 if block.supports is None else block.supports.count
    is_tall = count - rank - block.size >= SPARE_ROW_COUNT
    first_support = jnp.where(is_tall | (support_count == 0), 2, 1)
    index = chain % (first_support + support_count) - first_support
    if block.supports is None:
        state = state | block.draw_start(key)
    else:
        state = _start_in_support(key, block, posterior.scales, state, index)
    products = dot(block.columns, posterior.predictor.dense.regression.response)
    gains = products**2 / jnp.where(block.design.norms > 0, block.design.norms, 1)
    is_unshrunk = (is_tall | (gains > 0.7 * gains.max())) & (index == -1) & (first_support == 2)
    return block.inflate_prior_variances(state, _UNSHRUNK_DEVIATION**2 * count, is_unshrunk)


def _start_in_support(
    key: Array, block: ShrunkBlock, scales: ErrorScale, state: State, index: Array
) -> State:
    """The start near support number `index`, or if that is negative, the one from zero."""
    assert block.supports is not None
    subset, values, controls, log_sigma = (jnp.asarray(x)[index] for x in block.supports[:4])
    shrunk = jnp.zeros(block.size, values.dtype).at[subset].add(values * (index >= 0))
    scale, coefficients = state["scale"], state["coefficients"]
    default_log_sigma = scales.constrain(scale)[0]
    z = streams.normal(streams.split(key, 4)[3], (len(controls) + 1,), values.dtype)
    if scales.free_sigma:
        log_sigma += z[0] / 4
        scale = scale.at[0].add(jnp.where(index >= 0, log_sigma - default_log_sigma, 0))
    else:
        log_sigma = default_log_sigma
    # Multiplying by zero keeps the NaN that marks invalid input.
    controls += 2 * z[1:] * jnp.exp(log_sigma) + 0 * coefficients
    return block.draw_start(key, shrunk * jnp.exp(-log_sigma)) | {
        "scale": scale,
        "coefficients": jnp.where(index >= 0, controls, coefficients),
        "shrunk": shrunk,
    }
