"""YOLO datasets: a text file of boxes per image. Each box is an example."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from weebill.errors import DataError, ImageError
from weebill.images.boxes import Box, Size, region
from weebill.images.collection import Collection, Example, Split, box_name, split_named
from weebill.images.files import suffix_of
from weebill.images.formats import SUFFIXES
from weebill.images.picture import Picture
from weebill.images.trees import FolderTree, Tree
from weebill.images.yolo_settings import Legend, find_legend, legend_of, listed_images, parse_yaml

# Exporters leave corners a little outside the image, but pixel units are far beyond this.
LARGEST_FRACTION = 1.5

_BOX_LINE = re.compile(r"\s*\d+(\s+[-+.\deE]+){4}")


def read_yaml(location: Path) -> Collection:
    """The images that a dataset's YAML file lists or, if it lists none, those beside it."""
    settings = parse_yaml(str(location), location.read_text("utf-8-sig", "replace"))
    legend = legend_of(str(location), settings)
    splits, problems = listed_images(location, settings)
    tree = FolderTree(location.parent, list(splits) if splits or problems else None)
    tree.problems += problems
    images = list(splits) or tree.images()

    def existing(stem: str) -> str | None:
        return f"{stem}.txt" if (location.parent / f"{stem}.txt").is_file() else None

    apart, beside = _label_files(images, existing)
    examples = list(read_yolo(tree, images, beside | apart, legend, splits))
    return Collection(examples, tree.problems)


def label_files(tree: Tree, images: list[str]) -> dict[str, str]:
    """Each image's label file, in `labels/` or beside it. Empty when this is no YOLO dataset."""
    texts = {path[:-4]: path for path in tree.paths if suffix_of(path) == "txt"}
    if not texts:
        return {}
    apart, beside = _label_files(images, texts.get)
    if apart:
        return apart
    # Text files beside images may be captions or notes, unless a list of names goes with them.
    has_boxes = any(_BOX_LINE.match(tree.text(path)) for path in beside.values())
    return beside if has_boxes and find_legend(tree).names else {}


def _label_files(
    images: list[str], text_file: Callable[[str], str | None]
) -> tuple[dict[str, str], dict[str, str]]:
    """Those in `labels/`, and those beside their images. `text_file` finds one by its stem."""
    apart: dict[str, str] = {}
    beside: dict[str, str] = {}
    for image in images:
        # What follows the last dot of `2024-01-01 12.30.05` is no suffix.
        cut = posixpath.splitext(image)[0]
        for stem in (cut,) if suffix_of(image) in SUFFIXES else (image, cut):
            twin = re.sub(r"^(.*/)?images/", r"\1labels/", stem)
            if twin == stem:
                twin = re.sub(r"^(.*/)?Images/", r"\1Labels/", stem)
            if twin != stem and (found := text_file(twin)):
                apart[image] = found
                break
            if found := text_file(stem):
                beside.setdefault(image, found)
    return apart, beside


def read_yolo(
    tree: Tree,
    images: list[str],
    labels: dict[str, str],
    legend: Legend | None = None,
    splits: Mapping[str, Split] | None = None,
) -> Iterator[Example]:
    """The tree's own files give the legend, and its folders the splits, unless they are given."""
    names, has_points = legend or find_legend(tree)
    if not names:
        tree.problems.append(
            f"{tree.location}: no data.yaml or classes.txt names the classes, so they are numbered"
        )
    boxless = []
    for image in images:
        lines = tree.text(labels[image]).splitlines() if image in labels else []
        if not any(map(str.strip, lines)):
            boxless.append(image)
            continue
        name, read = tree.name(image), tree.reader(image)
        try:
            with Picture(read(), name) as picture:
                size = picture.size
        except ImageError as error:
            tree.problems.append(str(error))
            continue
        named = filter(None, map(split_named, reversed(image.split("/")[:-1])))
        split = splits[image] if splits else next(named, None)
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                label, box = _parse(line, size, names, has_points)
            except DataError as error:
                tree.problems.append(f"{tree.name(labels[image])}, line {number}: skipped: {error}")
            else:
                yield Example(box_name(name, number), label, read, name, split, box)
    tree.note_skipped(boxless, "no boxes are given")


def _parse(line: str, size: Size, names: dict[int, str], has_points: bool) -> tuple[str, Box]:
    expected = (
        f"got {line.strip()[:60]!r}; give a class number, then x, y, width and height in 0..1"
    )
    try:
        index, *values = map(float, line.split())
    except ValueError:
        raise DataError(expected) from None
    if len(values) >= 6 and len(values) % 2 == 0 and not (has_points or _has_flags(values)):
        # An outline or a rotated box: x and y of each corner.
        xs, ys = values[0::2], values[1::2]
        corners = min(xs), min(ys), max(xs), max(ys)
    elif len(values) >= 4:
        # A confidence or key points may follow.
        x, y, width, height = values[:4]
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    else:
        raise DataError(expected)
    if not index.is_integer() or index < 0 or max(corners) > LARGEST_FRACTION:
        raise DataError(expected)
    if names and int(index) not in names:
        raise DataError(f"class {int(index)} is not among the {len(names)} that have names")
    box = [fraction * side for fraction, side in zip(corners, size * 2, strict=True)]
    return names.get(int(index), str(int(index))), region(size, box)


def _has_flags(values: list[float]) -> bool:
    """Each key point's third value is 0, 1 or 2, for visible. No outline reaches 2."""
    return len(values) % 3 == 1 and 2 in values[6::3] and {*values[6::3]} <= {0, 1, 2}
