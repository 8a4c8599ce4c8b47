"""Routes that say what the server holds, and how it is doing."""

from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from weebill.edge.galleries import file_state
from weebill.edge.metrics import Metrics
from weebill.edge.requests import Parameters
from weebill.edge.service import Service
from weebill.errors import DataError
from weebill.images import UNKNOWN
from weebill.model.classes import clean_label
from weebill.model.description import listing, tier_table
from weebill.model.gallery import LabelCount


class Reports:
    def __init__(self, service: Service, metrics: Metrics) -> None:
        self._service, self._metrics = service, metrics
        self._counts: tuple[object, list[LabelCount]] = None, []
        self._listed: tuple[object, object, bytes] = None, None, b""

    async def health(self, request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    def status(self, request: Request) -> Response:
        service, edition = self._service, self._service.current
        snapshot = edition.snapshot
        earlier = [e.manifest.fingerprint for e in service.editions.values() if e is not edition]
        status = {
            "name": edition.model.name,
            "fingerprint": edition.manifest.fingerprint,
            "revision": snapshot.classes.revision,
            "classes": snapshot.classes.names,
            "examples": len(snapshot.rows),
            "index_bytes": sum(index.size for index in snapshot.indexes.values()),
            "since_fit": self._since_fit(),
            "previous": [{"fingerprint": f, "seconds": service.grace_left} for f in earlier],
            "tiers": tier_table(edition.manifest),
            "traffic": self._metrics.traffic(),
            "problem": service.problem or edition.problem,
        }
        return JSONResponse(status)

    def metrics(self, request: Request) -> Response:
        snapshot, metrics = self._service.current.snapshot, self._metrics
        metrics.classes.set(len(snapshot.classes.names))
        metrics.examples.set(len(snapshot.rows))
        metrics.revision.set(snapshot.classes.revision)
        metrics.unlearned.set(self._since_fit()["examples"])
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    async def gallery(self, request: Request) -> Response:
        label = Parameters(request.scope["query_string"]).optional("label")
        if label is not None:
            return await run_in_threadpool(self._listing, clean_label(label, allow_unknown=True))
        # Counting scans the gallery, so the counts are kept until it changes. A file's times are
        # too coarse to tell of every change that another worker has just acknowledged.
        service, (classes, state, body) = self._service, self._listed
        now = service.current.snapshot.classes, file_state(service.gallery_path)
        if classes is not now[0] or state != now[1] or service.settings.workers > 1:
            body = bytes((await run_in_threadpool(self._listing, None)).body)
            self._listed = *now, body
        return Response(body, media_type=JSONResponse.media_type)

    def _listing(self, label: str | None) -> Response:
        try:
            with self._service.gallery() as gallery:
                return JSONResponse(listing(gallery, label))
        except DataError:
            raise HTTPException(404, f"the gallery has no examples of {label!r}") from None

    def image(self, request: Request) -> Response:
        with self._service.gallery() as gallery:
            jpeg = gallery.image(request.path_params["id"])
        if jpeg is None:
            raise HTTPException(404, "no example with this id has a stored image")
        return Response(jpeg, media_type="image/jpeg")

    def _since_fit(self) -> dict[str, Any]:
        """Counting scans the gallery, so it is done once a revision."""
        edition = self._service.current
        if self._counts[0] is not (classes := edition.snapshot.classes) and not edition.problem:
            with self._service.gallery() as gallery:
                self._counts = classes, [c for c in gallery.counts() if c.label != UNKNOWN]
        counts = self._counts[1]
        examples = dict(zip(classes.names, classes.counts.tolist(), strict=True))
        unlearned = sum(count.unlearned for count in counts)
        return {
            "examples": unlearned,
            "classes": sum(0 < c.unlearned >= examples.get(c.label, 0) for c in counts),
            "share": min(1, unlearned / max(1, sum(examples.values()))),
        }
