"""Measurements that each need a process of their own."""

import json
import os
import resource
import subprocess
import sys
import time


def start(module, *arguments, cores=None):
    """Call `module.measure(*arguments)` in a new process, held to these `cores`."""
    script = f"import json, {module} as m; print(json.dumps(m.measure(*{arguments!r})))"
    return subprocess.Popen(
        [sys.executable, "-c", script],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=cores and (lambda: os.sched_setaffinity(0, cores)),
    )


def result_of(process):
    output = process.communicate()[0]
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return json.loads(output.splitlines()[-1])


def measured(module, *arguments):
    return result_of(start(module, *arguments))


def timed(function, *arguments, **options):
    began = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - began


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
