"""The edge server beside its peers, on grocery: server on one core, load on another. Linux."""

import argparse
import http.client
import os
import ssl
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from websockets.sync.client import connect

import weebill
from benchmarks import edge_million, edge_peers, edge_refit
from benchmarks.edge_load import (
    Load,
    bytes_received,
    bytes_sent,
    on_server_core,
    over_http,
    over_websocket,
    wire_queries,
)
from tests.edge.crashes import crash_while_enrolling
from tests.edge.servers import Server, copied, self_signed
from weebill.model import wire
from weebill.model.codes import Code
from weebill.model.file import open_model

CONNECTIONS, SECONDS, RUNS = 32, 3, 3


def prepare(data: Path, folder: Path) -> Path:
    if not (path := folder / "grocery.weebill").exists():
        weebill.fit(data / "grocery" / "train", recipe="pretrained").save(path)
    return path


def sixteen_byte_codes(data: Path, model: Path, exit_number: int) -> list[bytes]:
    tiers = open_model(model).manifest.tiers
    tier = max(n for n, t in enumerate(tiers) if t.exit == exit_number and t.code_bytes >= 16)
    with weebill.load(model, tier=tier) as recognizer:
        codes = map(Code.from_bytes, map(recognizer.encode, edge_peers.query_files(data)))
        return [code._replace(bits=code.bits[:16]).to_bytes() for code in codes]


