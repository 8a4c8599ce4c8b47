"""YOLO datasets: a text file of boxes per image. Each box is an example."""

import posixpath
import re
from collections.abc import Iterator

from weebill.errors import DataError, ImageError
from weebill.images.boxes import Box, Size, region
from weebill.images.collection import Example, box_name, composed, split_named
from weebill.images.files import suffix_of
from weebill.images.picture import Picture
from weebill.images.trees import Tree

NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
# Exporters leave corners a little outside the image, but pixel units are far beyond this.
LARGEST_FRACTION = 1.5

_BOX_LINE = re.compile(r"\s*\d+(\s+[-+.\deE]+){4}")
_POINTS_SHAPE = re.compile(r"^kpt_shape *:", re.MULTILINE)
_NAMES_BLOCK = re.compile(r"^names *:(.*(?:\n(?:[-\s#\]}].*)?$)*)", re.MULTILINE)
_QUOTED = r"""'(?:[^']|'')*'|"(?:[^"\\]|\\.)*\""""
_FLOW_ITEM = re.compile(rf"#.*|(?:(\d+) *: *)?({_QUOTED}|[^\s,\[\]{{}}](?:(?! #)[^,\[\]{{}}])*)")
_BLOCK_ITEM = re.compile(rf"^\s*(?:-|['\"]?(\d+)['\"]? *:) *({_QUOTED}|.*)", re.MULTILINE)


def label_files(tree: Tree, images: list[str]) -> dict[str, str]:
    """Each image's label file, in `labels/` or beside it. Empty when this is no YOLO dataset."""
    texts = {path[:-4]: path for path in tree.paths if suffix_of(path) == "txt"}
    if not texts:
        return {}
    apart, beside = {}, {}
    for image in images:
        stem = posixpath.splitext(image)[0]
        twin = re.sub(r"^(.*/)?images/", r"\1labels/", stem)
        if twin == stem:
            twin = re.sub(r"^(.*/)?Images/", r"\1Labels/", stem)
        if twin != stem and twin in texts:
            apart[image] = texts[twin]
        elif stem in texts:
            beside[image] = texts[stem]
    if apart:
        return apart
    # Text files beside images may be captions or notes, unless a list of names goes with them.
    if (
        beside
        and _class_names(tree)
        and any(_BOX_LINE.match(tree.text(p)) for p in beside.values())
    ):
        return beside
    return {}


def read_yolo(tree: Tree, images: list[str], labels: dict[str, str]) -> Iterator[Example]:
    names, has_points = _class_names(tree), _has_key_points(tree)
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
        split = next(filter(None, map(split_named, reversed(image.split("/")[:-1]))), None)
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


def _has_key_points(tree: Tree) -> bool:
    """A pose dataset's lines can't be told from outlines by their length."""
    return any(_POINTS_SHAPE.search(text) for _, text in _name_files(tree))


def _has_flags(values: list[float]) -> bool:
    """Each key point's third value is 0, 1 or 2, for visible. No outline reaches 2."""
    return len(values) % 3 == 1 and 2 in values[6::3] and {*values[6::3]} <= {0, 1, 2}


def _class_names(tree: Tree) -> dict[int, str]:
    for name, text in _name_files(tree):
        if name in NAME_LISTS:
            lines = map(str.strip, text.splitlines())
            return {index: composed(line) for index, line in enumerate(lines) if line}
        if names := yaml_names(text):
            return names
    return {}


def _name_files(tree: Tree) -> Iterator[tuple[str, str]]:
    """The name and text of each file that may name the classes, the likeliest first."""
    found = []
    for path in tree.paths:
        name = path.rpartition("/")[2].lower()
        if name in NAME_LISTS or suffix_of(name) in ("yaml", "yml"):
            found.append((path.count("/"), not name.startswith("data"), name, path))
    for *_, name, path in sorted(found):
        yield name, tree.text(path)
    # One split of a dataset, given on its own, has its names a level up.
    if tree.location.is_dir() and split_named(tree.location.resolve().name):
        for name in ("data.yaml", *NAME_LISTS):
            if (tree.location / ".." / name).is_file():
                yield name, tree.text(f"../{name}")


def yaml_names(text: str) -> dict[int, str]:
    """The `names` of a data.yaml, as a list or a mapping. The base install has no YAML parser."""
    block = _NAMES_BLOCK.search(text.replace("\r", ""))
    if not block:
        return {}
    pattern = _FLOW_ITEM if block[1].lstrip().startswith(("[", "{")) else _BLOCK_ITEM
    items = [(key, value) for key, value in pattern.findall(block[1]) if value]
    return {int(key or index): _scalar(value) for index, (key, value) in enumerate(items)}


def _scalar(text: str) -> str:
    text = re.sub(r"\s*\n\s*", " ", text)
    if text[0] == "'":
        text = text[1:-1].replace("''", "'")
    elif text[0] == '"':
        text = text[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape")
    else:
        text = text.partition(" #")[0].strip()
    return composed(text)
