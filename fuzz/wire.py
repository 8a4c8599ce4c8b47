"""What crosses a link: frames and messages to a server; replies, codes and class lists to a device.

An input's first byte says which reader gets the rest.
"""

import asyncio
import logging
import socket
from functools import cache, partial

import numpy as np
from uvicorn.server import ServerState
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri

import weebill
from fuzz.model_file import check_answers, damaged_classes, packed
from fuzz.mutations import damaged_bytes
from weebill.edge import server
from weebill.edge.settings import Settings
from weebill.errors import CodeError
from weebill.model import wire
from weebill.model.classes import Classes, is_label
from weebill.model.codes import Code
from weebill.model.file import CLASSES, MANIFEST, reading
from weebill.model.manifest import Manifest
from weebill.model.matching import Rules, answers
from weebill.progress import SILENT

_MODEL = "coded, rounded"
_FRAMES, _REQUEST, _REPLY, _CODE, _CLASSES = range(5)
_LABELS = ["apple", "pear", "梨", "007", "no such class", ""]
_PATIENCE_TURNS = 40  # of the event loop, after which a server has said all that it will


def mutated(random, models):
    members = models[_MODEL]
    tag = _tag(members[MANIFEST])
    kind = random.choice([_FRAMES, _REQUEST, _REPLY, _CODE, _CLASSES])
    if kind == _CLASSES:
        return bytes([kind]) + damaged_classes(random, members[CLASSES])
    sound = {_FRAMES: _frames, _REQUEST: _request, _REPLY: _reply, _CODE: _code}[kind](random, tag)
    return bytes([kind]) + _mostly_damaged(random, sound, 0.7 if kind == _FRAMES else 0.95)


@cache
def _tag(manifest):
    return Manifest.from_bytes(manifest).tag


def _mostly_damaged(random, content, share):
    return damaged_bytes(random, content) if random.random() < share else content


def _code(random, tag):
    return Code(tag, random.randrange(2), random.randbytes(random.randint(1, 4))).to_bytes()


def _request(random, tag):
    if random.random() < 0.25:
        return wire.Shortlist(frozenset(random.sample(_LABELS, random.randrange(4)))).to_bytes()
    code, top = Code.from_bytes(_code(random, tag)), random.choice([1, 5, wire.LARGEST_TOP])
    return wire.Query(random.randrange(wire.NUMBERS), code, top, random.random() < 0.3).to_bytes()


def _reply(random, tag):
    status = random.choice([*wire.Status])
    if status > wire.Status.SURE:
        return wire.refusal_reply(1, status, tag, 2, "梨 is no class")
    top = [(label.encode(), random.random()) for label in _LABELS[: random.randint(1, 4)]]
    return wire.answer_reply(1, status, tag, 2, 3, top)


def _frames(random, tag):
    """A client's side of a connection. A mask of zeros keeps the input a function of its seed."""
    stream = b""
    for _ in range(random.randint(1, 6)):
        message = _mostly_damaged(random, _request(random, tag), 0.15)
        opcode = random.choice([Opcode.BINARY] * 20 + [*Opcode])
        is_data = opcode in (Opcode.BINARY, Opcode.TEXT, Opcode.CONT)
        frame = Frame(
            opcode, message if is_data else message[:125], not is_data or random.random() < 0.95
        )
        plain = frame.serialize(mask=False)
        head = bytearray(plain[: len(plain) - len(frame.data)])
        head[1] |= 0x80
        stream += head + bytes(4) + frame.data
    return stream


def reader(folder, models):
    (path := folder / "served.weebill").write_bytes(packed(models[_MODEL]))
    recognizer = weebill.load(path)
    readers = {
        _FRAMES: _Server(path).read,
        _REQUEST: _read_request,
        _REPLY: _read_reply,
        _CODE: lambda code: check_answers(recognizer.model.classes, recognizer.match(code)),
        _CLASSES: partial(_read_classes, recognizer.model),
    }
    return lambda content: readers[content[0]](content[1:])


def _read_request(message):
    request = wire.parse_request(message)
    again = wire.parse_request(request.to_bytes())
    if isinstance(request, wire.Shortlist):  # what can name no class is not sent on
        request = wire.Shortlist(frozenset(filter(is_label, request.labels)))
    assert again == request


def _read_reply(message):
    reply = wire.parse_reply(message)
    if answer := reply.answer:
        top = [(label.encode(), score) for label, score in answer.top]
        assert wire.answer_reply(*reply[:4], answer.tier, top) == message
    else:
        assert wire.refusal_reply(*reply[:4], reply.cause) == message


def _read_classes(model, content):
    """As a device takes in a server's class list, and then as it would enrol."""
    with reading("server"):
        classes = Classes.from_bytes(content, model.manifest.widths)
    embeddings = np.ones((2, 1, model.manifest.widths[0]), np.float32)
    for each in classes, classes.updated(["quince"], embeddings):
        verdicts = Rules(model.manifest, each).judge_tier(0, embeddings[0])
        check_answers(each, *answers(verdicts, each.names, 0, 5))


class _Server(logging.Handler):
    """The whole edge server in this process, behind a pair of sockets. Its log must stay empty."""

    def __init__(self, model):
        super().__init__()
        settings = Settings(model, "127.0.0.1", 0, 1, 0, 2000, 20_000, None, None, None, None)
        self._config, self._loop = server._config(settings, SILENT), asyncio.new_event_loop()
        self._config.load()
        self._logged = []
        for name in "uvicorn.error", "asyncio":
            logging.getLogger(name).handlers, logging.getLogger(name).propagate = [self], False

    def emit(self, record):
        self._logged.append(record)

    def read(self, stream):
        self._logged.clear()
        replies, close = self._loop.run_until_complete(self._exchange(stream))
        for record in self._logged:
            raise record.exc_info[1] if record.exc_info else AssertionError(record.getMessage())
        try:
            for reply in replies:
                _read_reply(reply)
        except CodeError as error:
            raise AssertionError("the server's own reply is malformed") from error
        return f"connection closed with {close.code}" if close and close.code < 1016 else "read"

    async def _exchange(self, stream):
        client = ClientProtocol(parse_uri("ws://localhost/match"))
        client.send_request(client.connect())
        arguments = {"config": self._config, "server_state": ServerState(), "app_state": {}}
        ours, theirs = socket.socketpair()
        protocol = partial(self._config.http_protocol_class, **arguments)
        transport, _ = await self._loop.connect_accepted_socket(protocol, theirs)
        with ours:
            ours.setblocking(False)
            for piece in [*client.data_to_send(), *_pieces(stream)]:
                if not transport.is_closing():
                    await self._loop.sock_sendall(ours, piece)
                    await self._turns(8)
            await self._turns(_PATIENCE_TURNS)
            client.receive_data(ours.recv(2**20))
        transport.abort()
        await self._turns(8)
        handshake, *frames = client.events_received()
        assert handshake.status_code == 101
        return [bytes(f.data) for f in frames if f.opcode == Opcode.BINARY], client.close_rcvd

    async def _turns(self, count):
        for _ in range(count):
            await asyncio.sleep(0)


def _pieces(stream):
    """Mostly a short frame at a time, which is what the server reads by itself."""
    while len(stream) > 1 and len(stream) % 13:
        length = 6 + (stream[1] & 0x7F)
        yield stream[:length]
        stream = stream[length:]
    yield stream
