"""The gallery: the SQLite file of record for examples. docs/formats.md is its spec."""

import json
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from weebill.errors import GalleryError
from weebill.model.file import AnyPath

if TYPE_CHECKING:  # listing needs neither NumPy nor Pillow, which are slow to import
    from weebill.images import Box, Collection
    from weebill.model.arrays import Bytes, Positions

FORMAT_VERSION = 1
SUFFIX = ".gallery"
_APPLICATION_ID = int.from_bytes(b"wbgl", "big")
_BUSY_SECONDS = 600
_PAGE_ROWS = 256
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE state (revision INT NOT NULL, generation INT NOT NULL, keeps_images INT NOT NULL);
INSERT INTO state VALUES (0, 0, 1);
CREATE TABLE examples (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, label TEXT NOT NULL,
    origin TEXT NOT NULL, source TEXT NOT NULL, time REAL NOT NULL, stated INT NOT NULL,
    removed INT NOT NULL, burst TEXT, learned INT NOT NULL, revision INT NOT NULL);
CREATE INDEX by_revision ON examples (revision);
CREATE INDEX by_statement ON examples (time) WHERE stated;
CREATE TABLE images (
    number INTEGER PRIMARY KEY REFERENCES examples ON DELETE CASCADE, box TEXT, jpeg BLOB NOT NULL);
CREATE TABLE codes (
    number INT NOT NULL REFERENCES examples ON DELETE CASCADE, fingerprint TEXT NOT NULL,
    code BLOB NOT NULL, PRIMARY KEY (number, fingerprint)) WITHOUT ROWID;
