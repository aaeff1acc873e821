"""The textbook Gibbs sampler for robust regression (Geweke 1993), from the public kernels.

It is exact but slow: nu and sigma are drawn given the latent scales, which pin them down far more
tightly than the data do. `jsm.Regression` integrates the scales out instead.
"""

import jax
import jax.numpy as jnp

import jsm
from jsm import kernels


def textbook(nu, coefficient_sd=jnp.inf, sigma2_prior=(0.0, 0.0)):
    """A sweep for y = intercept + X beta + sigma e. The default priors are flat and Jeffreys's.

    `nu` is a number for t errors, a log prior density to estimate it, or None for Laplace errors.
    `coefficient_sd` covers the intercept and then the slopes.
    """

    def residuals(state, data):
        return data.y - data.design @ state["coefficients"]

    def init(key, data):
        start = {"coefficients": jax.random.normal(key, data.design.shape[1:]), "sigma2": 1.0}
        return start | {"precisions": jnp.ones_like(data.y)} | ({"nu": 5.0} if callable(nu) else {})

    def draw_scales(key, state, data):
        standardised = residuals(state, data) / jnp.sqrt(state["sigma2"])
        if nu is None:
            return {"precisions": 1 / kernels.draw_variances(key, standardised)}
        return {"precisions": kernels.draw_precisions(key, standardised, state.get("nu", nu))}

    def draw_coefficients(key, state, data):
        precision = jnp.asarray(coefficient_sd, data.y.dtype) ** -2
        arguments = data.design, data.y, state["precisions"], state["sigma2"], 0.0, precision
        return {"coefficients": kernels.draw_coefficients(key, *arguments)}

    def draw_sigma2(key, state, data):
        arguments = residuals(state, data), state["precisions"], *sigma2_prior
        return {"sigma2": kernels.draw_sigma2(key, *arguments)}

    def update_nu(key, state, data):
        return {"nu": kernels.update_nu(key, state["nu"], state["precisions"], nu)}

    updates = {"scales": draw_scales, "coefficients": draw_coefficients, "sigma2": draw_sigma2}
    return jsm.sweep(init, **updates, **({"nu": update_nu} if callable(nu) else {}))


def gamma_prior(nu):
    """Gamma(2, rate 0.1), cut off below 1."""
    return jnp.where(nu > 1, jnp.log(nu) - 0.1 * nu, -jnp.inf)
