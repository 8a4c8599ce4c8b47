"""Each install's main job, which `installs` runs with nothing but that install at hand."""

import json
import os
import runpy
import secrets
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

from PIL import Image

import weebill

TESTS = Path(__file__).resolve().parents[1] / "tests"
WEEBILL = Path(sys.executable).with_name("weebill")
MODEL, PHOTO, LABEL = "shapes.weebill", "red-disc.png", "red-disc"
write_photos = runpy.run_path(TESTS / "synthetic.py")["write_folder"]


def run(*words):
    return subprocess.run([WEEBILL, *words], stdout=subprocess.PIPE, text=True, check=True).stdout


def label_of(model, photo, *options):
    answer = json.loads(run("predict", model, photo, "--json", *options))
    assert not answer.get("fallback")
    return answer["label"]


def base():
    expected = json.loads(Path("expected.json").read_text())
    assert json.loads(run("inspect", MODEL, "--json"))["fingerprint"] == expected["fingerprint"]
    assert label_of(MODEL, PHOTO) == LABEL
    photos = write_photos(Path("photos"), count=4, first_seed=100)
    assert weebill.evaluate(MODEL, photos).accuracy > 0.9
    assert weebill.profile(MODEL)[0].latency_ms > 0
    run("enroll", MODEL, "gold", "gold-cross.png")
    assert label_of(MODEL, "gold-cross.png") == "gold"
    refusal = subprocess.run([WEEBILL, "serve", MODEL], capture_output=True, text=True, timeout=60)
    assert refusal.stderr.startswith("error: this needs the serve extra"), refusal.stderr


def fit_with(recipe, *options):
    run("fit", write_photos(Path("photos")), "-o", "new.weebill", "--recipe", recipe, *options)
    assert label_of("new.weebill", PHOTO) == LABEL


def fit():
    fit_with("gradients", "--report", "report.html")
    assert LABEL in Path("report.html").read_text("utf-8")
    run("export", "new.weebill", "-o", "new.onnx")


def torch():
    fit_with("pretrained")
    import_module("weebill.compress")


def serve():
    command = [WEEBILL, "serve", MODEL, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line.split()[-1] for line in server.stderr if line.startswith("Serving"))
            assert label_of(url, PHOTO) == LABEL
            assert json.load(urlopen(f"{url}/predict", Path(PHOTO).read_bytes()))["label"] == LABEL
            assert all(urlopen(f"{url}/{name}").read() for name in ("", "page.js", "page.css"))
        finally:
            server.terminate()


def heic():
    import_module("pillow_heif").from_pillow(Image.open(PHOTO)).save("photo.heic")
    assert label_of(MODEL, "photo.heic") == LABEL


def opencv():
    from weebill.methods import DenseSIFT

    [(descriptors, _)] = DenseSIFT((64, 64)).describe([PHOTO])
    assert descriptors.shape[1] == 128
    assert descriptors.any()


def ray():
    """On a cluster of one node, which listens on loopback and calls nothing else."""
    # Without this file, a head asks cloud metadata services where it runs, statistics on or off.
    Path("ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(
        HOME=str(Path.cwd()),
        RAY_TMPDIR=str(Path.cwd()),
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="nowhere",  # a head reports even that its statistics are off
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # or it swaps 127.0.0.1 for the outward address
    )
    cluster = import_module("ray.cluster_utils").Cluster()
    try:
        cluster.add_node(
            node_ip_address="127.0.0.1", include_dashboard=False, num_cpus=1, dashboard_port=None
        )
        assert cluster.address.startswith("127.0.0.1:")
        fit_with("gradients", "--ray", cluster.address)
    finally:
        cluster.shutdown()


JOBS = {job.__name__: job for job in (base, fit, torch, serve, heic, opencv, ray)}

if __name__ == "__main__":
    assert Path(weebill.__file__).is_relative_to(sys.prefix)
    with TemporaryDirectory() as folder:
        shutil.copytree(TESTS / "fixtures/format1", folder, dirs_exist_ok=True)
        os.chdir(folder)
        JOBS[sys.argv[1]]()
