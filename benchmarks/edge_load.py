"""Load for a server on loopback: wrk for HTTP, and bare sockets for WebSocket."""

import os
import select
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
from websockets.frames import Frame, Opcode

from weebill.model import wire
from weebill.model.codes import Code
from weebill.model.matching import TOP

CORES = sorted(os.sched_getaffinity(0))
_SCRIPT = """
local requests, turn = {}, 0
function init(arguments)
  local file = io.open(arguments[1], "rb")
  for length in function() return file:read("*n") end do
    file:read(1)
    requests[#requests + 1] = wrk.format("POST", nil, nil, file:read(length))
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
function done(summary, latency)
  local e = summary.errors
  print(summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
        e.connect + e.read + e.write + e.status + e.timeout)
end
"""


class Load(NamedTuple):
    queries: int
    seconds: float
    median_ms: float
    p99_ms: float

    @property
    def rate(self) -> float:
        return self.queries / self.seconds


@contextmanager
def on_server_core() -> Iterator[None]:
    """What starts inside runs on the first core. Afterwards this process keeps to the last."""
    os.sched_setaffinity(0, CORES[:1])
    try:
        yield
    finally:
        os.sched_setaffinity(0, CORES[-1:])


def over_http(url: str, bodies: Sequence[bytes], connections: int, seconds: int) -> Load:
    with tempfile.TemporaryDirectory() as folder:
        script, file = Path(folder, "load.lua"), Path(folder, "bodies")
        script.write_text(_SCRIPT)
        file.write_bytes(b"".join(b"%d\n%b" % (len(body), body) for body in bodies))
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", script]
        output = subprocess.check_output(["wrk", *options, url, "--", file], text=True)
    queries, duration, median, p99, errors = map(float, output.splitlines()[-1].split())
    if errors:
        raise RuntimeError(f"{url} failed {errors:.0f} requests:\n{output}")
    return Load(int(queries), duration / 1e6, median / 1e3, p99 / 1e3)


def wire_queries(codes: Sequence[bytes]) -> list[bytes]:
    return [wire.Query(0, Code.from_bytes(code), TOP).to_bytes() for code in codes]


def over_websocket(port: int, queries: Sequence[bytes], connections: int, seconds: float) -> Load:
    """One query under way on each connection, as with wrk."""
    frames = cycle([Frame(Opcode.BINARY, query).serialize(mask=True) for query in queries])
    links, sent, latencies = {}, {}, []
    with ExitStack() as stack:
        poller = stack.enter_context(select.epoll())
        for _ in range(connections):
            link = stack.enter_context(_upgraded(port))
            links[link.fileno()] = link
            poller.register(link, select.EPOLLIN)
        started = time.perf_counter()
        for number, link in links.items():
            sent[number] = time.perf_counter()
            link.send(next(frames))
        while time.perf_counter() < started + seconds:
            for number, _ in poller.poll(1):
                reply, now = links[number].recv(4096), time.perf_counter()
                if reply[0] != 0x82 or reply[6 if reply[1] == 126 else 4] > wire.Status.SURE:
                    raise RuntimeError(f"no answer: {reply}")
                latencies.append(now - sent[number])
                sent[number] = now
                links[number].send(next(frames))
    return Load(len(latencies), seconds, *1000 * np.percentile(latencies, [50, 99]))


def _upgraded(port: int) -> socket.socket:
    link = socket.create_connection(("127.0.0.1", port))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    link.sendall(
        b"GET /match HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
    )
    if not link.recv(4096).startswith(b"HTTP/1.1 101"):
        raise RuntimeError("the handshake was refused")
    return link


def bytes_received(link: socket.socket) -> int:
    """By the kernel's count, `tcpi_bytes_received`."""
    return struct.unpack_from("Q", link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256), 128)[
        0
    ]


def bytes_sent(link: socket.socket) -> int:
    """By the kernel's count, `tcpi_bytes_acked`."""
    return struct.unpack_from("Q", link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256), 120)[
        0
    ]
