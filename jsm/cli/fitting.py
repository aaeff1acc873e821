"""The commands that fit a model."""

from pathlib import Path
from typing import Annotated, Any

import typer

import jsm
from jsm.cli.jobs import Job
from jsm.cli.options import (
    AsJson,
    Decimal,
    Encoding,
    Force,
    Sep,
    Sheet,
    Thousands,
    build_file_options,
    drop_none_values,
    make_option,
)

Cache = Annotated[bool, typer.Option(help="Keep compiled programs for later runs.")]
Output = Annotated[Path | None, make_option("Save the fit, as a netCDF file.", "--output", "-o")]
Cores = Annotated[int | None, make_option("How many CPU cores to use; by default all.")]
CheckpointFile = Annotated[
    Path | None,
    make_option("Keep the run's progress in this file, or go on from it.", "--checkpoint"),
]
Ess = Annotated[int | None, make_option("Effective draws to reach, by default 1,000.")]
Draws = Annotated[int | None, make_option("A fixed number for each chain.")]
MaxDraws = Annotated[int | None, make_option("Where to give up.")]


def fit(
    file: Annotated[Path, typer.Argument(help="A CSV, TSV, Excel, Parquet or Stata file.")],
    formula: Annotated[str, typer.Argument(help='Such as "y ~ x + log(z)".')],
    model: Annotated[
        str, typer.Option(help="regression, binary, ordinal, multinomial, volatility or dynamic.")
    ] = "regression",
    family: Annotated[
        str | None,
        make_option('The errors or the link, such as laplace, probit or "student_t(4)".'),
    ] = None,
    prior: Annotated[
        str | None, make_option('On the coefficients, such as horseshoe or "normal(0, 10)".')
    ] = None,
    settings: Annotated[
        list[str] | None, make_option("Any argument of the model, such as leverage=true.", "--set")
    ] = None,
    weights: Annotated[str | None, make_option("The column of relative precisions.")] = None,
    offset: Annotated[str | None, make_option("The column of a known term.")] = None,
    censoring: Annotated[
        str | None, make_option("The column that says how rows are censored.")
    ] = None,
    upper: Annotated[str | None, make_option("The column of the intervals' upper limits.")] = None,
    event: Annotated[
        str | None, make_option("The column that is 1 for an event, 0 if censored.")
    ] = None,
    trials: Annotated[str | None, make_option("The column of binomial trials.")] = None,
    dates: Annotated[str | None, make_option("The column of a time series' dates.")] = None,
    classes: Annotated[
        str | None, make_option("The labels in order, such as low,mid,high.")
    ] = None,
    variance: Annotated[str | None, make_option("The regressors of the log variance.")] = None,
    drop_missing: Annotated[
        bool, make_option("Drop rows with a missing value.", "--drop-missing")
    ] = False,
    missing: Annotated[
        list[str] | None, make_option("A text that means a missing value, in place of NA.")
    ] = None,
    sheet: Sheet = None,
    sep: Sep = None,
    decimal: Decimal = None,
    thousands: Thousands = None,
    encoding: Encoding = None,
    seed: Annotated[int | None, make_option("By default 0.")] = None,
    chains: Annotated[int | None, make_option("By default 4, or enough to fill the cores.")] = None,
    ess: Ess = None,
    draws: Draws = None,
    max_draws: MaxDraws = None,
    warmup: Annotated[int | None, make_option("Iterations to discard.")] = None,
    summaries_only: Annotated[
        bool | None, make_option("Keep running summaries, not every draw.", "--summaries-only")
    ] = None,
    split: Annotated[str | None, make_option("What the devices share out: chains or rows.")] = None,
    memory: Annotated[float | None, make_option("The run's budget, in GB.")] = None,
    cores: Cores = None,
    checkpoint: CheckpointFile = None,
    output: Output = None,
    force: Force = False,
    as_json: AsJson = False,
    cache: Cache = True,
) -> int:
    """Fit a model to a data file, and print its summary."""
    from jsm.inputs.configs import build_config

    content = drop_none_values(
        data=str(file), formula=formula, sheet=sheet, drop_missing=drop_missing
    )
    content |= drop_none_values(weights=weights, offset=offset, censoring=censoring, upper=upper)
    content |= drop_none_values(event=event, missing=missing or None)
    content |= drop_none_values(
        trials=trials, dates=dates, variance=variance, classes=_parse_class_labels(classes)
    )
    content["csv"] = build_file_options(
        sep=sep, decimal=decimal, thousands=thousands, encoding=encoding
    )
    content["sampler"] = drop_none_values(seed=seed, chains=chains, ess=ess, draws=draws)
    content["sampler"] |= drop_none_values(
        max_draws=max_draws, warmup=warmup, split=split, memory=memory
    )
    content["sampler"] |= drop_none_values(summaries_only=summaries_only)
    role = "link" if model.lower() in ("binary", "ordinal", "multinomial") else "errors"
    content["model"] = drop_none_values(type=model, beta=prior, **{role: family})
    for setting in settings or ():
        content["model"] |= _parse_setting(setting, content["model"])
    job = Job(cores, checkpoint, output, force, as_json, cache).prepare(file)
    return job.run(build_config(content, Path()))


def run(
    config: Annotated[Path, typer.Argument(help="A TOML file with the data, formula and model.")],
    cores: Cores = None,
    checkpoint: CheckpointFile = None,
    output: Output = None,
    force: Force = False,
    as_json: AsJson = False,
    cache: Cache = True,
) -> int:
    """Fit the model in a config, and print its summary."""
    from jsm.inputs.configs import load_config

    job = Job(cores, checkpoint, output, force, as_json, cache).prepare(config)
    return job.run(load_config(config))


def resume(
    checkpoint: Annotated[Path, typer.Argument(help="A file from --checkpoint.")],
    ess: Ess = None,
    draws: Annotated[int | None, make_option("For each chain, counting those made.")] = None,
    max_draws: MaxDraws = None,
    cores: Cores = None,
    output: Output = None,
    force: Force = False,
    as_json: AsJson = False,
    cache: Cache = True,
) -> int:
    """Go on from a checkpoint, to the run's own goal or to a new one."""
    from jsm.driver.checkpoints import GOAL, Checkpoint
    from jsm.inputs.configs import build_config

    stored = Checkpoint.existing(checkpoint)
    if not isinstance(stored.origin, dict):
        raise jsm.InputError(f"{stored.name} was made in Python; use jsm.resume, with its model")
    job = Job(cores, checkpoint, output, force, as_json, cache).prepare(checkpoint)
    config = build_config(stored.origin, Path())
    options = stored.merge_options(drop_none_values(ess=ess, draws=draws, max_draws=max_draws))
    goal = {name: options[name] for name in GOAL}
    return job.run(config._replace(settings=config.settings | goal), stored)


def _parse_class_labels(text: str | None) -> list[Any] | None:
    if text is None:
        return None
    labels = [each.strip() for each in text.split(",")]
    try:
        return [int(x) if x.is_integer() else x for x in map(float, labels)]
    except ValueError:
        return labels


def _parse_setting(text: str, existing: dict[str, Any]) -> dict[str, Any]:
    from jsm.inputs.models import read_value

    name, equals, value = (each.strip() for each in text.partition("="))
    if not equals or name in existing:
        reason = "is given twice" if equals else "must be written NAME=VALUE"
        raise jsm.InputError(f"--set {text!r} {reason}")
    return {name: read_value(value)}
