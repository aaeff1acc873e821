"""A user's sweep whose state is any pytree, and jsm under a caller's JAX settings."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsm

KEY = jax.random.key(0)
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 2))
DATA = jsm.Data(X @ [1, -1] + RANDOM.normal(size=40), X)


class Pair(NamedTuple):
    left: float
    right: dict


def update_pair(key, pair, _data):
    z = jax.random.normal(key, (3,))
    return Pair(1 + z[0], {"values": 5 + z[1:], "count": pair.right["count"] + 1})


START = Pair(0, {"values": [0, 0], "count": np.array(0)})


def test_nested_state_is_stored_by_path():
    model = jsm.sweep(
        {"pair": START, "scale": 1},
        pair=lambda key, state, data: {"pair": update_pair(key, state["pair"], data)},
    )
    draws = jsm.sample(KEY, model, None, warmup=1)
    assert set(draws) == {"pair.left", "pair.right.values", "pair.right.count", "scale"}
    assert draws["pair.right.count"][0, -1] == 1001
    np.testing.assert_allclose(draws["pair.right.values"].mean(axis=(0, 1)), 5, atol=0.07)


def test_state_need_not_be_a_dict_and_store_selects_entries():
    model = jsm.sweep(START, store=["left"], pair=update_pair)
    fit = jsm.fit(model, None)
    assert fit.converged and list(fit.draws) == ["left"]
    kept = jax.eval_shape(lambda: jsm.sample(KEY, model, None, keep=["right"]))
    assert set(kept) == {"left", "right.values", "right.count"}
    with pytest.raises(jsm.InputError, match="name in store 'lef'"):
        jsm.fit(jsm.sweep(START, store=["lef"], pair=update_pair), None)
    with pytest.raises(jsm.InputError, match="update 'pair' changes the structure of the state"):
        jsm.fit(jsm.sweep(START, pair=lambda *_: {"left": 1.0}), None)


@pytest.mark.parametrize("interface", ["kernel", "gibbs"])
def test_state_can_hold_a_built_in_models_state(interface):
    model = jsm.Regression(jsm.Normal())
    if interface == "kernel":
        kernel = jsm.build_gibbs_kernel(model, DATA)
        init, step, get_position = kernel.init, kernel.step, kernel.get_position
    else:
        algorithm = jsm.gibbs(model, DATA)
        init, step = (lambda key: algorithm.init(None, key)), algorithm.step
        get_position = lambda state: state.position  # noqa: E731

    def update(key, state, _data):
        inner = step(key, state["inner"])[0]
        return {"inner": inner, "difference": -jnp.diff(get_position(inner)["beta"])[0]}

    start = lambda key, _data: {"inner": init(key), "difference": 0.0}  # noqa: E731
    fit = jsm.fit(jsm.sweep(start, update=update), DATA)
    assert fit.converged and not any("entries" in name for name in [*fit.draws, *fit.rows])
    expected = -np.diff(np.linalg.lstsq(DATA.design, DATA.y)[0][1:])[0]
    assert abs(fit.draws["difference"].mean() - expected) < 0.02


def test_strict_jax_settings_change_no_result():
    def compute_results():
        model, key = jsm.Regression(jsm.Laplace()), jax.random.key(1, impl="threefry2x32")
        fit = jsm.fit(model, DATA)
        kernel = jsm.build_gibbs_kernel(model, DATA)
        state, _ = kernel.step(key, kernel.init(key), DATA)
        variates = jsm.kernels.gamma(key, np.ones(3), (2, 3))
        return fit.summary(), fit.predict(), kernel.get_position(state)["beta"], variates

    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.debug_nans(True),
        jax.default_prng_impl("rbg"),
    ):
        found = compute_results()
        assert np.isfinite(jsm.kernels.gamma(jax.random.PRNGKey(0), 2.0))
        draws = jax.eval_shape(lambda key: jsm.sample(key, jsm.Regression(), DATA), KEY)
        assert draws["nu"].shape == (4, 1000)
    for strict, expected in zip(found, compute_results(), strict=True):
        np.testing.assert_allclose(strict, expected)


def test_prior_of_concrete_jax_arrays_can_be_used_inside_a_trace():
    tau = jsm.priors.HalfCauchy(jnp.ones(()), jnp.zeros(()))
    assert jax.eval_shape(lambda: jsm.priors.Horseshoe(tau=tau)).tau.scale.shape == ()
