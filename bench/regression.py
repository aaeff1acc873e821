"""The robust regressions as each contender is given them."""

import types

import jax
import jax.numpy as jnp
import numpy as np

import jsm
from bench.workloads import COEFFICIENT_SD, SIGMA2_PRIOR
from jsm import priors


def parameters(workload):
    return "intercept", "beta", "sigma", *workload.law.family.priors


def jsm_model(workload):
    wide = priors.Normal(0, COEFFICIENT_SD)
    return jsm.Regression(
        workload.law.family, wide, wide, priors.InverseGamma(*SIGMA2_PRIOR), adjust_covariance=False
    )


def nuts_data(workload):
    """The length of a position, and what `log_posterior` needs."""
    X, y = workload.data()
    size = workload.columns + 1 + len(workload.law.family.priors)
    return size, (np.vstack([np.ones(len(y)), X.T]), y)


def constrain(workload, position):
    """The parameters in order, from the usual log and logit scales."""
    p, shapes = workload.columns, workload.law.family.priors.values()
    values = [prior.from_real(position[..., i]) for i, prior in enumerate(shapes, start=p + 1)]
    return position[..., :p], jnp.exp(position[..., p]), *values


def _with_gammaln(module, gammaln):
    names = {name: getattr(module, name) for name in ("exp", "log", "sqrt")}
    return types.SimpleNamespace(**names, gammaln=gammaln)


def log_posterior(workload, data, position):
    (columns, y), p, (family, _, log_likelihood) = data, workload.columns, workload.law
    coefficients, sigma, *values = constrain(workload, position)
    values = dict(zip(family.priors, values, strict=True))
    r = (y - coefficients @ columns) * (1 / sigma)
    density = -jnp.sum(coefficients**2) / (2 * COEFFICIENT_SD**2) - len(y) * position[p]
    density -= 2 * SIGMA2_PRIOR[0] * position[p] + SIGMA2_PRIOR[1] / sigma**2
    for i, prior in enumerate(family.priors.values(), start=p + 1):
        density += prior.real_log_density(position[i])
    if log_likelihood is None:
        return density + family.with_values(values).total_log_density(r, None)
    return density + log_likelihood(_with_gammaln(jnp, jax.lax.lgamma), r, len(y), **values)


def _pymc_parameter(pm, name, prior):
    if isinstance(prior, priors.Beta):
        share = pm.Beta(f"{name}_share", prior.a, prior.b)
        return pm.Deterministic(name, prior.lower + (prior.upper - prior.lower) * share)
    if isinstance(prior, priors.HalfCauchy):
        return pm.Deterministic(name, prior.lower + pm.HalfCauchy(f"{name}_excess", prior.scale))
    value = pm.Deterministic(name, prior.lower + pm.HalfFlat(f"{name}_excess"))
    pm.Potential(f"{name}_prior", (prior.shape - 1) * pm.math.log(value) - prior.rate * value)
    return value


def pymc_variables(workload, pm, pt):
    """Declare the model, and return the names of the parameters in order."""
    (X, y), (family, _, log_likelihood) = workload.data(), workload.law
    coefficients = pm.Normal("coefficients", 0, COEFFICIENT_SD, shape=workload.columns)
    sigma = pm.Deterministic("sigma", pt.sqrt(pm.InverseGamma("sigma2", *SIGMA2_PRIOR)))
    values = {name: _pymc_parameter(pm, name, prior) for name, prior in family.priors.items()}
    r = (y - pt.dot(np.column_stack([np.ones(len(y)), X]), coefficients)) * (1 / sigma)
    density = log_likelihood(_with_gammaln(pt, pt.gammaln), r, len(y), **values)
    pm.Potential("y", density - len(y) * pt.log(sigma))
    return "coefficients", "sigma", *values
