"""Setting up a regression under a shrinkage prior.

The intercept and the controls form an ordinary regression, with its defaults, checks and starts.
"""

import dataclasses

import numpy as np

from jsm import priors
from jsm.common.arrays import AnyArray, get_namespace
from jsm.common.errors import InputError
from jsm.data.dataset import Data
from jsm.models.modes.columns import select_search_columns
from jsm.models.predictor import LinearPredictor
from jsm.models.regression import clipping, search
from jsm.models.regression.binding import bind_dense, compute_setup, replace_posterior
from jsm.models.regression.likelihood import is_conjugate
from jsm.models.regression.sampler import RegressionSampler
from jsm.models.regression.specification import RegressionSpecification
from jsm.models.shrinkage import binding

_MIN_SIGMA = 1e-8  # under the default prior, in units of the spread of y about the controls


def bind_shrunk(
    model: RegressionSpecification, data: Data, sampling: bool = True, searching: bool = True
) -> RegressionSampler:
    """The arguments are as in `bind_dense`."""
    xp, (clipped, is_clipped) = get_namespace(data), _clip_responses(model, data)
    of_controls, control_data = binding.select_controls(model.coefficient_priors, clipped)
    # The responses are already clipped, about a fit that has the shrunk columns.
    controls = dataclasses.replace(model.disable_adjustment(), **of_controls._asdict())
    sampler = bind_dense(controls, control_data, sampling=False, searching=False)
    dense, block, explicit = binding.build_block(
        sampler.posterior.predictor.dense,
        model.coefficient_priors,
        sampler.model.coefficient_priors,
        clipped,
        compress=sampling and is_conjugate(model.errors, data),
    )
    is_valid, diagnostics = block.is_valid, sampler.diagnostics.include_revision(is_clipped)
    if isinstance(model.sigma2, priors.Jeffreys) and len(data.y) > dense.size + block.size + 1:
        is_valid &= _check_inexact_fit(binding.compress_rows(dense, block.columns)[-1])
    if searching:
        degrees = diagnostics.count - diagnostics.rank
        block = binding.find_modes(dense, block, clipped, degrees, has_response=sampling)

    sigma2 = _build_default_sigma2(sampler.model.sigma2) if model.sigma2 is None else model.sigma2
    unit = xp.where(is_valid, dense.whitening.unit, xp.nan)
    sampler = replace_posterior(sampler, LinearPredictor(dense, block), sigma2=sigma2, unit=unit)
    resolved = dataclasses.replace(model, sigma2=sigma2, **explicit._asdict())
    sampler = dataclasses.replace(sampler, model=resolved, diagnostics=diagnostics)
    return _search_for_outliers(model, data, sampler, sampling) if searching else sampler


def _clip_responses(model: RegressionSpecification, data: Data) -> tuple[Data, AnyArray]:
    """The data of a quantile regression with remote responses moved in, and whether any is."""
    if not model.adjusts_draws:
        return data, False
    narrow, indices = select_search_columns(data, model.beta.exclude)
    if narrow is None:
        return data, False
    setup = compute_setup(
        dataclasses.replace(model, beta=None, intercept=None, sigma2=None), narrow
    )
    assert setup.clipping is not None
    rows = (
        setup.clipping if indices is None else clipping.exempt_explained_rows(setup.clipping, data)
    )
    return clipping.replace_responses(data, setup.statistics, rows), rows.is_clipped.any()


def _search_for_outliers(
    model: RegressionSpecification, data: Data, sampler: RegressionSampler, sampling: bool
) -> RegressionSampler:
    """With the modes that heavy-tailed errors have without the shrinkage prior."""
    if not search.needs_search(model, data):
        return sampler
    narrow, indices = select_search_columns(data, model.beta.exclude)
    if narrow is None:
        return sampler
    sigma2 = None if isinstance(model.sigma2, priors.Jeffreys) else model.sigma2
    unshrunk = dataclasses.replace(model, beta=None, intercept=None, sigma2=sigma2)
    searched = search.replace_levels_with_starts(bind_dense(unshrunk, narrow, sampling))
    if indices is None:  # their move factorises a matrix of all the columns
        sampler = dataclasses.replace(sampler, pivots=searched.pivots)
    return sampler.with_unshrunk(searched, indices)


def _check_inexact_fit(response: AnyArray) -> AnyArray:
    """Whether the compressed response's last entry, its residual, is more than rounding."""
    xp = get_namespace(response)
    is_inexact = abs(response[-1]) > 8 * xp.finfo(response.dtype).eps * xp.linalg.norm(response)
    if xp is np and not is_inexact:
        raise InputError(
            "the posterior does not exist: every row lies on one plane, so sigma collapses to zero "
            "under the Jeffreys prior; give sigma2 a proper prior"
        )
    return is_inexact


def _build_default_sigma2(usual: priors.InverseGamma) -> priors.InverseGamma:
    """Nearly Jeffreys's, because no residuals are known: wide data can be fitted exactly."""
    xp = get_namespace(usual)
    scale = xp.maximum(8 * usual.scale * _MIN_SIGMA**2, xp.finfo(usual.scale.dtype).tiny)
    return priors.InverseGamma(xp.full_like(scale, 0.01), scale)
