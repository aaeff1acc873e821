"""From models and data to fits: set-up in NumPy, batches for the devices, and a run of each."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jsm.common.arrays import cast_floats, is_traced
from jsm.common.batches import compute_batch_size
from jsm.common.errors import InputError
from jsm.common.jax_config import use_host_config
from jsm.data.dataset import Data
from jsm.driver import steps
from jsm.driver.checkpoints import Checkpoint, compute_fingerprint
from jsm.driver.fitted import Fit
from jsm.driver.options import Options
from jsm.driver.progress import progress_bar
from jsm.driver.runner import Outcome, Runner
from jsm.driver.sizes import Sizes, limit_criteria_to_memory
from jsm.engine import arguments
from jsm.engine.layout import SETS, Layout
from jsm.models.base import Evaluate, Model, Sampler, evaluate_locally
from jsm.models.custom import Sweep
from jsm.results.record import OUT_OF_MEMORY, RowSummary
from jsm_kernels.rows import ROWS

_MAX_PADDING, _FEW_ROWS = 4, 1000  # as a factor, unless it is to no more rows than these
_PER_COLUMN = ("shrinkage",)  # the summaries that padding does not lengthen


class _Problem(NamedTuple):
    data: Any
    padded: bool
    resolved: Model
    sampler: Sampler
    notes: list[str]


class _Batch(NamedTuple):
    numbers: list[int]  # of its problems
    sizes: Sizes
    layout: Layout


def fit_all(
    models: Sequence[Any], datas: Sequence[Any], options: Options, many: bool,
    checkpoint: Checkpoint | None = None,
) -> list[Fit | None]:  # fmt: skip
    """None for each data set that Ctrl-C left without a draw."""
    if is_traced(models, datas):
        raise InputError("jsm.fit needs values; inside jit or vmap, use jsm.sample")
    lengths = _compute_padded_lengths(models, datas)
    with use_host_config(), progress_bar(options.progress) as bar:
        _require_agreement(models, datas, options, checkpoint)
        problems = []
        for i, (model, data) in enumerate(zip(models, datas, strict=True)):
            with _prefix_errors(i if many else None):
                problems.append(_set_up(model, data, options, lengths.get(i), checkpoint))
        samplers = [problem.sampler for problem in problems]
        batches = (
            _build_batches(samplers, options)
            if many
            else [_build_single_batch(samplers[0], options)]
        )
        goal = limit_criteria_to_memory(
            options,
            [(samplers[each.numbers[0]], each.sizes, len(each.numbers)) for each in batches],
        )
        if checkpoint is not None:
            is_writer = batches[0].layout.leads
            notes = checkpoint.migrate(models[0], problems[0].data, samplers[0], is_writer)
            problems[0].notes.extend(notes)
            if checkpoint.position is None and is_writer:
                checkpoint.write(None, {})
        outcomes: dict[int, Outcome] = {}
        try:
            for numbers, sizes, layout in batches:
                seeds, chosen = [options.seed + i for i in numbers], [samplers[i] for i in numbers]
                runner = Runner(seeds, chosen, options, sizes, layout, bar, checkpoint)
                outcomes |= zip(numbers, runner.run(goal), strict=True)
                if runner.interrupted:
                    break
        except KeyboardInterrupt:
            if not outcomes:
                raise
        budgeted = goal.cap if goal != options.goal() else None
        return [
            _fit(each, outcomes[i], budgeted) if i in outcomes else None
            for i, each in enumerate(problems)
        ]


def _compute_padded_lengths(models: Sequence[Any], datas: Sequence[Any]) -> dict[int, int]:
    """By data set. Those of similar length share one, and so a compilation. A sweep's own updates
    would count the padding as data, so it has none."""
    lengths = {
        i: len(data.y)
        for i, (model, data) in enumerate(zip(models, datas, strict=True))
        if isinstance(data, Data) and not isinstance(model, Sweep)
    }
    padded: dict[int, int] = {}
    while lengths:
        longest = max(lengths.values())
        alike = {i: n for i, n in lengths.items() if max(_MAX_PADDING * n, _FEW_ROWS) >= longest}
        if len(set(alike.values())) > 1:
            padded |= dict.fromkeys(alike, longest)
        lengths = {i: n for i, n in lengths.items() if i not in alike}
    return padded


def _require_agreement(models: Any, datas: Any, options: Options, checkpoint: Any) -> None:
    """Or the processes would mix their posteriors, or wait for each other for ever."""
    if (layout := Layout(options.devices)).spans_processes:
        own = compute_fingerprint(models, datas, options, checkpoint)
        if np.ptp(layout.gather_from_processes(list(own)), axis=0).any():
            raise InputError(
                "the processes differ in their model, data, options or checkpoint; each must make "
                "the same call, with any checkpoint on a file system that they share"
            )


@contextlib.contextmanager
def _prefix_errors(index: int | None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if index is None:
            raise
        raise InputError(f"data set {index} (counted from 0): {error}") from None


def _set_up(
    given: Any, data: Any, options: Options, rows: int | None, checkpoint: Checkpoint | None
) -> _Problem:
    """With the data padded to so many `rows`, or to fill equal shards."""
    arguments.require_model(given)
    data = given.label_data(data)
    given.check(data, options.dtype)
    if options.split == "rows" and isinstance(data, Data):
        short = -len(data.y) % len(options.devices)
        rows = len(data.y) + short if short else None
    padded = data if rows is None else data.padded(rows)
    model, host_data = given.convert(padded, np.float64, np)
    evaluate: Evaluate = evaluate_locally
    if options.split == "rows":
        if not model.can_split_rows:
            raise InputError(
                "rows can be split only for Regression, Binary, Ordinal and Multinomial, without a "
                "shrinkage prior or a shared scale; split the chains instead"
            )
        evaluate = functools.partial(steps.evaluate, Layout(options.devices, ROWS))
    sampler = model.bind(host_data, evaluate=evaluate).with_moves(options.moves)
    if checkpoint is not None:
        checkpoint.validate_run_identity(given, model, data, options)
        sampler = checkpoint.restore_preconditioner(sampler, host_data)
    cast = cast_floats(sampler, options.dtype, np)
    return _Problem(data, rows is not None, sampler.model, cast, sampler.list_notes(padded))


def _build_single_batch(sampler: Sampler, options: Options) -> _Batch:
    layout = Layout(options.devices)
    if options.split == "rows":  # normal errors compress the rows, and leave none to split
        own = [each for each in options.devices if each.process_index == jax.process_index()]
        layout = Layout(options.devices, ROWS) if sampler.get_row_arrays() else Layout((own[0],))
    return _Batch([0], Sizes(sampler, options), layout)


def _build_batches(samplers: Sequence[Sampler], options: Options) -> list[_Batch]:
    """Alike samplers go in batches of one size, to compile once. Repeats fill the last."""
    groups: dict[Any, list[int]] = {}
    for i, sampler in enumerate(samplers):
        leaves, structure = jax.tree.flatten(sampler)
        groups.setdefault((structure, tuple(leaf.shape for leaf in leaves)), []).append(i)
    batches = []
    for group in groups.values():
        example, layout = samplers[group[0]], Layout(options.devices, SETS)
        if not layout.spans_processes:
            layout = dataclasses.replace(layout, devices=layout.devices[: len(group)])
        devices, most = (
            len(layout.devices),
            max(compute_batch_size(example.workspace_size * options.chains), 1),
        )
        count = math.ceil(len(group) / (most * devices))
        size = devices * math.ceil(len(group) / (count * devices))
        filled, sizes = group + group[-1:] * (-len(group) % size), Sizes(example, options)
        batches += [
            _Batch(filled[i : i + size], sizes, layout) for i in range(0, len(filled), size)
        ]
    return batches


def _fit(problem: _Problem, outcome: Outcome, budgeted: int | None) -> Fit:
    """`budgeted` is the most draws that the memory allowed, if that was what capped them."""
    data, notes = problem.data, list(problem.notes)
    outcome = _remove_padding(outcome, len(data.y)) if problem.padded else outcome
    resolved = problem.resolved
    if resolved.adjusts_draws:
        outcome = _adjust_outcome(outcome, resolved, data)
        resolved = dataclasses.replace(resolved, adjust_covariance=True)  # type: ignore[call-arg]
    notes += resolved.list_result_notes(outcome.draws, outcome.rows, data)
    if outcome.run.interrupted:
        notes.insert(0, f"The run was interrupted after {outcome.run.draws:,} draws a chain.")
    elif (
        outcome.run.draws == budgeted
        and outcome.diagnostics.estimate_run_length_factor(outcome.run.ess) > 1
    ):
        notes.insert(0, OUT_OF_MEMORY)
    model, own = jax.tree.map(np.array, (resolved, data))  # the caller may reuse an array
    if isinstance(data, Data):
        own.labels = data.labels
    return Fit(model, own, notes=notes, **outcome._asdict())


@np.errstate(invalid="ignore", divide="ignore")
def _adjust_outcome(outcome: Outcome, model: Model, data: Data) -> Outcome:
    """Each mean keeps its Monte Carlo error, which is an upper bound if it moves to the mode."""
    draws = model.adjust_draws(outcome.draws, data.cast())  # type: ignore[arg-type]
    summaries, errors = dict(outcome.summaries), dict(outcome.diagnostics.mcse_sd)
    for name in [name for name in errors if draws[name] is not outcome.draws[name]]:
        ratio = draws[name].std(axis=(0, 1)) / outcome.draws[name].std(axis=(0, 1))
        # An adjusted deviation is a sampled one squared, which doubles its relative error.
        errors[name] = np.asarray(2 * ratio * errors[name])
        if summaries:
            mean, sd = summaries[name].mean, summaries[name].sd
            shift = (draws[name] - outcome.draws[name]).mean(axis=(0, 1))
            summaries[name] = RowSummary(np.asarray(mean + shift), np.asarray(ratio * sd))
    diagnostics = dataclasses.replace(outcome.diagnostics, mcse_sd=errors)
    return outcome._replace(draws=draws, summaries=summaries, diagnostics=diagnostics)  # type: ignore[arg-type]


def _remove_padding(outcome: Outcome, rows: int) -> Outcome:
    def cut(values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        parameters = outcome.diagnostics.rhat
        return {name: x if name in parameters else x[:, :, :rows] for name, x in values.items()}

    summaries = {
        name: each if name in _PER_COLUMN else RowSummary(each.mean[:rows], each.sd[:rows])
        for name, each in outcome.rows.items()
    }
    return outcome._replace(draws=cut(outcome.draws), rows=summaries, paths=cut(outcome.paths))
