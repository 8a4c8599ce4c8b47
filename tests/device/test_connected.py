import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
import pytest

import weebill
from tests import synthetic
from tests.device.helpers import Heard, in_new_process, with_table
from tests.device.proxy import Proxy
from tests.edge.servers import Server, copied, wait_for
from tests.synthetic import LABELS, draw
from weebill.device.link import _Session
from weebill.device.remote import pause
from weebill.errors import CodeError, DataError

FRAMES, TRUTHS = synthetic.arrays(count=7, first_seed=100)
NOISE = np.random.default_rng(0).integers(0, 256, (72, 96, 3), np.uint8)
NEW = "gold-cross"
PATIENT = {"deadline": 30}


@pytest.fixture(scope="module")
def server(shared_model, tmp_path_factory):
    """Sure of whatever it knows."""
    path = copied(shared_model, tmp_path_factory.mktemp("served"))
    tiers = with_table(shared_model).manifest.tiers
    keen = [tier.thresholds._replace(sure_fit=-9.0, sure_confidence=0.5) for tier in tiers]
    with_table(shared_model, thresholds=keen.__getitem__).save(path)
    with Server(path) as running:
        yield running


@pytest.fixture
def link(server):
    with Proxy(server.port) as proxy:
        yield proxy


def test_answers_are_the_servers_over_one_connection_from_many_threads(link, server):
    with weebill.connect(link.url, max_uplink=16, refresh_every=999, **PATIENT) as device:
        link.sent.clear()
        connections = link.connections
        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(device.predict, FRAMES * 5))
        assert len(link.sent) / len(answers) <= 32
        assert link.connections == connections
        assert [answer.top[0].label for answer in answers] == TRUTHS * 5
        assert not any(answer.local or answer.fallback for answer in answers)

        code = device.encode(FRAMES[0])
        over_http = httpx.post(f"{server.url}/match", content=code, trust_env=False).json()
        assert answers[0].as_json().items() <= over_http.items()
        assert device.match(code).as_json() == answers[0].as_json()
        many = list(device.predict_many(FRAMES))
        assert [(a.top[0].label, a.local) for a in many] == [(truth, False) for truth in TRUTHS]
        boxes = device.predict_boxes(FRAMES[0], [[0, 0, 96, 72]] * 400)
        assert {(a.top[0].label, a.local) for a in boxes} == {(TRUTHS[0], False)}


def test_each_query_has_its_own_shortlist_and_bad_ones_are_refused(link):
    def candidates(shortlist):
        return {label for label, _ in device.predict(FRAMES[0], classes=shortlist, top=500).top}

    with weebill.connect(link.url, **PATIENT) as device:
        shortlists = [set(LABELS[:2]), set(LABELS[1:]), None] * 20
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(candidates, shortlists)) == [s or {*LABELS} for s in shortlists]
        for wrong in (
            {"classes": ["plum"]},
            {"classes": []},
            {"top": 0},
            {"classes": [f"{number:0200}" for number in range(2000)]},
        ):
            with pytest.raises(DataError):
                device.predict(FRAMES[0], **wrong)
        code = device.encode(FRAMES[0])
        for malformed in (b"abcd" + code[4:], code[:4] + b"\x09" + code[5:], code * 99):
            with pytest.raises(CodeError):
                device.match(malformed)
        assert not device.predict(FRAMES[0]).local


def test_when_sure_it_answers_alone_until_its_classes_are_stale(link, server):
    with weebill.connect(link.url, local_when_sure=True, refresh_every=999, **PATIENT) as device:
        sure, unsure = device.predict_many([FRAMES[0], NOISE])
        assert (sure.label, sure.local, sure.fallback, unsure.local) == (
            TRUTHS[0],
            True,
            False,
            False,
        )

        weebill.enroll(server.url, NEW, [draw(NEW, seed) for seed in range(8)])
        try:
            link.port = 0  # the open connection stays, but no download can start
            assert device.predict(draw(NEW, 100), classes=[NEW, LABELS[0]]).top[0].label == NEW
            assert NEW not in device.classes
            assert not device.predict(FRAMES[0]).local
            link.drop()
            wait_for(lambda: not device.online)
            assert device.predict(FRAMES[0], classes=[NEW, TRUTHS[0]]).fallback
            link.port = server.port
            wait_for(lambda: NEW in device.classes)
            wait_for(lambda: not device.predict(FRAMES[0]).fallback)
            assert device.predict(FRAMES[0]).local
        finally:
            weebill.forget(server.url, NEW)


