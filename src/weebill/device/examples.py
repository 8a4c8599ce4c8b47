"""Enrolling, forgetting, listing and merging, in a model's files or on the server at a URL.

Each imports late what only it needs: listing then starts without NumPy and Pillow.
"""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from weebill.device.addresses import is_url
from weebill.errors import DataError
from weebill.model import description
from weebill.model.file import AnyPath
from weebill.model.gallery import Gallery
from weebill.progress import SILENT, Progress

if TYPE_CHECKING:
    from weebill.device.remote_examples import RemoteGallery
    from weebill.images import ImageInput


def enroll(
    model: AnyPath,
    label: str,
    images: "ImageInput | Iterable[ImageInput]",
    progress: Progress = SILENT,
    *,
    token: str | None = None,
    ca_file: AnyPath | None = None,
) -> list[str]:
    """Add images or folders to a class, new or known. Returns the examples' ids."""
    from weebill.model import editing
    from weebill.model.classes import clean_label

    if not is_url(model):
        return editing.enroll(model, label, images, progress)
    examples = editing.labelled(clean_label(label), images)
    ids = _remote(model, token, ca_file).enroll(examples, progress)
    if not ids:
        raise DataError(f"no readable image was given for {label!r}")
    return ids


def forget(
    model: AnyPath,
    label_or_id: str,
    progress: Progress = SILENT,
    *,
    token: str | None = None,
    ca_file: AnyPath | None = None,
) -> int:
    """Remove a class, or one example by its id. Returns how many examples went."""
    from weebill.model import editing

    if not is_url(model):
        return editing.forget(model, label_or_id, progress)
    return _remote(model, token, ca_file).forget(label_or_id)


def merge(
    model: AnyPath,
    galleries: Iterable[AnyPath],
    progress: Progress = SILENT,
    *,
    token: str | None = None,
    ca_file: AnyPath | None = None,
) -> int:
    """Bring other galleries into the model's. Returns how many examples changed."""
    from weebill.model import editing

    if not is_url(model):
        return editing.merge(model, galleries, progress)
    remote = _remote(model, token, ca_file)
    return sum(
        remote.merge(path, partial(_warn_of_unusable, path, progress=progress), progress)
        for path in galleries
    )


def list_gallery(
    model: AnyPath,
    label: str | None = None,
    *,
    token: str | None = None,
    ca_file: AnyPath | None = None,
) -> list[dict[str, Any]]:
    """Counts by class or, given a label, that class's examples."""
    if not is_url(model):
        return description.list_gallery(model, label)
    return _remote(model, token, ca_file).rows(label)


def _warn_of_unusable(path: AnyPath, fingerprint: str, progress: Progress) -> None:
    from weebill.model.enrolment import warn_of_unusable

    with Gallery(path) as gallery:
        warn_of_unusable(gallery, fingerprint, progress)


def _remote(url: AnyPath, token: str | None, ca_file: AnyPath | None) -> "RemoteGallery":
    from weebill.device.remote_examples import RemoteGallery  # HTTP and TLS are slow to import

    return RemoteGallery(str(url), token, ca_file)
