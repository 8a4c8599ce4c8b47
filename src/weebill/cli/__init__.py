"""The command line: parsing and printing only. Commands import late, so that each starts fast."""

import atexit
import gc
import sys
import warnings

from weebill.cli import examples, predicting, recognition, serving
from weebill.cli.parsing import Command, group
from weebill.cli.printing import complain
from weebill.errors import WeebillError

_COMMANDS = {
    "predict": predicting.PREDICT,
    "evaluate": recognition.EVALUATE,
    "inspect": recognition.INSPECT,
    "profile": recognition.PROFILE,
    "enroll": examples.ENROLL,
    "forget": examples.FORGET,
    "gallery": examples.GALLERY,
    "serve": serving.SERVE,
}
_LASTING = "serve", "profile"
_OBJECTS_A_COLLECTION = 100_000


def _commands(words: list[str]) -> dict[str, Command]:
    if words and words[0] in _COMMANDS:
        return _COMMANDS
    from weebill.cli import fitting
    from weebill.cli.terminal import typed

    first = {"demo": typed(fitting.demo), "fit": typed(fitting.fit)}
    return first | _COMMANDS | {"export": typed(fitting.export)}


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
        weebill = group("Image recognition that fits the device you have.", _commands(words))
        weebill.run("weebill", words)
    except WeebillError as error:
        complain(f"error: {error}")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        complain(f"error: {place}{error.strerror or error}")
        sys.exit(1)
