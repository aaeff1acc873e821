"""Running Python in other processes."""

import os
import subprocess
import sys
from pathlib import Path

import jax

ROOT = Path(__file__).parents[1]
# Most of the tests' time is compilation, which these cut by over half.
QUICK_FLAGS = (
    "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
    " --xla_cpu_parallel_codegen_split_count=1"
)
if jax.__version_info__ < (0, 11):
    QUICK_FLAGS += (
        " --xla_cpu_use_fusion_emitters=false"
        " --xla_backend_extra_options=xla_cpu_disable_loop_unrolling,xla_cpu_disable_slp_vectorizer"
    )
# For programs that take longer to optimise than to run, which halves that again.
BRIEF_RUN_FLAGS = QUICK_FLAGS.replace("optimization_level=1", "optimization_level=0")


def start(*arguments, path=(ROOT, ROOT / "kernels", ROOT / "tests"), cwd=None, **environment):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))} | environment
    command, pipe = [sys.executable, *map(str, arguments)], subprocess.PIPE
    return subprocess.Popen(command, cwd=cwd, env=environment, stdout=pipe, stderr=pipe, text=True)


def output_of(process):
    try:
        output, errors = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output


def python(*arguments, **options):
    return output_of(start(*arguments, **options))
