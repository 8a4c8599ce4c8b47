"""Matching codes over HTTP and WebSocket. Bare ASGI: a framework would cost more than a match."""

from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from weebill.edge.batching import Batcher, OtherModelError
from weebill.edge.metrics import Metrics
from weebill.edge.requests import choice, read_body
from weebill.edge.service import Service
from weebill.edge.settings import LARGEST_CODE
from weebill.edge.snapshot import Match
from weebill.errors import CodeError, DataError
from weebill.images.collection import composed
from weebill.model import wire
from weebill.model.codes import Code

_JSON = (b"content-type", b"application/json")
_ANSWER = b'{"label":%b,"confidence":%.6f,"tier":%d,"top":[%b],"sure":%b,"tag":"%b","revision":%d}'
_CANDIDATE = b'{"label":%b,"score":%.6f}'
_UNSUPPORTED, _MALFORMED, _PAST_RATE = 1003, 1007, 1008


class CodeRoutes:
    def __init__(self, service: Service, metrics: Metrics) -> None:
        self._service, self._metrics = service, metrics
        self._batcher = Batcher(service, metrics)

    async def http(self, scope: Scope, receive: Receive, send: Send) -> None:
        parts: list[bytes] = []
        await read_body(scope, receive, parts.append, LARGEST_CODE)
        code = Code.from_bytes(b"".join(parts))
        body = self._json(await self._batcher.match(code, *choice(scope["query_string"])))
        headers = _JSON, (b"content-length", b"%d" % len(body))
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    def _json(self, match: Match) -> bytes:
        snapshot, tier, status, classes, scores = match
        names = snapshot.names_in_json
        top = [_CANDIDATE % (names[n], score) for n, score in zip(classes, scores, strict=True)]
        return _ANSWER % (
            names[classes[0]] if status else b"null",
            scores[0] if status else 0,
            tier,
            b",".join(top),
            b"true" if status == wire.Status.SURE else b"false",
            self._service.current.manifest.tag.hex().encode(),
            snapshot.classes.revision,
        )

    async def websocket(self, scope: Scope, receive: Receive, send: Send) -> None:
        """One query at a time, so a client that floods, or reads nothing, holds up only itself."""
        await receive()
        await send({"type": "websocket.accept"})
        shortlist: frozenset[str] = frozenset()
        while (message := await receive())["type"] == "websocket.receive":
            if message.get("bytes") is None:
                return await self._close(send, _UNSUPPORTED, "got text; messages are binary")
            try:
                scope["state"]["allowance"].take()
                request = wire.parse_request(message["bytes"])
            except HTTPException as error:
                return await self._close(send, _PAST_RATE, error.detail)
            except CodeError as error:
                return await self._close(send, _MALFORMED, str(error))
            if isinstance(request, wire.Shortlist):
                shortlist = frozenset(map(composed, request.labels))
            else:
                reply = await self._reply(request, shortlist if request.shortlisted else None)
                await send({"type": "websocket.send", "bytes": reply})
        return None

    async def _reply(self, query: wire.Query, shortlist: frozenset[str] | None) -> bytes:
        try:
            snapshot, tier, status, classes, scores = await self._batcher.match(
                query.code, query.top, shortlist
            )
        except (CodeError, DataError) as error:
            is_other = isinstance(error, OtherModelError)
            refusal = wire.Status.OTHER_MODEL if is_other else wire.Status.REFUSED
            self._metrics.refusals.labels(refusal.value).inc()
            newest = self._service.current.snapshot
            tag, revision = newest.manifest.tag, newest.classes.revision
            return wire.refusal_reply(query.number, refusal, tag, revision, str(error))
        tag, revision = self._service.current.manifest.tag, snapshot.classes.revision
        candidates = zip(map(snapshot.names_in_utf8.__getitem__, classes), scores, strict=True)
        return wire.answer_reply(query.number, status, tag, revision, tier, candidates)

    async def _close(self, send: Send, code: int, cause: str) -> None:
        self._metrics.refusals.labels(code).inc()
        await send({"type": "websocket.close", "code": code, "reason": cause})
