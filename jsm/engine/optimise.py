"""`em`: maximum likelihood and posterior modes."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jsm import priors
from jsm.common.arrays import is_traced
from jsm.common.errors import InputError, check_count
from jsm.common.jax_config import use_default_semantics
from jsm.data.dataset import Data
from jsm.engine import arguments
from jsm.families.laplace import PiecewiseLinear
from jsm.models import Regression
from jsm.models.base import State
from jsm.models.regression import checks
from jsm.models.regression.binding import bind_dense
from jsm.models.regression.ecme import EcmeOptimizer
from jsm.models.regression.lasso import LassoOptimizer
from jsm.models.regression.sampler import RegressionSampler
from jsm.models.regression.shrunk import bind_shrunk
from jsm.runtime.programs import entry_point


class Estimate(NamedTuple):
    """The result of `jsm.em`."""

    params: State  # named like the draws
    standard_errors: State | None  # None for Laplace errors and the lasso, which have no curvature
    log_likelihood: Array  # with all its constants
    weights: Array  # each row's E[1 / V]
    converged: Array
    iterations: Array
    trace: Array  # the objective at the start and after each iteration, then repeated to the end


@use_default_semantics()
def em(
    model: Regression,
    data: Data,
    *,
    posterior: bool = False,
    max_iterations: int = 200,
    dtype: Any = None,
) -> Estimate:
    """Maximise the likelihood, or with `posterior` the posterior density. Pure, like `jsm.sample`.

    For the likelihood, a prior only marks a parameter as free and bounds it. If the likelihood is
    unbounded because most rows lie on one plane, the result is that plane, with sigma zero.
    """
    check_count("max_iterations", max_iterations, 1, 10**6)
    _check_supported(model, data)
    if model.adjusts_draws:  # the maximum needs no adjustment, and sigma's needs every response
        model = dataclasses.replace(model, adjust_covariance=False)
    if not posterior:
        sigma2 = None if isinstance(model.sigma2, priors.Prior) else model.sigma2
        model = dataclasses.replace(
            model, beta=priors.Flat(), intercept=priors.Flat(), sigma2=sigma2
        )
    elif model.shrinks:
        _check_shrinkage_prior(model)
    converted = arguments.prepare_inputs(model, data, dtype, posterior)
    estimate, diagnostics = _em(
        *converted, posterior=bool(posterior), max_iterations=max_iterations
    )
    if not posterior and not is_traced(diagnostics):
        checks.check_unique_maximum(jax.device_get(diagnostics), data)
    return estimate


def _check_supported(model: object, data: object) -> None:
    if not isinstance(model, Regression) or not isinstance(data, Data):
        raise InputError("jsm.em takes a jsm.Regression and a jsm.Data")
    if model.shared_scale:
        raise InputError(
            "jsm.em cannot use shared_scale, whose estimate is least squares for any nu"
        )
    if data.censoring is not None:
        raise InputError("jsm.em cannot use censored responses; use jsm.fit")
    for name, prior in model.errors.priors.items():
        if not prior.smooth:
            raise InputError(f"jsm.em cannot use a grid prior on {name}; use a continuous one")
    if obstacle := model.errors.get_em_unsupported_reason():
        raise InputError(f"jsm.em cannot use {model.errors}: {obstacle}")


def _check_shrinkage_prior(model: Regression) -> None:
    if not isinstance(model.beta, priors.Lasso):
        name = type(model.beta).__name__
        raise InputError(f"jsm.em has no mode for {name}; use priors.Lasso, or jsm.fit")
    if any(
        isinstance(each, priors.Prior | None) for each in model.beta.get_hyperparameters().values()
    ):
        raise InputError("the lasso's mode needs a fixed penalty, as in Lasso(penalty=2.0)")
    if isinstance(model.errors, PiecewiseLinear):
        name = type(model.errors).__name__
        raise InputError(f"jsm.em cannot use the lasso with {name} errors; use jsm.fit")


@entry_point("posterior", "max_iterations")
def _em(
    model: Regression, data: Data, posterior: bool, max_iterations: int
) -> tuple[Estimate, checks.DesignDiagnostics]:
    if model.shrinks:
        sampler = bind_shrunk(model, data, sampling=False)
    else:
        sampler = bind_dense(model, data, sampling=False, refine=posterior)
    arguments.get_draw_shapes(sampler, ())  # rejects a model with nothing to estimate
    optimizer = (LassoOptimizer if model.shrinks else EcmeOptimizer)(sampler, posterior)
    target, scales = sampler.posterior, sampler.posterior.scales
    count, rank, _, exact, *_ = sampler.diagnostics
    # Below this sigma, the residuals of the rows that decide it are rounding error.
    least_log_sigma = jnp.log(64 * jnp.finfo(scales.unit.dtype).eps)
    unbounded = (exact > rank) & (
        (exact == count) | (exact > (count - exact) * model.errors.least_tail_index())
    )
    unbounded &= scales.free_sigma and not posterior
    # Heavy tails can give several maxima. Without the search, the two robust fits are the starts.
    searched = sampler.unshrunk or sampler
    assert isinstance(searched, RegressionSampler)
    candidates = searched.starts.candidates
    slot_count = 1 if model.errors.log_concave else 2
    start_count: Any = slot_count
    if candidates is not None:
        slot_count, start_count = len(candidates.scales), jnp.maximum(candidates.count, 1)

    def ascend(chain: Array) -> tuple[State, Array, Array, Array]:
        def step(carry: tuple[State, Array, Array, Array]) -> tuple[State, Array, Array, Array]:
            state, trace, i, _ = carry
            state, value = optimizer.step(state)
            gained = value - trace[i] > 1e-11 + 2 * jnp.finfo(value.dtype).eps * jnp.abs(value)
            gained &= not optimizer.needs_one_step
            trace = jnp.where(
                jnp.arange(max_iterations + 1) > i, jnp.maximum(value, trace[i]), trace
            )
            return (
                state,
                trace,
                i + 1,
                gained & (scales.constrain(state["scale"])[0] > least_log_sigma),
            )

        state = optimizer.get_start(chain, unbounded)
        is_valid = chain < start_count
        trace = jnp.full(
            max_iterations + 1, jnp.where(is_valid, optimizer.compute_objective(state), -jnp.inf)
        )
        start = state, trace, jnp.int32(0), is_valid & ~unbounded
        return lax.while_loop(lambda carry: carry[3] & (carry[2] < max_iterations), step, start)

    results = lax.map(ascend, jnp.arange(slot_count))
    best = jnp.where(unbounded, 0, jnp.argmax(jnp.nan_to_num(results[1][:, -1], nan=-jnp.inf)))
    state, trace, iterations, unfinished = jax.tree.map(lambda x: x[best], results)
    collapsed = unbounded | (scales.constrain(state["scale"])[0] <= least_log_sigma) & (
        not posterior
    )

    def unless_collapsed(values: Any, otherwise: float) -> Any:
        return jax.tree.map(lambda x: jnp.where(collapsed, otherwise, x), values)

    params = target.convert_to_draw(state) | unless_collapsed(
        scales.convert_to_draw(state["scale"]), jnp.nan
    )
    params |= {"sigma": unless_collapsed(params["sigma"], 0)} if scales.free_sigma else {}
    errors = optimizer.compute_standard_errors(state) if optimizer.has_standard_errors else None
    log_weights = 0 if data.weights is None else jnp.log(jnp.where(data.observed, data.weights, 1))
    constant = jnp.sum(log_weights) / 2 - count * jnp.log(scales.unit)
    log_likelihood = constant + target.likelihood.compute_log_likelihood(
        state, target.compute_residuals(state)
    )
    estimate = Estimate(
        params,
        unless_collapsed(errors, jnp.nan),
        unless_collapsed(log_likelihood, jnp.inf),
        jnp.where(data.observed, optimizer.compute_weights(state), jnp.nan),
        ~unfinished & jnp.isfinite(trace[-1]),
        iterations,
        trace + constant,
    )
    return estimate, sampler.diagnostics
