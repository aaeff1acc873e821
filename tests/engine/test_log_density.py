"""`build_log_density`, against densities that SciPy gives for the constrained values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jsm
from jsm import priors
from variants import mostly_exhaustive

pytestmark = pytest.mark.usefixtures("brief_runs")

KEY, RANDOM, ROW_COUNT = jax.random.key(0), np.random.default_rng(0), 9
X, OFFSET = RANDOM.normal(size=(ROW_COUNT, 2)) + 1, RANDOM.normal(size=ROW_COUNT) / 3
Y, WEIGHTS = X @ [1, -1] + RANDOM.normal(size=ROW_COUNT), np.linspace(0.5, 2, ROW_COUNT)
CLASSES, IS_USED = np.arange(ROW_COUNT) % 3, np.arange(ROW_COUNT) != 4
NU, SIGMA2 = priors.Exponential(0.5, lower=2), priors.InverseGamma(3, 2)
BETA, INTERCEPT = priors.Normal(0.3, 2), priors.Normal(-1, 3)
HORSESHOE = priors.Horseshoe(0.5, standardize=False)
DATA = jsm.Data(Y, X, offset=OFFSET, weights=WEIGHTS, mask=IS_USED)
SERIES = np.where(IS_USED, Y, np.nan)


def compute_eta(draw):
    return draw.get("intercept", 0) + X @ draw["beta"]


def compute_shared_log_prior(draw, has_normal_beta=True):
    density = stats.norm(0.3, 2).logpdf(draw["beta"]).sum() * has_normal_beta
    density += stats.norm(-1, 3).logpdf(draw.get("intercept", 0)).sum()
    return density + stats.expon(2, 2).logpdf(draw.get("nu", 3))


def compute_sigma_log_prior(sigma):
    return stats.invgamma(3, scale=2).logpdf(sigma**2) + np.log(sigma)


def compute_horseshoe_log_prior(draw, sigma=1):
    scales = np.exp(draw["log_local_scales"])
    density = (stats.halfcauchy.logpdf(scales) + np.log(scales)).sum()
    density += stats.norm.logpdf(draw["beta"], 0, sigma * draw["tau"] * scales).sum()
    return density + stats.halfcauchy(scale=0.5).logpdf(draw["tau"]).sum()


def compute_regression_density(draw, prior=None, is_censored=False, errors=None):
    errors = errors or (stats.t(draw["nu"]) if "nu" in draw else stats.norm())
    scales = draw["sigma"] / np.sqrt(WEIGHTS)
    x = (Y - OFFSET - compute_eta(draw)) / scales
    terms = np.where(is_censored, errors.logsf(x), errors.logpdf(x) - np.log(scales))
    density = compute_shared_log_prior(draw, prior is None) + compute_sigma_log_prior(draw["sigma"])
    return terms[IS_USED].sum() + density + (0 if prior is None else prior(draw, draw["sigma"]))


def compute_lasso_log_prior(draw, sigma):
    density = stats.laplace.logpdf(draw["beta"], 0, sigma / draw["penalty"] / X[IS_USED].std(0))
    return density.sum() + stats.gamma(2).logpdf(draw["penalty"])


def compute_ordinal_density(draw):
    cuts, eta = np.r_[-np.inf, draw["cutpoints"], np.inf], compute_eta(draw)
    cdf = stats.t(draw["nu"]).cdf
    density = np.log(cdf(cuts[CLASSES + 1] - eta) - cdf(cuts[CLASSES] - eta)).sum()
    density += stats.norm(0, 2).logpdf(draw["cutpoints"]).sum() + compute_horseshoe_log_prior(draw)
    return density + compute_shared_log_prior(draw, False)


def compute_multinomial_density(draw):
    terms = special.log_softmax(np.pad(compute_eta(draw), ((0, 0), (1, 0))), axis=1)
    density = compute_shared_log_prior(draw, False) + compute_horseshoe_log_prior(draw)
    return terms[np.arange(ROW_COUNT), CLASSES].sum() + density


def compute_volatility_density(draw):
    mu, phi, sigma, rho = (draw[name] for name in ("mu", "phi", "sigma", "rho"))
    path = np.r_[draw["log_variance"], draw["h_next"]] - mu
    shocks, sds = (path[1:] - phi * path[:-1]) / sigma, np.exp(draw["log_variance"] / 2)
    terms = stats.norm.logpdf(Y, compute_eta(draw) + sds * rho * shocks, sds * np.sqrt(1 - rho**2))
    density = stats.norm.logpdf(path[0], 0, sigma / np.sqrt(1 - phi**2))
    density += stats.norm.logpdf(sigma * shocks, 0, sigma).sum() + terms[IS_USED].sum()
    density += stats.norm.logpdf(mu) + stats.beta(5, 1.5, -1, 2).logpdf(phi)
    density += stats.beta(4, 4, -1, 2).logpdf(rho) + stats.halfnorm.logpdf(sigma)
    return density + compute_shared_log_prior(draw)


def compute_dynamic_density(draw):
    level, sigma = draw["level"], draw["sigma"]
    terms = stats.t(draw["nu"]).logpdf((Y - level - X @ draw["beta"]) / sigma) - np.log(sigma)
    density = stats.laplace.logpdf(np.diff(level), 0, draw["level_sigma"]).sum()
    density += compute_sigma_log_prior(sigma) + compute_sigma_log_prior(draw["level_sigma"])
    density += stats.norm(0.3, 2).logpdf(level[0]) + compute_shared_log_prior(draw)
    return density + terms[IS_USED].sum()


T_ERRORS, LASSO = jsm.StudentT(NU), priors.Lasso(priors.Gamma(2, 1))
CASES = {
    "t": (jsm.Regression(T_ERRORS, BETA, INTERCEPT, SIGMA2), DATA, compute_regression_density),
    "censored": (
        jsm.Regression(jsm.Normal(), BETA, INTERCEPT, SIGMA2),
        jsm.Data(Y, X, offset=OFFSET, weights=WEIGHTS, mask=IS_USED, event=CLASSES != 1),
        lambda draw: compute_regression_density(draw, is_censored=CLASSES == 1),
    ),
    "censored skewed": (
        jsm.Regression(jsm.AsymmetricLaplace(0.2), BETA, INTERCEPT, SIGMA2),
        jsm.Data(Y, X, offset=OFFSET, weights=WEIGHTS, mask=IS_USED, event=CLASSES != 1),
        lambda draw: compute_regression_density(
            draw, is_censored=CLASSES == 1, errors=stats.laplace_asymmetric(0.5, scale=2.5)
        ),
    ),
    "horseshoe": (
        jsm.Regression(jsm.Normal(), HORSESHOE, INTERCEPT, SIGMA2),
        DATA,
        lambda draw: compute_regression_density(draw, compute_horseshoe_log_prior),
    ),
    "lasso": (
        jsm.Regression(T_ERRORS, LASSO, INTERCEPT, SIGMA2),
        DATA,
        lambda draw: compute_regression_density(draw, compute_lasso_log_prior),
    ),
    "ordinal": (
        jsm.Ordinal(T_ERRORS, HORSESHOE, priors.Normal(0, 2)),
        jsm.Data(CLASSES, X),
        compute_ordinal_density,
    ),
    "multinomial": (
        jsm.Multinomial(beta=HORSESHOE, intercept=INTERCEPT),
        jsm.Data(CLASSES, X),
        compute_multinomial_density,
    ),
    "volatility": (
        jsm.Volatility(leverage=True, mu=priors.Normal(), beta=BETA, intercept=INTERCEPT),
        jsm.Data(SERIES, X),
        compute_volatility_density,
    ),
    "dynamic": (
        jsm.Dynamic(
            errors=T_ERRORS, innovations=jsm.Laplace(), sigma2=SIGMA2, level_sigma2=SIGMA2,
            initial=BETA,
        ),
        jsm.Data(SERIES, X),
        compute_dynamic_density,
    ),
}  # fmt: skip
REDUNDANT_NAMES = ("last_state", "signal", "initial", "standardized_innovations")


@mostly_exhaustive(
    CASES, "t", "censored skewed", "horseshoe", "multinomial", "volatility", "dynamic"
)
def test_log_density_is_the_joint_density_with_its_jacobian(name):
    model, data, compute_expected = CASES[name]
    density = jsm.build_log_density(model, data)

    def constrain_to_vector(position):
        draw = density.constrain_fn(position)
        return jnp.hstack([x.ravel() for n, x in draw.items() if n not in REDUNDANT_NAMES])

    @jax.jit
    def evaluate(position):
        draw, jacobian = density.constrain_fn(position), jax.jacfwd(constrain_to_vector)(position)
        value, gradient = jax.value_and_grad(density.logdensity_fn)(position)
        return value, gradient, draw, jacobian, density.unconstrain_fn(draw)

    start, differences = density.draw_initial_position(KEY), []
    for step in np.random.default_rng(1).normal(size=(4, density.dimension)):
        position = start + step / 2
        value, gradient, draw, jacobian, restored = jax.device_get(evaluate(position))
        np.testing.assert_allclose(restored, position, atol=1e-7)
        above, below = (float(evaluate(position + each * step)[0]) for each in (1e-5, -1e-5))
        assert gradient @ step == pytest.approx((above - below) / 2e-5, rel=1e-4)
        differences.append(value - compute_expected(draw) - np.linalg.slogdet(jacobian)[1])
    assert np.ptp(differences) < 1e-6


@pytest.mark.parametrize("errors", [jsm.Normal(), jsm.StudentT(3.0), jsm.Laplace()], ids=repr)
def test_rounded_return_has_the_mass_of_its_tick_at_any_volatility(errors):
    sds, means = (x.ravel() for x in np.meshgrid([1e-3, 0.01, 0.1, 1, 30], [0, 0.3, 0.499, 0.502]))
    model = jsm.Volatility(errors, unit_variance=False, resolution=1.0, sigma2=1.0)
    data = jsm.Data(0 * sds, offset=means, intercept=False).cast(float, jnp)
    found = model.log_likelihood({"log_variance": jnp.log(sds**2)}, data)
    exact = {jsm.Normal: stats.norm, jsm.StudentT: stats.t(3), jsm.Laplace: stats.laplace}
    lower, upper = (exact[type(errors)].cdf((x - means) / sds) for x in (-0.5, 0.5))
    np.testing.assert_allclose(found, np.log(upper - lower), atol=2e-3)


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (jsm.Regression(jsm.Stable()), DATA, "Stable has no closed-form"),
        (jsm.Regression(beta=priors.Shrink(jsm.Stable(1.5))), DATA, "Stable has no closed-form"),
        (jsm.Dynamic(errors=jsm.Stable()), jsm.Data(Y), "Stable has no closed-form"),
        (jsm.Multinomial(jsm.Normal()), jsm.Data(CLASSES, X), "multinomial probit"),
        (jsm.Volatility(T_ERRORS, jumps=True), jsm.Data(Y), "unless the errors are Normal"),
        (jsm.sweep({"x": 0}, x=lambda *_: {}), None, "sweep of your own"),
    ],
)
def test_model_without_a_closed_form_is_rejected_by_name(model, data, message):
    with pytest.raises(jsm.InputError, match=message):
        jsm.build_log_density(model, data)


def test_position_and_draw_are_validated(dtype):
    density = jsm.build_log_density(jsm.Regression(jsm.Normal()), DATA)
    position = density.unconstrain_fn({"intercept": 0, "beta": [1, -1], "sigma": 1})
    assert position.dtype == density.logdensity_fn(position).dtype == dtype
    assert isinstance(density.model.sigma2, priors.InverseGamma)
    assert np.isnan(density.unconstrain_fn({"intercept": 0, "beta": [1, -1], "sigma": -1})).any()
    with pytest.raises(jsm.InputError, match="vector of length 4"):
        density.logdensity_fn(position[1:])
    with pytest.raises(jsm.InputError, match="draw must be a dict with the entries"):
        density.unconstrain_fn({"sigma": 1})
