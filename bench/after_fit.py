"""Times a first fit on 100,000 rows and each of its results, with compilation, and peak memory."""

import numpy as np

from bench.processes import measured, peak_megabytes, timed

_ROWS = 100_000
_MODELS = ("normal", "t", "logit", "ordinal", "multinomial", "volatility", "dynamic")
_RESULTS = ("summary", "outliers", "predict", "loo")


def compare(_name, _options):
    results = {}
    print(f"{'seconds':12}" + "".join(f"{name:>10}" for name in ("fit", *_RESULTS, "peak MB")))
    for name in _MODELS:
        results[name] = measured(__name__, name)
        print(f"{name:12}" + "".join(f"{x:10,.1f}" for x in results[name].values()), flush=True)
    return {"results": results}


def _problem(name):
    from scipy.signal import lfilter

    import jsm
    from bench.workloads import Classification, Workload

    if name in ("normal", "t"):
        X, y = Workload(name, _ROWS, 10).data()
        return jsm.Regression(jsm.Normal() if name == "normal" else jsm.StudentT()), jsm.Data(y, X)
    if name in ("volatility", "dynamic"):
        steps, noise = np.random.default_rng(0).normal(size=(2, _ROWS))
        path = lfilter([0.15], [1, -0.98], steps)
        if name == "dynamic":
            return jsm.Dynamic(errors=jsm.Normal()), jsm.Data(path + noise)
        return jsm.Volatility(), jsm.Data(np.exp(path / 2) * noise, intercept=False)
    kind, classes = {"logit": ("binary", 2)}.get(name, (name, 4))
    X, y = Classification(kind, "logit", _ROWS, 10, classes=classes).data()
    return getattr(jsm, kind.title())(), jsm.Data(y, X)


def measure(name):
    import jsm

    fit, seconds = timed(jsm.fit, *_problem(name))
    results = {result: timed(getattr(fit, result))[1] for result in _RESULTS}
    return {"fit": seconds} | results | {"peak_megabytes": peak_megabytes()}
