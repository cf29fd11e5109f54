"""Several devices, and several processes on loopback, give the single-device result."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxhmm as jh
from tests import problems

pytestmark = pytest.mark.slow

MODEL = problems.hmm()
DATA = [problems.simulate(MODEL, 45 + 4 * n, n) for n in range(7)]
SHARDED = ["hmm", "long gaussian-full", "embedded rows", "separable", "extended"]
SHARES = [slice(2), slice(2, None)]
# JAX's collectives listen on the host's own address, so the processes get a network of their own
# in which that is the loopback.
PRIVATE_NETWORK = ["unshare", "--map-root-user", "--net", "--uts", "sh", "-ec"]
LOOPBACK = "ip link set lo up; hostname localhost"


def train(data, mesh=None):
    result = jh.fit(MODEL, data, tol=1e-3, mesh=mesh)
    scores = jh.score(result.model, data, mesh=mesh)
    best = jh.fit([problems.hmm(seed) for seed in range(3)], data, max_iter=3, mesh=mesh)
    return {
        "restarts": best.history,
        "history": result.history,
        "means": result.model.emission.means,
        "scores": scores,
    }


def run_process(output, rank):
    mesh = jax.sharding.Mesh(jax.devices(), "examples")
    np.savez(output, **train(DATA if rank is None else DATA[SHARES[rank]], mesh))
    if rank is not None:  # Bad data on one host stops both.
        with pytest.raises(ValueError, match="Host 1 stopped" if rank == 0 else "infinite"):
            jh.fit(MODEL, [DATA[0] * (np.inf if rank else 1)], mesh=mesh)


def command(output, rank=None):
    # The processes must meet before importing this file makes any array.
    address = "'127.0.0.1:7531'"
    meet = f"""import jax; jax.distributed.initialize(
        {address}, 2, {rank}, coordinator_bind_address={address},
        cluster_detection_method='deactivate'
    )"""
    call = f"from tests.training.test_devices import *; run_process({str(output)!r}, {rank})"
    return [sys.executable, "-c", call if rank is None else f"{meet}; {call}"]


def run(arguments, devices):
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    subprocess.run(
        arguments, cwd=Path(__file__).parents[2], env=environment, check=True, timeout=300
    )


def assert_as_on_one_device(output, share=slice(None)):
    found, expected = np.load(output), train(DATA)
    assert_allclose(found["restarts"], expected["restarts"], rtol=1e-5)
    assert_allclose(found["history"], expected["history"], rtol=1e-5)
    assert_allclose(found["means"], expected["means"], atol=1e-4)
    assert_allclose(found["scores"], expected["scores"][share], rtol=1e-5)


def test_three_devices_with_uneven_shares(tmp_path):
    run(command(tmp_path / "out.npz"), devices=3)
    assert_as_on_one_device(tmp_path / "out.npz")


@pytest.mark.parametrize(
    "check, name", [*(("inside_shard_map", name) for name in SHARDED), ("on_a_set_mesh", "hmm")]
)
def test_sharded_work_gives_the_hosts_results(check, name):
    run([sys.executable, "-m", "tests.training.sharded", check, name], devices=2)


def test_two_processes_with_uneven_shares(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*PRIVATE_NETWORK, LOOPBACK]).returncode:
        pytest.skip("needs `unshare` and `ip`, to keep the processes' traffic on loopback")
    first, second = (shlex.join(command(tmp_path / f"{rank}.npz", rank)) for rank in range(2))
    run([*PRIVATE_NETWORK, f"{LOOPBACK}; {first} & {second}; wait $!"], devices=1)
    for rank, share in enumerate(SHARES):
        assert_as_on_one_device(tmp_path / f"{rank}.npz", share)
