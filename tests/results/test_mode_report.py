"""The partition of draws into modes, on draws from known mixtures."""

import numpy as np
import pytest

from jsm.results.modes import partition_draws

SHAPE = (4, 1000)


def compute_shares(**draws):
    labels = partition_draws(draws, list(draws)).assign_labels(draws)
    return np.sort(np.bincount(labels[labels >= 0]))[::-1] / np.sum(labels >= 0)


@pytest.mark.parametrize("seed", range(10))
def test_unimodal_draws_are_not_split(seed):
    random = np.random.default_rng(seed)
    stuck = random.normal(size=SHAPE)
    stuck[0, :200] = 5  # a run of rejected moves
    shares = compute_shares(
        normal=random.normal(size=(*SHAPE, 200)),
        cauchy=random.standard_cauchy(SHAPE),
        lognormal=np.exp(3 * random.normal(size=SHAPE)),
        uniform=random.uniform(size=SHAPE),
        grid=random.choice([1.0, 2, 50, 51], SHAPE),
        constant=np.ones(SHAPE),
        stuck=stuck,
    )
    assert shares.tolist() == [1]


@pytest.mark.parametrize("share", [0.012, 0.1, 0.5])
@pytest.mark.parametrize("width", [1e-3, 1, 3])
def test_second_mode_is_found_among_many_parameters(share, width):
    random = np.random.default_rng(0)
    x, inside = random.normal(size=(*SHAPE, 300)), random.uniform(size=SHAPE) < share
    x[inside, 217] = 30 + width * x[inside, 217]
    x[0, :5] = np.nan
    np.testing.assert_allclose(compute_shares(x=x)[1:], [min(inside.mean(), 0.5)], atol=0.01)


def test_independent_bimodal_parameters_give_every_combination():
    random = np.random.default_rng(0)
    x = random.normal(size=(*SHAPE, 3)) + 20 * (random.uniform(size=(*SHAPE, 3)) < 0.5)
    np.testing.assert_allclose(compute_shares(x=x), np.full(8, 1 / 8), atol=0.02)


def test_modes_that_no_single_parameter_separates_are_found():
    random = np.random.default_rng(0)
    x = random.normal(size=(*SHAPE, 30)) + 1.5 * (random.uniform(size=(*SHAPE, 1)) < 0.3)
    np.testing.assert_allclose(compute_shares(x=x), [0.7, 0.3], atol=0.02)
