"""The time series as each contender is given them.

Volatility has mu ~ N(0, 10^2), (phi + 1) / 2 ~ Beta(20, 1.5) and otherwise stochvol's priors. The
local level has half-normal priors on both sigmas, and jsm's prior on nu.
"""

import jax
import jax.numpy as jnp
import numpy as np

import jsm
from jsm import priors
from jsm_kernels.series.recurrence import solve_affine_recurrence

MU, PHI, RHO = priors.Normal(0, 10), priors.Beta(20, 1.5, -1, 1), priors.Beta(4, 4, -1, 1)
SIGMA2, NU = priors.Gamma(0.5, 0.5), priors.Exponential(0.1, lower=2)
LEVEL_NU, FIRST_LEVEL = jsm.StudentT().nu, priors.Normal(0, 10)


def _priors(workload):
    """By the names of the draws. That of a sigma is on its square."""
    if workload.model == "level":
        return {"sigma": SIGMA2, "level_sigma": SIGMA2, "nu": LEVEL_NU}
    found = {"mu": MU, "phi": PHI, "sigma": SIGMA2}
    return found | ({"nu": NU} if workload.t else {}) | ({"rho": RHO} if workload.leverage else {})


def parameters(workload):
    return tuple(_priors(workload))


def jsm_model(workload):
    if workload.model == "level":
        return jsm.Dynamic(sigma2=SIGMA2, level_sigma2=SIGMA2, initial=FIRST_LEVEL)
    errors = jsm.StudentT(NU) if workload.t else jsm.Normal()
    return jsm.Volatility(errors, workload.leverage, mu=MU, phi=PHI, sigma2=SIGMA2)


def nuts_data(workload):
    y = workload.data()[1]
    return len(_priors(workload)) + len(y) * (1 + workload.leverage), y


def _real(workload, position):
    """Shifted, so that a chain starts near values that are usual for such data."""
    shifts = {"phi": 4, "sigma": 0 if workload.model == "level" else -4, "level_sigma": -2, "nu": 2}
    return {
        name: position[..., i] + shifts.get(name, 0) for i, name in enumerate(_priors(workload))
    }


def constrain(workload, position):
    values = {n: _priors(workload)[n].from_real(x) for n, x in _real(workload, position).items()}
    return [jnp.sqrt(x) if "sigma" in name else x for name, x in values.items()]


def log_posterior(workload, y, position):
    real = _real(workload, position)
    density = sum(_priors(workload)[name].real_log_density(x) for name, x in real.items())
    values = dict(zip(real, constrain(workload, position), strict=True))
    latents = position[len(real) :]
    return density + (_level if workload.model == "level" else _volatility)(
        workload, y, values, latents
    )


def _level(workload, y, values, latents):
    step = values["level_sigma"]
    if workload.centred:
        levels = y + latents
        density = -jnp.sum((jnp.diff(levels) / step) ** 2) / 2 - (len(y) - 1) * jnp.log(step)
    else:
        levels = solve_affine_recurrence(jnp.ones(len(y)), (step * latents).at[0].set(latents[0]))
        density = -jnp.sum(latents[1:] ** 2) / 2
    errors = jsm.StudentT(values["nu"]).total_log_density((y - levels) / values["sigma"], None)
    return (
        density
        + FIRST_LEVEL.real_log_density(levels[0])
        + errors
        - len(y) * jnp.log(values["sigma"])
    )


def _volatility(workload, y, values, latents):
    """With the innovations as coordinates, and under leverage the errors' log precisions too."""
    eta, phi, nu = latents[: len(y)], values["phi"], values.get("nu")
    steps = values["sigma"] * eta.at[0].divide(jnp.sqrt(1 - phi**2))
    h = values["mu"] + solve_affine_recurrence(jnp.full(len(y), phi), steps)
    h += jnp.log1p(-2 / nu) if workload.t else 0
    density, x = -jnp.sum(eta**2 + h) / 2, y * jnp.exp(-h / 2)
    if not workload.leverage:
        return density + (jsm.StudentT(nu) if workload.t else jsm.Normal()).total_log_density(
            x, None
        )
    a, rho = nu / 2, jnp.full(len(y), values["rho"]).at[-1].set(0)
    logs = latents[len(y) :] / jnp.sqrt(a)
    density += jnp.sum((a + 0.5) * logs - a * jnp.exp(logs))
    density += len(y) * ((a - 0.5) * jnp.log(a) - jax.lax.lgamma(a))
    gaps = x * jnp.exp(logs / 2) - rho * jnp.roll(eta, -1)
    return (
        density - jnp.sum(gaps**2 / (1 - rho**2)) / 2 - (len(y) - 1) * jnp.log1p(-(rho[0] ** 2)) / 2
    )


def pymc_variables(workload, pm, pt):
    """For the local level."""
    y = workload.data()[1]
    sigma, step = (pm.HalfNormal(name, 1) for name in ("sigma", "level_sigma"))
    nu = pm.Deterministic("nu", 1 + pm.HalfFlat("excess", initval=5))
    pm.Potential("nu_prior", pt.log(nu) - 0.1 * nu)
    if workload.centred:
        levels = y + pm.Flat("gaps", shape=len(y))
        pm.Potential("steps", pm.logp(pm.Normal.dist(0, step), pt.diff(levels)).sum())
        pm.Potential("first", -(levels[0] ** 2) / 200)
    else:
        steps = step * pm.Normal("steps", shape=len(y) - 1)
        levels = pt.cumsum(pt.concatenate([pm.Normal("first", 0, 10)[None], steps]))
    pm.StudentT("y", nu=nu, mu=levels, sigma=sigma, observed=np.asarray(y))
    return parameters(workload)
