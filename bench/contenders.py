"""The samplers under test.

Each is a function (workload, draws, **settings) that compiles and returns `run(seed)`. A run does
its own set-up and warm-up, and returns an array (chain, draw, parameter): the intercept, the
slopes, sigma, and the parameters of the family or the prior. One in another process returns its
seconds too.
"""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

import jsm
from bench import categorical, r_peers, regression, series, shrinkage
from bench.numpy_gibbs import run_numpy
from bench.workloads import COEFFICIENT_SD, SIGMA2_PRIOR, Series
from examples.textbook import gamma_prior, textbook


def _grid(**choices):
    return [dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values())]


def _compile_on_every_device(sample, data):
    """`sample(key, data)` on each device, with the chains joined. On a CPU a device is a core."""
    devices = jax.devices() if jax.default_backend() == "cpu" else jax.devices()[:1]
    whole, split = PartitionSpec(), PartitionSpec("devices")
    spread = jax.shard_map(
        lambda keys, data: sample(keys[0], data),
        mesh=Mesh(np.array(devices), ("devices",)),
        in_specs=(split, whole),
        out_specs=split,
        check_vma=False,
    )
    keys = [
        jax.random.key_data(jax.random.split(jax.random.key(s), len(devices))) for s in range(64)
    ]
    compiled = jax.jit(spread).lower(keys[0], data).compile()
    return lambda seed: np.asarray(compiled(keys[seed], data))


def _table(*draws):
    return jnp.concatenate([x.reshape(*x.shape[:2], -1) for x in draws if x is not None], axis=-1)


def problem_of(workload):
    if isinstance(workload, Series):
        return series
    if workload.classes:
        return categorical
    return shrinkage if workload.prior else regression


def run_jsm(workload, draws, **settings):
    problem = problem_of(workload)

    def sample(key, data):
        out = jsm.sample(key, problem.jsm_model(workload), data, draws=draws, **settings)
        return _table(*(out[name] for name in problem.parameters(workload)))

    X, y = workload.data()
    data = jsm.Data(1.0 * y, X, intercept=X is not None, classes=workload.classes)
    return _compile_on_every_device(sample, data)


def run_textbook(workload, draws, **settings):
    model = textbook(gamma_prior if workload.errors == "t" else None, COEFFICIENT_SD, SIGMA2_PRIOR)

    def sample(key, data):
        out = jsm.sample(key, model, data, draws=draws, **settings)
        return _table(out["coefficients"], jnp.sqrt(out["sigma2"]), out.get("nu"))

    X, y = workload.data()
    return _compile_on_every_device(sample, jsm.Data(y, X))


def _nuts(workload, chains, one_chain):
    """`one_chain(key, start, log_density)`, vectorised over chains."""
    problem = problem_of(workload)
    size, data = problem.nuts_data(workload)

    def sample(key, data):
        def chain(key):
            start_key, key = jax.random.split(key)
            start = jax.random.uniform(start_key, (size,), minval=-1, maxval=1)
            return one_chain(key, start, lambda x: problem.log_posterior(workload, data, x))

        # vmap makes every chain wait for the longest trajectory, so avoid it for one chain.
        positions = (
            chain(key)[None] if chains == 1 else jax.vmap(chain)(jax.random.split(key, chains))
        )
        return _table(*problem.constrain(workload, positions))

    return _compile_on_every_device(sample, data)


def run_blackjax(workload, draws, chains, warmup, target, dense=True):
    import blackjax

    def one_chain(key, start, log_density):
        warmup_key, key = jax.random.split(key)
        adaptation = blackjax.window_adaptation(
            blackjax.nuts,
            log_density,
            is_mass_matrix_diagonal=not dense,
            target_acceptance_rate=target,
        )
        (state, tuning), _ = adaptation.run(warmup_key, start, warmup)
        step = blackjax.nuts(log_density, **tuning).step

        def advance(state, key):
            state, _ = step(key, state)
            return state, state.position

        return jax.lax.scan(advance, state, jax.random.split(key, draws))[1]

    return _nuts(workload, chains, one_chain)


