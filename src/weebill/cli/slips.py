"""Arguments of the wrong kind, or in the wrong order, named before any work is done.

These raise plain WeebillError, since argparse would replace the message of a ValueError.
"""

import re
from os.path import exists, isdir, isfile
from pathlib import Path

from weebill.errors import WeebillError

_MODEL, _GALLERY = ".weebill", ".gallery"
_ZIP_START = b"PK"


def model_file(text: str) -> Path:
    if "://" in text or _is_host_and_port(text):
        raise WeebillError(
            "this command takes a model file, not an address; a server's is at its /model/file"
        )
    return Path(model_or_url(text))


def model_or_url(text: str) -> str:
    """Whatever may be a model is left to the loader, which knows how one can be damaged."""
    path = Path(text)
    if "://" in path_or_url(text) or (path.suffix == _MODEL and not path.is_dir()):
        return text
    if path.is_dir():
        kind = "is a folder"
    elif not path.exists():
        kind = "does not exist"
    elif path.suffix == _GALLERY:
        kind = "is a gallery"
    elif _may_be_zip(path):
        return text
    else:
        kind = "is not a weebill model"
    raise WeebillError(f"{text} {kind}; the first argument is the {_MODEL} file that fit wrote")


def path_or_url(text: str) -> str:
    if _is_host_and_port(text):
        raise WeebillError(f"{text} is no file; write a server's address as http://{text}")
    return text


def gallery_file(text: str) -> str:
    if (path := Path(text)).suffix == _MODEL:
        raise WeebillError(f"{text} is a model; give its gallery, {path.with_suffix(_GALLERY)}")
    return text


def report_file(text: str) -> Path:
    """A report is written last, which is late to hear of its name."""
    path = Path(text)
    if path.suffix.lower() not in (".html", ".htm") or not path.parent.is_dir():
        raise WeebillError(
            f"{text}: a report needs a name ending in .html, in a folder that exists"
        )
    return path


def onnx_file(text: str) -> Path:
    """Swapped arguments must not cost a model, or the only copy of its examples."""
    path = Path(text)
    if path.suffix.lower() in (_MODEL, _GALLERY) or path.is_dir():
        raise WeebillError(f"{text}: export writes an ONNX file; give a name ending in .onnx")
    return path


def check_label(label: str, images: list[str]) -> None:
    """With the label left out, the first photo of `quinces/*` would become the class's name."""
    from weebill.images.files import file_head, is_image

    # Path's own tests raise on a label that is too long for a file's name.
    is_photo = isfile(label) and is_image(label, lambda name: file_head(Path(name)))  # noqa: PTH113
    if is_photo or (isdir(label) and not any(map(exists, images))):  # noqa: PTH112
        raise WeebillError(
            f"{label} is {'an image' if is_photo else 'a folder'}, where the label belongs; "
            "write weebill enroll MODEL LABEL IMAGE..."
        )


def _is_host_and_port(text: str) -> bool:
    return ":" in text and bool(re.fullmatch(r"[\w.-]+:\d+/?", text)) and not Path(text).exists()


def _may_be_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_ZIP_START)) == _ZIP_START
