"""A folder per class, alone or inside train, val and test folders."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from weebill.images.collection import Example, Split, composed, split_named
from weebill.images.files import UNREAD_SUFFIXES, printable, suffix_of
from weebill.images.trees import Tree

LOOSE = "not in a class folder"


def read_class_folders(tree: Tree, images: list[str], wrapped: bool) -> Iterator[Example]:
    """`wrapped` says that a lone folder around the classes is packaging, as in an archive."""
    root = _root(images, wrapped)
    folders = _by_folder(images, root)
    splits = _splits(folders, root)
    tree.note_skipped([path for path in images if not path.startswith(root)], LOOSE)
    if splits:
        tree.note_skipped(folders.pop("", []), LOOSE)
        for folder, paths in folders.items():
            if folder in splits:
                yield from _classes(tree, f"{root}{folder}/", paths, splits[folder])
            else:
                tree.problems.append(
                    f"{tree.name(root + folder)}: skipped: it lies beside the splits "
                    f"({', '.join(splits)}) and is none of them"
                )
    else:
        for folder, paths in folders.items():
            if split_named(folder) and _has_subfolders(paths, root + folder):
                tree.problems.append(
                    f"{tree.name(root + folder)}: read as one class; if it is a split, "
                    "name the folders beside it val and test"
                )
        yield from _classes(tree, root, [path for path in images if path.startswith(root)], None)
    unread = [path for path in tree.paths if suffix_of(path) in UNREAD_SUFFIXES]
    tree.note_skipped(unread, "not in a format that is read; export as JPEG or PNG")


def _by_folder(paths: Iterable[str], root: str) -> dict[str, list[str]]:
    """Paths below `root` by their first folder; those directly in it come under ''."""
    folders = defaultdict(list)
    for path in paths:
        if path.startswith(root):
            folder, slash, _ = path[len(root) :].partition("/")
            folders[folder if slash else ""].append(path)
    return folders


def _has_subfolders(paths: list[str], folder: str) -> bool:
    return any("/" in path[len(folder) + 1 :] for path in paths)


def _splits(folders: dict[str, list[str]], root: str) -> dict[str, Split]:
    """Empty for classes, which may well include a `train` beside `bus`, or `valid` and `forged`."""
    splits = {folder: split for folder in folders if (split := split_named(folder))}
    nested = any(_has_subfolders(folders[folder], root + folder) for folder in splits)
    several = len(set(splits.values())) > 1
    alone = not folders.keys() - splits.keys() - {""}
    return splits if nested + several + alone >= 2 else {}


def _root(images: list[str], wrapped: bool) -> str:
    root = ""
    while True:
        folders = _by_folder(images, root)
        if _splits(folders, root):
            return root
        folders.pop("", None)
        if len(folders) != 1:
            break
        [(folder, paths)] = folders.items()
        if not _has_subfolders(paths, root + folder):
            break
        root += folder + "/"
    return root if wrapped else ""


def _classes(tree: Tree, root: str, images: list[str], split: Split | None) -> Iterator[Example]:
    folders = _by_folder(images, root)
    tree.note_skipped(folders.pop("", []), LOOSE)
    for folder in _by_folder(tree.paths, root):
        if folder and folder not in folders:
            tree.problems.append(f"{tree.name(root + folder)}: skipped: the folder has no images")
    for folder, paths in folders.items():
        label = composed(printable(folder))
        for path in paths:
            yield Example(tree.name(path), label, tree.reader(path), split=split)
