"""What a model file and its gallery hold, as plain data for JSON."""

from datetime import datetime, timezone
from pathlib import Path
from typing import TYPE_CHECKING, Any

from weebill.errors import DataError
from weebill.model.fields import FORMAT_VERSION
from weebill.model.file import AnyPath, open_model
from weebill.model.gallery import Gallery, Record, gallery_beside

if TYPE_CHECKING:  # listing a gallery needs no model
    from weebill.model.manifest import Manifest


def describe(path: AnyPath) -> dict[str, Any]:
    """Reads and checks the whole file."""
    model = open_model(path)
    model.verify()
    manifest = model.manifest
    return {
        **manifest.notes,
        "path": str(path),
        "format": FORMAT_VERSION,
        "file_bytes": Path(path).stat().st_size,
        "fingerprint": manifest.fingerprint,
        "revision": model.classes.revision,
        "input_size": [manifest.preprocess.width, manifest.preprocess.height],
        "classes": list(model.classes.names),
        "tiers": tier_table(manifest),
    }


def tier_table(manifest: "Manifest") -> list[dict[str, Any]]:
    return [
        {key: value for key, value in vars(tier).items() if key != "thresholds"}
        for tier in manifest.tiers
    ]


def list_gallery(path: AnyPath, label: str | None = None) -> list[dict[str, Any]]:
    """Counts by class or, given a label, that class's examples. `path` names either file."""
    with Gallery(gallery_beside(path)) as gallery:
        return listing(gallery, label)


def listing(gallery: Gallery, label: str | None) -> list[dict[str, Any]]:
    if label is None:
        return [count._asdict() for count in gallery.counts()]
    rows = [_example(r) for r in gallery.records(label, images=False) if not r.removed]
    if not rows:
        raise DataError(f"{gallery.path} has no examples of {label!r}")
    return rows


def _example(record: Record) -> dict[str, Any]:
    time = datetime.fromtimestamp(record.time, timezone.utc).isoformat(timespec="seconds")
    return {
        "id": record.id,
        "label": record.label,
        "origin": record.origin,
        "time": time,
        "source": record.source,
    }
