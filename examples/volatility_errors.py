"""A regression whose errors have stochastic volatility, built from two kernels.

y[t] = intercept + X[t] beta + exp(h[t] / 2) z[t], where h is a Gaussian autoregression.
"""

import jax
import jax.numpy as jnp
import numpy as np

import jsm
from jsm import priors

MEAN = jsm.Regression(
    jsm.Normal(), beta=priors.Normal(0, 5), intercept=priors.Normal(0, 5), sigma2=1.0
)
VARIANCE = jsm.Volatility(
    mu=priors.Normal(0, 2), phi=priors.Beta(10, 2, -1, 1), sigma2=priors.Gamma(2, 10)
)


def build_volatility_regression(X, y):
    mean = jsm.build_gibbs_kernel(MEAN, jsm.Data(y, X, weights=np.ones(len(y))))
    design = np.column_stack([np.ones(len(y)), X])
    fitted = design @ np.linalg.lstsq(design, y)[0]
    variance = jsm.build_gibbs_kernel(VARIANCE, jsm.Data(y, intercept=False, offset=fitted))

    def report(kernel, name, chain):
        return {f"{name}_chain": chain, name: kernel.get_position(chain)}

    def init(key, _data):
        keys = jax.random.split(key)
        state = report(mean, "mean", mean.init(keys[0]))
        return state | report(variance, "variance", variance.init(keys[1]))

    def update_mean(key, state, _data):
        weights = jnp.exp(-variance.get_latents(state["variance_chain"])["log_variance"])
        chain, _ = mean.step(key, state["mean_chain"], jsm.Data(y, X, weights=weights))
        return report(mean, "mean", chain)

    def update_variance(key, state, _data):
        offset = state["mean"]["intercept"] + X @ state["mean"]["beta"]
        data = jsm.Data(y, intercept=False, offset=offset)
        return report(variance, "variance", variance.step(key, state["variance_chain"], data)[0])

    return jsm.sweep(init, mean=update_mean, variance=update_variance)


def simulate_data():
    random = np.random.default_rng(0)
    X, log_variances = random.normal(size=(80, 2)), 1.5 * np.sin(np.arange(80) / 8)
    return X, 1 + X @ [2, -1] + np.exp(log_variances / 2) * random.normal(size=80)


if __name__ == "__main__":
    print(jsm.fit(build_volatility_regression(*simulate_data()), None))
