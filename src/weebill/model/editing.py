"""Enrolling, forgetting and merging on local files: the model, and the gallery beside it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from weebill.errors import DataError, GalleryError
from weebill.images import Example, ImageInput, find_images
from weebill.model import enrolment
from weebill.model.atomic import flush, replacing
from weebill.model.classes import Classes, clean_label
from weebill.model.file import AnyPath, Model, open_model
from weebill.model.gallery import Gallery, gallery_beside
from weebill.model.locking import locked
from weebill.progress import SILENT, Progress

if TYPE_CHECKING:
    from weebill.model.tiers import LoadedTier

_WAIT_SECONDS = 3600
_LONGEST_LOCK_NAME = 60  # characters, of up to four bytes


def enroll(
    model: AnyPath,
    label: str,
    images: "ImageInput | Iterable[ImageInput]",
    progress: Progress = SILENT,
) -> list[str]:
    """Add images or folders to a class, new or known. Returns the examples' ids."""
    examples = labelled(clean_label(label), images)
    with _editing(model, progress) as edit:
        results = enrolment.encoded(edit.whole, examples, keep=edit.gallery is not None)
        results = iter(progress.track(results, "Enrolling", len(examples)))
        entries = [
            *{entry[0].id: entry for entry in enrolment.readable(results, progress)}.values()
        ]
        if not entries:
            raise DataError(f"no readable image was given for {label!r}")
        if edit.gallery:
            enrolment.enroll(edit.gallery, edit.model.manifest, entries)
        else:
            labels, codes = [r.label for r, _ in entries], np.array([code for _, code in entries])
            edit.classes = enrolment.with_codes(edit.classes, edit.model.manifest, labels, codes)
    return [record.id for record, _ in entries]


def forget(model: AnyPath, label_or_id: str, progress: Progress = SILENT) -> int:
    """Remove a class, or one example by its id. Returns how many examples went."""
    label = clean_label(label_or_id, allow_unknown=True)
    with _editing(model, progress) as edit:
        if edit.gallery:
            return enrolment.forget(edit.gallery, edit.model, label)
        names = edit.classes.names
        if label not in names:
            raise DataError(f"{model} has no class {label!r}, and no gallery to find examples in")
        if len(names) == 1:
            raise DataError(f"{label!r} is the last of the classes: enroll another first")
        removed = int(edit.classes.counts[names.index(label)])
        edit.classes = edit.classes.without([label])
        return removed


def merge(model: AnyPath, galleries: Iterable[AnyPath], progress: Progress = SILENT) -> int:
    """Bring other galleries into the one beside `model`. Returns how many examples changed."""
    changed = 0
    with _editing(model, progress, create=True) as edit:
        assert edit.gallery
        for path in galleries:
            with Gallery(path) as other:
                if not other.path.samefile(edit.gallery.path):
                    enrolment.warn_of_unusable(other, edit.model.manifest.fingerprint, progress)
                    changed += enrolment.merge(edit.gallery, other, edit.model.manifest)
        edit.catch_up(progress)
    return changed


def labelled(label: str, images: "ImageInput | Iterable[ImageInput]") -> list[Example]:
    """Folders are searched; anything else is one image."""
    is_one = isinstance(images, str | bytes) or getattr(images, "ndim", 4) < 4
    items: list[Any] = list(images) if isinstance(images, Iterable) and not is_one else [images]
    examples: list[Example] = []
    for item in items:
        if isinstance(item, str | PathLike):
            examples += [Example(p, label, partial(_same, p)) for p in find_images([item])]
        else:
            examples.append(Example(f"image {len(examples)}", label, partial(_same, item)))
    return examples


def _same(image: ImageInput) -> ImageInput:
    return image


@dataclass
class _Edit:
    model: Model
    gallery: Gallery | None
    classes: Classes  # counts only when there is no gallery to derive them from

    @cached_property
    def whole(self) -> "LoadedTier":
        """Forgetting seldom needs it, nor then the runtime."""
        from weebill.model.tiers import load_tier

        return load_tier(self.model, len(self.model.manifest.tiers) - 1)

    def catch_up(self, progress: Progress) -> None:
        assert self.gallery
        if self.gallery.collection(lacking=self.model.manifest.fingerprint):
            enrolment.encode_missing(self.gallery, self.whole, progress)
        enrolment.register(self.gallery, self.model)


@contextmanager
def _editing(path: AnyPath, progress: Progress, create: bool = False) -> Iterator[_Edit]:
    """Both files change or neither: the model is written, the gallery commits, then the rename."""
    with sole_writer(path), ExitStack() as stack:
        model = open_model(path)
        edit = _Edit(model, None, model.classes)
        partial_path = stack.enter_context(replacing(Path(path)))
        if create or gallery_beside(path).exists():
            edit.gallery = stack.enter_context(writing(gallery_beside(path)))
            edit.catch_up(progress)
        yield edit
        if edit.gallery:
            edit.classes = enrolment.derive_classes(edit.gallery, model.manifest)
        size = partial_path.write_bytes(replace(model, classes=edit.classes).to_bytes())
        flush(partial_path)
        model.close()  # Windows won't replace an open file
    warn_past_size(model, size, progress)


def warn_past_size(model: Model, size: int, progress: Progress) -> None:
    limit = model.manifest.notes.get("budget", {}).get("size")
    if limit and size > limit:
        progress.warn(f"the model now has {size:,} bytes, past its budget of {limit:,}: fit again")


@contextmanager
def writing(path: Path) -> Iterator[Gallery]:
    """One transaction on a gallery. One that is new appears only when the block ends well."""
    with ExitStack() as stack:
        place = path if path.exists() else stack.enter_context(replacing(path))
        try:
            with Gallery(place, create=True) as gallery, gallery.transaction():
                yield gallery
        except GalleryError as error:
            raise GalleryError(str(error).replace(str(place), str(path))) from error


@contextmanager
def sole_writer(path: AnyPath) -> Iterator[None]:
    """Two programs that rewrite one model take turns, or one would undo the other."""
    place = Path(path).resolve()
    with ExitStack() as stack:
        # Whoever can't write there undoes nothing, and learns why when trying.
        if os.access(place.parent, os.W_OK) and place.parent.is_dir():
            lock = place.parent / f".{place.name[-_LONGEST_LOCK_NAME:]}.lock"
            try:
                stack.enter_context(locked(lock, _WAIT_SECONDS))
            except OSError as error:
                raise GalleryError(f"{path}: can't wait for other writers ({error})") from error
        yield
