"""A network with t errors: BlackJAX updates its hidden layer, and jsm its last layer.

y = intercept + beta . tanh(slopes x + biases) + sigma e, where e is Student's t.
"""

import blackjax
import jax
import jax.numpy as jnp
from jax.scipy.stats import norm

import jsm
from jsm import kernels, priors

LAST_LAYER = jsm.Regression(
    jsm.StudentT(4),
    beta=priors.Normal(0, 2),
    intercept=priors.Normal(0, 2),
    sigma2=priors.InverseGamma(2, 0.1),
)
HIDDEN_MEANS = {"slopes": [2.0, 2.0], "biases": [-2.0, 2.0]}
HIDDEN_SD = 0.3


def compute_features(hidden, x):
    return jnp.tanh(x[:, None] * hidden["slopes"] + hidden["biases"])


def build_network_model(x, y):
    start = {name: jnp.array(means) for name, means in HIDDEN_MEANS.items()}
    kernel = jsm.build_gibbs_kernel(LAST_LAYER, jsm.Data(y, compute_features(start, x)))

    def init(key, _data):
        chain = kernel.init(key)
        return {"hidden": start, "chain": chain, "last": kernel.get_position(chain)}

    def update_hidden_layer(key, state, _data):
        last = state["last"]

        def compute_log_density(hidden):
            fitted = last["intercept"] + compute_features(hidden, x) @ last["beta"]
            prior = sum(norm.logpdf(hidden[name], start[name], HIDDEN_SD).sum() for name in start)
            return prior + kernels.t_log_density((y - fitted) / last["sigma"], 4.0).sum()

        hmc = blackjax.hmc(compute_log_density, 0.04, jnp.ones(4), num_integration_steps=8)
        return {"hidden": hmc.step(key, hmc.init(state["hidden"]))[0].position}

    def update_last_layer(key, state, _data):
        data = jsm.Data(y, compute_features(state["hidden"], x))
        chain, _ = kernel.step(key, state["chain"], data)
        return {"chain": chain, "last": kernel.get_position(chain)}

    return jsm.sweep(init, hidden=update_hidden_layer, last=update_last_layer)


def simulate_data():
    x = jnp.linspace(-2, 2, 40)
    errors = jax.random.t(jax.random.key(0), 4, x.shape)
    return x, jnp.tanh(2 * x + 2) - jnp.tanh(2 * x - 2) + 0.2 * errors


if __name__ == "__main__":
    print(jsm.fit(build_network_model(*simulate_data()), None))