CREATE TABLE models (fingerprint TEXT NOT NULL UNIQUE, baseline BLOB NOT NULL);
CREATE TABLE forgotten (label TEXT PRIMARY KEY);
"""


class Record(NamedTuple):
    """An example, or with `removed` the marker that it left."""

    id: str
    label: str
    origin: Literal["fitted", "enrolled"]
    source: str
    time: float
    stated: bool  # by a person, in enrolling or removing; that outranks whatever a fit wrote
    removed: bool = False
    burst: str | None = None
    jpeg: bytes | None = None
    box: "Box | None" = None


class Changes(NamedTuple):
    """Live examples with their codes, and the numbers of all rows that changed, gone or not."""

    revision: int
    touched: "Positions"
    numbers: "Positions"
    labels: list[str]
    codes: "Bytes"


# From all its fields, in half the time that the constructor takes.
_record = partial(tuple.__new__, Record)


class LabelCount(NamedTuple):
    label: str
    fitted: int
    enrolled: int
    unlearned: int  # examples that the last fit did not learn from


def gallery_beside(model_path: AnyPath) -> Path:
    """`shop.v1` and `shop.v2` must not share one, so only our own suffixes are replaced."""
    path = Path(model_path)
    name = path.stem if path.suffix.lower() in (".weebill", SUFFIX) else path.name
    return path.parent / (name + SUFFIX)


class Gallery:
    """Safe to share between threads, and to open from several processes."""

    def __init__(self, path: AnyPath, create: bool = False) -> None:
        self.path = Path(path)
        self._lock = threading.RLock()
        if not self.path.is_file() and not create:
            raise GalleryError(f"{path}: no such gallery")
        try:
            self._database = sqlite3.connect(
                path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise self._named(error) from error
        try:
            self._prepare(create)
        except BaseException:
            self.close()
            raise

    def _prepare(self, create: bool) -> None:
        # The rollback journal keeps a gallery one file, which is safe to copy between writes.
        self.query("PRAGMA synchronous = EXTRA")
        self.query("PRAGMA foreign_keys = ON")
        self.query("PRAGMA secure_delete = ON")
        self.query("PRAGMA trusted_schema = OFF")
        with self.transaction(write=create):
            if create and not self.query("SELECT 1 FROM sqlite_master"):
                for statement in _SCHEMA.split(";"):
                    self.query(statement)
        if self.query("PRAGMA application_id") != [(_APPLICATION_ID,)]:
            raise GalleryError(f"{self.path}: not a weebill gallery")
        if (version := self.query("PRAGMA user_version")[0][0]) != FORMAT_VERSION:
            raise GalleryError(
                f"{self.path}: format {version}, and this release reads format {FORMAT_VERSION}: "
                "upgrade weebill"
            )

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def __enter__(self) -> "Gallery":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def query(self, statement: str, *values: object) -> list[Any]:
        try:
            with self._lock:
                return self._database.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            raise self._named(error) from error

    def _write_each(self, statement: str, rows: Iterable[Sequence[object]]) -> int:
        """Returns how many rows changed."""
        try:
            with self._lock:
                return self._database.executemany(statement, rows).rowcount
        except sqlite3.Error as error:
            raise self._named(error) from error

    @contextmanager
    def transaction(self, write: bool = True) -> Iterator[None]:
        """All or nothing, and on disk when the block ends. One inside another joins it."""
        with self._lock:
            if self._database.in_transaction:
                yield
                return
            self.query("BEGIN IMMEDIATE" if write else "BEGIN")
            try:
                yield
                self.query("COMMIT")
            finally:
                self._database.rollback()

    def _named(self, error: sqlite3.Error) -> GalleryError:
        return GalleryError(f"{self.path}: {error}")

    @property
    def revision(self) -> int:
        return int(self.query("SELECT revision FROM state")[0][0])

    @property
    def generation(self) -> int:
        """Rises with each fit, which rewrites most rows: followers then start over."""
        return int(self.query("SELECT generation FROM state")[0][0])

    @property
    def keeps_images(self) -> bool:
        return bool(self.query("SELECT keeps_images FROM state")[0][0])

    @property
    def rows_written(self) -> int:
        """Through this connection."""
        return self._database.total_changes

    def next_revision(self) -> int:
        with self.transaction():
            self.query("UPDATE state SET revision = revision + 1")
            return self.revision

    def put(self, records: Iterable[Record]) -> int:
        """Keep each record that outranks what is here, so that order never matters."""
        kept, remaining = 0, iter(records)
        with self.transaction():
            revision, keeps_images = self.revision + 1, self.keeps_images
            while page := list(islice(remaining, _PAGE_ROWS)):
                kept += self._write_each(_PUT, [(*record[:8], revision) for record in page])
                if markers := [record.id for record in page if record.removed]:
                    self._wipe(markers)
                if keeps_images and (shown := [record for record in page if record.jpeg]):
                    numbers = self._live_numbers([record.id for record in shown])
                    images = [
                        (numbers[r.id], _box_text(r.box), r.jpeg) for r in shown if r.id in numbers
                    ]
                    self._write_each("INSERT OR IGNORE INTO images VALUES (?, ?, ?)", images)
            if kept:
                self.next_revision()
        return kept

    def _live_numbers(self, ids: Sequence[str]) -> dict[str, int]:
        return dict(self.query(_LIVE_NUMBERS, json.dumps(ids)))

    def _wipe(self, ids: Sequence[str]) -> None:
        """Those of them that are markers lose their images and codes."""
        for table in "images", "codes":
            self.query(_WIPE.format(table), json.dumps(ids))

    def replace_fitted(self, records: Iterable[Record], keep_images: bool) -> None:
        """A new fit's examples take the place of the last one's."""

        def noted() -> Iterator[Record]:
            for record in records:
                ids.append(record.id)
                yield record

        ids: list[str] = []
        with self.transaction():
            self.query(
                "UPDATE state SET generation = generation + 1, keeps_images = ?", keep_images
            )
            self.query("UPDATE examples SET time = 0 WHERE origin = 'fitted'")
            self.put(noted())
            # Markers, or merging an older copy of this gallery would bring them back.
            self._wipe([id_ for (id_,) in self.query(_DROP_FITTED, time.time())])
            self.query(_LEARNED, json.dumps(ids))
            if not keep_images:
                self.query(_DROP_FITTED_IMAGES)

    def now(self) -> float:
        """Later than every statement here, even on a device whose clock was set back."""
        [(latest,)] = self.query("SELECT max(time) FROM examples WHERE stated")
        return max(time.time(), (latest or 0) + 0.001)

    def remove(self, column: Literal["label", "id"], value: str) -> int:
        """Turn a class's examples, or the one with this id, into markers. Returns how many."""
        with self.transaction():
            rows, now = self.query(_LIVE.format(column), value), self.now()
            return self.put(
                Record(id_, label, "enrolled", "", now, True, True) for id_, label in rows
            )

    def records(self, label: str | None = None, images: bool = True) -> Iterator[Record]:
        """Markers too. Read a page at a time, so that writers are never held up for long."""
        last = 0
        while page := self.query(_PAGE, images, last, label, _PAGE_ROWS):
            for _, id_, name, origin, source, at, stated, removed, burst, jpeg, box in page:
                yield _record(
                    (
                        id_,
                        name,
                        origin,
                        source,
                        at,
                        bool(stated),
                        bool(removed),
                        burst,
                        jpeg,
                        _box(box),
                    )
                )
            last = page[-1][0]

    def counts(self) -> list[LabelCount]:
        return [LabelCount(*row) for row in self.query(_COUNTS)]

    def labels(self) -> set[str]:
        """All that it has a record of, removed ones too."""
        rows = self.query("SELECT label FROM examples UNION SELECT label FROM forgotten")
        return {label for (label,) in rows}

    def image(self, example_id: str) -> bytes | None:
        rows = self.query(
            "SELECT jpeg FROM images JOIN examples USING (number) WHERE id = ?", example_id
        )
        return rows[0][0] if rows else None

    def collection(self, lacking: str | None = None, since: int = 0) -> "Collection":
        """The examples that have images; with `lacking`, only those with no code of that model.

        `since` leaves out the rows that have not changed after that revision.
        Images are read when needed, each on a connection of its own: never inside a transaction.
        """
        from weebill.images import UNKNOWN, Collection, Example

        # CROSS JOIN fixes which table leads: the few rows that changed, or those with images.
        scope = "examples CROSS JOIN images" if since else "images CROSS JOIN examples"
        rows = self.query(_WITH_IMAGES.format(scope), since, lacking, UNKNOWN)
        path = self.path.resolve()
        return Collection(
            Example(
                source, label, partial(_read_image, path, id_), burst, None, _box(box), id_, origin
            )
            for id_, label, origin, source, burst, box in rows
        )

    def put_codes(self, fingerprint: str, ids: Sequence[str], codes: Iterable[Any]) -> None:
        """Rows that gain a code count as changed, so that followers pick them up.

        Each of `codes` is bytes, or a row of them in an array.
        """
        remaining, revision = zip(ids, codes, strict=True), None
        with self.transaction():
            while page := list(islice(remaining, _PAGE_ROWS)):
                wanted = json.dumps([id_ for id_, _ in page])
                numbers = dict(self.query(_UNCODED_NUMBERS, wanted, fingerprint))
                rows = [(numbers[i], fingerprint, bytes(code)) for i, code in page if i in numbers]
                if self._write_each("INSERT OR IGNORE INTO codes VALUES (?, ?, ?)", rows):
                    revision = revision or self.next_revision()
                    self.query(_TOUCH, revision, json.dumps([*numbers.values()]))


