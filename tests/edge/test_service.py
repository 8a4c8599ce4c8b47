"""Files that change under a running server, and several workers."""

import os
import shutil
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

import psutil
import pytest
from websockets.exceptions import ConnectionClosed

import weebill
from tests import synthetic
from tests.edge.clients import NEW, ask, classes, enrol, jpeg, websocket
from tests.edge.servers import Server, copied, wait_for
from tests.synthetic import LABELS
from weebill.edge.edition import Edition
from weebill.edge.galleries import Galleries
from weebill.model import enrolment, wire
from weebill.model.file import open_model
from weebill.progress import SILENT


@pytest.fixture(scope="module")
def refit():
    return weebill.fit(synthetic.arrays(count=10, first_seed=50), recipe="gradients")


def encoded(model, label):
    with weebill.load(model) as recognizer:
        return recognizer.encode(jpeg(label, 100))


def test_a_refit_takes_over_with_no_dropped_query_and_no_lost_enrolment(model, code, refit):
    def query():
        with websocket(server) as link:
            while not done.wait(0.002):
                assert ask(link, code).answer.top[0].label == LABELS[0]

    def keep_enrolling():
        with server.client() as own:
            return [
                enrol(own, NEW, [seed])
                for seed in iter(lambda: None if done.wait(0.05) else next(seeds), None)
            ]

    done, seeds, new_tag = threading.Event(), count(), refit.model.manifest.tag
    with Server(model) as server, server.client() as client, websocket(server) as link:
        with ThreadPoolExecutor() as pool:
            queries, enrolments = pool.submit(query), pool.submit(keep_enrolling)
            try:
                wait_for(lambda: NEW in classes(client))
                refit.save(model)
                wait_for(lambda: ask(link, code).tag == new_tag)
            finally:
                done.set()
        queries.result()
        assert len(client.get("/status").json()["previous"]) == 1
        wait_for(lambda: client.get("/status").json()["examples"] == 30 + len(enrolments.result()))
        assert ask(link, encoded(model, NEW)).answer.top[0].label == NEW


def test_the_earlier_model_is_refused_after_the_grace_period(model, code, refit):
    with Server(model, "--grace", "1s") as server, websocket(server) as link:
        assert ask(link, code).answer.label == LABELS[0]
        refit.save(model)
        wait_for(lambda: ask(link, code).status == wire.Status.OTHER_MODEL)


def test_what_the_earlier_model_enrols_during_re_encoding_is_not_missed(
    model, refit, monkeypatch, request
):
    def encode_and_fall_behind(gallery, whole, *others):
        found = encode_missing(gallery, whole, *others)
        if whole is edition.whole and late:
            label = late.pop()
            weebill.enroll(model, label, [jpeg(label, 0)])
        return found

    late, encode_missing = ["gold-left", "gold-right", NEW], enrolment.encode_missing
    monkeypatch.setattr(enrolment, "encode_missing", encode_and_fall_behind)
    edition = Edition(refit.model, Galleries(model.with_suffix(".gallery")), SILENT)
    request.addfinalizer(edition.retire)
    edition.catch_up()
    edition.start()
    assert NEW in edition.snapshot.classes.names
    wait_for(lambda: {"gold-left", "gold-right"} <= {*edition.snapshot.classes.names})


@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_while_a_new_model_is_loading_ends_it_quietly(model, refit, workers):
    with Server(model, "--workers", workers) as server, websocket(server, open_timeout=60) as link:
        refit.model.save(model)
        time.sleep(0.3)  # any moment must do; this one most often falls within re-encoding
        os.killpg(server.process.pid, signal.SIGINT)
        assert server.process.wait(60) == (-signal.SIGINT if workers == 1 else 0)
        assert "terminate called" not in server.log
        with pytest.raises(ConnectionClosed, match="1012"):
            link.recv(60)


def test_the_upload_of_a_merge_that_was_cut_short_goes_at_the_next_start(model):
    head = b"POST /gallery/merge HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\n"
    with Server(model) as server, socket.create_connection(("127.0.0.1", server.port)) as link:
        link.sendall(head + b"ab")
        [upload] = wait_for(lambda: list(model.parent.glob(".*/upload")))
        server.kill()
        assert upload.exists()
        server.start()
        assert not upload.parent.exists()


