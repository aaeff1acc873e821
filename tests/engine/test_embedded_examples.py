"""The examples that embed Gibbs kernels, against NUTS on their joint densities."""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

import jsm
from examples import last_layer, volatility_errors


def run_nuts(compute_log_density, start):
    """Draws shaped (1, draw, ...)."""
    keys = jax.random.split(jax.random.key(0))
    warmup = blackjax.window_adaptation(
        blackjax.nuts, compute_log_density, target_acceptance_rate=0.9
    )
    (state, settings), _ = warmup.run(keys[0], start, 500)
    nuts = blackjax.nuts(compute_log_density, **settings)
    states = blackjax.util.run_inference_algorithm(keys[1], nuts, 8000, initial_state=state)[1][0]
    return {name: np.asarray(x)[None] for name, x in states.position.items()}


def assert_posteriors_match(fit, expected):
    assert fit.converged
    reference = jsm.diagnose(expected)
    for name, draws in expected.items():
        for statistic, reduce in (("mcse_mean", np.mean), ("mcse_sd", np.std)):
            errors = (getattr(each, statistic)[name] for each in (fit.diagnostics, reference))
            difference = reduce(fit.draws[name], axis=(0, 1)) - reduce(draws, axis=(0, 1))
            assert np.all(abs(difference) < 4 * np.hypot(*errors)), (name, statistic)


def test_last_layer_matches_nuts():
    x, y = last_layer.simulate_data()

    def compute_log_density(p):
        features = jnp.tanh(x[:, None] * p["hidden.slopes"] + p["hidden.biases"])
        fitted, log_sigma = p["last.intercept"] + features @ p["last.beta"], p["last.sigma"]
        density = stats.t.logpdf(y, 4, fitted, jnp.exp(log_sigma)).sum()
        density += stats.norm.logpdf(p["hidden.slopes"], 2, 0.3).sum()
        density += stats.norm.logpdf(p["hidden.biases"], jnp.array([-2, 2]), 0.3).sum()
        density += stats.norm.logpdf(jnp.append(p["last.beta"], p["last.intercept"]), 0, 2).sum()
        return density - 4 * log_sigma - 0.1 * jnp.exp(-2 * log_sigma)

    start = {"hidden.slopes": [2, 2], "hidden.biases": [-2, 2], "last.beta": [0, 0]}
    start |= {"last.intercept": 0, "last.sigma": 0}
    expected = run_nuts(compute_log_density, {n: jnp.array(v, float) for n, v in start.items()})
    expected["last.sigma"] = np.exp(expected["last.sigma"])
    assert_posteriors_match(jsm.fit(last_layer.build_network_model(x, y), None, ess=2000), expected)


def test_regression_with_volatile_errors_matches_nuts():
    X, y = volatility_errors.simulate_data()

    def compute_log_density(p):
        share, sigma = jax.nn.sigmoid(p["phi"]), jnp.exp(p["sigma"])
        phi = 2 * share - 1
        shocks = sigma * p["z"].at[0].divide(jnp.sqrt(1 - phi**2))
        h = p["mu"] + jax.lax.scan(lambda last, e: (phi * last + e,) * 2, 0.0, shocks)[1]
        density = stats.norm.logpdf(y, p["intercept"] + X @ p["beta"], jnp.exp(h / 2)).sum()
        density += stats.norm.logpdf(jnp.append(p["beta"], p["intercept"]), 0, 5).sum()
        density += stats.norm.logpdf(p["z"]).sum() + stats.norm.logpdf(p["mu"], 0, 2)
        density += 10 * jnp.log(share) + 2 * jnp.log1p(-share)
        return density + 4 * p["sigma"] - 10 * sigma**2

    shapes = {"z": len(y), "beta": 2, "intercept": (), "mu": (), "phi": (), "sigma": ()}
    draws = run_nuts(compute_log_density, {name: jnp.zeros(x) for name, x in shapes.items()})
    expected = {f"mean.{name}": draws[name] for name in ("intercept", "beta")}
    expected |= {"variance.mu": draws["mu"], "variance.phi": np.tanh(draws["phi"] / 2)}
    expected["variance.sigma"] = np.exp(draws["sigma"])
    model = volatility_errors.build_volatility_regression(X, y)
    assert_posteriors_match(jsm.fit(model, None, ess=2000), expected)
