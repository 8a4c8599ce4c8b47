"""CSV and TSV files of path and label, with optional box, group and split columns."""

import csv
import io
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from pathlib import Path

from weebill.errors import DataError
from weebill.images.boxes import Box, checked_box
from weebill.images.collection import Collection, Example, box_name, composed, split_named
from weebill.images.files import file_head, is_image
from weebill.images.numbers import decimal_mark, is_doubtful, pixels
from weebill.images.trees import skipped

# The headings of each column, best first, in lower case and without punctuation.
HEADINGS = {
    "path": "path filepath imagepath imgpath filename file imagefile imagename image img photo",
    "label": "label classname class category classid labels species target",
    "group": "group groupid track trackid",
    "split": "split subset set dataset",
    "x0": "x0 xmin roix1 left",
    "y0": "y0 ymin roiy1 top",
    "x1": "x1 xmax roix2 right",
    "y1": "y1 ymax roiy2 bottom",
}
CORNERS = ("x0", "y0", "x1", "y1")
OTHER_CORNERS = ("x1", "y1", "x2", "y2")
CORNER_AND_SIZE = [
    ("x", "y", "w", "h"),
    ("x", "y", "width", "height"),
    ("left", "top", "width", "height"),
    ("bboxx", "bboxy", "bboxwidth", "bboxheight"),
]
DELIMITERS = ",;\t|"
TITLE_ROWS = 20


def read_table(location: Path) -> Collection:
    """Paths are relative to the table's folder."""
    try:
        text = location.read_text("utf-8-sig")
        delimiter, start, columns = _layout(location, text)
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = [(reader.line_num, row) for row in reader]
    except (UnicodeError, csv.Error) as error:
        raise DataError(f"{location}: can't be read ({error}); save it as CSV UTF-8") from error

    box_keys = ("x0", "y0", "width", "height") if "width" in columns else CORNERS
    places = [columns[key] for key in box_keys if key in columns]
    numbers = (row[at].strip() for _, row in rows[start:] for at in places if at < len(row))
    mark = decimal_mark(numbers, delimiter)
    examples, problems, missing = [], [], []
    readers: dict[str, Callable[[], str]] = {}
    boxes: Counter[str] = Counter()
    folder, working_folder = str(location.parent), str(Path.cwd())
    for line, row in rows[start:]:
        cells = {key: row[at].strip() if at < len(row) else "" for key, at in columns.items()}
        if not any(cells.values()) or (start and row == rows[start - 1][1]):
            continue
        where = f"{location}, line {line}"
        if any("\n" in cell for cell in cells.values()):
            raise DataError(
                f"{where}: a cell spans several lines; look above for an unclosed quote"
            )
        if not cells["path"] or not cells["label"]:
            problems.append(f"{where}: skipped: it has no {'label' if cells['path'] else 'path'}")
            continue
        name = os.path.normpath(os.path.join(folder, cells["path"].replace("\\", "/")))  # noqa: PTH118
        if not os.path.isfile(name):  # noqa: PTH113 - pathlib is the larger cost of a row
            missing.append(f"{name} ({where})")
            continue
        split = split_named(cells.get("split", ""))
        if cells.get("split") and not split:
            raise DataError(f"{where}: got the split {cells['split']!r}; give train, val or test")
        texts = [cells[key] for key in box_keys] if places else []
        if mark is None and (doubtful := next(filter(is_doubtful, texts), None)):
            raise DataError(
                f"{where}: {doubtful} could be thousands or thousandths of pixels; "
                "save it with no separator of thousands, or with fewer than three decimals"
            )
        try:
            box = _box(texts, "width" in columns, mark)
        except DataError as error:
            problems.append(f"{where}: skipped: {error}")
            continue
        read = readers.setdefault(name, partial(os.path.join, working_folder, name))
        group = cells.get("group") or (name if box else None)
        if box:
            boxes[name] += 1
            name = box_name(name, boxes[name])
        examples.append(Example(name, composed(cells["label"]), read, group, split, box))
    if alike := _spelled_alike(example.label for example in examples):
        first = " and ".join(map(repr, alike[0]))
        problems.append(f"{location}: labels such as {first} are read as different classes")
    return Collection(examples, skipped(missing, "no such file") + problems)


def _spelled_alike(labels: Iterable[str]) -> list[list[str]]:
    """Typing and spreadsheets make `pear` of `Pear`, and `3.0` of `3`."""
    spellings = defaultdict(list)
    for label in dict.fromkeys(labels):
        plain = unicodedata.normalize("NFKC", label).casefold()
        spellings[plain.removesuffix(".0").rstrip(".")].append(label)
    return [alike for alike in spellings.values() if len(alike) > 1]


def _layout(location: Path, text: str) -> tuple[str, int, dict[str, int]]:
    """The delimiter, the first row of data, and each column's place."""
    tops = {
        delimiter: list(islice(csv.reader(io.StringIO(text), delimiter=delimiter), TITLE_ROWS))
        for delimiter in DELIMITERS
    }
    for delimiter, rows in tops.items():
        for index, row in enumerate(rows):
            columns = _columns(location, row)
            if columns:
                return delimiter, index + 1, columns
    for delimiter, rows in tops.items():
        for index, row in enumerate(rows):
            is_pair = len(row) >= 2 and not any(map(str.strip, row[2:]))
            if is_pair and is_image(row[0].strip(), lambda name: file_head(location.parent / name)):
                return delimiter, index, {"path": 0, "label": 1}
            if sum(bool(cell.strip()) for cell in row) > 1:
                break  # no title, but data or headings that aren't known
    raise DataError(
        f"{location}: found no row of headings in a file that starts {text[:60]!r}; "
        "name one column path and one label"
    )


def _columns(location: Path, row: list[str]) -> dict[str, int]:
    headings = ["".join(filter(str.isalnum, cell.lower())) for cell in row]
    columns = {}
    for key, names in HEADINGS.items():
        if found := next((name for name in names.split() if name in headings), None):
            if headings.count(found) > 1:
                raise DataError(f"{location}: two columns are headed {found!r}; rename one")
            columns[key] = headings.index(found)
    if "path" not in columns or "label" not in columns:
        return {}
    if set(OTHER_CORNERS) <= set(headings):
        columns.update(zip(CORNERS, map(headings.index, OTHER_CORNERS), strict=True))
    if columns.keys() >= set(CORNERS):
        return columns
    for parts in CORNER_AND_SIZE:
        if set(parts) <= set(headings):
            keys = "x0", "y0", "width", "height"
            return columns | dict(zip(keys, map(headings.index, parts), strict=True))
    if columns.keys() & set(CORNERS):
        raise DataError(f"{location}: only part of a box has columns; give xmin, ymin, xmax, ymax")
    return columns


def _box(texts: list[str], has_size: bool, mark: str | None) -> Box | None:
    if not any(texts):
        return None
    try:
        x0, y0, x1, y1 = (pixels(text, mark) for text in texts)
    except ValueError:
        raise DataError(f"got the box {texts}; give four numbers of pixels") from None
    if max(x0, y0, x1, y1) <= 1:
        raise DataError(f"the box {texts} looks like fractions of the image; give pixels")
    return checked_box((x0, y0, x0 + x1, y0 + y1) if has_size else (x0, y0, x1, y1))