def _box_text(box: "Box | None") -> str:
    return json.dumps(box) if box else "null"


def _box(text: str | None) -> "Box | None":
    corners = text and text != "null" and json.loads(text)
    return tuple(corners) if corners else None


def _read_image(path: Path, example_id: str) -> bytes:
    with Gallery(path) as gallery:
        return gallery.image(example_id) or b""


_PUT = """
INSERT INTO examples (id, label, origin, source, time, stated, removed, burst, learned, revision)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0, ?)
ON CONFLICT (id) DO UPDATE SET
    label = excluded.label, origin = excluded.origin, source = excluded.source,
    time = excluded.time, stated = excluded.stated, removed = excluded.removed,
    burst = excluded.burst, revision = excluded.revision
WHERE (excluded.stated, excluded.time, excluded.removed, excluded.label)
    > (stated, time, removed, label)"""
# From the list to the table: `id IN` would first sort the list into an index of its own.
AMONG = "json_each(?) AS given CROSS JOIN examples ON examples.id = given.value"
_LIVE_NUMBERS = f"SELECT examples.id, number FROM {AMONG} WHERE NOT removed"
_UNCODED_NUMBERS = f"""{_LIVE_NUMBERS} AND NOT EXISTS (
    SELECT 1 FROM codes WHERE codes.number = examples.number AND fingerprint = ?)"""
_WIPE = f"DELETE FROM {{}} WHERE number IN (SELECT number FROM {AMONG} WHERE removed)"
_TOUCH = "UPDATE examples SET revision = ? WHERE number IN (SELECT value FROM json_each(?))"
_DROP_FITTED = """
UPDATE examples SET removed = 1, source = '', time = ? WHERE origin = 'fitted' AND time = 0
RETURNING id"""
_LEARNED = "UPDATE examples SET learned = id IN (SELECT value FROM json_each(?))"
_DROP_FITTED_IMAGES = """
DELETE FROM images WHERE number IN (SELECT number FROM examples WHERE origin = 'fitted')"""
_LIVE = "SELECT id, label FROM examples WHERE NOT removed AND {} = ?"
_PAGE = """
SELECT number, id, label, origin, source, time, stated, removed, burst, iif(?, jpeg, NULL), box
FROM examples LEFT JOIN images USING (number)
WHERE number > ? AND label = coalesce(?, label) ORDER BY number LIMIT ?"""
_COUNTS = """
SELECT label, sum(origin = 'fitted'), sum(origin = 'enrolled'), sum(NOT learned)
FROM examples WHERE NOT removed GROUP BY label ORDER BY label"""
_WITH_IMAGES = """
SELECT id, label, origin, source, burst, box FROM {} USING (number)
WHERE revision > ?1 AND (?2 IS NULL OR label != ?3) AND (?2 IS NULL OR NOT EXISTS (
    SELECT 1 FROM codes WHERE codes.number = images.number AND fingerprint = ?2))"""
