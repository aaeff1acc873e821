"""Nanoseconds a draw in float64, beside NumPy, R's GIGrvg and polyagamma."""

import shutil
import subprocess
import timeit

import numpy as np

_SIZE = 1_000_000
_GIG = (1.5, 2.0, 1.0)


def _nanoseconds(draw):
    draw()
    return float(np.median(timeit.repeat(draw, number=1, repeat=15))) / _SIZE * 1e9


def _gigrvg():
    """With one set-up shared by all draws, which is its fast case."""
    if not shutil.which("Rscript"):
        return None
    call = f"system.time(GIGrvg::rgig({5 * _SIZE}, {', '.join(map(str, _GIG))}))[[3]]"
    script = f"cat(median(replicate(5, {call})))"
    seconds = subprocess.run(["Rscript", "-e", script], check=True, capture_output=True).stdout
    return float(seconds) / (5 * _SIZE) * 1e9


def compare(_name, _options):
    import jax
    from polyagamma import random_polyagamma

    from jsm import kernels

    jax.config.update("jax_enable_x64", True)
    random, key = np.random.default_rng(0), jax.random.key(0)
    a, p, chi, psi = (
        random.uniform(*ends, _SIZE) for ends in [(1, 10), (-4, 4), (0.1, 5), (0.1, 5)]
    )
    mean = np.sqrt(psi / chi)

    def ours(variate, *parameters, **options):
        arrays = [jax.device_put(each) if np.ndim(each) else each for each in parameters]
        return _nanoseconds(lambda: variate(key, *arrays, **options).block_until_ready())

    def numpy(name, *arguments):
        return "NumPy", _nanoseconds(lambda: getattr(random, name)(*arguments))

    rows = {
        "gamma, shape 2.5": (
            ours(kernels.gamma, 2.5, shape=_SIZE),
            *numpy("standard_gamma", 2.5, _SIZE),
        ),
        "gamma, shape 0.5": (
            ours(kernels.gamma, 0.5, shape=_SIZE),
            *numpy("standard_gamma", 0.5, _SIZE),
        ),
        "gamma, own shapes": (ours(kernels.gamma, a), *numpy("standard_gamma", a)),
        "GIG(1/2), own parameters": (ours(kernels.gig, 0.5, chi, psi), *numpy("wald", mean, psi)),
        "GIG, own parameters": (ours(kernels.gig, p, chi, psi), "GIGrvg", _gigrvg()),
        "PG(1, z), own z": (
            ours(kernels.polya_gamma, 1, p),
            "Devroye",
            _nanoseconds(lambda: random_polyagamma(1, p, method="devroye", random_state=random)),
        ),
    }
    for name, (time, peer, peer_time) in rows.items():
        versus = f"{peer_time:6.1f}  ratio {peer_time / time:.2f}" if peer_time else "needs Rscript"
        print(f"{name:28}jsm {time:6.1f}   {peer:7}{versus}")
    return {name: {"jsm": time, peer: peer_time} for name, (time, peer, peer_time) in rows.items()}
