"""Class probabilities and average marginal effects, computed a few rows at a time."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from jsm.common.errors import InputError
from jsm.common.jax_config import use_host_config
from jsm.common.parameters import Range, check_number
from jsm.models.categorical.model import Categorical
from jsm.results.contrasts import contrasts
from jsm.results.frames import ResultFrame, get_row_index
from jsm.results.new_rows import encode_new_rows
from jsm.results.posterior import Posterior, choose_draw_count, summarize_draws
from jsm.results.record import FitRecord
from jsm.runtime.programs import entry_point

_MAX_PREDICTION_DRAWS, _MAX_EFFECT_DRAWS = 4000, 2000


@entry_point()
def _map_probabilities_over_draws(
    model: Categorical, draws: dict[str, Any], eta: jax.Array
) -> jax.Array:
    return jax.vmap(model.compute_probabilities)(draws, eta)


def _compute_probabilities(posterior: Posterior, eta: np.ndarray) -> np.ndarray:
    """Return the class probabilities at the linear predictors `eta`, shaped (draw, row, class)."""
    needed = {name: x for name, x in posterior.draws.items() if name != "beta"}
    with use_host_config():
        return np.asarray(_map_probabilities_over_draws(posterior.model, needed, eta))


def predict_probabilities(fit: FitRecord, new: Any, interval: float | None) -> pd.DataFrame:
    data, parts = encode_new_rows(fit.data, new).cast(), []
    posterior = Posterior(fit, choose_draw_count(len(data.y), _MAX_PREDICTION_DRAWS))
    for rows, is_unpadded in posterior.iterate_blocks(fit.data, np.arange(len(data.y))):
        eta = posterior.compute_linear_predictors(data.with_rows(rows))
        probabilities = _compute_probabilities(posterior, eta)[:, : is_unpadded.sum()]
        parts.append(
            summarize_draws(probabilities, interval)
            if interval
            else {"mean": probabilities.mean(axis=0)}
        )
    index = get_row_index(data, new)
    classes = pd.Index(fit.data.class_labels, name=fit.data.labels.response)
    tables = {
        name: ResultFrame(np.concatenate([part[name] for part in parts]), index, classes)
        for name in parts[0]
    }
    return pd.concat(tables, axis=1) if interval else tables["mean"]


def compute_marginal_effects(fit: FitRecord, interval: float) -> pd.DataFrame:
    if not isinstance(fit.model, Categorical):
        raise InputError("marginal_effects needs a Binary, Ordinal or Multinomial model")
    posterior = Posterior(fit, _MAX_EFFECT_DRAWS)
    check_number("interval", interval, Range(0, 1))
    data = fit.data.cast()
    used, changes = np.flatnonzero(data.observed), contrasts(data)
    if not changes:
        raise InputError("the model has no predictor that varies, and so no marginal effects")
    shares = np.ones(len(used)) if data.trials is None else data.trials[used]
    effects = np.zeros((posterior.count, len(changes), data.class_count))
    for block, is_unpadded in posterior.iterate_blocks(data, np.arange(len(used))):
        rows, weights = used[block], is_unpadded * shares[block] / shares.sum()
        eta = posterior.compute_linear_predictors(data.with_rows(rows))
        for i, (_, columns, low, high, widths) in enumerate(changes):
            steps = (each[rows] - data.X[rows[:, None], columns] for each in (low, high))
            before, after = (
                _compute_probabilities(
                    posterior, eta + posterior.compute_linear_term(step, columns)
                )
                for step in steps
            )
            effects[:, i] += weights / widths[rows] @ (after - before)
    names = [[each.name for each in changes], data.class_labels]
    index = pd.MultiIndex.from_product(names, names=["variable", data.labels.response])
    table = ResultFrame(summarize_draws(effects.reshape(posterior.count, -1), interval), index)
    return table.iloc[1::2].droplevel(1) if fit.model.has_event else table