def test_an_idle_device_learns_of_new_classes_and_keeps_them(link, server):
    with weebill.connect(link.url, refresh_every=0.1) as device:
        weebill.enroll(server.url, NEW, [draw(NEW, seed) for seed in range(8, 16)])
        try:
            wait_for(lambda: NEW in device.classes)
            link.allowance = 0

            def starts_with_it():
                with weebill.connect(link.url, progress=Heard()) as restarted:
                    return restarted.predict(draw(NEW, 100)).top[0].label == NEW

            wait_for(starts_with_it)
        finally:
            weebill.forget(server.url, NEW)


def test_a_stalled_link_costs_one_deadline_and_late_replies_go_to_nobody(link, server, monkeypatch):
    waits, ask = [], _Session.ask
    monkeypatch.setattr(_Session, "ask", lambda *query: waits.append(query) or ask(*query))
    with weebill.connect(link.url, deadline="300ms") as device, weebill.load(server.model) as alone:
        link.flowing.clear()
        link.sent.clear()
        answers = [device.predict(frame) for frame in FRAMES]
        assert len(waits) == 1
        assert all(answer.local and answer.fallback for answer in answers)
        assert [a.label for a in answers] == [alone.predict(frame).label for frame in FRAMES]
        assert device.match(device.encode(FRAMES[0])).fallback
        assert not device.online
        link.flowing.set()
        answer = wait_for(lambda: not (a := device.predict(FRAMES[-1])).local and a)
        assert answer.top[0].label == TRUTHS[-1] != TRUTHS[0]


def test_a_dead_connection_is_replaced(link, monkeypatch):
    monkeypatch.setattr("weebill.device.link._SILENCE_SECONDS", 0.1)
    with weebill.connect(link.url, deadline=0.2, progress=(heard := Heard())) as device:
        connections = link.connections
        link.flowing.clear()
        assert device.predict(FRAMES[0], classes=LABELS[1]).fallback
        wait_for(lambda: link.connections > connections)
        link.flowing.set()
        answer = wait_for(
            lambda: not (a := device.predict(FRAMES[0], classes=LABELS[1])).local and a
        )
        assert [label for label, _ in answer.top] == [LABELS[1]]
        assert "no link" in heard.warnings[0]


def test_an_idle_connection_has_no_timeout_to_end_it(link):
    """Before release 17, websockets waits in `recv` with whatever timeout the socket has."""
    with weebill.connect(link.url) as device:
        wait_for(lambda: device.online)
        assert device._link._session.connection.socket.gettimeout() is None


