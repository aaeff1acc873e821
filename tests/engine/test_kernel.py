"""`build_gibbs_kernel`, whose data change at every step, and states carried between samplers."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsm
from geweke import FAILS_ABOVE, PASSES_BELOW, Move, run_joint_test
from jsm import priors

REPLICATE_COUNT, ROW_COUNT, STEP_COUNT = 20_000, 6, 3
KEY = jax.random.key(0)
NORMAL = {"beta": priors.Normal(0.5, 1.0), "intercept": priors.Normal(-1.0, 1.0)}
SIGMA2 = priors.InverseGamma(3.0, 2.0)
HORSESHOE = priors.Horseshoe(tau=priors.HalfCauchy(0.5), standardize=False)


class Case(NamedTuple):
    model: Any
    column_count: int
    draw_prior: Callable  # (NumPy generator, column count) -> draws
    simulate: Callable  # (key, draw, X, offset) -> Data


def draw_coefficients(random, column_count):
    beta = random.normal(0.5, 1, (REPLICATE_COUNT, column_count))
    return {"intercept": random.normal(-1, 1, REPLICATE_COUNT), "beta": beta}


def draw_regression(random, column_count):
    sigma = np.sqrt(2 / random.gamma(3, size=REPLICATE_COUNT))
    return draw_coefficients(random, column_count) | {"sigma": sigma}


def draw_t_regression(random, column_count):
    nu = 2 + random.exponential(2, REPLICATE_COUNT)
    return draw_regression(random, column_count) | {"nu": nu}


def draw_horseshoe(random, column_count):
    draws = draw_regression(random, column_count)
    tau = 0.5 * abs(random.standard_cauchy(REPLICATE_COUNT))
    shape = draws["beta"].shape
    x = tau[:, None] * random.standard_cauchy(shape) * random.normal(size=shape)
    return draws | {"tau": tau, "beta": draws["sigma"][:, None] * x}


def draw_volatility(random, column_count):
    mu, phi = random.normal(size=REPLICATE_COUNT), 2 * random.beta(5, 2, REPLICATE_COUNT) - 1
    sigma = np.sqrt(random.gamma(2, 1 / 4, REPLICATE_COUNT))
    path = [sigma / np.sqrt(1 - phi**2) * random.normal(size=REPLICATE_COUNT)]
    for _ in range(ROW_COUNT):
        path.append(phi * path[-1] + sigma * random.normal(size=REPLICATE_COUNT))
    h = (mu + np.array(path)).T
    values = {"mu": mu, "phi": phi, "sigma": sigma, "h_next": h[:, -1], "log_variance": h[:, :-1]}
    return draw_coefficients(random, column_count) | values


def compute_mean(draw, X, offset):
    return offset + draw["intercept"] + X @ draw["beta"]


def simulate_regression(key, draw, X, offset):
    keys = jax.random.split(key, 3)
    weights = jax.random.uniform(keys[0], offset.shape, minval=0.3, maxval=3)
    weights *= jax.random.uniform(keys[1], offset.shape) > 0.15 * (jnp.arange(ROW_COUNT) > 2)
    if "nu" in draw:
        errors = jax.random.t(keys[2], draw["nu"], offset.shape)
    else:
        errors = jax.random.normal(keys[2], offset.shape)
    y = compute_mean(draw, X, offset) + draw["sigma"] * errors / jnp.sqrt(weights + (weights == 0))
    return jsm.Data(y, X, offset=offset, weights=weights)


def simulate_censored(key, draw, X, offset):
    data = simulate_regression(key, draw, X, offset)
    options = {"offset": offset, "weights": data.weights, "censoring": -1.0 * (data.y < -1)}
    return jsm.Data(jnp.maximum(data.y, -1), X, **options)


def simulate_binary(draw_errors, key, draw, X, offset):
    y = compute_mean(draw, X, offset) + draw_errors(key, offset.shape) > 0
    return jsm.Data(y.astype(float), X, offset=offset, classes=2)


def simulate_returns(key, draw, X, offset):
    errors = jnp.exp(draw["log_variance"] / 2) * jax.random.t(key, 3, offset.shape)
    return jsm.Data(compute_mean(draw, X, offset) + errors, X, offset=offset)


T_ERRORS = jsm.StudentT(priors.Exponential(0.5, lower=2))
VOLATILITY = jsm.Volatility(
    jsm.StudentT(3),
    **NORMAL,
    mu=priors.Normal(0.0, 1.0),
    phi=priors.Beta(5.0, 2.0, -1.0, 1.0),
    sigma2=priors.Gamma(2.0, 4.0),
    unit_variance=False,
)
SHRUNK = jsm.Regression(jsm.Normal(), HORSESHOE, NORMAL["intercept"], SIGMA2)
CASES = {
    "t": Case(
        jsm.Regression(T_ERRORS, **NORMAL, sigma2=SIGMA2), 2, draw_t_regression, simulate_regression
    ),
    "censored": Case(
        jsm.Regression(jsm.Normal(), **NORMAL, sigma2=SIGMA2), 2, draw_regression, simulate_censored
    ),
    "tall horseshoe": Case(SHRUNK, 2, draw_horseshoe, simulate_regression),
    "wide horseshoe": Case(SHRUNK, 8, draw_horseshoe, simulate_regression),
    "logit": Case(
        jsm.Binary(**NORMAL),
        2,
        draw_coefficients,
        functools.partial(simulate_binary, jax.random.logistic),
    ),
    "probit": Case(
        jsm.Binary(jsm.Normal(), **NORMAL),
        2,
        draw_coefficients,
        functools.partial(simulate_binary, jax.random.normal),
    ),
    "volatility": Case(VOLATILITY, 1, draw_volatility, simulate_returns),
}
EXHAUSTIVE = ("wide horseshoe", "logit")


def simulate_data(case, key, draw):
    keys = jax.random.split(key, 3)
    X = 0.5 + jax.random.normal(keys[0], (ROW_COUNT, case.column_count))
    return case.simulate(keys[1], draw, X, jax.random.normal(keys[2], (ROW_COUNT,)))


def compute_features(values):
    draws, data = {name: x for name, x in values.items() if name != "data"}, values["data"]
    scalars = [x for name in sorted(draws) for x in draws[name].reshape(REPLICATE_COUNT, -1).T[:2]]
    means = np.einsum("rij,rj->ri", data.X, draws["beta"]) + draws["intercept"][:, None]
    residuals = (data.y - data.offset - means)[:, :2].T
    return [*scalars, *residuals, *np.log(1e-3 + abs(residuals)), data.y[:, 0], data.X[:, 0, 0]]


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.exhaustive] * (name in EXHAUSTIVE)) for name in CASES],
)
def test_kernel_preserves_the_joint_distribution_while_its_data_change(name):
    """The data are redrawn with the rows' latents integrated out, which leaves those stale."""
    case = CASES[name]
    truth = case.draw_prior(np.random.default_rng(0), case.column_count)
    first_data = simulate_data(case, KEY, {name: x[0] for name, x in truth.items()})
    kernel = jsm.build_gibbs_kernel(case.model, first_data)

    def read_draw(state):
        values = kernel.get_position(state) | kernel.get_latents(state)
        return {name: values[name] for name in truth}

    def build_replicate(key, draw, has_planted_bug):
        init_key, step_key = jax.random.split(key, STEP_COUNT + 1)[:2]
        chain = kernel.init(init_key, draw)
        # The first step draws these same data, so the features change only as the chain moves.
        data = simulate_data(case, jax.random.split(step_key)[0], read_draw(chain))
        return has_planted_bug, {"chain": chain, "data": data}

    def run_step(key, state, has_planted_bug):
        keys = jax.random.split(key)
        data = simulate_data(case, keys[0], read_draw(state["chain"]))
        given = jax.tree.map(lambda x: x, data)
        given.offset = jnp.where(has_planted_bug, -data.offset, data.offset)
        return {"chain": kernel.step(keys[1], state["chain"], given)[0], "data": data}

    move = Move(
        run_step, STEP_COUNT, dict.fromkeys(truth, 0.5), compute_features, first_key_index=1
    )
    correct, faulty = run_joint_test(
        build_replicate,
        (truth, np.full(REPLICATE_COUNT, False)),
        [move],
        lambda _, state, *arrays: read_draw(state["chain"]) | {"data": state["data"]},
        seed=0,
        rerun=(truth, np.full(REPLICATE_COUNT, True)),
    )
    for name, values in truth.items():
        np.testing.assert_allclose(correct.before[name], values, rtol=1e-5, atol=1e-6)
    assert correct.drift < PASSES_BELOW and faulty.drift > FAILS_ABOVE


