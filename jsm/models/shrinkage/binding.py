"""Setting up a shrunk block beside a dense one, which holds the intercept and the controls."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jsm import priors
from jsm.common.arrays import AnyArray, branch, compute_triangular_factor, get_namespace
from jsm.data.dataset import Data
from jsm.distributions.coefficients import broadcast_per_column
from jsm.models.parts.coefficient_priors import CoefficientPriors
from jsm.models.parts.dense import DenseBlock
from jsm.models.shrinkage import columns, search, selection
from jsm.models.shrinkage.block import SPARE_ROW_COUNT, ShrunkBlock
from jsm.models.shrinkage.dependencies import Blocks
from jsm.models.shrinkage.scales import PriorScales
from jsm_kernels.conditionals.shrunk import build_design


def select_controls(given: CoefficientPriors, data: Data) -> tuple[CoefficientPriors, Data]:
    """The priors and the data of the dense block."""
    controls, intercept = columns.split_columns(given.beta, data.X.shape[1])[0], given.intercept
    if isinstance(intercept, priors.CentredNormal):
        at = broadcast_per_column(intercept, "at", data.X.shape[1], get_namespace(data))[controls]
        intercept = dataclasses.replace(intercept, at=at if len(at) else 0 * intercept.mean)
    return CoefficientPriors(given.beta.controls, intercept), data.with_columns(controls)


def build_block(
    dense: DenseBlock,
    given: CoefficientPriors,
    of_controls: CoefficientPriors,
    data: Data,
    compress: bool = False,
) -> tuple[DenseBlock, ShrunkBlock, CoefficientPriors]:
    """The two blocks, and the `given` priors made explicit from those `of_controls`."""
    xp, count = get_namespace(data), data.observed.sum(dtype=data.y.dtype)
    X, standardisation = columns.standardise(given, data, count)
    prior = dataclasses.replace(given.beta.make_explicit(count, len(X)), controls=of_controls.beta)
    if isinstance(intercept := of_controls.intercept, priors.CentredNormal):
        at = broadcast_per_column(intercept, "at", len(prior.exclude), xp)
        at = columns.join_columns(prior, at, standardisation.centres)
        intercept = dataclasses.replace(intercept, at=at)
    blocks = _bind_columns(dense, PriorScales.build(prior), standardisation, X, compress)
    return *blocks, CoefficientPriors(prior, intercept)


def bind_data(
    dense: DenseBlock, block: ShrunkBlock, data: Data, compress: bool
) -> tuple[DenseBlock, ShrunkBlock]:
    """The columns keep their first centres and spreads."""
    prior = block.prior.prior
    dense = dense.bind_data(data.with_columns(columns.split_columns(prior, data.X.shape[1])[0]))
    X = columns.scale_columns(
        columns.select_shrunk_columns(prior, data), block.standardisation, data
    )
    dense, bound = _bind_columns(dense, block.prior, block.standardisation, X, compress)
    return dense, bound._replace(supports=block.supports, jump_blocks=block.jump_blocks)


def _bind_columns(
    dense: DenseBlock,
    prior: PriorScales,
    standardisation: columns.Standardisation,
    X: AnyArray,
    compress: bool,
) -> tuple[DenseBlock, ShrunkBlock]:
    controls, response = dense.regression[:2]
    if compress and len(response) > len(controls) + len(X) + 1:
        table = compress_rows(dense, X)
        controls, X, response = table[: dense.size], table[dense.size : -1], table[-1]
    collinearity = columns.measure_collinearity(controls, X, prior.has_spike)
    block = ShrunkBlock(prior, standardisation, build_design(X), *collinearity)
    return dense.replace_rows(controls, response), block


def compress_rows(dense: DenseBlock, X: AnyArray) -> AnyArray:
    """The controls, X and the response, each with one entry for each of them, and with the same
    cross-products."""
    controls, response = dense.regression[:2]
    table = get_namespace(X).concatenate([controls, X, response[None]])
    return compute_triangular_factor(table.T).T


def find_modes(
    dense: DenseBlock, block: ShrunkBlock, data: Data, degrees: AnyArray, has_response: bool
) -> ShrunkBlock:
    """With supports and jump blocks, which a prior with a spike needs for collinear columns.

    In NumPy an unused result is None, and so adds nothing to compile. Under a trace its count is 0.
    """
    xp, (controls, response) = get_namespace(data), dense.regression[:2]
    is_needed = block.least_eigenvalue < columns.MIN_WELL_CONDITIONED_EIGENVALUE
    if not block.prior.has_spike or block.size == 1 or (xp is np and not is_needed):
        return block

    def run_search() -> tuple[search.Supports | None, Blocks]:
        return search.find_modes(
            selection.build_problem(controls, block.columns, response, degrees),
            columns.find_binary_columns(block.prior.prior, data),
            is_tall=len(data.y) >= dense.size + block.size + SPARE_ROW_COUNT,
            has_response=has_response,
        )

    if xp is np:
        supports, blocks = run_search()
    else:
        traced = jax.jit(run_search)  # so that the shapes and the branch share one trace
        zeros = jax.tree.map(lambda each: jnp.zeros(each.shape, each.dtype), traced.eval_shape())
        supports, blocks = branch(is_needed, traced, lambda: zeros)
    can_jump = block.prior.can_jump and not (xp is np and blocks.count == 0)
    return block._replace(supports=supports, jump_blocks=blocks if can_jump else None)
