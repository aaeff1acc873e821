"""Predictions of a continuous response, and simulated responses of any model."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from jsm.common.errors import InputError, check_count
from jsm.common.jax_config import use_host_config
from jsm.common.parameters import Range, check_number
from jsm.data.dataset import Data
from jsm.engine.arguments import require_model
from jsm.engine.memory import check_result_size
from jsm.families import Normal
from jsm.models.base import Model
from jsm.models.categorical.model import Categorical
from jsm.models.location_scale import LocationScale
from jsm.models.regression.model import Regression
from jsm.models.series.base import SeriesModel
from jsm.priors.draws import PriorDraws
from jsm.results import classes, forecasts, series
from jsm.results.frames import ResultFrame, get_row_index
from jsm.results.moments import mask_undefined_state_moments
from jsm.results.new_rows import encode_new_rows
from jsm.results.posterior import (
    Posterior,
    choose_draw_count,
    compute_credible_interval,
    map_over_draws,
    summarize_draws,
)
from jsm.results.record import FitRecord
from jsm.results.seeds import derive_fit_seed, derive_row_seed, mix_seed

_MAX_DRAWS = 4000
_ERROR_SAMPLE_SIZE = 2**18


def predict(fit: FitRecord, new: Any, interval: float | None) -> pd.DataFrame:
    if interval is not None:
        check_number("interval", interval, Range(0, 1))
    if isinstance(fit.model, Categorical):
        return classes.predict_probabilities(fit, new, interval)
    interval = interval or 0.9
    if isinstance(fit.model, SeriesModel):
        if new is not None:
            quantiles = [(1 - interval) / 2, 0.5, (1 + interval) / 2]
            return forecasts.summarize_forecast(
                fit, None, new, None, quantiles, cumulative=False, seed=0
            )
        return _predict_in_sample_series(fit, interval)
    if not isinstance(fit.model, LocationScale):
        raise InputError("a sweep of your own has no predictions; use its draws")
    data = encode_new_rows(fit.data, new).cast()
    rows = np.flatnonzero(data.observed) if new is None else np.arange(len(data.y))
    posterior, parts = _select_predictive_draws(fit, choose_draw_count(len(rows), _MAX_DRAWS)), []
    sources, errors, centres = _simulate_errors(posterior)
    for block, is_unpadded in posterior.iterate_blocks(data, rows):
        block_data = data.with_rows(block[is_unpadded])
        locations = posterior.compute_linear_predictors(block_data)
        factors = (
            1
            if block_data.weights is None
            else np.where(block_data.weights > 0, block_data.weights, np.nan) ** -0.5
        )
        observations = np.take(locations.T, sources, axis=1).T
        observations += errors[:, None] * factors
        locations += centres[:, None] * factors
        parts.append(summarize_draws(locations, interval))
        parts[-1]["y_lower"], parts[-1]["y_upper"] = compute_credible_interval(
            observations, interval
        )
    return _concatenate_blocks(parts, get_row_index(data, new)[rows])


def _select_predictive_draws(
    fit: FitRecord, count: int, seed: int = 1, shuffle: bool = False
) -> Posterior:
    """Select exactly `count` draws. With `shared_scale`, new rows share the fitted rows' scale."""
    posterior = Posterior(fit, count, repeat=True, seed=seed if shuffle else None)
    if isinstance(fit.model, Regression) and fit.model.shared_scale:
        if not fit.model.has_likelihood(fit.data):
            raise InputError("censored rows that share a scale give no predictions here")
        sigmas = map_over_draws(
            fit.model, "draw_shared_sigma", posterior.draws, fit.data.cast(), seed
        )
        posterior.draws["sigma"] = sigmas
        posterior.model = dataclasses.replace(fit.model, errors=Normal(), shared_scale=False)
    return posterior


