"""Where the command line keeps compiled programs."""

import os
from pathlib import Path


def get_cache_directory() -> Path | None:
    """Return the cache directory, or None if other users can write to it: its entries are
    executed."""
    try:
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        directory = Path(os.environ.get("JSM_CACHE_DIR") or Path(home) / "jsm")
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = directory.stat()
    except (OSError, RuntimeError):  # the home directory is missing or read-only
        return None
    private = not hasattr(os, "getuid") or (
        status.st_uid == os.getuid() and not status.st_mode & 0o022
    )
    return directory if private else None