def test_a_redirect_is_an_outage_like_any_other(link, server):
    """As from a reverse proxy during maintenance, or a network's sign-in page."""

    class Redirecting(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.send_response_only(302)
            self.send_header("Location", server.socket_url)
            self.send_header("Content-Length", "0")
            self.end_headers()
            self.close_connection = True
            paths.append(self.path)

    paths = []
    with (
        weebill.connect(link.url, progress=Heard(), **PATIENT) as device,
        ThreadingHTTPServer(("127.0.0.1", 0), Redirecting) as detour,
    ):
        threading.Thread(target=detour.serve_forever, args=[0.01], daemon=True).start()
        link.port = detour.server_port
        link.drop()
        wait_for(lambda: "/match" in paths)
        assert device.predict(FRAMES[0]).fallback
        link.port = server.port
        wait_for(lambda: not device.predict(FRAMES[0]).local)
        detour.shutdown()


def test_a_shortlist_in_decomposed_letters_means_the_same_with_no_link(link, server):
    composed, decomposed = "caf\u00e9", "cafe\u0301"
    image, shortlist = draw(NEW, 100), [decomposed, LABELS[0]]
    weebill.enroll(server.url, decomposed, [draw(NEW, seed) for seed in range(16, 24)])
    try:
        with weebill.connect(link.url, progress=Heard(), **PATIENT) as device:
            remote = device.predict(image, classes=shortlist)
            link.port = 0
            link.drop()
            local = device.predict(image, classes=shortlist)
    finally:
        weebill.forget(server.url, decomposed)
    assert (remote.top[0].label, remote.local) == (composed, False)
    assert (local.top[0].label, local.local) == (composed, True)


def test_a_shortlist_passes_over_strangers_on_the_server_offline_and_alone(link, server):
    def candidates(device):
        answer = device.predict(FRAMES[0], classes=["plum", *LABELS[1:]])
        with pytest.raises(DataError, match="no class 'fig', nor any other"):
            device.predict(FRAMES[0], classes=["plum", "fig"])
        return {label for label, _ in answer.top}, answer.local

    with weebill.connect(link.url, progress=Heard(), **PATIENT) as device:
        assert candidates(device) == ({*LABELS[1:]}, False)
        link.port = 0
        link.drop()
        assert candidates(device) == ({*LABELS[1:]}, True)
    with weebill.load(server.model, progress=(heard := Heard())) as alone:
        assert candidates(alone) == candidates(alone) == ({*LABELS[1:]}, True)
    assert [warning.rpartition(" ")[2] for warning in heard.warnings] == ["'plum'", "'fig'"]


@pytest.mark.parametrize(
    "stranger", [f"{LABELS[0]}\n", f"plum\n{LABELS[0]}", "\udc80", "", "x" * 300]
)
def test_what_can_name_no_class_is_passed_over_online_as_offline(link, stranger):
    def candidates():
        answer = device.predict(FRAMES[0], classes=[stranger, LABELS[1]])
        with pytest.raises(DataError):
            device.predict(FRAMES[0], classes=[stranger])
        return [label for label, _ in answer.top], answer.local

    with weebill.connect(link.url, progress=Heard(), **PATIENT) as device:
        assert candidates() == ([LABELS[1]], False)
        link.port = 0
        link.drop()
        assert candidates() == ([LABELS[1]], True)


def test_a_long_top_is_cut_alike_online_and_offline(link, monkeypatch):
    def candidates():
        answer = device.predict(FRAMES[0], classes=[*LABELS, "plum", "fig"], top=500)
        return len(answer.top), answer.local

    with weebill.connect(link.url, progress=Heard(), **PATIENT) as device:
        monkeypatch.setattr("weebill.model.wire.LARGEST_TOP", 2)
        assert candidates() == (2, False)
        link.port = 0
        link.drop()
        assert candidates() == (2, True)


def test_it_reconnects_with_backoff(link, server, monkeypatch):
    assert pause(0) <= 0.1 < pause(2) < pause(4) < 5 <= pause(9999) <= 10
    failures = []
    monkeypatch.setattr("weebill.device.link.pause", lambda count: failures.append(count) or 0.01)
    with weebill.connect(link.url, progress=Heard(), refresh_every=999, **PATIENT) as device:
        for _ in range(2):  # an answer starts the count again
            failures.clear()
            link.port = 0
            link.drop()
            wait_for(lambda: len(failures) >= 5)
            assert device.predict(FRAMES[0]).fallback
            assert failures[:5] == [0, 1, 2, 3, 4]
            link.port = server.port
            wait_for(lambda: not device.predict(FRAMES[0]).local)


def test_a_new_model_takes_over_with_no_failed_request(model, cache):
    with Server(model) as server, weebill.connect(server.url, **PATIENT) as device:
        old = device.model.manifest
        data = synthetic.arrays((*LABELS, NEW), count=12, first_seed=50)
        weebill.fit(data, recipe="pixels").save(model)

        def has_changed():
            answer = device.predict(FRAMES[0])
            assert (answer.top[0].label, answer.local) == (TRUTHS[0], False)
            return device.model.manifest.fingerprint != old.fingerprint

        wait_for(has_changed)
        assert device.model.manifest.notes["recipe"] == "pixels"
        assert device.predict(draw(NEW, 100)).top[0].label == NEW
        wait_for(lambda: device.tier == len(device.model.manifest.tiers) - 1)
        wait_for(lambda: not list(cache.glob(f"models/*/{old.members['columns0.bin'].sha256}")))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_cannot_cross_its_parents_answers(server, photos):
    program = """
        import os, warnings
        warnings.simplefilter("ignore")
        device = weebill.connect(sys.argv[1], deadline=30)
        if os.fork():
            print(json.dumps([os.wait()[1], device.predict(sys.argv[2]).local]))
        else:
            try:
                device.predict(sys.argv[2])
            except weebill.WeebillError as error:
                sys.exit("after forking" not in str(error))
            sys.exit(1)
    """
    assert in_new_process(program, server.url, photos / LABELS[0] / "0.jpg") == [0, False]


def test_its_threads_end_whether_it_is_closed_or_dropped(server):
    before = set(threading.enumerate())
    weebill.connect(server.url).close()
    assert weebill.connect(server.url).online
    wait_for(lambda: gc.collect() >= 0 and set(threading.enumerate()) <= before)
