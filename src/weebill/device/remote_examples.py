"""Enrolling, forgetting, listing and merging on a server."""

import io
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from weebill.device.downloads import Downloads
from weebill.device.remote import RefusedError, Server, pause
from weebill.errors import ImageError, UnavailableError
from weebill.images import Example
from weebill.images.files import printable
from weebill.images.picture import encoded_bytes, named_error
from weebill.model import wire
from weebill.model.classes import clean_label
from weebill.model.file import AnyPath
from weebill.model.gallery import Gallery
from weebill.progress import Progress

_TRIES = 5
_BAD_IMAGE = (413, 422)
_LONGEST_SOURCE = 255
_WRITING_SECONDS = 3600.0  # a merge encodes each image before it answers


@dataclass(frozen=True)
class RemoteGallery:
    url: str
    token: str | None
    ca_file: AnyPath | None

    def enroll(self, examples: list[Example], progress: Progress) -> list[str]:
        ids: dict[str, None] = {}
        with self._writer() as server:
            for example in progress.track(examples, "Enrolling", len(examples)):
                try:
                    ids[_upload(server, example)] = None
                except ImageError as error:
                    progress.warn(f"skipped {error}")
                except UnavailableError as error:
                    done = f". {len(ids)} of {len(examples)} are enrolled, and repeating is safe"
                    raise UnavailableError(f"{error}{done * bool(ids)}") from error
        return list(ids)

    def forget(self, label_or_id: str) -> int:
        query = {"name": clean_label(label_or_id, allow_unknown=True)}
        with self._writer() as server:
            reply = server.json("DELETE", "/gallery", query, seconds=_WRITING_SECONDS)
        return int(reply["removed"])

    def merge(self, path: AnyPath, check: Callable[[str], None], progress: Progress) -> int:
        """`check` is given the fingerprint of the server's model, before anything is sent."""
        with tempfile.TemporaryDirectory() as folder, self._writer() as server:
            check(Downloads(server).version()[0])
            server.close()  # copying may outlast an idle connection
            # A copy is whole even while others write, and keeps none waiting for the upload.
            copy = Path(folder, "copy.gallery")
            with Gallery(path) as gallery:
                gallery.query("VACUUM INTO ?", str(copy))
            progress.say(f"Sending {path}")
            with copy.open("rb") as body:
                length = {"Content-Length": str(copy.stat().st_size)}
                reply = server.json(
                    "POST", "/gallery/merge", body=body, headers=length, seconds=_WRITING_SECONDS
                )
        return int(reply["changed"])

    def rows(self, label: str | None) -> list[dict[str, Any]]:
        query = None if label is None else {"label": clean_label(label, allow_unknown=True)}
        with closing(Server(self.url, self.token, self.ca_file)) as server:
            return list(server.json("GET", "/gallery", query))

    def _writer(self) -> "closing[Server]":
        token = self.token or os.environ.get(wire.ENROLL_TOKEN_VARIABLE)
        return closing(Server(self.url, token, self.ca_file))


def _upload(server: Server, example: Example) -> str:
    query = {"label": example.label, "source": printable(example.name)[-_LONGEST_SOURCE:]}
    body = _file_of(example)
    failures = 0
    while True:
        try:
            return str(server.json("POST", "/gallery", query, body=body)["id"])
        except RefusedError as error:
            if error.status in _BAD_IMAGE:
                raise ImageError(f"{example.name}: {error}") from None
            raise
        except UnavailableError:
            if (failures := failures + 1) == _TRIES:
                raise
            time.sleep(pause(failures))


def _file_of(example: Example) -> bytes:
    """A file goes as it is, so that it has the same id everywhere; pixels go without loss."""
    try:
        if (content := encoded_bytes(example.read())) is not None:
            return content
    except (OSError, ImageError) as error:
        raise named_error(example.name, error) from error
    with example.open() as picture:
        picture.render((0, 0, *picture.size), picture.size).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
