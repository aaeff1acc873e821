"""The categorical regressions as each contender is given them.

Coefficients and cutpoints are N(0, 10^2). The JAX samplers borrow jsm's normal and t distribution
functions, which are several times quicker than JAX's own.
"""

import jax
import jax.numpy as jnp
import numpy as np

import jsm
from bench.workloads import COEFFICIENT_SD
from jsm import priors
from jsm_kernels.variates.inversion import log_mass_between

LINKS = {
    "logit": jsm.Logistic(),
    "probit": jsm.Normal(),
    "robit": jsm.StudentT(4.0),
    "robit-nu": jsm.StudentT(),
}


def parameters(workload):
    first = ("beta", "cutpoints") if workload.model == "ordinal" else ("intercept", "beta")
    return *first, *LINKS[workload.link].priors


def jsm_model(workload):
    kinds = {"binary": jsm.Binary, "ordinal": jsm.Ordinal, "multinomial": jsm.Multinomial}
    wide = priors.Normal(0, COEFFICIENT_SD)
    return kinds[workload.model](LINKS[workload.link], wide, wide)


def nuts_data(workload):
    (X, y), p, count = workload.data(), workload.columns, workload.classes - 1
    if workload.model == "ordinal":
        size, columns = p - 1 + count, X.T.copy()
    else:
        size, columns = p * count, np.vstack([np.ones(len(y)), X.T])
    indicators = (y == np.arange(count + 1)[:, None]).astype(float)
    return size + len(LINKS[workload.link].priors), (columns, indicators)


def constrain(workload, position):
    p = workload.columns
    if workload.model == "ordinal":
        steps = jnp.concatenate([position[..., p - 1 : p], jnp.exp(position[..., p:])], axis=-1)
        return position[..., : p - 1], jnp.cumsum(steps, axis=-1)
    if workload.link == "robit-nu":
        return position[..., :-1], LINKS["robit-nu"].nu.from_real(position[..., -1])
    return (position,)


def log_posterior(workload, data, position):
    (columns, indicators), link = data, LINKS[workload.link]
    coefficients, *rest = constrain(workload, position)
    density = -jnp.sum(coefficients**2) / (2 * COEFFICIENT_SD**2)
    if workload.model == "multinomial":
        eta = coefficients.reshape(workload.columns, -1).T @ columns
        return density + jnp.sum(indicators[1:] * eta) - jnp.sum(jnp.log(1 + sum(jnp.exp(eta))))
    eta = coefficients @ columns
    if workload.model == "ordinal":
        density += jnp.sum(position[workload.columns :]) - jnp.sum(rest[0] ** 2) / (
            2 * COEFFICIENT_SD**2
        )
        edges = jnp.pad(rest[0], 1, constant_values=(-100, 100))
        lower, upper = edges[:-1] @ indicators - eta, edges[1:] @ indicators - eta
        if workload.link == "logit":
            return density + jnp.sum(jnp.log(jax.nn.sigmoid(upper) - jax.nn.sigmoid(lower)))
        return density + jnp.sum(log_mass_between(link.log_cdf, lower, upper))
    x = (indicators[1] - indicators[0]) * eta
    if workload.link == "logit":
        return density - jnp.sum(jnp.log(1 + jnp.exp(-x)))
    if rest:
        density, link = density + link.nu.real_log_density(position[-1]), jsm.StudentT(rest[0])
    return density + jnp.sum(link.log_cdf(x))


def pymc_variables(workload, pm, pt):
    """For the binary and multinomial logit."""
    size, (columns, indicators) = nuts_data(workload)
    coefficients = pm.Normal("coefficients", 0, COEFFICIENT_SD, shape=size)
    if workload.model == "binary":
        eta = pt.dot(columns.T.copy(), coefficients)
        pm.Potential("y", pt.dot(indicators[1], eta) - pt.softplus(eta).sum())
    else:
        eta = pt.dot(coefficients.reshape((workload.columns, -1)).T, columns)
        pm.Potential("y", (indicators[1:] * eta).sum() - pt.log1p(pt.exp(eta).sum(axis=0)).sum())
    return ("coefficients",)
