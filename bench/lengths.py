"""Times one sweep of the time-series models as the series grows."""

import time

import jax
import numpy as np
from scipy.signal import lfilter

import jsm

_LENGTHS, _CHAINS = (1000, 10_000, 100_000), 4
_MODELS = {
    "volatility": jsm.Volatility(),
    "t, leverage": jsm.Volatility(jsm.StudentT(), leverage=True),
    "local level": jsm.Dynamic(),
}


def _seconds_a_sweep(model, length):
    random = np.random.default_rng(0)
    path = lfilter([0.15], [1, -0.98], random.normal(size=length))
    noise = random.standard_t(8, length)
    y = path + noise if isinstance(model, jsm.Dynamic) else np.exp(path / 2) * noise
    data, key, sweeps = jsm.Data(y, intercept=False), jax.random.key(0), 4_000_000 // length
    # A tuning of the right shape, marked as fitted, costs what a learned one does.
    tuning = jsm.warmup(key, model, data, warmup=0)[1]._replace(fitted=np.True_)
    for _ in range(2):
        start = time.perf_counter()
        draws = jsm.sample(key, model, data, chains=_CHAINS, warmup=0, draws=sweeps, tuning=tuning)
        jax.block_until_ready(draws)
    return (time.perf_counter() - start) / (sweeps * _CHAINS)


def compare(name, options):
    print(f"{'ns a sweep and row':20}" + "".join(f"{length:10,}" for length in _LENGTHS))
    results = {}
    with jax.enable_x64(True):
        for label, model in _MODELS.items():
            results[label] = [1e9 * _seconds_a_sweep(model, n) / n for n in _LENGTHS]
            print(f"{label:20}" + "".join(f"{each:10.0f}" for each in results[label]), flush=True)
    return {"lengths": _LENGTHS, "nanoseconds": results}
