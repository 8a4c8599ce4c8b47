"""One model in service, and the thread that keeps it abreast of the gallery."""

import threading
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from weebill.edge.galleries import Galleries
from weebill.edge.index import Space
from weebill.edge.snapshot import Snapshot
from weebill.errors import WeebillError
from weebill.model import enrolment
from weebill.model.file import Model, open_model
from weebill.model.gallery import Changes, Gallery
from weebill.model.tiers import load_tier
from weebill.progress import SILENT, Progress

POLL_SECONDS = 0.2


class _Lineage(NamedTuple):
    """While this holds, the gallery's changes since a revision are all that has happened."""

    generation: int
    inherited: bytes
    witness: list[tuple[int, str]]  # a row that another gallery, copied over this one, would lack


class Edition:
    def __init__(self, model: Model, galleries: Galleries, progress: Progress) -> None:
        self.model, self.manifest = model, model.manifest
        self.whole = load_tier(model, len(model.manifest.tiers) - 1)
        self.problem: str | None = None
        self._galleries, self._progress = galleries, progress
        self._swapping = threading.Lock()
        self._refreshed = threading.Condition()
        self._wanted, self._retired = threading.Event(), False
        # Rows up to this revision have their codes. A snapshot may be further on, and lack the
        # examples that were enrolled through another model while this one was encoding.
        self._encoded = 0
        self._inherited: tuple[object, bytes] = None, b""  # with the rows that it came from

    def catch_up(self) -> None:
        with Gallery(path := self._galleries.path, create=not path.exists()) as gallery:
            revision = gallery.revision
            enrolment.catch_up(gallery, self.model, self.whole, self._progress)
            self._encoded = revision

    def start(self) -> None:
        with self._galleries.opened() as gallery:
            snapshot, self._lineage = self._read_whole(gallery)
        self.snapshot = snapshot
        # Devices send the largest tier's code unless something holds them back.
        spaces = (snapshot.space_needed(t.exit, t.code_bytes) for t in self.manifest.tiers[::-1])
        if space := next(filter(None, spaces), None):
            self.with_index(space)
        with self._galleries.opened() as gallery:
            self._refresh(gallery)  # all that took time, and enrolment went on
        threading.Thread(target=self._follow, name="weebill-follower", daemon=True).start()

    def reaches(self, revision: int) -> bool:
        """Looks at the gallery at once, and waits for that as long as it would between looks."""
        with self._refreshed:
            if self.snapshot.classes.revision < revision:
                self._wanted.set()
                self._refreshed.wait(POLL_SECONDS)
        return self.snapshot.classes.revision >= revision

    def retire(self) -> None:
        self._retired = True

    def with_index(self, space: Space) -> Snapshot:
        """Takes seconds, the first time, in a gallery of a million."""
        if space in (snapshot := self.snapshot).indexes:
            return snapshot
        with self._swapping:
            if space not in self.snapshot.indexes:
                self.snapshot = self.snapshot.indexed([space])
            return self.snapshot

    def _follow(self) -> None:
        while not self._retired:
            self._wanted.wait(POLL_SECONDS)
            self._wanted.clear()
            try:
                with self._galleries.opened() as gallery:
                    self._refresh(gallery)
                self.problem = None
                with self._refreshed:
                    self._refreshed.notify_all()
            except Exception as error:  # whatever it is, matching goes on with what it has
                cause = str(error) if isinstance(error, WeebillError) else repr(error)
                if cause != self.problem:
                    self._progress.warn(f"can't follow the gallery: {cause}")
                self.problem = cause

    def _refresh(self, gallery: Gallery) -> None:
        since = self.snapshot.classes.revision
        with gallery.transaction(write=False):
            revision = gallery.revision
            if revision == since == self._encoded and self._is_same_gallery(gallery):
                return
            lineage, changes = self._news(gallery, since)
        # Others may have enrolled with another model. Their examples need a code of this one.
        if enrolment.encode_missing(gallery, self.whole, SILENT, self._encoded if changes else 0):
            lineage, changes = self._news(gallery, since)
        if changes:
            with self._swapping:
                self.snapshot, self._lineage = self.snapshot.changed(changes), lineage
        else:
            snapshot, lineage = self._read_whole(gallery)
            snapshot = snapshot.indexed(self.snapshot.indexes)
            with self._swapping:
                self.snapshot, self._lineage = snapshot, lineage
        self._encoded = revision if changes else 0

    def _news(self, gallery: Gallery, since: int) -> tuple[_Lineage, Changes | None]:
        """No changes where they would not be all that has happened."""
        with gallery.transaction(write=False):
            lineage = self._lineage_of(gallery)
            continues = self._continues(gallery, lineage)
            return lineage, enrolment.changes(gallery, self.manifest, since) if continues else None

    def _read_whole(self, gallery: Gallery) -> tuple[Snapshot, _Lineage]:
        with gallery.transaction(write=False):
            inherited = enrolment.baseline(gallery, self.manifest)
            everything, lineage = (
                enrolment.changes(gallery, self.manifest),
                self._lineage_of(gallery),
            )
        return Snapshot.of(self.manifest, inherited, everything), lineage

    def _lineage_of(self, gallery: Gallery) -> _Lineage:
        if (rows := enrolment.baseline_rows(gallery, self.manifest)) != self._inherited[0]:
            classes = replace(enrolment.baseline(gallery, self.manifest), revision=0)
            self._inherited = rows, classes.to_bytes()
        witness = gallery.query("SELECT number, id FROM examples ORDER BY number DESC LIMIT 1")
        return _Lineage(gallery.generation, self._inherited[1], witness)

    def _is_same_gallery(self, gallery: Gallery) -> bool:
        here = "SELECT 1 FROM examples WHERE number = ? AND id = ?"
        return gallery.generation == self._lineage.generation and all(
            gallery.query(here, *row) for row in self._lineage.witness
        )

    def _continues(self, gallery: Gallery, lineage: _Lineage) -> bool:
        return (
            gallery.revision >= self.snapshot.classes.revision
            and self._is_same_gallery(gallery)
            and lineage.inherited == self._lineage.inherited
        )


def read_model(path: Path) -> Model:
    """Whole, checked and in memory, where a copy over the file can't reach it."""
    opened = open_model(path)
    try:
        members = {name: opened.member(name) for name in opened.manifest.members}
    finally:
        opened.close()
    return Model(path.name, opened.manifest, opened.classes, members.__getitem__)
