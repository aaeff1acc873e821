"""Atomic file writes, which replace an existing file only if `overwrite` is set."""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jsm.common.errors import InputError


def check_target(path: Any, overwrite: bool, sources: Iterable[Path | None] = ()) -> Path:
    """Return the resolved `path` if it can be written. It must not be one of the input
    `sources`."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError(f"{path!r} is not a file name")
    name, target = repr(str(path)), Path(os.path.realpath(path))
    if os.path.exists(target) and not os.path.isfile(target):
        raise InputError(f"cannot write {name}: it is not a regular file")
    if any(each and os.path.realpath(each) == str(target) for each in sources):
        raise InputError(f"{name} is an input; write the result elsewhere")
    if os.path.exists(target) and not overwrite:
        raise InputError(f"{name} exists; to replace it, give overwrite=True or --force")
    if not os.path.isdir(target.parent) or not os.access(target.parent, os.W_OK):
        raise InputError(f"cannot write {name}: its folder is missing or read-only")
    return target


@contextlib.contextmanager
def write_atomically(path: Any, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` on success. Delete any temporary files for the
    same `path` that a killed process left."""
    target = check_target(path, overwrite)
    prefix = f".jsm-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}"
    temporary_path = target.with_name(f"{prefix}-{uuid.uuid4().hex}.part")
    for abandoned in target.parent.glob(f"{prefix}-*.part"):
        with contextlib.suppress(OSError):
            abandoned.unlink()
    try:
        temporary_path.touch()
        if target.exists():  # a private file stays private
            temporary_path.chmod(target.stat().st_mode & 0o777 | 0o600)
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        os.replace(temporary_path, check_target(path, overwrite))
    except OSError as error:
        raise InputError(f"cannot write {str(path)!r}: {error.strerror or error}") from None
    finally:
        temporary_path.unlink(missing_ok=True)