RANDOM = np.random.default_rng(1)
X = RANDOM.normal(size=(30, 2)) + 3
Y = X @ [1, -1] + RANDOM.normal(size=30)
OPTIONS = {"offset": RANDOM.normal(size=30), "mask": np.arange(30) < 28}
CLASSES = np.digitize(Y, [-1, 1])
REBOUND = {
    "skewed": (jsm.Regression(jsm.AsymmetricLaplace(0.8)), jsm.Data(Y, X, **OPTIONS)),
    "intervals": (jsm.Regression(), jsm.Data(Y, X, censoring=CLASSES, upper=Y + 1, **OPTIONS)),
    "lasso": (jsm.Regression(beta=priors.Lasso(exclude=0)), jsm.Data(Y, X, **OPTIONS)),
    "ordinal": (jsm.Ordinal(beta=priors.Horseshoe()), jsm.Data(CLASSES, X, **OPTIONS)),
    "binomial": (jsm.Binary(), jsm.Data(CLASSES, X, trials=np.full(30, 2), **OPTIONS)),
    "multinomial": (jsm.Multinomial(), jsm.Data(CLASSES, X)),
    "volatility": (jsm.Volatility(), jsm.Data(Y, X, variance_X=X[:, 0], **OPTIONS)),
    "dynamic": (jsm.Dynamic(trend=True, varying=0), jsm.Data(Y, X, **OPTIONS)),
}


