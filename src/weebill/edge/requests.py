"""Reading a request's parameters and body, within the caps."""

import asyncio
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import parse_qs

from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope

from weebill.edge.settings import PATIENCE_SECONDS
from weebill.errors import DataError
from weebill.images.collection import composed
from weebill.model.matching import TOP
from weebill.model.wire import LARGEST_TOP

MOST_NEAREST = 16


class Parameters:
    def __init__(self, query_string: bytes) -> None:
        try:
            self._values = parse_qs(query_string.decode(), keep_blank_values=True, errors="strict")
        except UnicodeError:
            raise DataError("the query string is not UTF-8") from None

    def all(self, name: str) -> list[str]:
        return self._values.get(name, [])

    def optional(self, name: str) -> str | None:
        if len(values := self.all(name)) > 1:
            raise DataError(f"{name} is given {len(values)} times: give it once")
        return values[0] if values else None

    def required(self, name: str) -> str:
        if (value := self.optional(name)) is None:
            raise DataError(f"{name} is missing: add ?{name}=... to the address")
        return value

    def number(self, name: str, default: int, least: int, most: int) -> int:
        if (text := self.optional(name)) is None:
            return default
        if not (text.isascii() and text.isdigit() and len(text) < 9 and least <= int(text) <= most):
            raise DataError(f"{name} is {text[:40]!r}; it must be a number from {least} to {most}")
        return int(text)


class Choice(NamedTuple):
    top: int
    shortlist: frozenset[str] | None


@lru_cache(maxsize=64)
def choice(query_string: bytes) -> Choice:
    parameters = Parameters(query_string)
    shortlist = frozenset(map(composed, parameters.all("class")))
    return Choice(parameters.number("top", TOP, 1, LARGEST_TOP), shortlist or None)


async def read_body(
    scope: Scope, receive: Receive, write: Callable[[bytes], object], limit: int
) -> None:
    declared, size = int(dict(scope["headers"]).get(b"content-length", 0)), 0
    while max(declared, size) <= limit:
        # A timer costs more than a match. A whole body has no need of one.
        message = await (receive() if scope["state"].get("whole") else _in_time(receive))
        if message["type"] != "http.request":
            raise HTTPException(400, "the connection closed before the body's end")
        size += len(message["body"])
        if size <= limit:
            write(message["body"])
            if not message["more_body"]:
                return
    raise HTTPException(413, f"the body is past {limit:,} bytes, the most that this route takes")


async def _in_time(receive: Receive) -> Message:
    try:
        return await asyncio.wait_for(receive(), PATIENCE_SECONDS)
    except asyncio.TimeoutError:
        cause = f"no byte of the body came for {PATIENCE_SECONDS} seconds"
        raise HTTPException(408, cause, {"Connection": "close"}) from None
