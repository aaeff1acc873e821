"""`fit`, `resume` and `fit_many`: the host-side drivers, which run until the diagnostics pass."""

import inspect
import warnings
from collections.abc import Sequence
from typing import Any

from jsm.common.errors import (
    ConvergenceWarning,
    InputError,
    format_noun_with_items,
    make_unknown_name_error,
)
from jsm.driver.checkpoints import Checkpoint
from jsm.driver.fitted import Fit
from jsm.driver.host import fit_all
from jsm.driver.options import Options
from jsm.models.base import Model
from jsm.results.record import OUT_OF_MEMORY

_PATHS_OF_MANY = 200


def fit(
    model: Model,
    data: Any,
    *,
    seed: int = 0,
    chains: int | None = None,
    draws: int | None = None,
    warmup: int | None = None,
    thin: int = 1,
    ess: int | None = None,
    max_draws: int | None = None,
    moves: str = "auto",
    keep: Sequence[str] = (),
    groups: int | None = None,
    paths: int = 1000,
    summaries_only: bool = False,
    dtype: Any = "float64",
    devices: Any = None,
    split: str = "chains",
    memory: float | None = None,
    checkpoint: Any = None,
    progress: bool | None = None,
) -> Fit:
    """Check the inputs, sample, and diagnose. A run that falls short gives a `ConvergenceWarning`.

    So does Ctrl-C, which ends the run and keeps the draws so far.

    Args:
        seed: The same seed and settings give the same draws.
        chains: By default 4, or the next number that the devices share equally.
        draws: For each chain. By default the run goes on until every parameter has R-hat below
            1.01, and bulk and tail effective sample sizes of `ess`.
        ess: The effective sample size to reach: by default 1,000, or 400 if `draws` is given.
        max_draws: Where a run without `draws` gives up. By default 64 times its first stretch,
            which is 4 `ess` / `chains` draws and at least 100.
        paths: For a time series, how many draws of its path to keep for bands, up to 134 MB.
        summaries_only: Keep running summaries and a small sample of the draws, not all of them.
        dtype: "float64" or "float32". JAX's own setting is left as it is.
        split: What the devices share out: "chains", or "rows" if the data are too large for one.
        memory: In GB, the most that the run's arrays may take. By default, two thirds of what the
            machine has.
        checkpoint: A file to keep the run's progress in. If it exists, the run goes on from it.
        progress: Whether to show a bar on standard error; by default, only on a terminal.

    Other arguments are as in `jsm.sample`.
    """
    given = dict(locals())
    return _fit(given.pop("model"), given.pop("data"), given)


def resume(checkpoint: Any, model: Model, data: Any, **options: Any) -> Fit:
    """Go on from a checkpoint of `fit`, with the options that it holds.

    The model and data must be the same. `draws`, `ess` and `max_draws` can set a new goal, where
    `draws` counts those already made. `devices`, `memory` and `progress` can be given too.
    """
    checkpoint = Checkpoint.existing(checkpoint)
    given = _with_defaults(checkpoint.merge_options(options))
    return _fit(model, data, given | {"checkpoint": checkpoint})


def _fit(model: Model, data: Any, given: dict[str, Any]) -> Fit:
    if (checkpoint := given.pop("checkpoint")) is not None:
        checkpoint = checkpoint if isinstance(checkpoint, Checkpoint) else Checkpoint(checkpoint)
        if given["chains"] is None:  # this machine may have other devices
            given["chains"] = checkpoint.options.get("chains")
    (result,) = fit_all([model], [data], Options(**given).checked(), False, checkpoint)
    assert result is not None
    if message := _warning(result):
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return result


def fit_many(model: Model | Sequence[Model], datas: Any, **options: Any) -> list[Fit]:
    """Fit many data sets, of any lengths, with one compilation and in batches.

    Either `model` or `datas` may be a list, or both. The options are those of `fit`, except that
    data set i takes the seed `seed + i`, `paths` is 200 by default, the devices share out the data
    sets, and there is no checkpoint. Each fit has its own default priors and diagnostics, and stops
    when it has converged. After Ctrl-C, those that have no draws are None.
    """
    given = _with_defaults({"paths": _PATHS_OF_MANY} | options)
    if given.pop("checkpoint") is not None or given["split"] != "chains":
        raise InputError("fit_many takes neither checkpoint nor split; use fit for each data set")
    lengths = {len(each) for each in (model, datas) if isinstance(each, list | tuple)}
    if len(lengths) != 1 or 0 in lengths:
        raise InputError("give a list of data sets, a list of models, or lists of one length")
    count = lengths.pop()
    models, datas = (x if isinstance(x, list | tuple) else [x] * count for x in (model, datas))
    fits: list[Any] = fit_all(models, datas, Options(**given).checked(count), many=True)
    if short := [i for i, each in enumerate(fits) if _warning(each)]:
        message = (
            f"{format_noun_with_items('fit', short)} (counted from 0): {_warning(fits[short[0]])}"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return fits


def _with_defaults(options: dict[str, Any]) -> dict[str, Any]:
    defaults = {n: p.default for n, p in list(inspect.signature(fit).parameters.items())[2:]}
    for name in set(options) - set(defaults):
        raise make_unknown_name_error("option", name, defaults)
    return defaults | options


def _warning(fit: Fit | None) -> str:
    if fit is None:
        return "The run was interrupted before any draw."
    cut_short = fit.run.interrupted or OUT_OF_MEMORY in fit.notes  # as the first note says
    return " ".join([*fit.notes[:cut_short], fit.shortfall]).strip()
