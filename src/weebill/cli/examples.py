"""The commands that manage examples."""

from typing import Any

import weebill
from weebill.cli.options import ACCESS, IMAGES, JSON, MODEL_OR_URL
from weebill.cli.parsing import argument, command, group
from weebill.cli.printing import TerminalProgress, plain, print_json, print_table
from weebill.cli.slips import check_label, gallery_file, path_or_url


def enroll(model: str, label: str, images: list[str], **access: Any) -> None:
    """Add examples to a class, new or known, without fitting again."""
    check_label(label, images)
    ids = weebill.enroll(model, label, images, TerminalProgress(), **access)
    print(f"Enrolled {_examples(len(ids))} of {plain(label)}")


def forget(model: str, label: str, **access: Any) -> None:
    """Remove a class, or one example."""
    removed = weebill.forget(model, label, TerminalProgress(), **access)
    print(f"Forgot {_examples(removed)}")


def list_examples(model: str, label: str | None, json: bool, **access: Any) -> None:
    """Count each class's examples, or list those of one class with their ids."""
    from weebill.device.examples import list_gallery

    rows = list_gallery(model, label, **access)
    if json:
        print_json(rows)
    elif rows:
        print_table(list(rows[0]), (list(row.values()) for row in rows), text=5 if label else 1)


def merge(model: str, galleries: list[str], **access: Any) -> None:
    """Bring in other galleries' examples and removals, and keep this one's own."""
    from weebill.device import examples

    changed = examples.merge(model, galleries, TerminalProgress(), **access)
    print(f"Changed {_examples(changed)}")


def _examples(count: int) -> str:
    return f"{count:,} example{'s' * (count != 1)}"


_LABEL = argument("label", metavar="LABEL", help="The class's name.")
ENROLL = command(enroll, MODEL_OR_URL, _LABEL, IMAGES, *ACCESS)
FORGET = command(
    forget,
    MODEL_OR_URL,
    argument("label", metavar="LABEL", help="A class, or an example's id."),
    *ACCESS,
)
_CLASS = argument("label", metavar="LABEL", nargs="?", help="List this class's examples.")
_LISTED = argument(
    "model", metavar="MODEL|URL", type=path_or_url, help="A model, its gallery, or a server."
)
_OTHERS = argument(
    "galleries", metavar="FILE.gallery", nargs="+", type=gallery_file, help="They are only read."
)
GALLERY = group(
    "List and merge galleries.",
    {
        "list": command(list_examples, _LISTED, _CLASS, JSON, *ACCESS),
        "merge": command(merge, MODEL_OR_URL, _OTHERS, *ACCESS),
    },
)