def throughput(data: Path, folder: Path) -> None:
    edge_peers.prepare(data, folder)
    model = prepare(data, folder)
    exits = open_model(model).manifest.exits
    jpegs = [file.read_bytes() for file in edge_peers.query_files(data)]
    embeddings = [row.tobytes() for row in np.load(folder / "peers.npz")["queries"]]
    codes = sixteen_byte_codes(data, model, len(exits) - 1)
    with ExitStack() as stack:
        with on_server_core():
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            server = stack.enter_context(Server(copied(model, scratch)))
            peer, peer_url = stack.enter_context(_peers(folder))
        ours, url = server.process, server.url
        match = partial(over_http, f"{url}/match")
        rows = {
            "FastAPI + ONNX Runtime, JPEG": (peer, partial(over_http, f"{peer_url}/jpeg", jpegs)),
            "FastAPI + Faiss, whole embedding": (
                peer,
                partial(over_http, f"{peer_url}/embedding", embeddings),
            ),
            "weebill, code over HTTP": (ours, partial(match, codes)),
            "weebill, code over WebSocket": (
                ours,
                partial(over_websocket, server.port, wire_queries(codes)),
            ),
        }
        for number in [n for n, exit_ in enumerate(exits[:-1]) if exit_.example_weight][-1:]:
            name = f"weebill, code of exit {number} over HTTP, which searches the gallery"
            rows[name] = ours, partial(match, sixteen_byte_codes(data, model, number))
        rows["weebill, JPEG"] = ours, partial(over_http, f"{url}/predict", jpegs)
        print("| Server and query | Queries/s | Median | p99 | CPU a query | x JPEG | x Faiss |")
        print("|---|---|---|---|---|---|---|")
        runs = [[_measured(*row) for row in rows.values()] for _ in range(RUNS)]
        medians = [
            sorted(row, key=lambda r: r[0].rate)[RUNS // 2] for row in zip(*runs, strict=True)
        ]
        with _enrolling_large_photos(server.port, edge_peers.query_files(data)[0]):
            medians.append(_measured(ours, partial(match, codes)))
        names = [*rows, "weebill, code over HTTP, while 12-megapixel photos are enrolled"]
        for name, (load, cpu) in zip(names, medians, strict=True):
            ratios = " | ".join(f"{load.rate / other.rate:.1f}" for other, _ in medians[:2])
            print(
                f"| {name} | {load.rate:,.0f} | {load.median_ms:.1f} ms | {load.p99_ms:.1f} ms "
                f"| {cpu * 1e6:,.0f} µs | {ratios} |"
            )


def _measured(process: subprocess.Popen, run: Callable[[int, int], Load]) -> tuple[Load, float]:
    before = sum(psutil.Process(process.pid).cpu_times()[:2])
    load = run(CONNECTIONS, SECONDS)
    return load, (sum(psutil.Process(process.pid).cpu_times()[:2]) - before) / load.queries


@contextmanager
def _peers(folder: Path) -> Iterator[tuple[subprocess.Popen, str]]:
    command = [sys.executable, "-m", "benchmarks.edge_peers", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield process, f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


@contextmanager
def _enrolling_large_photos(port: int, file: Path) -> Iterator[None]:
    with tempfile.TemporaryFile() as large, Image.open(file) as photo:
        photo.resize((4000, 3000)).save(large, "JPEG", quality=92)
        large.seek(0)
        jpeg, done = large.read(), threading.Event()

    def enrol() -> None:
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as link:
            for number in count():
                _post(link, "/gallery?label=large", jpeg + b"%d" % number)
                if done.is_set():
                    break

    (thread := threading.Thread(target=enrol)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _post(link: http.client.HTTPConnection, path: str, body: bytes) -> None:
    link.request("POST", path, body)
    response = link.getresponse()
    if (content := response.read()) and response.status != 200:
        raise RuntimeError(content)


def traffic(data: Path, folder: Path) -> None:
    model = prepare(data, folder)
    codes = sixteen_byte_codes(data, model, len(open_model(model).manifest.exits) - 1)
    jpegs = [file.read_bytes() for file in edge_peers.query_files(data)]
    certificate, key = self_signed(folder)
    print("| Query | TLS | Bytes up | Bytes down |\n|---|---|---|---|")
    for context in None, ssl.create_default_context(cafile=certificate):
        with Server(model, *["--certificate", certificate, "--key", key] * bool(context)) as server:

            def report(name, link, ask, queries, tls="yes" if context else "no") -> None:
                ask(queries[0])  # so that handshakes are over
                before = np.array([bytes_sent(link()), bytes_received(link())])
                for query in queries:
                    ask(query)
                up, down = ([bytes_sent(link()), bytes_received(link())] - before) / len(queries)
                print(f"| {name} | {tls} | {up:,.1f} | {down:,.0f} |")

            with connect(server.socket_url, ssl=context, proxy=None) as websocket:
                queries = wire_queries(codes)
                ask = partial(_exchange, websocket)
                report(
                    "16-byte code, WebSocket", partial(getattr, websocket, "socket"), ask, queries
                )
            secure = partial(http.client.HTTPSConnection, context=context)
            kind = secure if context else http.client.HTTPConnection
            with closing(kind("127.0.0.1", server.port)) as link:
                socket = partial(getattr, link, "sock")
                report("16-byte code, HTTP", socket, partial(_post, link, "/match"), codes)
                report("JPEG, HTTP", socket, partial(_post, link, "/predict"), jpegs)


def _exchange(websocket, query: bytes) -> None:
    websocket.send(query)
    if (reply := wire.parse_reply(websocket.recv())).answer is None:
        raise RuntimeError(reply.cause)


def crashes(data: Path, folder: Path) -> None:
    jpegs = [file.read_bytes() for file in edge_peers.query_files(data)]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        model = copied(prepare(data, folder), Path(scratch))
        acknowledged, lost = crash_while_enrolling(model, jpegs, rounds=20)
    print("| Rounds of kill -9 | Acknowledged | Lost |\n|---|---|---|")
    print(f"| 20 | {len(acknowledged):,} | {len(lost)} |")


SECTIONS = {
    "throughput": throughput,
    "traffic": traffic,
    "million": edge_million.run,
    "crashes": crashes,
    "refit": edge_refit.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--cache", type=Path, required=True, help="keeps what is slow to prepare")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    for name in arguments.only:
        print(f"\n## {name}\n", flush=True)
        SECTIONS[name](Path(os.environ["WEEBILL_DATA"]), arguments.cache)


if __name__ == "__main__":
    main()
