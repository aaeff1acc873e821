"""Samplers from R packages, which need `Rscript`. Their time is measured inside R."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from bench.workloads import COEFFICIENT_SD

_SCRIPT = """
suppressMessages(library({package})); set.seed({seed})
table <- matrix(readBin("data", "double", {rows} * ({columns} + 1)), {rows})
y <- table[, 1]; X <- table[, -1]; total <- {draws} + {warmup}
{prepare}
seconds <- system.time(invisible(capture.output(draws <- {call})))[["elapsed"]]
writeBin(c(seconds, t(tail(as.matrix(draws), {draws}))), "draws")
"""


def _runner(workload, **parts):
    X, y = workload.data()
    X = np.zeros((len(y), 0)) if X is None else X

    def run(seed):
        script = _SCRIPT.format(seed=seed, rows=len(y), columns=X.shape[1] + 1, **parts)
        with tempfile.TemporaryDirectory() as folder:
            np.vstack([y, np.ones(len(y)), X.T]).tofile(Path(folder, "data"))
            subprocess.run(
                ["Rscript", "-e", script], cwd=folder, check=True, stdout=subprocess.PIPE
            )
            out = np.fromfile(Path(folder, "draws"))
        return out[1:].reshape(1, parts["draws"], -1), out[0]

    return run


def run_bayesm(workload, draws, chains, warmup, nu):
    """Independence Metropolis for the logit, from a multivariate t with `nu` degrees of freedom."""
    count = workload.classes
    call = (
        f"rmnlIndepMetrop(list(p = {count}, y = y + 1, X = stacked), list(A = diag(ncol(stacked)) "
        f"/ {COEFFICIENT_SD**2}), list(R = total, nu = {nu}, nprint = 0))$betadraw"
    )
    prepare = f"stacked <- kronecker(X, diag({count})[, -1, drop = FALSE])"
    return _runner(
        workload, package="bayesm", prepare=prepare, call=call, draws=draws, warmup=warmup
    )


def run_mcmcpack(workload, draws, chains, warmup):
    options = f"burnin = 0, mcmc = total, B0 = {COEFFICIENT_SD**-2}, seed = sample(1e6, 1)"
    call = f"MCMCprobit(y ~ X - 1, {options})"
    return _runner(workload, package="MCMCpack", prepare="", call=call, draws=draws, warmup=warmup)


def run_stochvol(workload, draws, chains, warmup):
    """Its default sampler, whose mixture is uncorrected. It stores no paths, which is quicker."""
    function = f"sv{'t' * workload.t}{'l' * workload.leverage}sample"
    names = ["mu", "phi", "sigma"] + ["nu"] * workload.t + ["rho"] * workload.leverage
    options = "priormu = c(0, 10), priorphi = c(20, 1.5), keeptime = 'last', quiet = TRUE"
    call = f"{function}(y, draws = {draws}, burnin = {warmup}, {options})$para[[1]]"
    call += f"[, c({', '.join(map(repr, names))})]"
    return _runner(workload, package="stochvol", prepare="", call=call, draws=draws, warmup=warmup)
