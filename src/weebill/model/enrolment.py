"""Changing a gallery for one model, and deriving the model's classes from it."""

import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from weebill.errors import DataError, GalleryError, ImageError
from weebill.images import UNKNOWN, Example
from weebill.images.files import printable
from weebill.model.arrays import Bytes, Floats
from weebill.model.classes import BLOCK_ROWS, Classes, clean_label
from weebill.model.embedding import embedded
from weebill.model.file import Model
from weebill.model.gallery import AMONG, Changes, Gallery, Record
from weebill.model.manifest import MALFORMED, Exit, Manifest
from weebill.progress import SILENT, Progress

if TYPE_CHECKING:  # forgetting needs no runtime
    from weebill.model.tiers import LoadedTier

_COMMIT_ROWS = 512
_DECODE_ROWS = 16384
_MODELS_KEPT = 2  # the one in use, and the one before for devices that have not updated yet


def stored_codes(manifest: Manifest, embeddings: Iterable[Floats]) -> Bytes:
    """Each exit's whole code, end to end: what the gallery keeps of an example."""
    pairs = zip(manifest.exits, embeddings, strict=True)
    return np.hstack([exit_.quantizer.encode(z, exit_.quantizer.longest) for exit_, z in pairs])


def split_codes(manifest: Manifest, codes: Bytes) -> list[Bytes]:
    ends = np.cumsum([exit_.quantizer.longest for exit_ in manifest.exits])
    return np.split(codes, ends[:-1], axis=1)


def with_codes(
    classes: Classes, manifest: Manifest, labels: Sequence[str], codes: Bytes, sign: int = 1
) -> Classes:
    for start in range(0, len(codes), _DECODE_ROWS):
        rows = slice(start, start + _DECODE_ROWS)
        parts = zip(manifest.exits, split_codes(manifest, codes[rows]), strict=True)
        classes = classes.updated(labels[rows], [_decoded(e, c) for e, c in parts], sign)
    return classes


