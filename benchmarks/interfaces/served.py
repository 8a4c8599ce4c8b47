"""Through HTTP and WebSocket. Unless a row is of a client, only the server's time counts."""

import http.client
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache, partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from websockets.sync.client import connect

import weebill
from benchmarks.edge_load import Load, over_http, over_websocket, wire_queries
from benchmarks.interfaces import commands
from benchmarks.interfaces.inputs import (
    GAINED,
    GRADIENTS,
    GRADIENTS_1000,
    LARGE,
    PRETRAINED,
    SMALL,
    WEBCAM,
    Inputs,
    Model,
    describe,
)
from benchmarks.interfaces.timing import PEER, Table, Turn, Usage, cpu_seconds, each, once
from tests.edge.servers import Server, copied

CONNECTIONS = 32
_FASTAPI = "FastAPI"


class _Side(NamedTuple):
    """One of the two servers, with what it takes for a query."""

    process: int
    port: int
    codes: list[bytes]
    messages: list[bytes]
    link: http.client.HTTPConnection

    def clock(self) -> float:
        return cpu_seconds(self.process)

    def ask(self, method: str, path: str, body: bytes | None = None) -> None:
        self.link.request(method, path, body)
        response = self.link.getresponse()
        if (content := response.read()) and response.status != 200:
            raise RuntimeError(content)

    def posting(self, path: str, bodies: list[bytes]) -> Turn:
        return each(partial(self.ask, "POST", path), bodies, self.clock)

    def under(self, load: Callable[[], Load]) -> Turn:
        def turn() -> float:
            start = self.clock()
            queries = load().queries
            return (self.clock() - start) / queries

        return turn

    def under_http(self, path: str, bodies: list[bytes]) -> Turn:
        url = f"http://127.0.0.1:{self.port}{path}"
        return self.under(partial(over_http, url, bodies, CONNECTIONS, 1))


def run(inputs: Inputs, table: Table) -> None:
    for model in GRADIENTS, GRADIENTS_1000, PRETRAINED:
        with _servers(inputs, model) as sides:
            _requests(inputs, table, model, sides)
            if model is GRADIENTS:
                _client(table, model, *sides)
                _command(inputs, table, model, *sides)


@contextmanager
def _servers(inputs: Inputs, model: Model) -> Iterator[tuple[_Side, _Side]]:
    with weebill.load(inputs.model(model)) as recognizer:
        codes = list(map(recognizer.encode, inputs.files(20)))
        columns = recognizer.model.manifest.exits[-1].columns
    embeddings = [np.ones(columns, np.float32).tobytes()] * len(codes)
    exported = inputs.copy(model).with_suffix(".onnx")
    command = [sys.executable, "-m", "benchmarks.interfaces.plain_server", exported, str(columns)]
    with (
        TemporaryDirectory(dir=inputs.root) as folder,
        Server(copied(inputs.model(model), Path(folder)), "--max-rate", 10**6) as server,
        subprocess.Popen(command, stdout=subprocess.PIPE) as peer,
    ):
        try:
            port = int(peer.stdout.readline())
            with _link(server.port) as ours, _link(port) as theirs:
                yield (
                    _Side(server.process.pid, server.port, codes, wire_queries(codes), ours),
                    _Side(peer.pid, port, embeddings, embeddings, theirs),
                )
        finally:
            peer.kill()


def _link(port: int) -> "closing[http.client.HTTPConnection]":
    return closing(http.client.HTTPConnection("127.0.0.1", port))


