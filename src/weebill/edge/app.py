"""The ASGI application: the guard, the routes, and errors as JSON."""

from collections.abc import Awaitable, Callable
from importlib.resources import files
from inspect import iscoroutinefunction

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from weebill.edge.batching import OtherModelError
from weebill.edge.codes import CodeRoutes
from weebill.edge.downloads import Downloads
from weebill.edge.guard import Guard
from weebill.edge.metrics import Metrics
from weebill.edge.openapi import DESCRIPTION
from weebill.edge.reports import Reports
from weebill.edge.service import Service
from weebill.edge.uploads import Uploads
from weebill.errors import CodeError, DataError, UnavailableError, WeebillError

_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    b"img-src blob: data:; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
)
_BROWSER_HEADERS = [
    (b"content-security-policy", _POLICY),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"private, no-cache"),
]
_STATUSES = {OtherModelError: 409, CodeError: 422, DataError: 422, UnavailableError: 422}


class Application:
    def __init__(self, service: Service) -> None:
        self._guard, self._metrics = Guard(service.settings), Metrics()
        self._codes = CodeRoutes(service, self._metrics)
        reports, uploads = Reports(service, self._metrics), Uploads(service, self._metrics)
        downloads = Downloads(service)
        self._routes = [
            Route("/predict", uploads.predict, methods=["POST"]),
            Route("/model", downloads.newest),
            Route("/model/file", downloads.file),
            Route("/model/{fingerprint}/{member}", downloads.member),
            Route("/gallery", reports.gallery),
            Route("/gallery", uploads.enroll, methods=["POST"]),
            Route("/gallery", uploads.forget, methods=["DELETE"]),
            Route("/gallery/merge", uploads.merge, methods=["POST"]),
            Route("/gallery/images/{id}", reports.image),
            Route("/health", reports.health),
            Route("/status", reports.status),
            Route("/metrics", reports.metrics),
            Route("/openapi.json", _constant(JSONResponse(DESCRIPTION))),
            Route("/", _page_file("index.html", "text/html")),
            Route("/page.js", _page_file("page.js", "text/javascript")),
            Route("/page.css", _page_file("page.css", "text/css")),
        ]
        self._router = Router(self._routes, redirect_slashes=False)
        # The router would take a fifth of a small image's time.
        self._direct = {
            (method, route.path): route.endpoint
            for route in self._routes
            if iscoroutinefunction(route.endpoint) and not route.param_convertors
            for method in route.methods or ()
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._guard.check(scope)
            if scope["path"] == "/match" and scope["type"] == "websocket":
                await self._codes.websocket(scope, receive, send)
            elif scope["path"] == "/match" and scope["method"] == "POST":
                await self._codes.http(scope, receive, send)
            elif endpoint := self._direct.get((scope.get("method", ""), scope["path"])):
                response = await endpoint(Request(scope, receive))
                await response(scope, receive, _for_browsers(send))
            else:
                self._check_route(scope)
                await self._router(scope, receive, _for_browsers(send))
        except HTTPException as error:
            refusal = JSONResponse({"error": error.detail}, error.status_code, error.headers)
        except WeebillError as error:
            status = next((s for kind, s in _STATUSES.items() if isinstance(error, kind)), 503)
            refusal = JSONResponse({"error": str(error)}, status)
        except OSError as error:  # a full disk, or a folder that can't be written
            if scope["type"] == "websocket":
                raise  # how Uvicorn says that the client has gone
            refusal = JSONResponse({"error": f"the server's disk: {error.strerror}"}, 503)
        else:
            return
        self._metrics.refusals.labels(refusal.status_code).inc()
        await refusal(scope, receive, _for_browsers(send))

    def _check_route(self, scope: Scope) -> None:
        """The router's own refusals are not JSON, and its `Allow` knows one route of a path."""
        path = scope["path"]
        routes = (route for route in self._routes if route.path_regex.fullmatch(path))
        methods = {"POST"} if path == "/match" else {m for r in routes for m in r.methods or ()}
        if not methods or scope["type"] == "websocket":
            raise HTTPException(404, "there is no such route: see /openapi.json")
        if scope["method"] not in methods:
            allowed = ", ".join(sorted(methods))
            raise HTTPException(405, f"got {scope['method']}; use {allowed}", {"Allow": allowed})


def _for_browsers(send: Send) -> Send:
    async def sending(message: Message) -> None:
        if message["type"] == "http.response.start":
            message = {**message, "headers": [*message["headers"], *_BROWSER_HEADERS]}
        await send(message)

    return sending


def _constant(response: Response) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        return response

    return endpoint


def _page_file(name: str, media_type: str) -> Callable[[Request], Awaitable[Response]]:
    content = (files("weebill.edge") / "page" / name).read_bytes()
    return _constant(Response(content, media_type=media_type))
