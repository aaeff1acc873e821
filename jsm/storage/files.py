"""A fit as one netCDF file: ArviZ's groups, and a group `jsm` with all the rest."""

import hashlib
import io
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from jsm.common.errors import InputError
from jsm.data.dataset import Data
from jsm.engine.memory import get_machine_memory
from jsm.results.record import FitRecord
from jsm.runtime.writing import check_target, write_atomically
from jsm.storage import codec, trees

VERSION = 3


def _compute_checksum(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode())
    for path in sorted(arrays):
        values = arrays[path]
        digest.update(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1).data)
    return digest.hexdigest()


def save(fit: FitRecord, path: Any, overwrite: bool, pointwise: bool | None) -> None:
    check_target(path, overwrite)
    tree = trees.build_datatree(fit, pointwise)
    draws = {f"posterior/{name}": values for name, values in fit.draws.items()}
    writer = codec.Writer(draws)
    text = json.dumps(writer.encode(fit))
    own = {name: ([f"{name}_{i}" for i in range(x.ndim)], x) for name, x in writer.arrays.items()}
    tree["jsm"] = xr.Dataset(own | {"fit": ("characters", np.frombuffer(text.encode(), np.uint8))})
    arrays = draws | {f"jsm/{name}": values for name, values in writer.arrays.items()}
    tree.attrs = {"jsm_format": VERSION, "jsm_checksum": _compute_checksum(text, arrays)}
    # HDF5 can crash the process after a failed write, so it writes only to memory.
    tree.to_netcdf(content := io.BytesIO(), engine="h5netcdf")
    with write_atomically(path, overwrite) as temporary_path, content.getbuffer() as view:
        temporary_path.write_bytes(view)


def load_record(path: Any, classes: Iterable[type]) -> FitRecord:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError(f"{path!r} is not a file name")
    name = repr(str(path))
    try:
        file = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    try:
        with file:
            if file.read(4) != b"\x89HDF":
                raise _UnsupportedFileError("is not a fit saved by jsm")
            with h5py.File(file) as content:
                text, arrays = _read_contents(content)
        return _validate_record(codec.Reader(arrays, classes).decode(json.loads(text)))
    except (_UnsupportedFileError, codec.MissingClassError) as error:
        raise InputError(f"{name} {error}") from None
    except MemoryError:
        raise
    except Exception as error:  # a corrupt file can raise any exception type
        raise InputError(f"{name} is corrupt ({str(error).partition(chr(10))[0]})") from None


class _UnsupportedFileError(Exception):
    pass


def _read_contents(file: h5py.File) -> tuple[str, dict[str, np.ndarray]]:
    if "jsm_format" not in file.attrs:
        raise _UnsupportedFileError(
            "is not a fit saved by jsm, or another program has rewritten it"
        )
    if (version := int(np.ravel(file.attrs["jsm_format"])[0])) > VERSION:
        raise _UnsupportedFileError(
            f"has format {version}, and this jsm reads up to {VERSION}; upgrade jsm"
        )
    text, paths = _read_array(file, "jsm/fit").tobytes().decode(), set()
    json.loads(text, object_hook=lambda entry: paths.add(entry.get("path")))
    arrays = {path: _read_array(file, path) for path in paths if path is not None}
    if _compute_checksum(text, arrays) != file.attrs["jsm_checksum"]:
        raise ValueError("its contents do not match their checksum")
    return text, arrays


def _read_array(file: h5py.File, path: str) -> np.ndarray:
    """Read a plain dataset. Reject HDF5 links, external storage and filters, which can load other
    files."""
    node = file
    for part in path.split("/"):
        if not isinstance(node.get(part, getlink=True), h5py.HardLink):
            raise ValueError(f"{path} is missing")
        node = node[part]
    if node.size == 0:  # netCDF stores an empty dimension as an unlimited one, in chunks.
        return np.zeros(node.shape)
    plain = node.chunks is None and not node.external and not node.is_virtual
    if not plain or node.dtype.kind not in "iuf" or node.nbytes > file.id.get_filesize():
        raise ValueError(f"{path} is not stored as jsm stores it")
    if node.nbytes > get_machine_memory():
        raise _UnsupportedFileError("is too large for this machine's memory")
    return node[()]


def _validate_record(fit: Any) -> FitRecord:
    """Check that each saved formula, which is re-evaluated on loading, still gives the fitted
    columns."""
    if not isinstance(fit, FitRecord):
        raise ValueError("it holds no fit")
    if isinstance(fit.data, Data):
        data: Any = fit.data
        for encoder, X in (
            (data.labels.encoder, data.X),
            (data.labels.variance_encoder, data.variance_X),
        ):
            if encoder is not None and not np.allclose(
                encoder.fitted, X, 1e-8, 1e-10 * np.abs(X).max(axis=0)
            ):
                raise _UnsupportedFileError(
                    "has a formula that no longer gives the columns that were fitted"
                )
    return fit
