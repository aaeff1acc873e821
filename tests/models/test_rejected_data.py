"""Data on which the defaults would give a wrong result, and so are rejected."""

import jax
import numpy as np
import pytest

import jsm
from jsm import priors
from jsm.engine.arguments import prepare_inputs

RANDOM = np.random.default_rng(0)
X, NOISE = np.arange(100.0), RANDOM.normal(size=100)
MOSTLY_ZERO = np.where(RANDOM.uniform(size=100) < 0.75, 0, 1 + RANDOM.poisson(3, 100))


def bind_model(model, data):
    model, data = model.convert(data, float, np)
    return model.bind(data)


@pytest.mark.parametrize("offset", [0, 7.5])
@pytest.mark.parametrize("beta", [None, priors.Horseshoe()])
def test_mostly_equal_responses_are_rejected_under_heavy_tails(beta, offset):
    data = jsm.Data(offset + MOSTLY_ZERO, X)
    for run in (jsm.fit, lambda *inputs: jsm.sample(jax.random.key(0), *inputs)):
        with pytest.raises(jsm.InputError, match=rf"equal {offset}.*censoring.*counts.*Normal"):
            run(jsm.Regression(beta=beta), data)


def test_mostly_equal_responses_are_accepted_where_sigma_cannot_collapse():
    data = jsm.Data(MOSTLY_ZERO, X)
    for model in (
        jsm.Regression(jsm.Normal()),
        jsm.Regression(jsm.StudentT(10.0)),
        jsm.Regression(sigma2=1.0),
    ):
        assert np.isfinite(bind_model(model, data).posterior.scales.unit)
    censored = jsm.Data(MOSTLY_ZERO, X, censoring=-1 * (MOSTLY_ZERO == 0))
    assert np.isfinite(bind_model(jsm.Regression(jsm.Normal()), censored).posterior.scales.unit)


@pytest.mark.parametrize(
    ("y", "x"),
    [(0.05 * X + NOISE, 1.7e9 + X), (1e8 + NOISE, X), (1e8 + 1e3 * X + NOISE, X)],
    ids=["timestamps", "large response", "large response with a steep slope"],
)
def test_float32_rejects_data_that_it_would_round_away(y, x):
    with jax.enable_x64(False):
        with pytest.raises(jsm.InputError, match="float32 would round"):
            jsm.sample(jax.random.key(0), jsm.Regression(), jsm.Data(y, x))
        centred = jsm.Data(y - np.median(y), x - np.median(x))
        assert prepare_inputs(jsm.Regression(), centred, None)[1].y.dtype == np.float32


@pytest.mark.parametrize(
    "data",
    [
        jsm.Data(1e8 + 977.7 * X + NOISE, X, offset=1e8 + 977.7 * X),
        jsm.Data(0.5 * X + 0.001 * NOISE, 1.7e9 + 6000.3 * X),
        jsm.Data(NOISE, 1.7e9 + 1e5 * X[:, None] + np.c_[0 * X, 50 * RANDOM.random(100)]),
    ],
    ids=["offset", "small noise", "start and end times"],
)
def test_float32_rejects_combinations_that_it_would_round_away(data):
    with jax.enable_x64(False), pytest.raises(jsm.InputError, match="float32 would round"):
        prepare_inputs(jsm.Regression(), data, None)


def test_float32_accepts_slight_rounding_and_dependent_columns():
    x = X / 7
    with jax.enable_x64(False):
        for data in (
            jsm.Data(101325 + x + 0.05 * NOISE, x),
            jsm.Data(NOISE, np.c_[x, x * x, x + x * x]),
        ):
            assert prepare_inputs(jsm.Regression(), data, None)[1].y.dtype == np.float32
        estimate = jsm.em(jsm.Regression(jsm.StudentT(1)), jsm.Data(1e6 + x + 0.5 * NOISE, x))
    assert 0.2 < estimate.params["sigma"] < 0.4


DUMMIES = np.eye(2)[np.arange(100) % 2]


@pytest.mark.parametrize(
    ("errors", "data"),
    [
        (jsm.Contaminated(), jsm.Data(MOSTLY_ZERO, X)),
        (jsm.StudentT(), jsm.Data(5 + MOSTLY_ZERO, DUMMIES, intercept=False)),
        (jsm.StudentT(), jsm.Data(MOSTLY_ZERO, DUMMIES[:, 0], offset=DUMMIES[:, 0])),
        (jsm.StudentT(), jsm.Data(MOSTLY_ZERO + 1e-15 * NOISE, X)),
    ],
    ids=["light tails", "no intercept", "offset", "rounding residue"],
)
def test_ties_are_rejected_in_other_forms(errors, data):
    with pytest.raises(jsm.InputError, match="responses equal"):
        bind_model(jsm.Regression(errors), data)