@pytest.mark.parametrize("name", REBOUND)
def test_binding_the_first_data_again_gives_the_same_sampler(name, monkeypatch):
    # The approximation does not depend on the binding, and takes seconds to compile.
    monkeypatch.setattr("jsm.models.categorical.model.Categorical._approximate", lambda *a: a[1])
    model, data = REBOUND[name][0].convert(REBOUND[name][1], np.float64, np)
    sampler = model.bind(data)
    expected = dict(jax.tree.leaves_with_path(sampler))
    for path, leaf in jax.tree.leaves_with_path(sampler.bind_data(data)):
        np.testing.assert_allclose(leaf, expected[path], atol=1e-9, err_msg=str(path))


def test_new_values_do_not_compile_and_bad_data_are_rejected(compilations):
    kernel = jsm.build_gibbs_kernel(jsm.Regression(jsm.Normal()), jsm.Data(Y, X))
    assert isinstance(kernel.model.sigma2, priors.InverseGamma)
    state, _ = kernel.step(KEY, kernel.init(KEY), jsm.Data(Y, X))
    compilations()
    moved, _ = kernel.step(KEY, state, jsm.Data(Y + 1, 2 * X))
    assert compilations() == 0
    assert list(kernel.get_position(moved)) == ["beta", "intercept", "sigma"]
    for data in (jsm.Data(Y[1:], X[1:]), jsm.Data(Y, X, offset=Y), jsm.Data(Y, X, False)):
        with pytest.raises(jsm.InputError, match="data that the kernel was built on"):
            kernel.step(KEY, state, data)
    infinite = jsm.Data(np.r_[np.inf, Y[1:]], X)
    with pytest.raises(jsm.InputError, match="'y' is missing or infinite in row 1"):
        kernel.step(KEY, state, infinite)
    failed, _ = jax.jit(type(kernel).step)(kernel, KEY, state, infinite)
    assert all(np.isnan(x).all() for x in kernel.get_position(failed).values())


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (jsm.Multinomial(jsm.Normal()), jsm.Data(CLASSES, X)),
        (jsm.Regression(jsm.AsymmetricLaplace(0.8)), jsm.Data(Y, X, event=CLASSES > 0)),
        (jsm.Regression(shared_scale=True), jsm.Data(Y, X, event=CLASSES > 0)),
    ],
)
def test_new_data_are_rejected_if_stale_latents_have_no_exact_draw(model, data):
    def run_step(data):
        kernel = jsm.build_gibbs_kernel(model, data)
        return kernel.step(KEY, kernel.init(KEY), data)

    with pytest.raises(jsm.InputError, match="cannot change between steps"):
        jax.eval_shape(run_step, model.label_data(data))


def test_gibbs_rejects_a_state_from_other_data():
    def build_algorithm(offset):
        return jsm.gibbs(jsm.Regression(jsm.Normal()), jsm.Data(Y, X, offset=offset))

    state = build_algorithm(X[:, 0]).init(None, KEY)
    assert np.isfinite(build_algorithm(X[:, 0]).step(KEY, state)[0].position["sigma"])
    with pytest.raises(jsm.InputError, match="build_gibbs_kernel"):
        build_algorithm(-X[:, 0]).step(KEY, state)
    assert np.isnan(jax.jit(build_algorithm(X[:, 1]).step)(KEY, state)[0].position["sigma"])


