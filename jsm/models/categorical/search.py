"""The mode search for a heavy-tailed link, on binomial views of the classes."""

import numpy as np

from jsm.common.arrays import AnyArray, get_namespace, map_sequentially, select_spaced_rows
from jsm.models.categorical.defaults import Splits
from jsm.models.categorical.posterior import CategoricalPosterior
from jsm.models.modes import search
from jsm.models.modes.approximation import MAX_DIMENSION
from jsm.models.modes.search import Fits, Objective
from jsm.models.modes.surrogates import ThresholdSurrogate
from jsm_kernels.conditionals.coefficients import WhitenedRegression

_ROWS_PER_CONTINUOUS_ROW = 4  # of a binary response, for about the same information
_CANDIDATE_COUNT = 6


def needs_search(posterior: CategoricalPosterior) -> bool:
    (dense, shrunk), link = posterior.predictors.linear, posterior.predictors.coordinates.link
    has_slopes = dense.whitening.x_centre.size > 0 and shrunk is None
    return has_slopes and not link.log_concave and posterior.dimension <= MAX_DIMENSION


@np.errstate(all="ignore")  # a start that overflows is discarded
def find_candidates(regression: WhitenedRegression, observed: AnyArray, splits: Splits) -> Fits:
    """The coefficients at the surrogate's modes, for each split that has more than one."""
    xp, dtype, size = get_namespace(splits), splits.trials.dtype, len(regression.columns)
    sample_size = _ROWS_PER_CONTINUOUS_ROW * search.get_sample_size(size)
    rows, included = select_spaced_rows(observed, min(sample_size, len(observed)))
    root_share = xp.sqrt(included.sum(dtype=dtype) / observed.sum(dtype=dtype))
    sample_columns = regression.columns[:, rows] * included / root_share
    precision, shift = regression.prior_precision, regression.prior_shift
    slot_count = _CANDIDATE_COUNT // len(splits.trials)

    def find_modes(index: AnyArray) -> Fits:
        successes, trials, offset = (each[index] for each in splits)
        surrogate = ThresholdSurrogate(2 * successes / xp.maximum(trials, 1) - 1, trials, offset)
        sample = ThresholdSurrogate(*(each[rows] * included for each in surrogate))
        objective = search.build_objective(sample_columns, sample, precision, shift * root_share)
        explored = search.explore_modes(
            objective, xp.ones(2, dtype), xp.zeros((0, len(rows)), dtype), slot_count - 1
        )
        # From zero, the ascent follows any rows that the sample lacks.
        coefficients = xp.pad(explored.coefficients / root_share, ((1, 0), (0, 0)))
        starts = Fits(coefficients, xp.ones((slot_count, 2), dtype), explored.count + 1)
        objective = Objective(regression.columns, regression.products, surrogate, precision, shift)
        return search.refine_modes(objective, starts)

    fits = map_sequentially(find_modes, xp.arange(len(splits.trials)))
    counts = xp.where(fits.count > 1, fits.count, 0)
    order = xp.argsort((xp.arange(slot_count) >= counts[:, None]).ravel(), stable=True)
    return Fits(
        fits.coefficients.reshape(-1, size)[order], fits.scales.reshape(-1, 2), counts.sum()
    )
