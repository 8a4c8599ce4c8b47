"""Routes that take a file: recognition, enrolment and merging. Their work is done in threads."""

import asyncio
import glob
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from tempfile import SpooledTemporaryFile, TemporaryDirectory
from typing import Any, TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from weebill.device.memory import FreeMemory
from weebill.edge.edition import Edition
from weebill.edge.index import Space
from weebill.edge.metrics import Metrics
from weebill.edge.requests import MOST_NEAREST, Parameters, choice, read_body
from weebill.edge.service import Service
from weebill.edge.settings import LARGEST_GALLERY, LARGEST_IMAGE
from weebill.errors import DataError, GalleryError, ImageError
from weebill.images import Example, usable_cores
from weebill.images.bare import as_bare
from weebill.model import enrolment
from weebill.model.arrays import Bytes
from weebill.model.classes import clean_label
from weebill.model.gallery import Gallery, Record

T = TypeVar("T")
LONGEST_SOURCE = 1024
_LEAST_MEMORY = 8_000_000  # enough for any baseline JPEG from a phone
_MEMORY_SECONDS = 0.1  # for which a reading holds: one takes longer than a small image does
_SPOOLED_BYTES = 2**17  # an upload waits for its turn on disk, past this
_MERGING = ".merging"
# Within these, an image holds up the matching of codes for under a millisecond.
_QUICK_MS, _THUMBNAIL_BYTES, _THUMBNAIL_PIXELS = 0.5, 2**15, 2**15


