"""The example config's model in NumPyro, as a whole program. Its argument is the chain method."""

import sys
from pathlib import Path

import jax
import numpy as np
import numpyro
from numpyro import distributions
from numpyro.infer import MCMC, NUTS


def model(X, y):
    intercept = numpyro.sample("intercept", distributions.Normal(0, 100))
    beta = numpyro.sample("beta", distributions.Normal(0, 10).expand([3]))
    sigma2 = numpyro.sample("sigma2", distributions.InverseGamma(0.5, 0.9))
    nu = numpyro.sample("nu", distributions.Gamma(2, 0.1))
    numpyro.sample("y", distributions.StudentT(nu, intercept + X @ beta, sigma2**0.5), obs=y)


options = {}
if sys.argv[1] != "default":
    options = {"chain_method": sys.argv[1], "progress_bar": False}
    numpyro.set_host_device_count(4)
numpyro.enable_x64()
table = np.loadtxt(Path(__file__).parents[1] / "configs/stackloss.csv", delimiter=",", skiprows=1)
mcmc = MCMC(
    NUTS(model, dense_mass=True), num_warmup=1000, num_samples=1000, num_chains=4, **options
)
mcmc.run(jax.random.key(0), table[:, :3], table[:, 3])
mcmc.print_summary()
