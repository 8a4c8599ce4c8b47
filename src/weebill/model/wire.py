"""The messages between a device and an edge server. docs/protocol.md is their spec."""

import struct
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from weebill.errors import CodeError, DataError
from weebill.model.classes import is_label
from weebill.model.codes import Code
from weebill.model.matching import Answer, Candidate

TOKEN_VARIABLE, ENROLL_TOKEN_VARIABLE = "WEEBILL_TOKEN", "WEEBILL_ENROLL_TOKEN"
LARGEST_MESSAGE = 2**18
LARGEST_TOP = 127
NUMBERS = 2**16  # a query's number lies below this

_SHORTLISTED = 0x80
_REQUEST = struct.Struct("<HB")
_REPLY = struct.Struct("<HB4sQ")
_ANSWER = struct.Struct("<BB")
_CANDIDATE = struct.Struct("<fH")


class Status(IntEnum):
    UNKNOWN = 0
    KNOWN = 1
    SURE = 2
    OTHER_MODEL = 16  # the code's model is not served here: fetch the one that is
    REFUSED = 17  # the code or the shortlist can't be used


class Query(NamedTuple):
    number: int  # comes back in the reply
    code: Code
    top: int
    shortlisted: bool = False  # choose among the connection's last `Shortlist`

    def to_bytes(self) -> bytes:
        if not 1 <= self.top <= LARGEST_TOP:
            raise DataError(f"top is {self.top}; an edge server gives 1 to {LARGEST_TOP}")
        options = self.top | _SHORTLISTED * self.shortlisted
        return _REQUEST.pack(self.number, options) + self.code.to_bytes()


class Shortlist(NamedTuple):
    """Sent once and kept by the connection, so that its labels don't travel with each query."""

    labels: frozenset[str]

    def to_bytes(self) -> bytes:
        """What can name no class is left out: with a line break in it, it would name others."""
        return _REQUEST.pack(0, 0) + "\n".join(sorted(filter(is_label, self.labels))).encode()


class Reply(NamedTuple):
    number: int
    status: Status
    tag: bytes  # of the server's newest model, whichever one made the code
    revision: int  # of the server's classes
    answer: Answer | None
    cause: str  # why there is no answer


def parse_request(message: bytes) -> Query | Shortlist:
    if len(message) < _REQUEST.size:
        raise CodeError(f"a message of {len(message)} bytes is neither a query nor a shortlist")
    number, options = _REQUEST.unpack_from(message)
    rest = message[_REQUEST.size :]
    if top := options & LARGEST_TOP:
        return Query(number, Code.from_bytes(rest), top, options > LARGEST_TOP)
    if number or options:
        raise CodeError(f"a query's top is 0; it must be 1 to {LARGEST_TOP}")
    try:
        return Shortlist(frozenset(rest.decode().split("\n") if rest else ()))
    except UnicodeDecodeError:
        raise CodeError("a shortlist's labels must be UTF-8") from None


def answer_reply(
    number: int,
    status: int,
    tag: bytes,
    revision: int,
    tier: int,
    candidates: Iterable[tuple[bytes, float]],
) -> bytes:
    """`candidates` are UTF-8 labels with their scores, best first."""
    parts = [_CANDIDATE.pack(score, len(label)) + label for label, score in candidates]
    head = _REPLY.pack(number, status, tag, revision) + _ANSWER.pack(tier, len(parts))
    return head + b"".join(parts)


def refusal_reply(number: int, status: Status, tag: bytes, revision: int, cause: str) -> bytes:
    return _REPLY.pack(number, status, tag, revision) + cause.encode()


def parse_reply(message: bytes) -> Reply:
    try:
        number, value, tag, revision = _REPLY.unpack_from(message)
        status, rest = Status(value), message[_REPLY.size :]
        if status > Status.SURE:
            return Reply(number, status, tag, revision, None, rest.decode())
        return Reply(number, status, tag, revision, _parse_answer(status, rest), "")
    except (struct.error, ValueError) as error:
        raise CodeError(f"the server's reply is malformed ({error}): check its address") from None


def _parse_answer(status: Status, content: bytes) -> Answer:
    tier, count = _ANSWER.unpack_from(content)
    top, end = [], _ANSWER.size
    for _ in range(count):
        score, length = _CANDIDATE.unpack_from(content, end)
        if not 0 <= score <= 1:
            raise ValueError(f"a score of {score}")
        end += _CANDIDATE.size + length
        top.append(Candidate(content[end - length : end].decode(), score))
    if end != len(content) or not top:
        raise ValueError("its candidates don't fill it")
    label, confidence = top[0] if status else (None, 0.0)
    return Answer(label, confidence, top, tier, sure=status == Status.SURE, local=False)