def _requests(inputs: Inputs, table: Table, model: Model, sides: tuple[_Side, _Side]) -> None:
    def compare(job: str, turn: Callable[[_Side], Turn]) -> None:
        for side in sides:
            side.link.close()  # it may have lain idle for longer than its server waits
        table.compare(job, model, turn(sides[0]), (_FASTAPI, PEER, turn(sides[1])))

    def started(side: _Side) -> Turn:
        side.ask("POST", "/match", side.codes[0])
        return partial(float, side.clock())

    compare("serve, to its first answer", started)
    busy = f"{CONNECTIONS} connections"
    for size in (SMALL, WEBCAM, LARGE) if model.classes == 3 else (SMALL,):
        jpegs = [file.read_bytes() for file in inputs.files(1 if size == LARGE else 6, size)]
        name = f"a {describe(size)} JPEG"
        compare(f"HTTP predict, {name}", lambda side, j=jpegs: side.posting("/predict", j))
        if size == (WEBCAM if model is PRETRAINED else SMALL):
            job = f"HTTP predict, {name}, {busy}"
            compare(job, lambda side, j=jpegs: side.under_http("/predict", j))
        if size != WEBCAM:
            compare(f"HTTP enroll, {name}", lambda side, j=jpegs: _enrolling(side, j[0]))
    if model is PRETRAINED:
        return
    compare("HTTP forget", lambda side: _forgetting(side, inputs.file(SMALL).read_bytes()))
    compare("HTTP gallery list", lambda s: each(partial(s.ask, "GET"), ["/gallery"], s.clock))
    compare("HTTP match", lambda side: side.posting("/match", side.codes))
    compare(f"HTTP match, {busy}", lambda side: side.under_http("/match", side.codes))
    for job, connections in ("WebSocket match", 1), (f"WebSocket match, {busy}", CONNECTIONS):
        compare(job, partial(_matching, connections))
    compare("HTTP model file", lambda s: each(partial(s.ask, "GET"), ["/model/file"], s.clock))
    other = inputs.other_gallery(model).read_bytes()
    compare(f"HTTP merge, {GAINED} new examples", partial(_merging, other))


def _merging(gallery: bytes, side: _Side) -> Turn:
    """Only the first merge has anything to bring, so its time stands for all turns."""
    return cache(once(partial(side.ask, "POST", "/gallery/merge", gallery), clock=side.clock))


def _matching(connections: int, side: _Side) -> Turn:
    return side.under(partial(over_websocket, side.port, side.messages, connections, 0.1))


def _enrolling(side: _Side, jpeg: bytes) -> Turn:
    """Bytes after a JPEG's end make it a new example."""
    numbers = count()

    def enroll() -> None:
        side.ask("POST", "/gallery?label=new", jpeg + b"%d" % next(numbers))

    return once(enroll, clock=side.clock)


def _forgetting(side: _Side, jpeg: bytes) -> Turn:
    enroll = _enrolling(side, jpeg)
    return once(lambda _: side.ask("DELETE", "/gallery?name=new"), enroll, side.clock)


def _client(table: Table, model: Model, ours: _Side, theirs: _Side) -> None:
    def exchange(embedding: bytes) -> None:
        link.send(embedding)
        link.recv()

    def match(code: bytes) -> None:
        if recognizer.match(code).fallback:
            raise RuntimeError("the server did not answer")

    def both(side: _Side) -> Callable[[], float]:
        return lambda: time.process_time() + side.clock()

    with (
        weebill.connect(f"http://127.0.0.1:{ours.port}", deadline="10s") as recognizer,
        connect(f"ws://127.0.0.1:{theirs.port}/match", proxy=None) as link,
    ):
        peer = "websockets + FastAPI", PEER, each(exchange, theirs.codes, both(theirs))
        turn = each(match, ours.codes, both(ours))
        table.compare("connect's match, client and server", model, turn, peer)


def _command(inputs: Inputs, table: Table, model: Model, ours: _Side, theirs: _Side) -> None:
    file, columns = inputs.file(SMALL), len(theirs.codes[0]) // 4
    words = "ask", inputs.exported(model), file, theirs.port, columns
    table.compare(
        "`weebill predict URL`, one 32 px JPEG, the client",
        model,
        lambda: commands.weebill("predict", f"http://127.0.0.1:{ours.port}", file).seconds,
        ("a script with websockets", PEER, lambda: commands.script(*words).seconds),
    )


def serving(inputs: Inputs, by_http: bool, queries: int) -> Usage:
    """Of a new server that answers so many JPEGs over HTTP, or codes over WebSocket."""
    files = inputs.files(20)
    with weebill.load(inputs.model(GRADIENTS)) as recognizer:
        messages = wire_queries(list(map(recognizer.encode, files)))
    with Server(inputs.copy(GRADIENTS), "--max-rate", 10**6) as server:
        process, jpegs = server.process.pid, [file.read_bytes() for file in files]
        if by_http:
            load = partial(over_http, f"{server.url}/predict", jpegs, CONNECTIONS, 1)
        else:
            load = partial(over_websocket, server.port, messages, CONNECTIONS, 0.2)
        start, done = cpu_seconds(process), 0
        while done < queries:
            done += load().queries
        # Load is given by time, so there are a few queries too many.
        seconds = start + (cpu_seconds(process) - start) * queries / done
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
        return Usage(seconds, 1024 * int(peak[1]))
