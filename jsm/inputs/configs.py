"""TOML files that name the data, a formula, a model and the sampler's settings."""

import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from jsm import models
from jsm.common.errors import InputError
from jsm.data.dataset import Data
from jsm.inputs.formulas import formula
from jsm.inputs.models import build_model, check_keys
from jsm.models.series.base import SeriesModel

_MAX_BYTES = 2**20


class _Csv(msgspec.Struct):
    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None


class _Sampler(msgspec.Struct, omit_defaults=True):
    seed: int | None = None
    chains: int | None = None
    draws: int | None = None
    warmup: int | None = None
    thin: int | None = None
    ess: int | None = None
    max_draws: int | None = None
    moves: str | None = None
    groups: int | None = None
    summaries_only: bool | None = None
    dtype: str | None = None
    split: str | None = None
    memory: float | None = None


class _Em(msgspec.Struct, omit_defaults=True):
    posterior: bool | None = None
    max_iterations: int | None = None


class _ConfigFile(msgspec.Struct):
    data: str
    formula: str
    sheet: str | None = None
    weights: str | None = None
    offset: str | None = None
    censoring: str | None = None
    upper: str | None = None
    event: str | None = None
    trials: str | None = None
    classes: list[str | int | float | bool] | None = None
    variance: str | None = None
    dates: str | None = None
    drop_missing: bool = False
    missing: str | list[str] | None = None
    csv: _Csv = msgspec.field(default_factory=_Csv)
    model: dict[str, Any] = {}
    sampler: _Sampler | None = None
    em: _Em | None = None


class Config(NamedTuple):
    model: models.Model
    data: Data
    settings: dict[str, Any]  # arguments of jsm.fit, or of jsm.em
    uses_em: bool
    source: Path  # of the data
    content: dict[str, Any]  # from which `build_config` rebuilds it, in any working directory


def load_config(path: Path) -> Config:
    return build_config(_read_toml(path), path.parent)


def build_config(content: dict[str, Any], base_directory: Path) -> Config:
    file = _validate_config(content)
    if file.em and file.sampler:
        raise InputError("a config can have a [sampler] table or an [em] table, but not both")
    model = build_model(file.model)
    data = formula(
        file.formula,
        base_directory / file.data,
        sheet=file.sheet,
        weights=file.weights,
        offset=file.offset,
        censoring=file.censoring,
        upper=file.upper,
        event=file.event,
        trials=file.trials,
        classes=file.classes,
        variance=file.variance,
        dates=file.dates,
        drop_missing=file.drop_missing,
        missing=file.missing,
        keep_missing=isinstance(model, SeriesModel),
        **msgspec.structs.asdict(file.csv),
    )
    settings = msgspec.to_builtins(file.em or file.sampler or _Sampler())
    source = base_directory / file.data
    content = content | {"data": str(source.absolute())}
    return Config(model, data, settings, file.em is not None, source, content)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{str(path)!r} is over 1 MB, too large for a config")
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {str(path)!r}: {error.strerror}") from None
    except (UnicodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{str(path)!r} is not a TOML file in UTF-8: {error}") from None


def _validate_config(content: dict[str, Any]) -> _ConfigFile:
    for prefix, table, kind in (
        ("", content, _ConfigFile),
        ("csv.", content.get("csv"), _Csv),
        ("em.", content.get("em"), _Em),
        ("sampler.", content.get("sampler"), _Sampler),
    ):
        check_keys(prefix, table if isinstance(table, dict) else {}, kind.__struct_fields__)
    try:
        return msgspec.convert(content, _ConfigFile)
    except msgspec.ValidationError as error:
        reason = (
            str(error).replace("$.", "").replace(" | null", "").replace("Object missing", "missing")
        )
        raise InputError(f"in the config: {reason}") from None
