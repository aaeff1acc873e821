"""Compiled programs: their release from memory, and the command's cache of them on disk."""

import functools
import gc
import hashlib
import platform

import jax
import numpy as np
import pytest

from jsm.cli.cache import get_cache_directory
from jsm.runtime import executables, programs


def double(x):
    return 2 * x


def triple(x):
    return 3 * x


@pytest.fixture(autouse=True)
def program_cache(monkeypatch):
    """A cache of at most three programs, separate from the one that other tests share."""
    cache = functools.lru_cache(3)(programs._Program)
    monkeypatch.setattr(programs, "_get_program", cache)
    return cache


@pytest.fixture
def run_in_new_process(tmp_path, monkeypatch, compilations, program_cache):
    """Returns twice its argument and the compilation count, with only the disk cache kept."""
    monkeypatch.setenv("JSM_CACHE_DIR", str(tmp_path / "cache"))

    def run(x):
        program_cache.cache_clear()
        with programs.configure_compilation(get_cache_directory(), disable_optimization=False):
            return programs.jit_with_disk_cache(double)(x).item(), compilations()

    return run


@pytest.mark.parametrize("disable_optimization", [False, True])
def test_least_recently_used_programs_are_evicted(disable_optimization, compilations):
    def count_executables():
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    program, before = programs.jit_with_disk_cache(double), count_executables()
    with programs.configure_compilation(None, disable_optimization):
        for size in range(2, 10):
            assert program(np.ones(size)).shape == (size,) and program(np.ones(1)).shape == (1,)
    assert compilations() == 9 and count_executables() - before <= 3


def test_disk_cache_is_private_and_recovers_from_corrupt_entries(run_in_new_process, tmp_path):
    assert run_in_new_process(1.0) == (2, 1) and run_in_new_process(2.0) == (4, 0)
    directory = tmp_path / "cache"
    assert directory.stat().st_mode & 0o777 == 0o700
    (entry,) = directory.iterdir()
    for content in (entry.read_bytes()[:-9], hashlib.sha256(b"text").digest() + b"text"):
        entry.write_bytes(content)
        assert run_in_new_process(3.0) == (6, 1) and run_in_new_process(3.0) == (6, 0)
    directory.chmod(0o777)
    assert get_cache_directory() is None


def test_entry_that_fails_to_run_is_replaced(run_in_new_process, tmp_path, compilations):
    run_in_new_process(1.0)
    (entry,) = (tmp_path / "cache").iterdir()
    executables.save_entry(entry, jax.jit(double).lower(np.ones(3)).compile())
    compilations()
    assert run_in_new_process(3.0) == (6, 1) and run_in_new_process(3.0) == (6, 0)


def test_program_that_cannot_be_serialized_still_runs(run_in_new_process, tmp_path, monkeypatch):
    def serialize(_):
        raise NotImplementedError("serialize_executables with const_args")

    monkeypatch.setattr("jax.experimental.serialize_executable.serialize", serialize)
    assert run_in_new_process(1.0) == (2, 1) and not list((tmp_path / "cache").iterdir())


def test_cache_key_has_versions_but_no_address_or_host_name(tmp_path, monkeypatch):
    def get_path(function):
        executables._describe_environment.cache_clear()
        path = executables.get_entry_path(tmp_path, {"function": function})
        executables._describe_environment.cache_clear()
        return path

    expected = get_path(double)
    monkeypatch.setattr(platform, "node", lambda: "another-node")
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    assert get_path(type(double)(double.__code__, {})) == expected != get_path(triple)
    assert get_path(lambda x: x) is None
    monkeypatch.setattr(platform, "python_version", lambda: "3.99.0")
    assert get_path(double) != expected
