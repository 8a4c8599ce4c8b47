"""The model for devices: whole or a member at a time, and resumably."""

import re
from collections.abc import AsyncIterator
from dataclasses import replace

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from weebill.edge.edition import Edition
from weebill.edge.service import Service
from weebill.edge.snapshot import Snapshot
from weebill.model.file import CLASSES, MANIFEST
from weebill.model.manifest import Member

_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})")
_CHUNK_BYTES = 2**17


class Downloads:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._file: tuple[object, bytes, str] = None, b"", ""

    def newest(self, request: Request) -> Response:
        self._service.await_model()
        snapshot = self._service.current.snapshot
        fingerprint, revision = snapshot.manifest.fingerprint, snapshot.classes.revision
        return JSONResponse({"fingerprint": fingerprint, "revision": revision})

    async def file(self, request: Request) -> Response:
        service, file = self._service, self._file
        if file[0] is not service.current.snapshot.classes or service.settings.workers > 1:
            file = await run_in_threadpool(self._newest_file)
        return _download(request, *file[1:])

    def _newest_file(self) -> tuple[object, bytes, str]:
        edition = self._service.current
        classes = self._fresh(edition).classes
        if (file := self._file)[0] is not classes:
            content = replace(edition.model, classes=classes).to_bytes()
            self._file = file = classes, content, Member.of(content).sha256
        return file

    def member(self, request: Request) -> Response:
        edition, name = (
            self._edition(request.path_params["fingerprint"]),
            request.path_params["member"],
        )
        if name in edition.manifest.members:
            content, digest = edition.model.fetch(name), edition.manifest.members[name].sha256
            return _download(request, content, digest)
        if name not in (MANIFEST, CLASSES):
            raise HTTPException(404, f"the model has no member {name[:80]!r}: see its {MANIFEST}")
        is_classes = name == CLASSES
        content = self._fresh(edition).classes_member if is_classes else edition.manifest.to_bytes()
        return _download(request, content, Member.of(content).sha256)

    def _edition(self, fingerprint: str) -> Edition:
        def found() -> Edition | None:
            editions = self._service.editions.values()
            return next((e for e in editions if e.manifest.fingerprint == fingerprint), None)

        if not found():
            self._service.await_model()
        if edition := found():
            return edition
        raise HTTPException(404, f"model {fingerprint[:80]!r} is not served: see /model")

    def _fresh(self, edition: Edition) -> Snapshot:
        """The client may have heard of a revision from a worker that was quicker to see it."""
        if self._service.settings.workers > 1:
            with self._service.gallery() as gallery:
                revision = gallery.revision
            self._service.await_revision(revision)
        return edition.snapshot


class _Chunked(StreamingResponse):
    """With no task that listens for the client's leaving: Uvicorn then drops what is sent."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.stream_response(send)


def _download(request: Request, content: bytes, digest: str) -> Response:
    tag, status, start, end = f'"{digest}"', 200, 0, len(content)
    headers = {"ETag": tag, "Accept-Ranges": "bytes"}
    if tag in request.headers.get("if-none-match", ""):
        return Response(None, 304, headers)
    asked = _RANGE.fullmatch(request.headers.get("range", ""))
    if asked and any(asked.groups()) and request.headers.get("if-range", tag) == tag:
        first, last = asked.groups()
        start = int(first) if first else max(0, end - int(last))
        end = min(end, int(last) + 1) if first and last else end
        if start >= end:
            cause = f"{asked[0]} lies outside the {len(content):,} bytes: start again"
            raise HTTPException(416, cause, {"Content-Range": f"bytes */{len(content)}"})
        status, headers["Content-Range"] = 206, f"bytes {start}-{end - 1}/{len(content)}"
    headers["Content-Length"] = str(end - start)

    async def chunks() -> AsyncIterator[
        memoryview
    ]:  # a slow reader then holds at most a copy of one
        for offset in range(start, end, _CHUNK_BYTES):
            yield memoryview(content)[offset : min(end, offset + _CHUNK_BYTES)]

    return _Chunked(chunks(), status, headers, "application/octet-stream")
