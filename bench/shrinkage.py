"""The sparse regressions as each contender is given them.

The intercept is flat, sigma^2 has Jeffreys's prior, and the priors act on the columns as given.
NUTS gets the horseshoe non-centred, and tall data as the triangular factor of their rows.
"""

import jax.numpy as jnp
import numpy as np

import jsm
from bench.workloads import PENALTY_SQUARED_PRIOR
from jsm import priors


def parameters(workload):
    return "intercept", "beta", "sigma", "tau" if workload.prior == "horseshoe" else "penalty"


def jsm_model(workload):
    prior = priors.Horseshoe(1.0, standardize=False)
    if workload.prior == "lasso":
        prior = priors.Lasso(None, priors.Gamma(*PENALTY_SQUARED_PRIOR), standardize=False)
    return jsm.Regression(jsm.Normal(), prior, priors.Flat(), priors.Jeffreys())


def nuts_data(workload):
    X, y = workload.data()
    table = np.column_stack([np.ones(len(y)), X, y])
    table = np.linalg.qr(table, mode="r") if workload.rows > workload.columns + 1 else table
    size = workload.columns + 2 + (workload.columns - 1) * (workload.prior == "horseshoe")
    return size, (np.ascontiguousarray(table[:, :-1].T), table[:, -1])


def constrain(workload, position):
    p = workload.columns
    beta, sigma, level = (
        position[..., 1:p],
        jnp.exp(position[..., p]),
        jnp.exp(position[..., p + 1]),
    )
    if workload.prior == "horseshoe":
        beta = beta * jnp.exp(position[..., p + 2 :]) * (sigma * level)[..., None]
    return position[..., 0], beta, sigma, level


def log_posterior(workload, data, position):
    (columns, y), p = data, workload.columns
    intercept, beta, sigma, level = constrain(workload, position)
    residuals = y - jnp.concatenate([intercept[None], beta]) @ columns
    density = -jnp.sum(residuals**2) / (2 * sigma**2) - workload.rows * position[p]
    if workload.prior == "horseshoe":
        scales = position[p + 1 :]
        density += jnp.sum(scales - jnp.log(1 + jnp.exp(2 * scales)))
        return density - jnp.sum(position[1:p] ** 2) / 2
    shape, rate = PENALTY_SQUARED_PRIOR
    density += (p - 1) * (position[p + 1] - position[p]) - level / sigma * jnp.sum(jnp.abs(beta))
    return density + 2 * shape * position[p + 1] - rate * level**2


def pymc_variables(workload, pm, pt):
    (_, (columns, y)), p = nuts_data(workload), workload.columns - 1
    sigma = pm.Deterministic("sigma", pt.exp(pm.Flat("log_sigma")))
    if workload.prior == "horseshoe":
        scales = sigma * pm.HalfCauchy("tau", 1) * pm.HalfCauchy("locals", 1, shape=p)
        beta = pm.Deterministic("beta", scales * pm.Normal("z", shape=p))
    else:
        penalty = pm.Deterministic("penalty", pt.sqrt(pm.Gamma("square", *PENALTY_SQUARED_PRIOR)))
        beta = pm.Laplace("beta", 0, sigma / penalty, shape=p)
    residuals = y - pm.Flat("intercept") * columns[0] - pt.dot(columns[1:].T, beta)
    pm.Potential("y", -(residuals**2).sum() / (2 * sigma**2) - workload.rows * pt.log(sigma))
    return parameters(workload)
