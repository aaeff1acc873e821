"""The linear predictor of every regression and categorical model, with its prior."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import block_diag

from jsm.data.dataset import Data
from jsm.models.parts.dense import DenseBlock, WorkingResponse
from jsm.models.response import State
from jsm.models.shrinkage import binding, collapsed, jumps, swaps, updates
from jsm.models.shrinkage.block import ShrunkBlock, ShrunkRegression
from jsm_kernels import WhitenedRegression
from jsm_kernels.rows import compute_block_length

PredictorUpdate = Callable[[Array, State, WorkingResponse], State]


class LinearPredictor(NamedTuple):
    """A dense block, and a shrunk one if the slopes have a shrinkage prior.

    Its state holds the entries of both blocks, and for its updates also `log_sigma`.
    """

    dense: DenseBlock
    shrunk: ShrunkBlock | None = None

    def list_updates(self) -> dict[str, PredictorUpdate]:
        """The coefficients and their prior's scales, given a working response."""
        if (block := self.shrunk) is None:
            return {"coefficients": self.dense.draw_coefficients}
        steps = [
            ("global", collapsed.draw_collapsed_block, block.tau_period == 1),
            ("global", collapsed.draw_collapsed_or_coordinatewise, block.tau_period > 1),
            ("scales", updates.update_scales, True),
            ("swap", swaps.swap_if_collinear, block.prior.has_spike),
            # It comes last, so that leaving it out changes no other update's key.
            ("jump", jumps.jump_in_blocks, block.jump_blocks is not None),
        ]
        run = self._run_shrinkage_update
        return {name: functools.partial(run, update) for name, update, is_used in steps if is_used}

    def _run_shrinkage_update(
        self, update: Callable[..., State], key: Array, state: State, response: WorkingResponse
    ) -> State:
        return update(key, state, self.condition_on(response))

    def condition_on(self, response: WorkingResponse) -> ShrunkRegression:
        assert self.shrunk is not None
        return ShrunkRegression.build(self.shrunk, self.dense.regression, response)

    def select_entries(self, state: State) -> State:
        names = ("coefficients", "shrunk", "hyper", "locals", "turn")
        return {name: state[name] for name in names if name in state}

    @property
    def row_count(self) -> int:
        return len(self.dense.regression.response)

    @property
    def shrunk_sizes(self) -> dict[str, int]:
        """Of the shrunk block's entries that a draw is made from."""
        block = self.shrunk
        return {} if block is None else {"shrunk": block.size, "hyper": block.prior.scalars.size}

    def compute_fitted(self, state: State) -> Array:
        """The entries may have a leading axis of classes."""
        fitted = self.dense.compute_fitted(state["coefficients"])
        if self.shrunk is None:
            return fitted
        multiply = self.shrunk.design.fitted
        return fitted + (multiply if fitted.ndim == 1 else jax.vmap(multiply))(state["shrunk"])

    def compute_log_prior(self, state: State) -> Array:
        """Without the shrunk block's term, unless the state holds the local scales."""
        density = self.dense.regression.log_prior(state["coefficients"])
        if self.shrunk is None or "locals" not in state:
            return density
        return density + self.shrunk.compute_log_prior(state)

    def convert_to_draw(self, state: State, scale_draw: State) -> State:
        """`scale_draw` holds the errors' parameters, which precede the prior's."""
        draw = self.dense.whitening.convert_to_draw(state["coefficients"]) | scale_draw
        if self.shrunk is None:
            return draw
        return self.shrunk.extend_draw(draw, state, self.dense.whitening.unit)

    def convert_from_draw(self, key: Array, draw: State, log_sigma: Any = 0.0) -> State:
        entries: State = {}
        if self.shrunk is not None:
            draw, entries = self.shrunk.split_draw(key, draw, self.dense.whitening.unit, log_sigma)
        return entries | {"coefficients": self.dense.whitening.convert_from_draw(draw)}

    def join_blocks(
        self, state: State, shifts: Any
    ) -> tuple[WhitenedRegression, Callable[[Array], State]]:
        """The regression of the shifted response over sigma on all the coefficients, and the map
        from those to entries. Each shrunk coefficient is over its prior deviation."""
        own, sigma = self.dense.regression, jnp.exp(state["log_sigma"])
        response = (own.response + shifts) / sigma
        own = own._replace(columns=own.columns / sigma, response=response, products=None)
        if (block := self.shrunk) is None:
            return own, lambda drawn: {"coefficients": drawn}
        deviations, size = jnp.exp(block.compute_log_variances(state) / 2), self.dense.size
        joined = own._replace(
            columns=jnp.concatenate([own.columns, deviations[:, None] * block.columns]),
            prior_precision=block_diag(own.prior_precision, jnp.eye(block.size, dtype=sigma.dtype)),
            prior_shift=jnp.pad(own.prior_shift, (0, block.size)),
        )
        return joined, lambda x: {"coefficients": x[:size], "shrunk": sigma * deviations * x[size:]}

    def bind_data(self, data: Data) -> "LinearPredictor":
        """On other values of the data, in the same coordinates and under the same priors."""
        compress = self.row_count < len(data.y)
        if self.shrunk is None:
            return LinearPredictor(self.dense.bind_data(data, compress))
        return LinearPredictor(*binding.bind_data(self.dense, self.shrunk, data, compress))

    def get_transient_arrays(self) -> list[Any]:
        """What `bind_data` replaces, and the supports in which chains start."""
        own, block = self.dense.regression, self.shrunk
        of_block = block and (block.design, block.least_eigenvalue, block.partial_correlations)
        return [own.get_row_arrays(), own.fixed_root, of_block, block and block.supports]

    def estimate_workspace_size(self, is_weighted: bool) -> int:
        if self.shrunk is not None:
            return self.shrunk.estimate_workspace_size(is_weighted)
        p, n = self.dense.size, self.row_count
        return 4 * n + p * (p + compute_block_length(n) * (self.dense.regression.products is None))
