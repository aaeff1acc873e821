import ipaddress
import socket

import jax
import numpy as np
import pytest

import jsm
import references
from engine.on_devices import line
from jsm_kernels.philox import philox_bits
from processes import BRIEF_RUN_FLAGS, ROOT, output_of, start


def on_devices(*arguments):
    script = ROOT / "tests/engine/on_devices.py"
    return start(script, *arguments, XLA_FLAGS=BRIEF_RUN_FLAGS, JAX_PLATFORMS="cpu")


@pytest.mark.parametrize(
    "check",
    ["chains", "rescue_and_data_sets", "rows", "no_large_batch_for_lapack", "inside_shard_map"],
)
def test_on_simulated_devices(check):
    assert output_of(on_devices(check)) == "passed\n"


def test_two_processes_over_loopback(tmp_path):
    if not ipaddress.ip_address(socket.gethostbyname(socket.gethostname())).is_loopback:
        pytest.skip("the collectives would listen on this host's public address")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    pair = [on_devices("two_processes", address, rank, tmp_path) for rank in (0, 1)]
    try:
        assert all(output_of(process).endswith("passed\n") for process in pair)
    finally:
        for process in pair:
            process.kill()
    first, second = (dict(np.load(tmp_path / f"{rank}.npz")) for rank in (0, 1))
    np.testing.assert_equal(first, second)
    alone = jsm.fit(
        jsm.Regression(jsm.StudentT(3)), line(30), chains=32, warmup=20, draws=2000
    ).draws["beta"]
    np.testing.assert_allclose(first["chains"], alone[:, :70], rtol=1e-7)
    references.assert_means({"beta": first["rows"]}, {"beta": alone.mean()})


@pytest.mark.skipif(jax.__version_info__ >= (0, 12), reason="JAX shards its own generator")
def test_generator_for_several_devices_equals_jax_own(dtype):
    key = jax.random.key(5, impl="philox4x32")
    for kind in [np.uint32, np.uint64][: 1 + (dtype == np.float64)]:
        ours = philox_bits(jax.random.key_data(key), 1001, kind)
        np.testing.assert_array_equal(ours, jax.random.bits(key, (1001,), kind))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"devices": 99}, "call jsm.use_cores"),
        ({"devices": "gpu"}, "devices must be a whole number"),
        ({"devices": []}, "a list of devices"),
        ({"split": "row"}, "did you mean 'rows'"),
    ],
)
def test_bad_devices_are_rejected(options, message):
    with pytest.raises(jsm.InputError, match=message):
        jsm.fit(jsm.Regression(), line(), **options)
