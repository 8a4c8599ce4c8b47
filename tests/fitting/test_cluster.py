"""A real Ray cluster of two nodes, which listens on loopback and calls nothing else."""

import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

import weebill
from tests.synthetic import arrays
from weebill.errors import DataError, UnavailableError
from weebill.model.description import describe

QUIET = {
    # Ray swaps 127.0.0.1 for the machine's outward address, unless it is kept to one machine.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # a head reports even that its statistics are off
    "RAY_worker_niceness": "0",  # or other tests starve the workers
}

# Each node has a home, a cache and a working folder of its own.
CLUSTER = """
import os, sys
from pathlib import Path
from ray.cluster_utils import Cluster

cluster = Cluster()
for name in ("head", "second"):
    home = Path(os.environ["RAY_TMPDIR"], name)
    home.mkdir()
    # Without this file, a head asks cloud metadata services where it runs, statistics on or off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.chdir(home)
    os.environ.update(HOME=str(home), WEEBILL_CACHE=str(home), NODE=name)
    node = cluster.add_node(
        node_ip_address="127.0.0.1", include_dashboard=False, num_cpus=1, dashboard_port=None
    )
print(cluster.address, node.all_processes["raylet"][0].process.pid, flush=True)
sys.stdin.read()
"""

# Two plans that stay on their nodes until they are let go, and say where they are.
RACE = """
import os, sys, time
from pathlib import Path
import weebill
from tests.synthetic import arrays
from weebill.fitting.job import Plan, Recipe
from weebill.fitting.recipes import gradients
from weebill.images import Preprocess

address, folder = sys.argv[1], Path(sys.argv[2])
describe = gradients._build

def build(job):
    assert job.checkpoints is None and 0 < job.deadline - time.monotonic() < 3600
    (folder / f"{os.environ['NODE']}-{os.getpid()}-{job.preprocess.width}.started").touch()
    while not (folder / "go").exists():
        time.sleep(0.05)
    return describe(job)

recipe = Recipe(lambda brief: [Plan(Preprocess(side, side), build) for side in (32, 24)])
fitted = weebill.fit(arrays(), recipe=recipe, time="1h", ray=address)
fitted.save(folder / "m.weebill")
print(*(tried.name for tried in fitted.tried))
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def kill(pid):
    """With all of its descendants."""
    for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture(scope="module")
def cluster():
    """Its address, the environment to join it from, and the process that is its second node."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # sockets need a short path
        secret = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        environment = os.environ | secret | {"RAY_TMPDIR": folder}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-c", CLUSTER]
        with subprocess.Popen(command, env=environment | QUIET, **pipes) as owner:
            try:
                address, second = owner.stdout.readline().split()
                assert address.startswith("127.0.0.1:")
                yield address, environment, int(second)
            finally:
                kill(owner.pid)


def test_features_from_a_cluster_give_the_local_model(cluster, photos, shared_model, tmp_path):
    address, environment, _ = cluster
    command = [sys.executable, "-m", "weebill", "fit", photos, "-o", tmp_path / "m.weebill"]
    command += ["--recipe", "gradients", "--ray", address]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert describe(tmp_path / "m.weebill")["fingerprint"] == describe(shared_model)["fingerprint"]


def test_candidates_run_on_both_nodes_and_outlive_one(cluster, tmp_path):
    address, environment, second = cluster
    command = [sys.executable, "-c", RACE, address, tmp_path]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, cwd=Path(__file__).parents[2], **pipes) as fit:
        try:
            wait_for(lambda: len([*tmp_path.glob("*.started")]) == 2 or fit.poll() is not None)
            nodes = sorted(path.name.split("-")[0] for path in tmp_path.glob("*.started"))
            kill(second)
            (tmp_path / "go").touch()
            output, errors = fit.communicate(timeout=300)
        finally:
            fit.kill()
    assert fit.returncode == 0, errors
    assert nodes == ["head", "second"]
    assert "worker was lost" in errors
    assert len([*tmp_path.glob("head-*.started")]) == 2
    assert output.split(") ") == ["own (32 x 32", "own (24 x 24)\n"]
    assert weebill.evaluate(tmp_path / "m.weebill", arrays(count=10, first_seed=100)).accuracy == 1


def test_an_address_with_no_cluster_is_refused_at_once(photos):
    with pytest.raises(UnavailableError, match="no Ray cluster answers"):
        weebill.fit(photos, ray=f"127.0.0.1:{free_port()}")
    with pytest.raises(DataError, match="HOST:PORT"):
        weebill.fit(photos, ray="auto")