def test_volatility_init_preserves_the_given_latents():
    model = jsm.Volatility(jsm.StudentT(5), leverage=True, jumps=True)
    kernel = jsm.build_gibbs_kernel(model, jsm.Data(Y, intercept=False))
    position = {"mu": 0, "phi": 0.9, "sigma": 0.2, "rho": -0.5, "h_next": 0.1}
    latents = {"log_variance": X[:, 0] / 3, "precisions": abs(X[:, 1]), "jumps": Y * (Y > 1)}
    state = kernel.init(KEY, position | latents | {"jump_probability": 0.1, "jump_sd": 2})
    for name, values in kernel.get_latents(state).items():
        np.testing.assert_allclose(values, latents[name])


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("model", "is_discrete", "dtype"),
    [
        (jsm.Dynamic(errors=jsm.StudentT(4)), False, np.float64),
        (jsm.Ordinal(jsm.Normal()), True, np.float64),
        (jsm.Regression(jsm.AsymmetricLaplace(0.8)), False, np.float32),
    ],
    indirect=["dtype"],
)
def test_kernel_on_other_data_matches_a_fit_to_those(model, is_discrete, dtype):
    first = jsm.Data(CLASSES if is_discrete else Y, X, offset=0 * Y)
    other = jsm.Data(first.y[::-1], 1.5 * X[::-1] - 1, offset=OPTIONS["offset"])
    kernel = jsm.build_gibbs_kernel(model, first)

    def run_step(state, key):
        state, _ = kernel.step(key, state, other)
        return state, kernel.get_position(state)

    draws = jax.lax.scan(run_step, kernel.init(KEY), jax.random.split(KEY, 30_000))[1]
    draws = {name: np.asarray(x)[None, 500:] for name, x in draws.items()}
    fit, found = jsm.fit(kernel.model, other, ess=4000), jsm.diagnose(draws)
    for name, expected in fit.draws.items():
        errors = np.hypot(found.mcse_mean[name], fit.diagnostics.mcse_mean[name])
        assert draws[name].dtype == dtype
        assert np.all(abs(draws[name].mean(axis=(0, 1)) - expected.mean(axis=(0, 1))) < 4 * errors)


def test_rows_that_a_step_masks_at_the_end_keep_their_innovations():
    model = jsm.Dynamic(errors=jsm.Normal(), sigma2=1.0, level_sigma2=1.0)
    kernel = jsm.build_gibbs_kernel(model, jsm.Data(Y[:10], mask=np.ones(10, bool)))
    data = jsm.Data(Y[:10], mask=np.arange(10) < 7)

    def draw_level(key):
        return kernel.get_latents(kernel.step(key, kernel.init(key), data)[0])["level"]

    levels = jax.vmap(draw_level)(jax.random.split(KEY, 4000))
    np.testing.assert_allclose(np.diff(levels)[:, -3:].std(axis=0), 1, atol=0.05)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["horseshoe", "volatility"])
def test_restarting_from_the_position_at_every_step_keeps_the_posterior(name):
    random = np.random.default_rng(0)
    if name == "horseshoe":
        columns, keep, scalar = random.normal(size=(60, 20)), (), "tau"
        model = jsm.Regression(jsm.Normal(), priors.Horseshoe())
        data = jsm.Data(columns[:, :3] @ [2, -1, 1] + random.normal(size=60), columns)
    else:
        model, keep, scalar = jsm.Volatility(jsm.StudentT()), ("log_variance", "precisions"), "nu"
        data = jsm.Data(random.standard_t(5, 200), intercept=False)
    algorithm = jsm.gibbs(model, data, keep=keep)

    def run_step(position, key):
        keys = jax.random.split(key)
        position = algorithm.step(keys[0], algorithm.init(position, keys[1]))[0].position
        return position, jnp.log(position[scalar])

    draws = jax.lax.scan(
        run_step, algorithm.init(None, KEY).position, jax.random.split(KEY, 20_000)
    )
    samples = np.asarray(draws[1])[None, 500:], np.log(jsm.fit(model, data, ess=4000).draws[scalar])
    errors = [jsm.diagnose({"x": x}).mcse_mean["x"] for x in samples]
    assert max(errors) < 0.025  # so that a shift of 20% would show
    assert abs(samples[0].mean() - samples[1].mean()) < 4 * np.hypot(*errors)
