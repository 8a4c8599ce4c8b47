"""The peer server: FastAPI as one would write it for speed, over the exported model and Faiss.

`python -m benchmarks.interfaces.plain_server EXPORTED COLUMNS` prints its port when it is ready.
"""

import json
import socket
import sys
from pathlib import Path

import faiss
import numpy as np

from benchmarks.interfaces.plain import Pillow, Store


class Prototypes:
    """Matches a whole embedding. How long that takes does not depend on the values."""

    def __init__(self, labels: list[str], columns: int) -> None:
        self._labels, self._index = labels, faiss.IndexFlatIP(columns)
        self._index.add(
            np.random.default_rng(0).standard_normal((len(labels), columns), np.float32)
        )

    def match(self, embedding: bytes) -> list[tuple[str, float]]:
        query = np.frombuffer(embedding, np.float32)[None]
        [scores], [rows] = self._index.search(query, min(5, len(self._labels)))
        pairs = zip(rows.tolist(), scores.tolist(), strict=True)
        return [(self._labels[row], score) for row, score in pairs]


def _serve(exported: Path, columns: int) -> None:
    import uvicorn
    from fastapi import FastAPI, Request, WebSocket
    from fastapi.responses import JSONResponse, Response

    network, store, app = Pillow(exported, draft=True), Store(exported), FastAPI()
    prototypes = Prototypes(network.labels, columns)

    @app.post("/predict")
    async def predict(request: Request) -> JSONResponse:
        return JSONResponse(network.predict(await request.body()))

    @app.post("/match")
    async def match(request: Request) -> JSONResponse:
        return JSONResponse(prototypes.match(await request.body()))

    @app.websocket("/match")
    async def matches(link: WebSocket) -> None:
        await link.accept()
        async for embedding in link.iter_bytes():
            # It starts as weebill's replies do, which is what the load generator checks.
            await link.send_bytes(bytes(3) + json.dumps(prototypes.match(embedding)).encode())

    @app.post("/gallery")
    async def enroll(request: Request) -> JSONResponse:
        store.add(network, request.query_params["label"], await request.body())
        store.database.commit()
        return JSONResponse({})

    @app.delete("/gallery")
    async def forget(request: Request) -> JSONResponse:
        with store.database as database:
            database.execute("DELETE FROM plain WHERE label = ?", [request.query_params["name"]])
        return JSONResponse({})

    @app.get("/gallery")
    async def gallery(request: Request) -> JSONResponse:
        return JSONResponse(store.counts())

    @app.post("/gallery/merge")
    async def merge(request: Request) -> JSONResponse:
        (upload := exported.with_name("upload")).write_bytes(await request.body())
        store.merge(upload)
        return JSONResponse({})

    @app.get("/model/file")
    async def model(request: Request) -> Response:
        return Response(exported.with_suffix(".weebill").read_bytes())

    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(listener.getsockname()[1], flush=True)
    quiet = {"log_level": "critical", "access_log": False, "ws_per_message_deflate": False}
    uvicorn.Server(uvicorn.Config(app, timeout_keep_alive=600, **quiet)).run([listener])


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), int(sys.argv[2]))
