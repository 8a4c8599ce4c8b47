"""The command line: parsing and printing only. Commands import late, so that each starts fast."""

import atexit
import gc
import os
import sys
import warnings
from argparse import ArgumentParser

from weebill.cli import examples, fitting, predicting, recognition, serving
from weebill.cli.parsing import group
from weebill.cli.printing import complain
from weebill.errors import WeebillError

_COMMANDS = {
    "demo": fitting.DEMO,
    "fit": fitting.FIT,
    "predict": predicting.PREDICT,
    "evaluate": recognition.EVALUATE,
    "inspect": recognition.INSPECT,
    "profile": recognition.PROFILE,
    "enroll": examples.ENROLL,
    "forget": examples.FORGET,
    "gallery": examples.GALLERY,
    "serve": serving.SERVE,
    "export": fitting.EXPORT,
}
_LASTING = "demo", "fit", "serve", "profile"
_OBJECTS_A_COLLECTION = 100_000


def _add_version(parser: ArgumentParser) -> None:
    from importlib.metadata import version

    parser.add_argument("--version", action="version", version=f"weebill {version('weebill')}")


def _spare_collections(words: list[str]) -> None:
    """Searching all that is imported for garbage takes a seventh of a command on one photo."""
    atexit.register(gc.freeze)
    if words and words[0] in _COMMANDS and words[0] not in _LASTING:
        gc.set_threshold(_OBJECTS_A_COLLECTION)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Photos with damaged tags are common, and decode all the same.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    try:
        _spare_collections(words := sys.argv[1:])
        weebill = group("Image recognition that fits the device you have.", _COMMANDS, _add_version)
        try:
            weebill.run("weebill", words)
        finally:
            sys.stdout.flush()  # here, where a failure can still be handled
    except WeebillError as error:
        complain(f"error: {error}")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # as under `head`; the last flush would fail too, and say so
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        complain(f"error: {place}{error.strerror or error}")
        sys.exit(1)