def test_a_model_copied_slowly_over_the_file(model, code, refit):
    new, old_fingerprint = refit.model.to_bytes(), open_model(model).manifest.fingerprint
    old_code = encoded(model, NEW)
    with Server(model) as server, server.client() as client, websocket(server) as link:
        with model.open("wb", buffering=0) as file:
            file.write(new[:1000])
            assert "cut short" in wait_for(lambda: client.get("/status").json()["problem"])
            assert ask(link, code).answer.label == LABELS[0]
            assert client.get("/model/file").status_code == 200
            file.write(new[1000:])
        wait_for(lambda: ask(link, code).tag == refit.model.manifest.tag)
        assert client.get("/status").json()["examples"] == 72
        assert client.get(f"/model/{old_fingerprint}/stage0.onnx").status_code == 200
        enrol(client, NEW)
        wait_for(lambda: ask(link, old_code).answer.top[0].label == NEW)


def test_local_edits_and_a_replaced_gallery_are_noticed(model, shared_model, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    other = copied(shared_model, elsewhere)
    weebill.enroll(other, "elsewhere", [jpeg("gold-left", 0)])
    with Server(model) as server, server.client() as client:
        weebill.enroll(model, NEW, [jpeg(NEW, 0)])
        wait_for(lambda: classes(client) == sorted([*LABELS, NEW]))
        copied(other, tmp_path)
        wait_for(lambda: classes(client) == sorted([*LABELS, "elsewhere"]))


def test_a_model_with_no_gallery_keeps_its_classes_and_takes_head_offices(model, tmp_path, code):
    lone = shutil.copy(model, tmp_path / "lone.weebill")
    with Server(lone) as server, server.client() as client:
        assert client.post("/predict?nearest=2", content=jpeg(LABELS[0], 0)).json()["nearest"] == []
        enrol(client, "own")
        assert client.post("/match", content=code).json()["label"] == LABELS[0]
        assert client.delete("/gallery", params={"name": LABELS[1]}).json()["removed"] == 24
        weebill.enroll(model, "office", [jpeg("gold-left", 0)])
        shutil.copy(model, lone)
        wait_for(lambda: classes(client) == sorted([LABELS[0], LABELS[2], "office", "own"]))
        lone.with_suffix(".gallery").unlink()
        assert "no such gallery" in wait_for(lambda: client.get("/status").json()["problem"])
        assert client.post("/gallery?label=a", content=jpeg(NEW, 0)).status_code == 503
        assert client.post("/match", content=code).json()["label"] == LABELS[0]


def test_workers_see_each_others_enrolments_and_end_with_their_parent(model):
    code = encoded(model, NEW)
    with Server(model, "--workers", 2) as server, ExitStack() as stack:
        children = psutil.Process(server.process.pid).children
        links = {}

        def reach_both():
            link = stack.enter_context(websocket(server, open_timeout=60))
            for child in children():
                if link.local_address in [c.raddr for c in child.net_connections()]:
                    links[child.pid] = link
                    child.suspend()  # so that the next connection goes to the other
            return len(links) == 2

        try:
            wait_for(reach_both, 60)
        finally:
            for child in children():
                child.resume()
        client = stack.enter_context(server.client())
        enrol(client, NEW)
        for link in links.values():
            wait_for(lambda link=link: ask(link, code).answer.top[0].label == NEW)
        for _ in range(3):
            with server.client() as another:
                assert another.get("/status").json()["traffic"]["enrolments"] == 4
        stack.close()
        server.process.kill()
        wait_for(lambda: _is_closed(server.port))


def _is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_an_idle_server_rests_and_a_busy_one_does_not_grow(server, code):
    process = psutil.Process(server.process.pid)

    def memory_after(rounds):
        for _ in range(rounds):
            for _ in range(100):
                link.send(query)
            assert all(wire.parse_reply(link.recv(60)).answer for _ in range(100))
        return process.memory_info().rss

    query = b"\0\0\5" + code
    with websocket(server) as link:
        before = memory_after(5)
        assert memory_after(100) - before < 1e6
    busy = sum(process.cpu_times()[:2])
    time.sleep(1)
    assert sum(process.cpu_times()[:2]) - busy < 0.1


def test_the_counts_show_every_change_at_once(model):
    def enrolled():
        return sum(row["enrolled"] for row in client.get("/gallery").json())

    with Server(model) as server, server.client() as client:
        assert enrolled() == enrolled() == 0
        enrol(client, NEW, [0])
        assert enrolled() == 1
        weebill.enroll(model, NEW, [jpeg(NEW, 1)])
        assert enrolled() == 2
