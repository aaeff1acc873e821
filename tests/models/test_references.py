import jax
import numpy as np
from scipy import stats

import jsm
import references
from examples.textbook import gamma_prior, textbook
from jsm import priors
from variants import DTYPES, alternating

CASES = ["stackloss_t4", "stackloss_t_nu", "stackloss_laplace", "hills_t_nu"]


@alternating(name=CASES, moves=["auto", "marginal"], dtype=DTYPES)
def test_regression_matches(name, moves, dtype):
    case, data = references.load(name)
    model = references.model_of(case)
    if dtype == np.float32 and moves == "marginal":  # sets up in float32 too
        draws = jsm.sample(jax.random.key(0), model, data, draws=80_000, moves=moves)
    else:
        fit = jsm.fit(model, data, draws=40_000, moves=moves, dtype=dtype)
        # On so few rows, the default is the same chain as moves="conditional".
        assert fit.run.acceptance > 0.2 if moves == "marginal" else fit.run.marginal_moves == 0
        draws = fit.draws
    assert all(values.dtype == dtype for values in draws.values())
    references.assert_matches(case, draws)


TEXTBOOK = {
    "stackloss_t4": textbook(4.0),
    "stackloss_laplace": textbook(None),
    "stackloss_t_nu": textbook(gamma_prior, [100, 10, 10, 10], (1.0, 1.0)),
    "hills_t_nu": textbook(gamma_prior, 100, (1.0, 1.0)),
}


@alternating(name=TEXTBOOK, dtype=DTYPES)
def test_textbook_sampler_matches(name, dtype):
    (case, data), model = references.load(name), TEXTBOOK[name]
    thin = 12 if name.endswith("nu") else 1
    draws = jsm.sample(
        jax.random.key(0), model, data, chains=16, warmup=2000, draws=4000, thin=thin
    )
    coefficients = draws.pop("coefficients")
    assert coefficients.dtype == dtype
    draws |= {
        "intercept": coefficients[..., 0],
        "beta": coefficients[..., 1:],
        "sigma": draws.pop("sigma2") ** 0.5,
    }
    references.assert_matches(case, draws)


def test_location_scale_with_weights_offset_mask_and_a_grid_prior_matches_quadrature():
    random = np.random.default_rng(0)
    weights, offset = random.exponential(size=140) + 0.1, random.normal(size=140)
    y = 3 + offset + 2 * random.standard_t(3, 140) / np.sqrt(weights)
    nus = [1.0, 2, 3, 5, 8, 30]
    level, log_sigma, nu = np.meshgrid(np.linspace(1.5, 4.5, 61), np.linspace(-0.3, 1.6, 61), nus)
    scales = np.exp(log_sigma)[..., None] / np.sqrt(weights)
    log_density = stats.t.logpdf(y - offset, nu[..., None], level[..., None], scales).sum(axis=-1)
    mass = np.exp(log_density - log_density.max())
    exact = {"intercept": level, "sigma": np.exp(log_sigma), "nu": nu}

    def pad(values, *extra):
        return np.append(values, extra)

    data = jsm.Data(
        pad(y, np.nan, 1e9),
        weights=pad(weights, 1, 0),
        offset=pad(offset, np.inf, 0),
        mask=pad(y * 0 + 1, 0, 1),
    )
    model = jsm.Regression(
        jsm.StudentT(priors.Grid(nus)), intercept=priors.Flat(), sigma2=priors.Jeffreys()
    )
    fit = jsm.fit(model, data, draws=10_000, keep=["precisions"])
    references.assert_means(
        fit.draws, {name: np.average(x, weights=mass) for name, x in exact.items()}
    )
    assert set(np.unique(fit.draws["nu"])) <= set(nus) and "beta" not in fit.draws

    standardised = (y - offset - level[..., None]) / scales
    row_weights = np.average(
        (nu[..., None] + 1) / (nu[..., None] + standardised**2), (0, 1, 2), mass
    )
    np.testing.assert_allclose(fit.rows["weight"].mean[:140], row_weights, atol=0.02)
    np.testing.assert_allclose(
        fit.draws["precisions"].mean(axis=(0, 1))[:140], row_weights, atol=0.03
    )
    assert len(fit.outliers()) == 140 and fit.outliers().index[0] == row_weights.argmin() + 1


def test_normal_errors_match_the_closed_form(dtype):
    data, flat = references.stackloss(), priors.Flat()
    fit = jsm.fit(
        jsm.Regression(jsm.Normal(), flat, flat, priors.Jeffreys()), data, draws=5000, dtype=dtype
    )
    estimate, (squares,), *_ = np.linalg.lstsq(data.design, data.y)
    variance = squares / 15 * np.diag(np.linalg.inv(data.design.T @ data.design))
    draws = {
        "b": np.dstack([fit.draws["intercept"], fit.draws["beta"]]),
        "sigma2": fit.draws["sigma"] ** 2,
    }
    draws["squares"] = (draws["b"] - estimate) ** 2
    references.assert_means(draws, {"b": estimate, "squares": variance, "sigma2": squares / 15})