class Uploads:
    def __init__(self, service: Service, metrics: Metrics) -> None:
        self._service, self._metrics = service, metrics
        # A core is left to matching, and few images are ever in memory at once.
        self._threads = min(max(1, usable_cores() // service.settings.workers - 1), 4)
        self._decoders = ThreadPoolExecutor(self._threads, "weebill-images")
        self._free_memory, self._memory_share, self._memory_read = FreeMemory(), 0, -_MEMORY_SECONDS
        self._writers = ThreadPoolExecutor(4, "weebill-writers")

    async def predict(self, request: Request) -> Response:
        query_string = request.scope["query_string"]
        (top, shortlist), count = choice(query_string), _nearest_count(query_string)
        edition = self._service.current

        def recognise(image: bytes) -> tuple[dict[str, Any], Bytes]:
            rules, preprocess = edition.snapshot.rules, edition.manifest.preprocess
            excluded, most = rules.shortlist(shortlist, top)
            pixels = preprocess.apply(image, max_memory=self._decoding_memory())[None]
            answer, _ = edition.whole.outcome(pixels, rules, True, most, excluded)
            self._metrics.images.inc()
            self._metrics.image_bytes.inc(len(image))
            served = {"tag": edition.manifest.tag.hex(), "revision": rules.classes.revision}
            return answer.as_json() | {"sure": answer.sure} | served, pixels

        is_quick = edition.manifest.tiers[-1].latency_ms < _QUICK_MS
        answer, pixels = await self._with_image(request, recognise, is_quick)
        nearest = await run_in_threadpool(self._nearest, edition, pixels, count) if count else []
        return JSONResponse(answer | {"nearest": nearest})

    def _nearest(self, edition: Edition, pixels: Bytes, count: int) -> list[dict[str, Any]]:
        tier = edition.manifest.tiers[-1]
        space = Space(tier.exit, edition.manifest.exits[-1].quantizer.columns(tier.code_bytes))
        rows = (snapshot := edition.with_index(space)).rows
        if not len(rows):
            return []
        [found], [cosines] = snapshot.nearest(space, edition.whole.embedding(pixels), count)
        with self._service.gallery() as gallery:
            return [
                {"id": id_, "label": label, "similarity": round(cosine, 6), "image": bool(stored)}
                for number, cosine in zip(
                    rows.numbers[found].tolist(), cosines.tolist(), strict=True
                )
                for id_, label, stored in gallery.query(_EXAMPLE, number)
            ]

    async def enroll(self, request: Request) -> Response:
        parameters = Parameters(request.scope["query_string"])
        label = clean_label(parameters.required("label"))
        source = (parameters.optional("source") or "upload")[-LONGEST_SOURCE:]
        edition = self._service.current

        def encode(image: bytes) -> tuple[Record, Bytes]:
            example, memory = Example(source, label, lambda: image), self._decoding_memory()
            [entry] = enrolment.encoded(edition.whole, [example], max_memory=memory)
            if isinstance(entry, ImageError):
                raise entry
            return entry

        def write(gallery: Gallery) -> dict[str, object]:
            enrolment.enroll(gallery, edition.manifest, [entry])
            self._metrics.enrolments.inc()
            return {"id": entry[0].id}

        entry = await self._with_image(request, encode)
        return await self._change(write)

    async def forget(self, request: Request) -> Response:
        name = Parameters(request.scope["query_string"]).required("name")
        name, model = clean_label(name, allow_unknown=True), self._service.current.model
        return await self._change(lambda here: {"removed": enrolment.forget(here, model, name)})

    async def merge(self, request: Request) -> Response:
        def write(gallery: Gallery) -> dict[str, object]:
            edition = self._service.current
            try:
                with Gallery(path) as other:
                    changed = enrolment.merge(gallery, other, edition.manifest)
            except GalleryError as error:
                if str(path) not in str(error):
                    raise
                raise DataError(str(error).replace(str(path), "the uploaded file")) from None
            enrolment.encode_missing(gallery, edition.whole, self._service.progress)
            return {"changed": changed}

        # Beside the gallery, because the system's temporary folder is often held in memory.
        beside = self._service.gallery_path
        with TemporaryDirectory(_MERGING, f".{beside.name}.", beside.parent) as folder:
            path = Path(folder, "upload")
            with path.open("wb") as file:
                await read_body(request.scope, request.receive, file.write, LARGEST_GALLERY)
            return await self._change(write)

    def _decoding_memory(self) -> int:
        """An image too large for the memory that is left is refused, before it ends the server."""
        if (now := time.monotonic()) - self._memory_read >= _MEMORY_SECONDS:
            sharers = 2 * self._threads * self._service.settings.workers
            self._memory_share, self._memory_read = self._free_memory() // sharers, now
        return max(self._memory_share, _LEAST_MEMORY)

    async def _with_image(
        self, request: Request, work: Callable[[bytes], T], is_quick: bool = False
    ) -> T:
        """Quick work on a thumbnail is done at once: a thread would cost more than it does."""
        scope, receive = request.scope, request.receive
        headers = dict(scope["headers"])
        if headers.get(b"content-type", b"").startswith(b"multipart/"):
            raise DataError("got a form; send the image itself as the body (curl --data-binary)")
        if int(headers.get(b"content-length", LARGEST_IMAGE)) <= _SPOOLED_BYTES:
            parts: list[bytes] = []
            await read_body(scope, receive, parts.append, _SPOOLED_BYTES)
            image = b"".join(parts)
            if is_quick and _is_thumbnail(image):
                return work(image)
            return await asyncio.wrap_future(self._decoders.submit(work, image))
        with SpooledTemporaryFile(_SPOOLED_BYTES) as file:
            await read_body(scope, receive, file.write, LARGEST_IMAGE)
            file.seek(0)
            return await asyncio.wrap_future(self._decoders.submit(lambda: work(file.read())))

    async def _change(self, write: Callable[[Gallery], dict[str, object]]) -> Response:
        def change() -> Response:
            with self._service.gallery() as gallery:
                result, revision = write(gallery), gallery.revision
            self._service.await_revision(revision)
            return JSONResponse(result | {"revision": revision})

        # Writers queue for the file anyway. In the shared threads they would starve downloads.
        return await asyncio.wrap_future(self._writers.submit(change))


@lru_cache(maxsize=64)
def _nearest_count(query_string: bytes) -> int:
    return Parameters(query_string).number("nearest", 0, 0, MOST_NEAREST)


def _is_thumbnail(image: bytes) -> bool:
    bare = as_bare(image) if len(image) <= _THUMBNAIL_BYTES else None
    return bare is not None and bare.size[0] * bare.size[1] <= _THUMBNAIL_PIXELS


def remove_unfinished_merges(gallery_path: Path) -> None:
    """A server that is stopped during a merge leaves the upload, which may be gigabytes."""
    for folder in gallery_path.parent.glob(f".{glob.escape(gallery_path.name)}.*{_MERGING}"):
        shutil.rmtree(folder, ignore_errors=True)


_EXAMPLE = """
SELECT id, label, EXISTS (SELECT 1 FROM images WHERE number = ?1)
FROM examples WHERE number = ?1 AND NOT removed"""
