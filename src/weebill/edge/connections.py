"""Uvicorn's connections, with caps that bind before there is a request, and a quicker frame."""

import asyncio
import json
from typing import Any

from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import apply_mask  # type: ignore[attr-defined]

from weebill.edge.guard import Allowance
from weebill.edge.settings import LARGEST_HEAD, PATIENCE_SECONDS, Settings

_LINGER_SECONDS = 1
_WHOLE_BINARY, _MASKED, _SHORT_FRAME_HEADER = 0x82, 0x80, 6


class Connection(HttpToolsProtocol):
    def __init__(self, settings: Settings, **uvicorns: Any) -> None:
        super().__init__(**uvicorns)
        self._most_connections = settings.max_connections
        self.app_state = {**self.app_state, "allowance": Allowance(settings.max_rate)}
        self._head_bytes: int | None = 0  # None while a body is arriving
        self._requests = 0
        self._refused = False
        self._answering: RequestResponseCycle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > self._most_connections:
            self._refuse(503, f"past {self._most_connections:,} connections: try again later")
        self._check_later()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        if self._answering:  # of requests sent in a row, Uvicorn tells only the last
            self._answering.disconnected = True
        super().connection_lost(exc)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._answering = cycle
        super()._start_asgi_task(cycle, app)

    def handle_websocket_upgrade(self) -> None:
        self._timer.cancel()  # pings take over
        super().handle_websocket_upgrade()

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return
        requests = self._requests
        super().data_received(data)
        if self._head_bytes is not None and self._requests == requests:
            self._head_bytes += len(data)
            self._is_head_too_large(self._head_bytes)

    def on_headers_complete(self) -> None:
        size = len(self.url) + sum([len(name) + len(value) for name, value in self.headers])
        if not self._refused and not self._is_head_too_large(size):
            self._head_bytes = None
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if not self._refused:
            super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        self._requests += 1
        self.scope["state"]["whole"] = True
        if not self._refused:
            super().on_message_complete()

    def _is_head_too_large(self, size: int) -> bool:
        if size > LARGEST_HEAD:
            self._refuse(431, f"the address and headers are past {LARGEST_HEAD:,} bytes")
        return self._refused

    def _check_later(self) -> None:
        self._timer = self.loop.call_later(PATIENCE_SECONDS, self._check, self._requests)

    def _check(self, requests_before: int) -> None:
        """Drops a client that has been served nothing, and finished no request, since last time."""
        if self._requests == requests_before and (not self.cycle or self.cycle.response_complete):
            self.transport.close()
        else:
            self._check_later()

    def _refuse(self, status: int, cause: str) -> None:
        self._refused = True
        self.connections.discard(self)
        body = json.dumps({"error": cause}).encode()
        headers = b"content-type: application/json\r\nconnection: close\r\ncontent-length: %d"
        self.transport.write(STATUS_LINE[status] + headers % len(body) + b"\r\n\r\n" + body)
        # Closing with unread bytes would reset the connection before the client has read why.
        self.loop.call_later(_LINGER_SECONDS, self.transport.abort)


class WebSocketConnection(WebSocketsSansIOProtocol):
    """A query nearly always arrives as one short frame, alone. It then skips the general parser,
    which would take longer over it than matching does."""

    _between_frames = True  # once in doubt, the parser gets everything

    def data_received(self, data: bytes) -> None:
        if self._between_frames and self.handshake_initiated:
            length = len(data) - _SHORT_FRAME_HEADER
            self._between_frames = 0 <= length < 126 and data[1] == _MASKED | length
            is_idle = self.handshake_complete and self.queue.empty() and not self.close_sent
            if self._between_frames and data[0] == _WHOLE_BINARY and is_idle and not self.frames:
                message = apply_mask(data[_SHORT_FRAME_HEADER:], data[2:_SHORT_FRAME_HEADER])
                self.queue.put_nowait({"type": "websocket.receive", "bytes": message})
                return
        super().data_received(data)

    def send_receive_event_to_app(self) -> None:
        if self.curr_msg_data_type == "text":
            self.frames = [b""]  # it is refused unread; Uvicorn would log any that is not UTF-8
        super().send_receive_event_to_app()
