"""A family of one's own: the variance is 1 or, with probability `fraction`, inverse gamma."""

import jax
import jax.numpy as jnp

import jsm
from jsm import kernels, priors


class NormalOrCauchy(jsm.Family):
    """Most errors are standard normal, and a `fraction` are Cauchy."""

    fraction: float | priors.Prior = jsm.parameter(priors.Beta(1, 9), lower=0, upper=1)

    def parts(self, x):
        normal = jnp.log1p(-self.fraction) + jax.scipy.stats.norm.logpdf(x)
        return normal, jnp.log(self.fraction) + kernels.t_log_density(x, 1.0)

    def log_density(self, x):
        return jnp.logaddexp(*self.parts(x))

    def draw_precisions(self, key, x):
        choose, draw = jax.random.split(key)
        normal, cauchy = self.parts(x)
        wild = jax.random.bernoulli(choose, jax.nn.sigmoid(cauchy - normal))
        return jnp.where(wild, kernels.draw_precisions(draw, x, 1.0), 1)

    def sample_variances(self, key, shape=()):
        choose, draw = jax.random.split(key)
        wild = jax.random.bernoulli(choose, self.fraction, shape)
        return jnp.where(wild, 0.5 / kernels.gamma(draw, 0.5, shape), 1)

    def tail_index(self):
        return 1.0
