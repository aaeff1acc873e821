"""Exact, fast Gibbs samplers in JAX for normal scale mixtures.

Names are imported on first use, so `jsm --help` does not wait for JAX, nor `jsm.fit` for pandas.
"""

import importlib
from typing import TYPE_CHECKING, Any

_MODULES = {
    "jsm.runtime.cores": ["use_cores"],
    "jsm.data.dataset": ["Data"],
    "jsm.engine.algorithm": ["gibbs"],
    "jsm.driver.interface": ["fit", "fit_many", "resume"],
    "jsm.engine.kernel": ["build_gibbs_kernel"],
    "jsm.engine.log_density": ["build_log_density"],
    "jsm.engine.optimise": ["Estimate", "em"],
    "jsm.engine.pure": ["sample", "warmup"],
    "jsm.engine.tuning": ["Tuning"],
    "jsm.common.errors": ["ConvergenceWarning", "InputError"],
    "jsm.inputs.formulas": ["formula"],
    "jsm.models": [
        "Binary",
        "Dynamic",
        "Multinomial",
        "Ordinal",
        "Regression",
        "Volatility",
        "sweep",
    ],
    "jsm.results.diagnostics": ["diagnose"],
    "jsm.driver.fitted": ["Fit", "load"],
    "jsm.plots.families": ["plot_families"],
    "jsm.results.loo": ["compare"],
    "jsm.results.predictions": ["simulate_prior"],
    "jsm.data.stacking": ["stack"],
}
_SUBMODULES = ["kernels", "priors"]

if TYPE_CHECKING:
    from jsm import kernels as kernels
    from jsm import priors as priors
    from jsm.common.errors import ConvergenceWarning as ConvergenceWarning
    from jsm.common.errors import InputError as InputError
    from jsm.data.dataset import Data as Data
    from jsm.data.stacking import stack as stack
    from jsm.driver.fitted import Fit as Fit
    from jsm.driver.fitted import load as load
    from jsm.driver.interface import fit as fit
    from jsm.driver.interface import fit_many as fit_many
    from jsm.driver.interface import resume as resume
    from jsm.engine.algorithm import gibbs as gibbs
    from jsm.engine.kernel import build_gibbs_kernel as build_gibbs_kernel
    from jsm.engine.log_density import build_log_density as build_log_density
    from jsm.engine.optimise import Estimate as Estimate
    from jsm.engine.optimise import em as em
    from jsm.engine.pure import sample as sample
    from jsm.engine.pure import warmup as warmup
    from jsm.engine.tuning import Tuning as Tuning
    from jsm.families import *  # noqa: F403
    from jsm.inputs.formulas import formula as formula
    from jsm.models import *  # noqa: F403
    from jsm.plots.families import plot_families as plot_families
    from jsm.results.diagnostics import diagnose as diagnose
    from jsm.results.loo import compare as compare
    from jsm.results.predictions import simulate_prior as simulate_prior
    from jsm.runtime.cores import use_cores as use_cores
else:

    def _public() -> dict[str, list[str]]:
        return _MODULES | {"jsm.families": importlib.import_module("jsm.families").__all__}

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return importlib.import_module(f"jsm.{name}")
        if name == "__all__":
            return __dir__()
        listed = name.startswith("_") or any(name in names for names in _MODULES.values())
        for module, names in (_MODULES if listed else _public()).items():
            if name in names:
                return globals().setdefault(name, getattr(importlib.import_module(module), name))
        raise AttributeError(f"module 'jsm' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted([*_SUBMODULES, *(name for names in _public().values() for name in names)])