def _simulate_errors(posterior: Posterior) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the draw indices and values of `posterior.count` errors, and each draw's mean error.

    All rows share the errors, so they are evenly spaced order statistics of a larger sample.
    """
    each, model = _ERROR_SAMPLE_SIZE // posterior.count, posterior.model
    shapes = {n: x for n, x in posterior.draws.items() if n not in ("intercept", "beta")}
    shapes["intercept"] = np.zeros(posterior.count)
    pool = map_over_draws(model, "replicate", shapes, Data(np.zeros(each)).cast(), 0)
    chosen = np.argsort(pool, axis=None)[each // 2 :: each]
    centres = map_over_draws(model, "compute_expectation", shapes, Data(np.zeros(1)).cast())[:, 0]
    return chosen // each, pool.ravel()[chosen], centres


def _predict_in_sample_series(fit: FitRecord, interval: float) -> pd.DataFrame:
    data, index = fit.data.cast(), series.get_time_index(fit)
    posterior, rows = Posterior(fit), np.arange(len(index))
    means, replicates = (
        posterior.evaluate(*each)
        for each in (("compute_expectation", data, rows), ("replicate", data, rows, 0))
    )
    parts = [
        summarize_draws(mean, interval)
        | dict(zip(("y_lower", "y_upper"), compute_credible_interval(y, interval), strict=True))
        for mean, y in zip(means, replicates, strict=True)
    ]
    return mask_undefined_state_moments(_concatenate_blocks(parts, index), fit)


def _concatenate_blocks(parts: list[dict[str, np.ndarray]], index: pd.Index) -> pd.DataFrame:
    return ResultFrame({n: np.concatenate([part[n] for part in parts]) for n in parts[0]}, index)


def _check_size(count: Any, row_count: int) -> int:
    count = check_count("count", count, 1)
    check_result_size(8 * row_count * count, "the simulations", "ask for fewer")
    return count


def simulate(fit: FitRecord, new: Any, count: Any, seed: Any, shuffle: bool = True) -> np.ndarray:
    """Without `shuffle`, the simulations are in the order of the draws."""
    if not isinstance(fit.data, Data):
        raise InputError("a sweep of your own cannot be simulated; use its draws")
    if isinstance(fit.model, SeriesModel) and new is not None:
        raise InputError("to simulate beyond the data, use fit.futures")
    data = encode_new_rows(fit.data, new).cast()
    count, seed = _check_size(count, len(data.y)), derive_fit_seed(fit, seed)
    # Every set of rows gets the same parameters, so that the joint distribution is correct.
    posterior, rows = _select_predictive_draws(fit, count, seed, shuffle), np.arange(len(data.y))
    if new is None:
        seed = mix_seed(seed, "fitted rows")
    else:  # `Data` has a response, which also distinguishes its rows.
        seed = mix_seed(seed, new.y if isinstance(new, Data) else None)
        seed = derive_row_seed(seed, data, get_row_index(data, new))
    y = np.concatenate(list(posterior.evaluate("replicate", data, rows, seed)), axis=1)
    return np.where(data.observed, y, np.nan)


def simulate_prior(
    model: Model, data: Data, count: int = 200, *, seed: int = 0
) -> dict[str, np.ndarray]:
    """Parameters from the priors, named as in `Fit.draws`, and a response "y" given each.

    The data give the predictors, and scale any default priors. Each array has a first axis of
    `count`. Classes are coded 0, 1, ...
    """
    require_model(model)
    with use_host_config():
        data = model.label_data(data)
        model, data = model.resolve(data).convert(data, np.float64, np)
        count = _check_size(count, np.size(getattr(data, "y", 0)))
        seed = mix_seed(seed, type(model).__name__, str(model.describe()), getattr(data, "y", None))
        with np.errstate(over="ignore", divide="ignore"):  # the far tails of weak priors
            draws = model.draw_priors(PriorDraws(seed, count), data)
    seed = derive_row_seed(seed, data)
    generated = map_over_draws(model, "generate", draws or {"unused": np.zeros(count)}, data, seed)
    return draws | generated | {"y": np.where(data.observed, generated["y"], np.nan)}
