"""A fitted model on its way to disk, with its gallery."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from weebill.device.evaluation import TierScore, summarise
from weebill.errors import DataError, GalleryError, ModelFileError
from weebill.fitting.assembly import Assembled
from weebill.fitting.dataset import Dataset
from weebill.fitting.standings import Tried
from weebill.images import UNKNOWN
from weebill.images.files import printable
from weebill.model import enrolment
from weebill.model.atomic import flush, replacing
from weebill.model.classes import Classes
from weebill.model.editing import sole_writer, warn_past_size, writing
from weebill.model.file import AnyPath, Model, open_model
from weebill.model.gallery import SUFFIX, Gallery, Record, gallery_beside
from weebill.model.tiers import load_tier
from weebill.progress import Progress


@dataclass(frozen=True, repr=False)
class Fitted:
    _assembled: Assembled
    tried: Sequence[Tried]
    _dataset: Dataset
    _keep_images: bool | None  # None leaves it as the gallery has it
    _interrupted: bool
    _progress: Progress

    @property
    def model(self) -> Model:
        return self._assembled.model

    def save(self, path: AnyPath) -> Path:
        """Write the model, and the gallery beside it. If anything fails, neither changes.

        Examples that were enrolled in that gallery stay, and those removed from it stay out.
        """
        path = checked_destination(path)
        if self._interrupted and path.exists():
            path = path.with_stem(f"{path.stem}-interrupted")
            self._progress.warn(f"the earlier model stays as it is; this one goes to {path}")
        check_nothing_is_lost(path, self._dataset.classes)
        with (
            sole_writer(path),
            replacing(path) as partial,
            writing(gallery_beside(path)) as gallery,
        ):
            keep_images = gallery.keeps_images if self._keep_images is None else self._keep_images
            gallery.replace_fitted(self._records(), keep_images)
            manifest, ids = self.model.manifest, self._dataset.ids
            gallery.put_codes(
                manifest.fingerprint, ids[: len(self._assembled.codes)], self._assembled.codes
            )
            # The gallery alone says what the classes are; the fit's own must not come back.
            bare = replace(self.model, classes=Classes.empty(manifest.widths))
            enrolment.catch_up(
                gallery, bare, load_tier(bare, len(manifest.tiers) - 1), self._progress
            )
            model = replace(bare, classes=enrolment.derive_classes(gallery, manifest))
            self._warn_of_lost(gallery, model)
            size = partial.write_bytes(model.to_bytes())
            flush(partial)
        warn_past_size(model, size, self._progress)
        return path

    def report(self, path: AnyPath) -> None:
        """Write one HTML page on the held-out images, the tiers and all that was tried."""
        from weebill.fitting.report import write_report

        tiers = self.model.manifest.tiers
        scores = [TierScore(t.accuracy or 0, t.code_accuracy or 0, t.code_bytes) for t in tiers]
        if not self._assembled.held_out:
            raise DataError("nothing could be held out to report on: use weebill evaluate --report")
        dataset = self._dataset
        result = summarise(
            self._assembled.held_out, scores, dataset.classes, [], dataset.duplicates
        )
        write_report(path, self.model, result, "held-out", self.tried)

    def _records(self) -> Iterator[Record]:
        now = time.time()
        for example, id_ in zip(self._dataset.examples, self._dataset.ids, strict=True):
            source, (jpeg, box) = printable(example.name), self._dataset.copy(id_)
            group = example.group and printable(example.group)
            yield Record(
                id_, example.label, example.origin, source, now, False, False, group, jpeg, box
            )

    def _warn_of_lost(self, gallery: Gallery, model: Model) -> None:
        if not model.classes.names:
            raise DataError(
                f"{gallery.path} has forgotten every image of this fit: choose another name"
            )
        present = {*model.classes.names, UNKNOWN}
        for count in gallery.counts():
            if count.label not in present:
                self._progress.warn(
                    f"{count.label} has no stored images to re-encode: enroll it again"
                )


def checked_destination(path: AnyPath) -> Path:
    """Refuses what could only fail after the whole fit."""
    path = Path(path)
    if path.is_dir() or not path.resolve().parent.is_dir():
        raise DataError(f"{path}: the model needs a file name in a folder that exists")
    if not os.access(path.resolve().parent, os.W_OK):
        raise DataError(f"{path}: no permission to write in that folder")
    if path.suffix.lower() == SUFFIX:
        raise DataError(f"{path}: that is the gallery's name; end the model's with .weebill")
    return path


def check_nothing_is_lost(path: AnyPath, classes: Sequence[str]) -> None:
    """A model that came without its gallery has classes that no new fit could re-encode."""
    try:
        with closing(open_model(path)) as earlier, Gallery(gallery_beside(path)) as gallery:
            recorded = gallery.labels()
    except (ModelFileError, GalleryError):
        return
    if lost := sorted(set(earlier.classes.names) - recorded - set(classes)):
        raise DataError(
            f"{path} has {len(lost)} classes, such as {lost[0]!r}, with no examples in its gallery "
            "or in the data: give their photos too, forget them, or fit to another name"
        )
