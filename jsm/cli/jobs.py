"""Running a config from the command line."""

import contextlib
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import jsm
from jsm.cli.cache import get_cache_directory
from jsm.cli.output import NOT_CONVERGED, print_json, print_report, print_text
from jsm.runtime.interrupts import INTERRUPTED, raise_on_interrupt

_MAX_UNOPTIMIZED_COST = 4_000_000


class Job(NamedTuple):
    cores: int | None
    checkpoint: Path | None
    output: Path | None
    force: bool
    as_json: bool
    cache: bool

    def prepare(self, source: Path) -> "Job":
        """Validate the output path before sampling, and set the CPU device count."""
        self._check_output(source)
        # Only a caller in the same process can have started JAX, and then has chosen its devices.
        with contextlib.suppress(*[jsm.InputError] * (self.cores is None)):
            jsm.use_cores(self.cores)
        return self

    def _check_output(self, source: Path) -> None:
        from jsm.runtime.writing import check_target

        if self.output is not None:
            check_target(self.output, self.force, [source, self.checkpoint])

    def run(self, config: Any, stored: Any = None) -> int:
        """`stored` is the checkpoint, if it has been read."""
        from jsm.driver.checkpoints import Checkpoint

        self._check_output(config.source)
        if config.uses_em:
            if self.output or self.checkpoint:
                raise jsm.InputError("an [em] estimate is not a fit to save; use --json")
            return _run_em(config, self.as_json)
        checkpoint: Any = stored or (
            self.checkpoint and Checkpoint(self.checkpoint, config.content)
        )
        fit = jsm.fit  # This imports the engine, while an interrupt still exits at once.
        with raise_on_interrupt():
            return self._fit_and_report(fit, config, checkpoint)

    def _fit_and_report(self, fit: Any, config: Any, checkpoint: Any) -> int:
        from jsm.runtime.programs import configure_compilation

        cache_directory = get_cache_directory() if self.cache else None
        with (
            configure_compilation(cache_directory, _should_skip_optimization(config)),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore", jsm.ConvergenceWarning)  # the summary starts with it
            result = fit(config.model, config.data, checkpoint=checkpoint, **config.settings)
        # Saving a partial fit would make the rerun fail, because its output file would exist.
        paused = result.run.interrupted and checkpoint and not checkpoint.last_write_failed
        try:  # a closed pipe must not lose the file, nor a full disk the summary
            if self.output is not None and paused:
                advice = f"resume it, with --draws {result.run.draws} to save only those so far"
                print_text(f"The draws are in {checkpoint.name}; {advice}.", error=True)
            elif self.output is not None:
                result.save(self.output, overwrite=self.force)
        finally:
            print_report(result, self.as_json)
        return INTERRUPTED if result.run.interrupted else 0 if result.converged else NOT_CONVERGED


def _run_em(config: Any, as_json: bool) -> int:
    import jax

    from jsm.common.jax_config import use_host_config
    from jsm.results.tables import build_estimate_table, format_estimate

    with use_host_config():
        estimate = jax.device_get(jsm.em(config.model, config.data, **config.settings))
    if as_json:
        table = build_estimate_table(estimate, config.model, config.data).rename_axis("name")
        status = {name: getattr(estimate, name) for name in ("converged", "log_likelihood")}
        print_json(status | {"parameters": table})
    else:
        print_text(format_estimate(estimate, config.model, config.data))
    return 0 if estimate.converged else NOT_CONVERGED


def _should_skip_optimization(config: Any) -> bool:
    """Whether the run is so short that XLA optimisation would cost more time than it saves."""
    from jsm.models.series.base import SeriesModel

    data, get = config.data, {name: x for name, x in config.settings.items() if x}.get
    iterations = get("warmup", 0) + get("thin", 1) * max(get("draws", get("ess", 0)), 1000)
    work = len(data.y) * (data.X.shape[1] + 4) * get("chains", 4) * iterations
    return work < _MAX_UNOPTIMIZED_COST and not isinstance(config.model, SeriesModel)
