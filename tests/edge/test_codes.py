import socket
from contextlib import ExitStack

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode

import weebill
from tests import synthetic
from tests.edge.clients import ask, jpeg, websocket
from tests.edge.servers import Server
from tests.synthetic import LABELS
from weebill.model import enrolment, wire
from weebill.model.codes import Code
from weebill.model.file import open_model
from weebill.model.gallery import Gallery
from weebill.model.matching import Rules, answers
from weebill.model.search import Examples


def noisy_images():
    """Hard enough that the tiers score differently, and none of them perfectly."""
    images, labels = synthetic.arrays(count=12, first_seed=200)
    others = np.roll(images, 17, axis=0)
    return list((0.52 * np.array(images) + 0.48 * others).astype(np.uint8)), labels


def test_every_tier_scores_what_evaluate_says(server):
    images, labels = noisy_images()
    expected = [
        tier.code_accuracy for tier in weebill.evaluate(server.model, (images, labels)).tiers
    ]
    assert min(expected) < 1
    with websocket(server) as link:
        for number, accuracy in enumerate(expected):
            with weebill.load(server.model, tier=number) as recognizer:
                replies = [ask(link, recognizer.encode(image)) for image in images]
            best = [reply.answer.top[0].label for reply in replies]
            assert np.mean(np.array(best) == labels) == pytest.approx(accuracy)


def test_every_prefix_gets_the_one_rule_over_both_transports(server, client, code):
    manifest, whole = (model := open_model(server.model)).manifest, Code.from_bytes(code)
    quantizer, rules = manifest.exits[0].quantizer, Rules(manifest, model.classes)
    with Gallery(server.model.with_suffix(".gallery")) as gallery:
        stored = enrolment.changes(gallery, manifest)
    examples = Examples(
        quantizer.decode(stored.codes), np.searchsorted(model.classes.names, stored.labels)
    )
    with websocket(server) as link:
        for length in range(1, len(whole.bits) + 1):
            prefix = whole._replace(bits=whole.bits[:length])
            decoded = quantizer.decode(np.frombuffer(prefix.bits, np.uint8)[None])
            verdicts = rules.judge_codes(0, length, decoded, examples.neighbours(decoded))
            [expected] = answers(verdicts, model.classes.names, rules.tier_of_code(0, length), 5)
            reply = ask(link, prefix.to_bytes())
            assert dict(reply.answer.top) == pytest.approx(dict(expected.top), rel=0.05, abs=1e-6)
            assert (reply.answer.label, reply.answer.tier) == (expected.label, expected.tier)
            extras = {"sure": expected.sure, "tag": manifest.tag.hex(), "revision": reply.revision}
            over_http = client.post("/match", content=prefix.to_bytes()).json()
            assert over_http == reply.answer.as_json() | extras


def test_codes_of_every_exit(nested_model):
    with Server(nested_model) as server, websocket(server) as link:
        for number in range(len(open_model(nested_model).manifest.tiers)):
            with weebill.load(nested_model, tier=number) as recognizer:
                for label in LABELS:
                    answer = ask(link, recognizer.encode(jpeg(label, 100))).answer
                    assert (answer.top[0].label, answer.tier) == (label, number)


def test_top_and_shortlists(server, client, code):
    top = client.post("/match", params={"class": LABELS[1:]}, content=code).json()["top"]
    assert {candidate["label"] for candidate in top} == set(LABELS[1:])
    with websocket(server) as link:
        assert "empty" in ask(link, code, shortlisted=True).cause
        link.send(wire.Shortlist(frozenset(LABELS[2:])).to_bytes())
        assert ask(link, code, shortlisted=True).answer.top == [(LABELS[2], 1)]
        assert [label for label, _ in ask(link, code, top=1).answer.top] == [LABELS[0]]
        link.send(wire.Shortlist(frozenset(["plum"])).to_bytes())
        assert "plum" in ask(link, code, shortlisted=True).cause


def test_concurrent_queries_share_batches_and_keep_their_own_answers(server, client):
    def totals():
        families = text_string_to_metric_families(client.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        names = "weebill_codes_total", "weebill_batch_seconds_count"
        return np.array([sum(s.value for s in samples if s.name == name) for name in names])

    with weebill.load(server.model) as recognizer:
        codes = [Code.from_bytes(recognizer.encode(jpeg(label, 100))) for label in LABELS]
    before = totals()
    with ExitStack() as stack:
        links = [stack.enter_context(websocket(server)) for _ in range(8)]
        for first, link in enumerate(links):
            queries = (wire.Query(n, codes[n % 3], 1).to_bytes() for n in range(first, first + 300))
            link.socket.sendall(
                b"".join(Frame(Opcode.BINARY, q).serialize(mask=True) for q in queries)
            )
        for first, link in enumerate(links):
            for number in range(first, first + 300):
                reply = wire.parse_reply(link.recv(60))
                assert (reply.number, reply.answer.top[0].label) == (number, LABELS[number % 3])
    queries, batches = totals() - before
    assert batches < queries == 2400


def test_unusable_codes_are_refused_and_the_connection_goes_on(server, client, code):
    good = Code.from_bytes(code)
    cases = [
        (good._replace(tag=b"else"), wire.Status.OTHER_MODEL, 409, good.tag.hex()),
        (good._replace(exit=9), wire.Status.REFUSED, 422, "exit 9"),
        (good._replace(bits=bytes(999)), wire.Status.REFUSED, 422, "999 bytes"),
    ]
    with websocket(server) as link:
        for bad, status, http_status, cause in cases:
            reply, response = (
                ask(link, bad.to_bytes()),
                client.post("/match", content=bad.to_bytes()),
            )
            assert (reply.status, reply.tag, response.status_code) == (
                status,
                good.tag,
                http_status,
            )
            assert cause in reply.cause == response.json()["error"]
        assert ask(link, code).answer.label == LABELS[0]


def test_text_that_is_not_utf8_is_refused_like_any_text_and_not_logged(server):
    with websocket(server) as link, pytest.raises(ConnectionClosed) as closed:
        link.send(b"\xff", text=True)
        link.recv(60)
    assert closed.value.rcvd.code == 1003
    assert "Traceback" not in server.log


@pytest.mark.parametrize(
    ("message", "close_code"),
    [
        ("text", 1003),
        (b"", 1007),
        (b"\0\0\1ab", 1007),
        (b"\0\0\0\xff", 1007),
        (bytes(2**18 + 1), 1009),
    ],
    ids=["text", "empty", "short", "not UTF-8", "oversized"],
)
def test_malformed_messages_close_with_the_cause(server, message, close_code):
    with websocket(server) as link, pytest.raises(ConnectionClosed) as closed:
        link.send(message)
        link.recv(60)
    assert closed.value.rcvd.code == close_code
    assert closed.value.rcvd.reason


def test_a_body_may_come_in_pieces_and_requests_in_a_row(server, code):
    request = b"POST /match HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(code)
    with (
        socket.create_connection(("127.0.0.1", server.port), 60) as link,
        link.makefile("rb") as file,
    ):
        link.sendall(request + code + request + code[:3])
        received = b""
        for count in 1, 2:
            while received.count(b'"revision"') < count:
                received += file.read1()
            link.sendall(code[3:])
    assert received.count(b'{"label":"%b","confidence"' % LABELS[0].encode()) == 2


def test_a_query_with_a_16_byte_code_takes_30_bytes(code):
    query = wire.Query(0, Code.from_bytes(code)._replace(bits=bytes(16)), 5, True)
    assert len(Frame(Opcode.BINARY, query.to_bytes()).serialize(mask=True)) == 30
