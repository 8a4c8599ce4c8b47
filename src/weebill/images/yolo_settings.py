"""What a YOLO dataset says of itself: the names of its classes, and where its splits lie."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import yaml

from weebill.errors import DataError
from weebill.images.collection import Split, composed, split_named
from weebill.images.files import find_images, suffix_of
from weebill.images.trees import Tree, skipped

NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_NAMES_KEY = re.compile(r"""\bnames['"]?\s*:""")
_NOTHING = ("", "~", "null")


class Legend(NamedTuple):
    names: dict[int, str]
    has_points: bool  # a pose dataset's lines can't be told from outlines by their length


def parse_yaml(name: str, text: str) -> dict[str, Any]:
    """Every value stays text: `007`, `no` and `1.10` are names of classes here."""
    try:
        loader = yaml.SafeLoader(text)
        loader.yaml_implicit_resolvers = {"<": loader.yaml_implicit_resolvers["<"]}  # merge keys
        settings = loader.get_single_data()
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        where = f"{name}, line {mark.line + 1}" if mark else name
        raise DataError(f"{where}: can't be read as YAML ({cause}); correct it") from error
    if not isinstance(settings, dict) or not settings.keys() & {"names", "nc"}:
        raise DataError(f"{name}: has no `names`; give a YOLO dataset's YAML file, or a folder")
    return settings


def legend_of(name: str, settings: dict[str, Any]) -> Legend:
    names = settings.get("names") or {}
    if isinstance(names, list):
        names = {str(number): label for number, label in enumerate(names)}
    if not isinstance(names, dict) or not all(
        str(number).isdecimal() and isinstance(label, str) and label
        for number, label in names.items()
    ):
        raise DataError(
            f"{name}: `names` is no list of names; write `names: [cat, dog]`, "
            "or a line such as `0: cat` for each class"
        )
    return Legend({int(n): composed(label) for n, label in names.items()}, "kpt_shape" in settings)


def find_legend(tree: Tree) -> Legend:
    """By the likeliest file that names the classes."""
    files = list(_name_files(tree))
    has_points = any(re.search(r"^kpt_shape *:", text, re.MULTILINE) for _, text in files)
    for path, text in files:
        if path.rpartition("/")[2].lower() in NAME_LISTS:
            lines = enumerate(map(str.strip, text.splitlines()))
            return Legend({index: composed(line) for index, line in lines if line}, has_points)
        if _NAMES_KEY.search(re.sub("#.*", "", text)):
            return legend_of(tree.name(path), parse_yaml(tree.name(path), text))
    return Legend({}, has_points)


def _name_files(tree: Tree) -> Iterator[tuple[str, str]]:
    """The path and text of each file that may name the classes, the likeliest first."""
    found = []
    for path in tree.paths:
        name = path.rpartition("/")[2].lower()
        if name in NAME_LISTS or suffix_of(name) in ("yaml", "yml"):
            found.append((path.count("/"), not name.startswith("data."), name[:4] != "data", path))
    for *_, path in sorted(found):
        yield path, tree.text(path)
    # One split of a dataset, given on its own, has its names a level up.
    if tree.location.is_dir() and split_named(tree.location.resolve().name):
        for name in ("data.yaml", *NAME_LISTS):
            if (tree.location / ".." / name).is_file():
                yield f"../{name}", tree.text(f"../{name}")


def listed_images(location: Path, settings: dict[str, Any]) -> tuple[dict[str, Split], list[str]]:
    """The split of each image that the YAML file lists, by its path from there; and problems."""
    folder, problems = location.parent.resolve(), []
    splits: dict[str, Split] = {}
    for key, entries in settings.items():
        if not (split := split_named(str(key))):
            continue
        for entry in entries if isinstance(entries, list) else [entries]:
            if entry in _NOTHING:
                continue
            if not isinstance(entry, str):
                raise DataError(f"{location}: `{key}` is no path; give a folder, or a list of them")
            if not (place := _place(folder, str(settings.get("path", "")), entry)):
                problems.append(f"{location}: skipped: its `{key}`, {entry}, doesn't exist")
                continue
            twice = []
            for image in find_images([place] if place.is_dir() else _lines(place)):
                path = os.path.relpath(image, folder).replace(os.sep, "/")
                if splits.setdefault(path, split) != split:
                    twice.append(str(location.parent / path))
                    # What is trained on would score too well.
                    splits[path] = "train" if split == "train" else splits[path]
            problems += skipped(twice, f"a second listing, under `{key}`")
    return splits, problems


def _place(folder: Path, root: str, entry: str) -> Path | None:
    """Roboflow writes `../train/images` for `train/images`; a root may be another machine's."""
    parts = PurePosixPath(entry.replace("\\", "/")).parts
    tails = [Path(*parts[start:]) for start in range(max(1, len(parts) - 1))]
    places = [folder / root / tails[0], *(folder / tail for tail in tails)]
    if root:  # Ultralytics takes it from a folder that holds all datasets
        places += [folder.parent / root / tails[0], folder / "datasets" / root / tails[0]]
    return next((place for place in places if place.exists()), None)


def _lines(listing: Path) -> list[Path]:
    lines = listing.read_text("utf-8-sig", "replace").replace("\\", "/").splitlines()
    return [listing.parent / line.strip() for line in lines if line.strip()]