def _decoded(exit_: Exit, codes: Bytes) -> Floats:
    embeddings = np.empty((len(codes), exit_.columns), np.float32)
    for start in range(0, len(codes), BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        embeddings[block] = exit_.quantizer.decode(codes[block])
    return embeddings


def encoded(
    whole: "LoadedTier",
    examples: Iterable[Example],
    keep: bool = True,
    max_memory: int | None = None,
) -> Iterator[tuple[Record, Bytes] | ImageError]:
    """Each example as an enrolment that is yet to be timed, with its stored code.

    `whole` is a model's largest tier.
    """
    for errors, read, embeddings in embedded(whole, examples, keep, max_memory):
        yield from errors
        codes = stored_codes(whole.manifest, embeddings) if read else ()
        for (example, seen), code in zip(read, codes, strict=True):
            source, kept = printable(example.name), (example.group, seen.jpeg, seen.box)
            yield Record(seen.id, example.label, "enrolled", source, 0, True, False, *kept), code


def enroll(gallery: Gallery, manifest: Manifest, entries: Sequence[tuple[Record, Bytes]]) -> None:
    """On disk when this returns. An image that is here already takes the new label."""
    with gallery.transaction():
        now = gallery.now()
        gallery.put(record._replace(time=now) for record, _ in entries)
        _put_codes(gallery, manifest, entries)


def _put_codes(
    gallery: Gallery, manifest: Manifest, entries: Sequence[tuple[Record, Bytes]]
) -> None:
    ids, codes = [record.id for record, _ in entries], [code for _, code in entries]
    gallery.put_codes(manifest.fingerprint, ids, codes)


def forget(gallery: Gallery, model: Model, label_or_id: str) -> int:
    """Remove a class or one example. Returns how many examples went."""
    with gallery.transaction():
        inherited = baseline(gallery, model.manifest)
        of_class = gallery.remove("label", label_or_id)
        removed = of_class or gallery.remove("id", label_or_id)
        if of_class or label_or_id in inherited.names:
            gallery.query("INSERT OR IGNORE INTO forgotten VALUES (?)", label_or_id)
            gallery.next_revision()
            removed += int(inherited.counts[np.array(inherited.names, object) == label_or_id].sum())
        if not removed:
            raise DataError(
                f"there is no class or example {label_or_id!r}: see weebill gallery list"
            )
        gone = label_or_id, UNKNOWN
        if {*inherited.names} <= {*gone} and not gallery.query(_OF_OTHER_CLASS, *gone):
            raise DataError(f"{label_or_id!r} is the last of the classes: enroll another first")
    return removed


def merge(gallery: Gallery, other: Gallery, manifest: Manifest) -> int:
    """Take in what `other` has gained and lost. Returns how many examples changed."""
    _check_mergeable(other, manifest)
    # What a fit there dropped is its own business.
    records = (record for record in other.records() if record.stated or not record.removed)
    changed = 0
    while page := list(islice(records, _COMMIT_ROWS)):
        with gallery.transaction():
            here = set(gallery.query(_LIVE_AMONG, _ids(page)))
            news = [r for r in page if r.stated or (r.id, r.label) not in here]
            if not news:
                continue
            # Nothing here fitted them, so the next fit here must keep them.
            changed += gallery.put(
                r if r.origin == "enrolled" else r._replace(origin="enrolled") for r in news
            )
            # Its codes save encoding again, and are all there is of examples with no image.
            known = dict(other.query(_CODES_AMONG, _ids(news), manifest.fingerprint))
            gallery.put_codes(manifest.fingerprint, list(known), known.values())
    with gallery.transaction():
        for (label,) in other.query(_FORGOTTEN):
            if gallery.query("INSERT OR IGNORE INTO forgotten VALUES (?) RETURNING 1", label):
                gallery.next_revision()
        # Where `other` has the examples behind a model's own prototype, they would count twice.
        if (kept := _stored_baseline(gallery, manifest)) and kept.names:
            left = kept.without(_covered(other, manifest, kept, fitted_only=True))
            _store_baseline(gallery, manifest, left, kept.revision)
    return changed


def warn_of_unusable(other: Gallery, fingerprint: str, progress: Progress) -> None:
    [(count,)] = other.query(_UNUSABLE, UNKNOWN, fingerprint)
    if count:
        progress.warn(
            f"{other.path}: {count:,} of its examples have no stored image and no code of this "
            "model, so they can't be matched: enrol their photos, or use the model that was fitted "
            "to them"
        )


def _ids(records: Iterable[Record]) -> str:
    return json.dumps([record.id for record in records])


def _check_mergeable(other: Gallery, manifest: Manifest) -> None:
    """Before anything is written: one bad row would make this gallery unreadable too."""
    try:
        if other.query(_BAD_ROWS, manifest.fingerprint, _stored_bytes(manifest)):
            raise ValueError("a row holds a value of the wrong kind")
        for label in other.labels():
            clean_label(label, allow_unknown=True)
        for (text,) in other.query("SELECT box FROM images WHERE box != 'null'"):
            if np.array(json.loads(text), float).shape != (4,):
                raise ValueError("a box does not have four edges")
    except GalleryError:
        raise
    except MALFORMED as error:
        raise GalleryError(f"{other.path}: damaged ({error}); copy it again") from error


def catch_up(
    gallery: Gallery, model: Model, whole: "LoadedTier", progress: Progress = SILENT
) -> None:
    """Give every stored image a code of this model. Others may write to the gallery meanwhile."""
    encode_missing(gallery, whole, progress)
    register(gallery, model)


def encode_missing(
    gallery: Gallery, whole: "LoadedTier", progress: Progress, since: int = 0
) -> bool:
    """Only rows that changed after revision `since` are looked at. Whether any lacked a code."""
    examples = gallery.collection(lacking=whole.manifest.fingerprint, since=since)
    if not examples:
        return False
    # Read here, on this connection: another would wait for a transaction that this thread holds.
    loaded = (replace(e, read=partial(bytes, gallery.image(str(e.id)) or b"")) for e in examples)
    results = encoded(whole, loaded, keep=False)
    results = iter(progress.track(results, "Re-encoding", len(examples)))
    while page := list(islice(results, _COMMIT_ROWS)):
        _put_codes(gallery, whole.manifest, list(readable(page, progress)))
    return True


def readable(
    results: Iterable[tuple[Record, Bytes] | ImageError], progress: Progress
) -> Iterator[tuple[Record, Bytes]]:
    for result in results:
        if isinstance(result, ImageError):
            progress.warn(f"skipped {result}")
        else:
            yield result


def register(gallery: Gallery, model: Model) -> None:
    """On meeting a model file, keep the prototypes of classes whose examples are elsewhere."""
    fingerprint, classes = model.manifest.fingerprint, model.classes
    # A baseline has no use for a revision; it holds there a checksum of the classes it came from.
    checksum = zlib.crc32(classes.to_bytes())
    known = _stored_baseline(gallery, model.manifest)
    if known and known.revision == checksum and gallery.query(_NEWEST) == [(fingerprint,)]:
        return
    with gallery.transaction():
        if known is None:
            inherited = classes.without(_covered(gallery, model.manifest, classes))
        elif known.revision == checksum:
            inherited = known
        else:
            # Enrolled elsewhere and copied here. A class with rows here may have them summed in.
            here = {label for (label,) in gallery.query("SELECT DISTINCT label FROM examples")}
            inherited = _joined(known.without({*known.names} - here), classes.without(here))
        _store_baseline(gallery, model.manifest, inherited, checksum)
        gallery.query("UPDATE state SET revision = max(revision, ?)", classes.revision)
        if gallery.query(_DROP_OLD_MODELS, _MODELS_KEPT):
            gallery.query(
                "DELETE FROM codes WHERE fingerprint NOT IN (SELECT fingerprint FROM models)"
            )


def _covered(
    gallery: Gallery, manifest: Manifest, classes: Classes, fitted_only: bool = False
) -> list[str]:
    """The classes whose examples this gallery holds."""
    counts = dict(zip(classes.names, classes.counts.tolist(), strict=True))
    coverage = gallery.query(_COVERAGE, manifest.fingerprint)
    return [
        label
        for label, fitted, rows in coverage
        if fitted or (not fitted_only and rows >= counts.get(label, 0))
    ]


def _store_baseline(gallery: Gallery, manifest: Manifest, classes: Classes, checksum: int) -> None:
    before = _stored_baseline(gallery, manifest)
    content = replace(classes, revision=checksum).to_bytes()
    gallery.query("REPLACE INTO models VALUES (?, ?)", manifest.fingerprint, content)
    if before and replace(before, revision=checksum).to_bytes() != content:
        gallery.next_revision()


def _joined(first: Classes, second: Classes) -> Classes:
    """They share no class."""
    names = first.names + second.names
    order = sorted(range(len(names)), key=names.__getitem__)
    sums = tuple(np.vstack(pair)[order] for pair in zip(first.sums, second.sums, strict=True))
    return Classes(tuple(sorted(names)), np.append(first.counts, second.counts)[order], sums, 0)


def _stored_baseline(gallery: Gallery, manifest: Manifest) -> Classes | None:
    rows = gallery.query(_BASELINE, manifest.fingerprint)
    return Classes.from_bytes(rows[0][0], manifest.widths) if rows else None


def baseline(gallery: Gallery, manifest: Manifest) -> Classes:
    """The classes that came with the model alone, less those forgotten since."""
    classes = _stored_baseline(gallery, manifest) or Classes.empty(manifest.widths)
    return classes.without({label for (label,) in gallery.query(_FORGOTTEN)})


def baseline_rows(gallery: Gallery, manifest: Manifest) -> object:
    """While these are equal, so is `baseline`, which takes far longer."""
    return gallery.query(_BASELINE, manifest.fingerprint), gallery.query(_FORGOTTEN)


def changes(gallery: Gallery, manifest: Manifest, since: int = 0) -> Changes:
    """What happened after revision `since`; from 0, everything."""
    with gallery.transaction(write=False):
        revision, code_bytes = gallery.revision, _stored_bytes(manifest)
        scope = "examples" if since else "examples NOT INDEXED"  # a plain scan is far quicker
        rows = gallery.query(_CHANGES.format(scope), manifest.fingerprint, since)
    live = [row for row in rows if row[2] is not None and row[1] != UNKNOWN]
    codes = np.frombuffer(b"".join([row[2] for row in live]), np.uint8)
    if len(codes) != len(live) * code_bytes:
        raise GalleryError(f"{gallery.path}: its codes are damaged; fit again")
    touched, numbers = (np.array([row[0] for row in part], np.intp) for part in (rows, live))
    labels = [row[1] for row in live]
    return Changes(revision, touched, numbers, labels, codes.reshape(-1, code_bytes))


def _stored_bytes(manifest: Manifest) -> int:
    return sum(exit_.quantizer.longest for exit_ in manifest.exits)


def derive_classes(gallery: Gallery, manifest: Manifest) -> Classes:
    with gallery.transaction(write=False):
        inherited, rows = baseline(gallery, manifest), changes(gallery, manifest)
    return replace(with_codes(inherited, manifest, rows.labels, rows.codes), revision=rows.revision)


_LIVE_AMONG = f"SELECT examples.id, label FROM {AMONG} WHERE NOT removed"
_CODES_AMONG = f"""
SELECT examples.id, code FROM {AMONG} CROSS JOIN codes USING (number) WHERE fingerprint = ?"""
_CHANGES = """
SELECT examples.number, label, code FROM {}
LEFT JOIN codes ON codes.number = examples.number AND fingerprint = ? WHERE revision > ?"""
_UNUSABLE = """
SELECT count(*) FROM examples WHERE NOT removed AND label != ?
    AND number NOT IN (SELECT number FROM images)
    AND number NOT IN (SELECT number FROM codes WHERE fingerprint = ?)"""
_OF_OTHER_CLASS = "SELECT 1 FROM examples WHERE label NOT IN (?, ?) AND NOT removed LIMIT 1"
_BAD_ROWS = """
SELECT 1 FROM examples WHERE typeof(id) != 'text' OR typeof(source) != 'text'
    OR typeof(burst) NOT IN ('text', 'null') OR NOT time BETWEEN 0 AND 1e11
UNION ALL SELECT 1 FROM images WHERE typeof(jpeg) != 'blob'
UNION ALL SELECT 1 FROM codes WHERE fingerprint = ?
    AND (typeof(code) != 'blob' OR length(code) != ?)
LIMIT 1"""
_COVERAGE = """
SELECT label, sum(NOT stated AND NOT removed), count(*) FROM examples
WHERE removed AND stated OR number IN (SELECT number FROM codes WHERE fingerprint = ?)
GROUP BY label"""
_BASELINE = "SELECT baseline FROM models WHERE fingerprint = ?"
_FORGOTTEN = "SELECT label FROM forgotten"
_NEWEST = "SELECT fingerprint FROM models ORDER BY rowid DESC LIMIT 1"
_DROP_OLD_MODELS = """
DELETE FROM models WHERE rowid NOT IN (SELECT rowid FROM models ORDER BY rowid DESC LIMIT ?)
RETURNING 1"""
