"""The default prior on the slopes where many correlated columns separate the classes."""

import jax
import numpy as np
import pytest
from scipy import special
from sklearn.datasets import load_breast_cancer

import jsm
from jsm import priors

X, LABELS = load_breast_cancer(return_X_y=True)
X = (X - X.mean(axis=0)) / X.std(axis=0)


def has_ridge(data):
    model, converted = jsm.Binary().check_and_convert(data)
    return model.bind(converted).has_revised_defaults(model, data)


@pytest.mark.parametrize("seed", range(3))
def test_held_out_loss_is_near_that_of_a_ridge_prior(seed):
    training, held_out = np.split(np.random.default_rng(seed).permutation(len(X)), [284])
    data, losses = jsm.Data(LABELS[training], X[training]), []
    for beta in (None, priors.Normal(0, 2.5)):
        draws = jsm.fit(jsm.Binary(beta=beta), data).draws
        chances = special.expit(draws["intercept"][..., None] + draws["beta"] @ X[held_out].T)
        losses.append(-np.log(abs(1 - LABELS[held_out] - chances.mean(axis=(0, 1)))).mean())
        assert abs(draws["beta"].mean(axis=(0, 1))).max() < 10
    assert losses[0] < losses[1] + 0.015


def test_ridge_is_free_of_units_and_the_same_under_jit():
    units = 10.0 ** np.linspace(-3, 3, X.shape[1])
    data = jsm.Data(LABELS[::2], X[::2], classes=2)
    expected = jsm.Binary().resolve(data).beta.precision_root
    scaled = jsm.Data(LABELS[::2], (X[::2] + 5) * units, classes=2)
    root = jax.jit(jsm.Binary().resolve)(scaled).beta.precision_root / units
    assert has_ridge(data)
    np.testing.assert_allclose(root.T @ root, expected.T @ expected, atol=1e-5)


@pytest.mark.parametrize(
    "case", ["steep", "steep among many", "quadratic", "opposed", "rare dummy"]
)
def test_true_large_coefficients_get_no_ridge(case):
    random = np.random.default_rng(0)
    year, (x, noise), u = (
        random.uniform(1990, 2020, 300),
        random.normal(size=(2, 300)),
        random.random(300),
    )
    labels, columns = {
        "steep": (u < special.expit(30 * x), [x]),
        "steep among many": (u < special.expit(12 * x), [x, *random.normal(size=(20, 300))]),
        "quadratic": (abs(year - 2005) < 7, [year, year**2]),
        "opposed": (noise > 0, [x, x + 0.02 * noise]),
        "rare dummy": ((u < 0.5) | (year > 2019.5), [year, year**2, year > 2019.5]),
    }[case]
    assert not has_ridge(jsm.Data(labels, np.column_stack(columns)))


def test_few_events_on_correlated_columns_predict_as_well_as_a_ridge_prior():
    random = np.random.default_rng(0)
    columns = random.normal(size=(3000, 1)) + 0.1 * random.normal(size=(3000, 30))
    chances = special.expit(columns[:, :3].sum(axis=1))
    data, losses = jsm.Data(random.random(284) < chances[:284], columns[:284]), []
    for beta in (None, priors.Normal(0, 2.5)):
        draws = jsm.fit(jsm.Binary(beta=beta), data).draws
        eta = draws["intercept"][:, ::10, None] + draws["beta"][:, ::10] @ columns[284:].T
        predicted, truth = special.expit(eta).mean(axis=(0, 1)), chances[284:]
        losses.append(-np.mean(truth * np.log(predicted) + (1 - truth) * np.log1p(-predicted)))
    assert losses[0] < losses[1] + 0.015
