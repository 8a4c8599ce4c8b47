"""From whatever users hold their labelled images in, to one collection."""

import os
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from weebill.errors import DataError
from weebill.images.collection import Collection, Example, composed
from weebill.images.picture import ImageInput
from weebill.images.trees import FolderTree, Tree

Source: TypeAlias = "str | os.PathLike[str] | tuple[Any, ...] | Collection"

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tbz2", ".txz", ".tar.gz", ".tar.bz2", ".tar.xz")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
ALLOWED = (
    "give a folder that holds a folder per class, a YOLO dataset, a zip or tar of either, "
    "or a CSV of path and label"
)


def read_collection(*sources: Source) -> Collection:
    """List the examples of all sources, decoding none. Labels merge by name."""
    if not sources:
        raise DataError(f"got no data; {ALLOWED}")
    parts = [_read(source, number) for number, source in enumerate(sources, 1)]
    if len(parts) == 1:
        return parts[0]
    return Collection(
        (example for part in parts for example in part),
        (problem for part in parts for problem in part.problems),
    )


def _read(source: Source, number: int) -> Collection:
    if isinstance(source, Collection):
        return source
    if isinstance(source, tuple) and len(source) in (2, 3):
        return _read_arrays("images" if number == 1 else f"images{number}", *source)
    if not isinstance(source, (str, os.PathLike)):
        raise DataError(f"got a {type(source).__name__}; give a path or an (images, labels) tuple")
    try:
        collection = _read_path(Path(source))
    except OSError as error:
        raise DataError(f"{error.filename or source}: {str(error.strerror).lower()}") from error
    if not collection:
        first = f" ({collection.problems[0]})" if collection.problems else ""
        raise DataError(f"{source}: found no labelled images{first}; {ALLOWED}")
    return collection


def _read_path(path: Path) -> Collection:
    # The readers are imported here because a device that only predicts never needs them.
    if path.is_dir():
        return _read_tree(FolderTree(path))
    path.stat()
    if path.name.lower().endswith(ARCHIVE_SUFFIXES):
        from weebill.images.archives import open_archive

        return _read_tree(open_archive(path))
    if path.name.lower().endswith(TABLE_SUFFIXES):
        from weebill.images.tables import read_table

        return read_table(path)
    if path.suffix.lower() in (".yaml", ".yml"):
        from weebill.images.yolo import read_yaml

        return read_yaml(path)
    raise DataError(f"{path}: this kind of file holds no labelled images; {ALLOWED}")


def _read_tree(tree: Tree) -> Collection:
    from weebill.images.folders import read_class_folders
    from weebill.images.yolo import label_files, read_yolo

    images = tree.images()
    if labels := label_files(tree, images):
        examples = list(read_yolo(tree, images, labels))
    else:
        examples = list(read_class_folders(tree, images, not isinstance(tree, FolderTree)))
    return Collection(examples, tree.problems)


def _read_arrays(prefix: str, images: Any, labels: Any, groups: Any = None) -> Collection:
    parts = [images, labels] if groups is None else [images, labels, groups]
    if any(isinstance(part, (str, bytes)) or not hasattr(part, "__len__") for part in parts):
        kinds = ", ".join(type(part).__name__ for part in parts)
        raise DataError(f"got a tuple of {kinds}; give (images, labels) as arrays or lists")
    if len({len(part) for part in parts}) > 1 or not len(images):
        lengths = " and ".join(str(len(part)) for part in parts)
        raise DataError(f"got {lengths} items; give one label, and one group if any, per image")
    if getattr(labels, "ndim", 1) != 1:
        raise DataError(f"got labels of shape {labels.shape}; give one name or number per image")
    # A pandas column is indexed by its own keys, not by position.
    images = getattr(images, "array", images)
    paths = list(images) if isinstance(images[0], (str, os.PathLike)) else None
    examples = []
    for index, (label, group) in enumerate(
        zip(labels, [None] * len(labels) if groups is None else groups, strict=True)
    ):
        is_path = paths is not None and isinstance(paths[index], (str, os.PathLike))
        name = str(images[index]) if is_path else f"{prefix}[{index}]"
        text = _text(label)
        if text is None:
            raise DataError(f"{name}: got the label {label!r}; give a name or a number")
        examples.append(Example(name, text, partial(_item, images, index), _text(group)))
    return Collection(examples)


def _item(images: Any, index: int) -> ImageInput:
    image: ImageInput = images[index]
    return image


def _text(value: Any) -> str | None:
    value = value.item() if hasattr(value, "item") else value
    if value is None or value != value or value == "":
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return composed(value.decode() if isinstance(value, bytes) else str(value))
