"""A run's progress as one `.npz` file: a JSON header, and arrays named by their key path."""

import dataclasses
import hashlib
import itertools
import json
import os
import shutil
import time
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jsm.common.errors import InputError
from jsm.data.dataset import Data
from jsm.driver.options import Options
from jsm.driver.preconditioners import (
    PREFIX,
    apply_preconditioner,
    extract_preconditioner,
    format_key_path,
)
from jsm.engine.memory import get_machine_memory
from jsm.models.base import Model, Sampler
from jsm.models.custom import Sweep
from jsm.runtime.writing import check_target, write_atomically

VERSION = 3
_FIRST_PRECONDITIONER_VERSION = 3
GOAL = ("draws", "ess", "max_draws")  # the options that a resumed run may change
FIXED = (
    *("seed", "chains", "warmup", "thin", "moves", "keep", "groups"),
    *("paths", "summaries_only", "dtype", "split"),
)
_MIN_SECONDS, _MAX_SECONDS = 1.0, 600.0
_SHARE_OF_THE_RUN = 0.1
_WRITES_APART = 30  # so that writing takes about 3% of the time at most


class Checkpoint:
    """The file at `path`, and whatever it held when this was made.

    Attributes:
        origin: The config that the command line made the run from.
    """

    def __init__(self, path: Any, origin: Any = None) -> None:
        if not isinstance(path, str | os.PathLike) or "\0" in str(path):
            raise InputError(f"checkpoint must be a file name, not {path!r}")
        self.path, self.name = Path(path).absolute(), repr(str(path))
        self.header: dict[str, Any] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self.preconditioner: dict[str, np.ndarray] = {}
        self._is_incompatible = False
        if os.path.exists(path):
            self._read()
        self.origin = origin or self.header.get("origin")
        self.last_write_failed = False  # whether the last update failed
        self._began = time.monotonic()
        self._next = self._began + _MIN_SECONDS

    @classmethod
    def existing(cls, path: Any) -> "Checkpoint":
        checkpoint = path if isinstance(path, cls) else cls(path)
        if not checkpoint.header:
            raise InputError(f"there is no checkpoint at {checkpoint.name}")
        return checkpoint

    def _read(self) -> None:
        foreign = InputError(f"{self.name} is not a jsm checkpoint, or is cut short")
        if not (self.path.is_file() and zipfile.is_zipfile(self.path)):
            raise foreign
        try:
            with np.load(self.path, allow_pickle=False) as file:
                if "jsm_checkpoint" not in file:
                    raise foreign
                if sum(each.file_size for each in file.zip.infolist()) > get_machine_memory():
                    raise InputError(f"{self.name} is too large for this machine's memory")
                header = json.loads(file["jsm_checkpoint"].tobytes())
                if header["version"] > VERSION:
                    raise InputError(
                        f"{self.name} has format {header['version']}, and this jsm reads up to "
                        f"{VERSION}; upgrade jsm"
                    )
                self.arrays = {name: file[name] for name in file if name != "jsm_checkpoint"}
            self.preconditioner = {n: x for n, x in self.arrays.items() if n.startswith(PREFIX)}
            options = {name: header["options"][name] for name in (*FIXED, *GOAL)}
            self.header = {name: header[name] for name in _ENTRIES} | {"options": options}
            self.header["aligned"] = header.get("aligned")  # which formats 1 and 2 lack
        except InputError:
            raise
        except Exception as error:  # damage can surface as an error of any class
            raise InputError(f"{self.name} is corrupt ({error})") from None

    @property
    def options(self) -> dict[str, Any]:
        return self.header.get("options", {})

    def merge_options(self, changes: dict[str, Any]) -> dict[str, Any]:
        """The run's options after some changes. A fixed length and an open one end each other."""
        dropped = {}
        if changes.get("draws") is not None:
            dropped = {"max_draws": None}
        elif set(changes) & set(GOAL):
            dropped = {"draws": None}
        return self.options | dropped | changes

    @property
    def position(self) -> dict[str, int] | None:
        """None if the run has not started."""
        return self.header.get("position")

    def validate_run_identity(
        self, model: Model, aligned: Model, data: Any, options: Options
    ) -> None:
        """Reject a file that is another run's. Otherwise it becomes this one's.

        `aligned` is the model with its column names replaced by indices, as the data order them.
        """
        check_target(self.path, overwrite=True)
        shards = len(options.devices) if options.split == "rows" else 1
        new = _get_recorded_options(options)
        models = [_compute_digest(_describe_as_json(model, data))]
        own = {
            "models": models,
            "aligned": None
            if isinstance(model, Sweep)
            else _compute_digest(_describe_as_json(aligned)),
            "data": _compute_digest(_describe_as_json(data)),
            "shards": shards,
            "options": new,
        }
        if not self.header:
            self.header = own | {"position": None}
            return
        old, remedy = self.header, "to start again, name a new checkpoint"
        if old["data"] != own["data"]:
            raise InputError(f"{self.name} is a checkpoint for other data; {remedy}")
        if old["models"][:1] != models:
            raise InputError(f"{self.name} is a checkpoint for another model; {remedy}")
        if old["aligned"] not in (None, own["aligned"]):
            raise InputError(f"{self.name} is a checkpoint for other column names; {remedy}")
        old["aligned"] = own["aligned"]
        for name in FIXED:
            if self.options[name] != new[name]:
                was = f"{name}={self.options[name]!r}"
                raise InputError(f"{self.name} was made with {was}, not {new[name]!r}; {remedy}")
        if old["shards"] != shards:
            raise InputError(f"{self.name} has its rows on {old['shards']} devices, not {shards}")
        if self.position:
            made = self.position["made"]
            if made > (most := options.draws or options.max_draws or made):
                raise InputError(
                    f"{self.name} already has {made:,} draws a chain, more than {most:,}; the "
                    "count is of all draws, and not of further ones"
                )
            if any(self.options[name] != new[name] for name in GOAL):
                self.position["wanted"] = max(made, options.goal().first)
        self.header["options"] = new

    def restore_preconditioner(self, sampler: Sampler, data: Any) -> Sampler:
        """The sampler in the coordinates of the stored states. Formats 1 and 2 did not store those,
        and set-up still reproduces them."""
        if self.position and self.header["version"] >= _FIRST_PRECONDITIONER_VERSION:
            restored = apply_preconditioner(self.preconditioner, sampler, data)
            self._is_incompatible, sampler = restored is None, restored or sampler
        self.preconditioner = extract_preconditioner(sampler)
        return sampler

    def migrate(self, model: Model, data: Any, sampler: Sampler, is_writer: bool) -> list[str]:
        """Restart a run whose draws are wrong, or whose states this release cannot continue.

        Returns notes for the fit.
        """
        is_format_1 = self.header.get("version") == 1 and self.position
        if self._is_incompatible:
            cause = "with a set-up that is not reproduced here"
        elif is_format_1 and sampler.depends_on_search:
            cause = "without the mode search that this posterior needs"
        elif is_format_1 and sampler.has_revised_defaults(model, data):
            cause = "under a default that has since been corrected"
        else:
            return []
        stem = f"{self.path}.format{self.header['version']}"
        names = (f"{stem}-{count}" if count > 1 else stem for count in itertools.count(1))
        backup = Path(next(name for name in names if not os.path.exists(name)))
        if is_writer:
            with write_atomically(backup, overwrite=True) as draft:
                shutil.copyfile(self.path, draft)
        self.header["position"], self.arrays = None, {}
        return [
            f"The run was restarted, because the checkpoint's draws were made {cause}. "
            f"The old checkpoint is now {backup.name!r}."
        ]

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next

    def update(self, position: dict[str, int], trees: Mapping[str, Any]) -> None:
        """A full disk must not end the run that the file is there to protect."""
        began, was_behind, self.last_write_failed = time.monotonic(), self.last_write_failed, False
        try:
            self.write(position, trees)
        except InputError as error:
            self.last_write_failed = True
            if not was_behind:
                message = f"{error}; the run goes on, and the last checkpoint stands"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
        now = time.monotonic()
        wait = np.clip(_SHARE_OF_THE_RUN * (now - self._began), _MIN_SECONDS, _MAX_SECONDS)
        self._next = now + max(wait, _WRITES_APART * (now - began))

    def write(self, position: dict[str, int] | None, trees: Mapping[str, Any]) -> None:
        header = self.header | {"version": VERSION, "origin": self.origin, "position": position}
        arrays: dict[str, Any] = _flatten_by_key_path(trees) | (
            self.preconditioner if position else {}
        )
        arrays["jsm_checkpoint"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
        with write_atomically(self.path, overwrite=True) as draft, draft.open("wb") as file:
            np.savez(file, **arrays)

    def restore_arrays(self, templates: Mapping[str, Any], free_axis: int | None = None) -> Any:
        """The stored arrays, which must be like these, except in the length of one axis."""

        def describe(x: Any) -> Any:
            return x.dtype, [size for axis, size in enumerate(x.shape) if axis != free_axis]

        leaves = []
        for name, template in _flatten_by_key_path(templates).items():
            leaves.append(values := self.arrays.pop(name, None))
            if values is None or describe(values) != describe(template):
                found = "is absent" if values is None else f"is {values.dtype}{values.shape}"
                raise InputError(
                    f"{self.name} is corrupt: array {name!r} {found}, and this run needs "
                    f"{template.dtype}{template.shape}"
                )
        return jax.tree.unflatten(jax.tree.structure(templates), leaves)


_ENTRIES = ("version", "models", "data", "shards", "origin", "position")


def _get_recorded_options(options: Options) -> dict[str, Any]:
    return json.loads(json.dumps({n: getattr(options, n) for n in (*FIXED, *GOAL)}, default=int))


def compute_fingerprint(
    models: Any, datas: Any, options: Options, checkpoint: Checkpoint | None
) -> bytes:
    """Of a request, and of where it starts."""
    parts = [
        [_describe_as_json(model, data), _describe_as_json(data)]
        for model, data in zip(models, datas, strict=True)
    ]
    start = checkpoint and [checkpoint.position]
    return bytes.fromhex(_compute_digest([parts, _get_recorded_options(options), start]))


def _flatten_by_key_path(tree: Any) -> dict[str, Any]:
    pairs = jax.tree.leaves_with_path(tree)
    return {format_key_path(path): x for path, x in pairs}


def _describe_as_json(value: Any, data: Any = None) -> Any:
    """What makes a model or data what they are, as JSON. Unset fields are left out, so that a
    later release may add some."""
    if isinstance(value, Sweep):  # code cannot be compared, but its effect can
        return [list(map("{:.5g}".format, np.ravel(x).astype(float))) for x in value.probe(data)]
    if isinstance(value, Data):
        fields = {name: x for name, x in vars(value).items() if name != "labels"}
    elif dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, Mapping):
        fields = {str(name): x for name, x in value.items()}
    elif isinstance(value, list | tuple):
        return [_describe_as_json(each) for each in value]
    elif isinstance(value, bool | str | None):
        return value
    elif callable(value):  # a field of a user's own class
        return getattr(value, "__qualname__", type(value).__name__)
    elif not jax.tree_util.all_leaves([value]):
        return _describe_as_json(jax.tree.leaves(value))
    else:
        numbers = np.ascontiguousarray(value, "<f8")
        return [numbers.shape, hashlib.sha256(numbers.reshape(-1).data).hexdigest()]
    parts = {
        name: _describe_as_json(x) for name, x in fields.items() if x is not None and x is not False
    }
    return [type(value).__name__, parts]


def _compute_digest(parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
