"""Run only where JAX has a GPU. There, every other test runs on it too."""

import jax
import numpy as np
import pytest
from scipy import stats

import jsm
import references
from laws import assert_follows

pytestmark = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")


def test_large_array_of_variates(dtype):
    assert_follows(
        jsm.kernels.gamma(jax.random.key(0), dtype(1.5), 4_000_000), stats.gamma(1.5).cdf
    )


@pytest.mark.parametrize("moves", ["marginal", "conditional"])
@pytest.mark.parametrize("name", ["hills_t_nu", "stackloss_laplace"])
def test_thousands_of_chains_match_the_reference(name, moves, dtype):
    case, data = references.load(name)
    options = {"chains": 4096, "warmup": 300, "draws": 100, "thin": 10, "moves": moves}
    draws = jsm.sample(jax.random.key(0), references.model_of(case), data, **options)
    assert draws["sigma"].dtype == dtype and {d.platform for d in draws["sigma"].devices()} == {
        "gpu"
    }
    references.assert_matches(case, draws)


@pytest.mark.parametrize("name", ["vaso_robit4", "housing_ordinal_probit", "nethvote_multinomial"])
def test_thousands_of_categorical_chains_match_the_reference(name, dtype):
    case, data = references.load(name)
    model = references.categorical_model_of(case)
    draws = jsm.sample(jax.random.key(0), model, data, chains=1024, draws=100, thin=10)
    references.assert_matches(case, draws)


def test_float32_products_keep_their_precision():
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 9))
    y = X.sum(axis=1) + 1e-4 * random.standard_t(4, 2000)
    draws = jsm.sample(
        jax.random.key(0), jsm.Regression(), jsm.Data(y, X), chains=256, dtype="float32"
    )
    assert draws["sigma"].mean() == pytest.approx(1e-4, rel=0.1)
