"""The sweep of `jsm.Regression(moves="conditional")` under t errors, from the public kernels.

Unlike the textbook sampler, it moves sigma and nu with the precisions integrated out, and draws the
coefficients in whitened coordinates.
"""

import jax
import jax.numpy as jnp

import jsm
from jsm import kernels


def constrain(scale):
    """sigma and nu, from log(sigma (nu + 1) / nu) and log(nu - 1), which are nearly independent."""
    nu = 1 + jnp.exp(scale[..., 1])
    return jnp.exp(scale[..., 0]) * nu / (nu + 1), nu


def initialize_state(key, data):
    regression = data["regression"]
    z = jax.random.normal(key, (2,), regression.response.dtype)
    return {
        "scale": data["proposal"].transform(z, 0 * z[0]),
        "coefficients": jnp.zeros_like(regression.prior_shift),
        "precisions": jnp.ones_like(regression.response),
    }


def update_scale(key, state, data):
    """Under sigma^2 ~ InverseGamma(shape, scale), and nu ~ Gamma(2, rate 0.1) above 1."""
    residuals = data["regression"].residuals(state["coefficients"])
    prior_shape, prior_scale = data["sigma2_prior"]

    def compute_log_density(scale):
        sigma, nu = constrain(scale)
        density = kernels.sum_t_log_density(residuals * (1 / sigma), nu)
        density -= (len(residuals) + 2 * prior_shape) * jnp.log(sigma) + prior_scale / sigma**2
        return density + jnp.log(nu) - 0.1 * nu + scale[1]

    proposal = data["proposal"], data["is_fitted"]
    return {"scale": kernels.update_block(key, compute_log_density, state["scale"], *proposal)}


def draw_precisions(key, state, data):
    sigma, nu = constrain(state["scale"])
    residuals = data["regression"].residuals(state["coefficients"])
    return {"precisions": kernels.draw_precisions(key, residuals * (1 / sigma), nu)}


def draw_coefficients(key, state, data):
    given = state["precisions"], constrain(state["scale"])[0] ** 2
    return {"coefficients": kernels.draw_whitened_coefficients(key, data["regression"], *given)}


MODEL = jsm.sweep(
    initialize_state,
    store=["scale", "coefficients"],
    scale=update_scale,
    precisions=draw_precisions,
    coefficients=draw_coefficients,
)


def sample_t_regression(key, design, y, coefficient_sd, sigma2_prior, chains=4, draws=1000):
    """A short pilot run fits the proposal for sigma and nu."""
    keys = jax.random.split(key)
    regression, origin, basis = kernels.whiten_regression(
        design, y, prior_precision=coefficient_sd**-2
    )
    start = jnp.log(jnp.array([jnp.median(abs(regression.response)), 4]))
    data = {"regression": regression, "sigma2_prior": sigma2_prior, "is_fitted": False}
    data["proposal"] = kernels.Proposal.normal(start, jnp.eye(2) / len(y) ** 0.5)
    pilot = jsm.sample(keys[0], MODEL, data, chains=4, warmup=50, draws=60)["scale"]
    data |= {"proposal": kernels.estimate_proposal(pilot.reshape(-1, 2)), "is_fitted": True}
    found = jsm.sample(keys[1], MODEL, data, chains=chains, warmup=50, draws=draws)
    sigma, nu = constrain(found["scale"])
    return {"coefficients": origin + found["coefficients"] @ basis.T, "sigma": sigma, "nu": nu}
