"""The options of `jsm.fit`, checked, and what follows from them."""

import dataclasses
import math
from typing import Any, NamedTuple

from jsm.common.errors import InputError, check_count, make_unknown_name_error
from jsm.common.parameters import Range, check_number
from jsm.engine import arguments, plan
from jsm.engine.layout import Layout, resolve_devices
from jsm.engine.plan import Settings

_CHAINS = 4
_DEFAULT_ESS = 1000
_ESS_FOR_FIXED_DRAWS = 400  # the least at which R-hat is reliable (Vehtari et al. 2021)
_MIN_FIRST = 100
_CAP_FACTOR = 64
_SPLITS = ("chains", "rows")


class StoppingCriteria(NamedTuple):
    first: int  # draws before the first diagnosis
    cap: int
    ess: int


@dataclasses.dataclass(frozen=True)
class Options:
    seed: int
    chains: Any
    draws: int | None
    warmup: int | None
    thin: int
    ess: int | None
    max_draws: int | None
    moves: str
    keep: Any
    groups: int | None
    paths: int
    summaries_only: bool
    dtype: Any
    devices: Any
    split: str
    memory: float | None
    progress: bool | None

    def checked(self, sets: int | None = None) -> "Options":
        """With the defaults filled in, for one data set or for `sets` of them."""
        if self.split not in _SPLITS:
            raise make_unknown_name_error("value of split", self.split, _SPLITS)
        if not isinstance(self.summaries_only, bool):
            raise InputError(f"summaries_only must be True or False, not {self.summaries_only!r}")
        if self.memory is not None:
            check_number("memory, in GB,", self.memory, Range(lower=0))
        devices, chains = resolve_devices(self.devices), self.chains
        if sets is None and self.split == "chains":
            chains = len(devices) * math.ceil(_CHAINS / len(devices)) if chains is None else chains
            chains = check_count("chains", chains, 1)
            devices = Layout.for_chains(devices, chains, self.devices is not None).devices
        options = dataclasses.replace(
            self,
            seed=check_count("seed", self.seed, 0, 2**63 - (sets or 1)),
            chains=_CHAINS if chains is None else chains,
            paths=check_count("paths", self.paths, 1),
            dtype=arguments.validate_float_dtype(self.dtype).name,
            devices=devices,
        )
        if options.settings.keep and self.summaries_only:
            raise InputError("keep stores values draw by draw, so it cannot go with summaries_only")
        options.goal()
        return dataclasses.replace(options, keep=list(options.settings.keep))

    @property
    def settings(self) -> Settings:
        return Settings(self.chains, self.warmup, self.thin, self.moves, self.keep, self.groups)

    def goal(self) -> StoppingCriteria:
        default = _DEFAULT_ESS if self.draws is None else _ESS_FOR_FIXED_DRAWS
        ess = default if self.ess is None else check_count("ess", self.ess, 1)
        if self.draws is not None:
            if self.max_draws is not None:
                raise InputError("give draws or max_draws, not both")
            draws = self.settings.check_draws(self.draws)
            return StoppingCriteria(draws, draws, ess)
        first = max(math.ceil(4 * ess / self.chains), _MIN_FIRST)
        most = plan.MAX_ITERATIONS // self.thin
        cap = min(_CAP_FACTOR * first, most)
        if self.max_draws is not None:
            cap = check_count("max_draws", self.max_draws, 1, most)
        return StoppingCriteria(min(first, cap), cap, ess)
