import re
import threading
import zipfile

import pytest

import weebill
from tests.device.helpers import Heard
from tests.device.proxy import Proxy
from tests.edge.servers import Server, copied, wait_for
from tests.synthetic import LABELS, draw
from weebill.errors import DataError, UnavailableError
from weebill.model.file import open_model

IMAGE = draw(LABELS[0], 100)


@pytest.fixture(scope="module")
def server(shared_nested_model, tmp_path_factory):
    with Server(copied(shared_nested_model, tmp_path_factory.mktemp("served"))) as running:
        yield running


@pytest.fixture
def link(server):
    with Proxy(server.port) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def manifest(server):
    return open_model(server.model).manifest


def weights_asked_for(link):
    names = re.findall(r"GET /model/\w+/((?:stage|columns)\S+)", link.sent.decode("latin-1"))
    link.sent.clear()
    return sorted(names)


def test_only_the_stages_that_are_needed_come_and_only_once(link, manifest):
    top = len(manifest.tiers) - 1
    with weebill.connect(link.url, max_memory=manifest.tiers[0].memory_bytes) as device:
        first = manifest.members_of(device.tier)
        assert weights_asked_for(link) == sorted(first)
        assert "stage1.onnx" not in first
        device.set_limits(max_memory=None)
        wait_for(lambda: device.predict(IMAGE).top and device.tier == top)
        assert weights_asked_for(link) == sorted({*manifest.members} - {*first})
    received = link.received
    with weebill.connect(link.url) as device:
        assert (device.tier, weights_asked_for(link)) == (top, [])
        assert link.received - received < 3000


def test_closing_ends_a_download(link, manifest, monkeypatch):
    """Left to itself, the stalled request would give up only after 30 s."""
    monkeypatch.setattr("weebill.device.downloads._QUICK_SECONDS", 30)
    before = set(threading.enumerate())
    with weebill.connect(link.url, max_memory=manifest.tiers[0].memory_bytes) as device:
        connections = link.connections
        link.flowing.clear()
        device.set_limits(max_memory=None)
        wait_for(lambda: link.connections > connections)
        assert device.predict(IMAGE).fallback
    wait_for(lambda: not any("weebill" in t.name for t in {*threading.enumerate()} - before), 25)


def test_a_download_goes_on_from_where_it_was_cut(link, manifest):
    whole = sum(member.size for member in manifest.members.values())
    link.cut_after, link.allowance = 200_000, whole // 2
    with weebill.connect(link.url, progress=(heard := Heard())) as device:
        assert device.tier < len(manifest.tiers) - 1
        assert device.predict(IMAGE).top[0].label == LABELS[0]
        assert heard.warnings
    link.allowance = None
    with weebill.connect(link.url) as device:
        assert device.tier == len(manifest.tiers) - 1
    assert whole < link.received < 1.05 * whole


@pytest.mark.parametrize("member", ["manifest.json", "classes.bin", "stage0.onnx", "columns0.bin"])
def test_what_is_damaged_on_the_way_is_never_used(link, server, member):
    with zipfile.ZipFile(server.model) as archive:
        link.spoil = archive.read(member)[50:70]
    with pytest.raises(UnavailableError, match=f"{member} arrived damaged"):
        weebill.connect(link.url, tier=0)
    link.spoil = None
    weebill.connect(link.url, tier=0).close()


def test_a_damaged_cache_is_fetched_again(link, manifest, cache):
    with weebill.connect(link.url) as device:
        code = device.encode(IMAGE)
    [folder] = (cache / "models").iterdir()
    for name in ["current", *(manifest.members[f"stage{n}.onnx"].sha256 for n in (0, 1))]:
        (folder / name).write_bytes((folder / name).read_bytes()[:-9] + b"bit rot!!")
        (folder / f"{name}.part").write_bytes(b"left by another day")
        with weebill.connect(link.url) as device:
            assert device.encode(IMAGE) == code


def test_it_starts_from_its_cache_when_the_server_is_down(link):
    link.allowance = 0
    with pytest.raises(UnavailableError, match=link.url):
        weebill.connect(link.url)
    link.allowance = None
    with weebill.connect(link.url) as device:
        top = device.tier
    link.allowance = 0
    with weebill.connect(link.url + "/", progress=(heard := Heard())) as device:
        answer = device.predict(IMAGE)
        assert (answer.top[0].label, answer.tier, answer.fallback) == (LABELS[0], top, True)
        assert "cached" in heard.warnings[0]
        link.allowance = None
        wait_for(lambda: not device.predict(IMAGE).local)


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1:1",
        "ftp://127.0.0.1",
        "http://",
        "http://127.0.0.1:x",
        "http://a:secret@127.0.0.1",
    ],
)
def test_a_malformed_address_is_refused_and_not_repeated(url):
    with pytest.raises(DataError, match="http://HOST:PORT") as caught:
        weebill.connect(url)
    assert "secret" not in str(caught.value)