def run_numpyro(workload, draws, chains, warmup, target, dense=True):
    # The functional form of NumPyro's NUTS, which lets compilation be timed apart.
    from numpyro.infer.hmc import hmc

    def one_chain(key, start, log_density):
        init, step = hmc(lambda x: -log_density(x), algo="NUTS")
        state = init(start, warmup, dense_mass=dense, target_accept_prob=target, rng_key=key)

        def advance(state, _):
            state = step(state)
            return state, state.z

        return jax.lax.scan(advance, state, length=warmup + draws)[1][warmup:]

    return _nuts(workload, chains, one_chain)


def run_nutpie(workload, draws, chains, warmup, target):
    import nutpie
    import pymc as pm
    import pytensor.tensor as pt

    with pm.Model() as model:
        names = problem_of(workload).pymc_variables(workload, pm, pt)
    compiled, cores = nutpie.compile_pymc_model(model), jax.device_count()
    options = {
        "chains": chains * cores,
        "cores": cores,
        "target_accept": target,
        "progress_bar": False,
    }

    def run(seed):
        out = nutpie.sample(
            compiled, draws=draws, tune=warmup, seed=seed, save_warmup=False, **options
        ).posterior
        return np.dstack([out[name].values for name in names])

    return run


_NUTS_SETTINGS = _grid(chains=[1], warmup=[200, 500], target=[0.7, 0.8])

# Each contender's function, and the settings among which a pilot run picks. Chains are per device.
CONTENDERS = {
    "jsm": (run_jsm, _grid(chains=[4])),
    "jsm-conditional": (run_jsm, _grid(chains=[4, 16], moves=["conditional"])),
    "textbook": (run_textbook, _grid(chains=[4, 16], warmup=[500])),
    "numpy": (run_numpy, []),
    "blackjax": (run_blackjax, [*_NUTS_SETTINGS, {"chains": 4, "warmup": 200, "target": 0.8}]),
    "numpyro": (run_numpyro, _NUTS_SETTINGS),
    "bayesm": (r_peers.run_bayesm, _grid(chains=[1], warmup=[50], nu=[6, 30, 100])),
    "mcmcpack": (r_peers.run_mcmcpack, _grid(chains=[1], warmup=[50])),
    "stochvol": (r_peers.run_stochvol, _grid(chains=[1], warmup=[1000])),
    "nutpie": (run_nutpie, _grid(chains=[1], warmup=[300], target=[0.7, 0.8])),
}

# With a hundred parameters or more, a dense mass matrix takes longer to learn than the run lasts.
_LASSO_NUTS = _grid(chains=[1], warmup=[150, 400], target=[0.7, 0.8], dense=[False])
_HORSESHOE_NUTS = _grid(chains=[1], warmup=[300], target=[0.8, 0.95], dense=[False])
_SHRINKAGE_SETTINGS = {
    "lasso": {
        "numpy": _grid(chains=[1], warmup=[20]),
        "nutpie": _grid(chains=[1], warmup=[150, 300], target=[0.7, 0.8]),
        "blackjax": _LASSO_NUTS,
        "numpyro": _LASSO_NUTS,
    },
    "horseshoe": {
        "numpy": _grid(chains=[1], warmup=[1000]),
        "blackjax": _HORSESHOE_NUTS,
        "numpyro": _HORSESHOE_NUTS,
        "nutpie": _grid(chains=[1], warmup=[300], target=[0.8, 0.95]),
    },
}


def _nuts_on_a_series(name, function, workload):
    def run(workload, draws, centred, **settings):
        return function(dataclasses.replace(workload, centred=centred), draws, **settings)

    centred = [False, True] if workload.model == "level" else [False]
    diagonal = {} if name == "nutpie" else {"dense": [False]}
    return run, _grid(chains=[1], warmup=[300], target=[0.8], centred=centred, **diagonal)


def contender_for(name, workload):
    function, settings = CONTENDERS[name]
    if isinstance(workload, Series) and name in ("blackjax", "numpyro", "nutpie"):
        return _nuts_on_a_series(name, function, workload)
    if workload.classes and name in ("blackjax", "numpyro"):
        return function, _grid(chains=[1], warmup=[200, 500], target=[0.7])
    return function, _SHRINKAGE_SETTINGS.get(workload.prior, {}).get(name, settings)
