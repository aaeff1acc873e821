"""What makes a GPU wait in one sweep: loops and branches that the host decides, and long scans."""

import collections
from unittest import mock

import jax
import jax.extend
import numpy as np

import jsm
from jsm import priors
from jsm.engine.chains import run_independence_batch
from jsm.engine.tuning import apply_tuning, build_initial_tuning, get_marginal_sampler

_ROWS, _COLUMNS = 2000, 9
MODELS = {
    "normal": jsm.Regression(jsm.Normal()),
    "t": jsm.Regression(),
    "laplace": jsm.Regression(jsm.Laplace()),
    "lasso": jsm.Regression(jsm.Normal(), priors.Lasso()),
    "horseshoe": jsm.Regression(jsm.Normal(), priors.Horseshoe()),
    "logit": jsm.Binary(),
    "probit": jsm.Binary(jsm.Normal()),
    "ordinal": jsm.Ordinal(),
    "multinomial": jsm.Multinomial(),
    "volatility": jsm.Volatility(),
    "volatility-t-leverage": jsm.Volatility(jsm.StudentT(), leverage=True),
    "dynamic": jsm.Dynamic(),
    "dynamic-trend": jsm.Dynamic(trend=True),
}


def _data(model):
    random = np.random.default_rng(0)
    y, X = random.normal(size=_ROWS), random.normal(size=(_ROWS, _COLUMNS))
    if isinstance(model, jsm.Volatility | jsm.Dynamic):
        return jsm.Data(y, intercept=False)
    if isinstance(model, jsm.Regression):
        return jsm.Data(y, X)
    return jsm.Data(np.digitize(y, [0] if isinstance(model, jsm.Binary) else [-1, 0, 1]), X)


def _control_flow(jaxpr, name=""):
    for equation in jaxpr.eqns:
        kind = equation.primitive.name
        source = getattr(equation.source_info.traceback, "frames", ())
        where = next((f.function_name for f in source if "jsm" in f.file_name), name)
        if kind in ("while", "cond") and not equation.params.get("branches_platforms"):
            yield kind, where, 1
        elif kind == "scan" and equation.params["length"] > equation.params["unroll"] > 0:
            yield kind, where, equation.params["length"]
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from _control_flow(inner, where)


def control_flow(model):
    """Of a sweep and a tile of marginal moves, as a GPU gets them: (kind, function, length)."""

    def block(model, data):
        sampler = model.bind(data)
        tuning, key = build_initial_tuning(sampler), jax.random.key(0)
        return apply_tuning(sampler, tuning), tuning, sampler.init(key, 0)

    def step(key, sampler, tuning, state):
        moves = (
            run_independence_batch(key, sampler, tuning, state)
            if get_marginal_sampler(sampler)
            else ()
        )
        return moves, sampler.sweep(key, state)

    with mock.patch.object(jax, "default_backend", lambda: "gpu"):
        jax.clear_caches()
        shapes = jax.eval_shape(block, *model.convert(_data(model), np.float32, np))
        traced = jax.jit(step).trace(jax.random.key(0), *shapes)
        traced.lower(lowering_platforms=("cuda",))
    jax.clear_caches()
    return list(_control_flow(traced.jaxpr.jaxpr))


def compare(_name, options):
    results = {}
    for name in options.only or MODELS:
        results[name] = found = control_flow(MODELS[name])
        kinds = collections.Counter(kind for kind, *_ in found)
        longest = max((length for *_, length in found), default=0)
        print(
            f"{name:24}{kinds['while']:3} loops{kinds['cond']:3} branches  longest scan {longest}"
        )
        for (kind, where, length), count in collections.Counter(found).items():
            print(f"    {count} x {kind} in {where}" + (f", of {length}" if kind == "scan" else ""))
    return results
