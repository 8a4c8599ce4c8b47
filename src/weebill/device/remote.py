"""An edge server's address and token, and HTTP requests to it."""

import http.client
import json
import os
import random
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any
from urllib.parse import quote, urlencode, urlsplit

from weebill.errors import DataError, UnavailableError, WeebillError
from weebill.model.file import AnyPath
from weebill.model.wire import ENROLL_TOKEN_VARIABLE, TOKEN_VARIABLE

CONNECT_SECONDS = 5.0
_SILENCE_SECONDS = 30.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
_LARGEST_JSON = 2**28
_LONGEST_CAUSE = 2000


class RefusedError(WeebillError):
    """The server is up, and said no."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Server:
    """Keeps one HTTP connection until it is closed, for one thread at a time.

    It follows no redirect and uses no proxy, so the token goes to this address alone.
    """

    def __init__(self, url: str, token: str | None = None, ca_file: AnyPath | None = None) -> None:
        try:
            parts = urlsplit(url)
            secure = parts.scheme == "https"
            self.address = parts.hostname or "", parts.port or (443 if secure else 80)
            usable = parts.scheme in ("http", "https") and self.address[0].encode("idna")
        except ValueError:
            usable = False
        # The address is not repeated here, as it may hold a password.
        if not usable or "@" in parts.netloc or parts.query or " " in parts.netloc:
            raise DataError(
                "give the server's address as http://HOST:PORT, or https, with no token"
            )
        self._prefix = quote(parts.path.rstrip("/"), safe="/%")
        self.url = f"{parts.scheme}://{parts.netloc}{self._prefix}"
        names = TOKEN_VARIABLE, ENROLL_TOKEN_VARIABLE  # the second opens all that the first does
        token = next(filter(None, [token, *map(os.environ.get, names)]), "").strip()
        if not (token.isascii() and token.isprintable()):
            raise DataError("the token has characters that are not printable ASCII: copy it again")
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.tls = _tls(ca_file) if secure else None
        self._aborted = False
        self._connection = (
            http.client.HTTPSConnection(*self.address, timeout=CONNECT_SECONDS, context=self.tls)
            if self.tls
            else http.client.HTTPConnection(*self.address, timeout=CONNECT_SECONDS)
        )

    @contextmanager
    def request(
        self,
        method: str,
        path: str,
        body: bytes | IO[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        seconds: float = _SILENCE_SECONDS,
    ) -> Iterator[http.client.HTTPResponse]:
        """Raises RefusedError for a 4xx, and UnavailableError for all that waiting might mend."""
        try:
            response = self._send(method, path, body, self.headers | dict(headers or {}), seconds)
            with response:
                if response.status not in (200, 201, 206, 304):
                    raise self._error(response)
                yield response
                if response.read(1):
                    raise ValueError("its reply is too long")
        except BaseException as error:
            self.close()
            if isinstance(error, OSError | http.client.HTTPException | ValueError):
                raise self.unreachable(error) from error
            raise

    def json(
        self, method: str, path: str, query: Mapping[str, str] | None = None, **options: Any
    ) -> Any:
        target = f"{path}?{urlencode(query, quote_via=quote)}" if query else path
        with self.request(method, target, **options) as response:
            return json.loads(read_up_to(response, _LARGEST_JSON))

    def unreachable(self, error: BaseException) -> UnavailableError:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        advice = "check the address, and that weebill serves it"
        if isinstance(error, ssl.SSLCertVerificationError):
            advice = "if it is your own, trust it with --ca-file, and use a name that it lists"
        elif isinstance(error, ssl.SSLError) and "WRONG_VERSION_NUMBER" in cause:
            advice = "it has no TLS, so use http://, or serve with --certificate"
        return UnavailableError(f"{self.url}: {cause}; {advice}")

    def close(self) -> None:
        self._connection.close()

    def abort(self) -> None:
        """From any thread: the request under way fails, and so do all later ones."""
        self._aborted = True
        if open_socket := self._connection.sock:
            with suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)

    def _send(
        self,
        method: str,
        path: str,
        body: bytes | IO[bytes] | None,
        headers: dict[str, str],
        seconds: float,
    ) -> http.client.HTTPResponse:
        connection = self._connection
        if connection.sock is None:
            connection.timeout = min(seconds, CONNECT_SECONDS)
            connection.connect()
        if self._aborted:
            raise ConnectionAbortedError
        connection.sock.settimeout(seconds)
        # A server that refuses an upload may hang up on it; its reply then says why.
        with suppress(ConnectionError, ssl.SSLEOFError):
            connection.request(method, self._prefix + path, body, headers)
        return connection.getresponse()

    def _error(self, response: http.client.HTTPResponse) -> WeebillError:
        cause = f"status {response.status}, {response.reason}"
        with suppress(ValueError, LookupError, TypeError):
            cause = json.loads(response.read(_LONGEST_CAUSE))["error"]
        if response.status == 429 or response.status >= 500:
            return UnavailableError(f"{self.url}: {cause}")
        return RefusedError(f"{self.url}: {cause}", response.status)


def chunks(response: http.client.HTTPResponse, limit: int) -> Iterator[bytes]:
    """The body as it arrives, to at most `limit` bytes."""
    while limit and (chunk := response.read1(min(limit, 2**16))):
        limit -= len(chunk)
        yield chunk
    if limit and response.length:
        raise ConnectionError("the connection was cut")


def read_up_to(response: http.client.HTTPResponse, limit: int) -> bytes:
    return b"".join(chunks(response, limit))


def pause(failures: int) -> float:
    """Seconds before the next try: doubling, and uneven, so that a fleet doesn't return at once."""
    return min(_LONGEST_PAUSE, _FIRST_PAUSE * 2.0 ** min(failures, 20)) * random.uniform(0.5, 1)


def _tls(ca_file: AnyPath | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise DataError(f"{ca_file}: {error.strerror}; give a certificate in PEM form") from None
