"""`weebill predict`, the command that a device may start for every photo."""

import sys
from itertools import tee
from typing import Any

import weebill
from weebill.cli.options import ACCESS, IMAGES, JSON, MODEL_OR_URL, PROVIDERS
from weebill.cli.parsing import amount, argument, command, whole
from weebill.cli.printing import TerminalProgress, complain, percent, plain, print_json
from weebill.errors import DataError, ImageError
from weebill.units import parse_bytes, parse_milliseconds, parse_seconds


def predict(
    model: str,
    images: list[str],
    json: bool,
    top: int,
    providers: list[str] | None,
    deadline: float,
    token: str | None,
    ca_file: str | None,
    **options: Any,
) -> None:
    """Name what each image shows, here or through an edge server."""
    from weebill.device.addresses import is_url
    from weebill.images import find_images

    progress = TerminalProgress()
    options.update(
        early_exit=options["tier"] is None, providers=providers or ["cpu"], progress=progress
    )
    if connected := is_url(model):
        options.update(deadline=deadline, token=token, ca_file=ca_file)
    paths, pending = tee(find_images(images))
    count = failures = 0
    with (weebill.connect if connected else weebill.load)(model, **options) as recognizer:
        results = zip(paths, recognizer.predict_many(pending, top=top if json else 1), strict=True)
        # On a terminal, the answers themselves show the progress.
        for path, result in (
            results if sys.stdout.isatty() else progress.track(results, "Predicting")
        ):
            count += 1
            failures += isinstance(result, ImageError)
            _print_result(path, result, json, connected)
    if not count:
        raise DataError(f"found no images in {', '.join(images)}")
    sys.exit(1 if failures else 0)


PREDICT = command(
    predict,
    MODEL_OR_URL,
    IMAGES,
    JSON,
    argument("--top", metavar="N", type=whole(1), default=5, help="Candidates in each JSON line."),
    argument("--tier", metavar="N", type=whole(0), help="Answer from this tier alone."),
    amount("--max-memory", parse_bytes, "30MB", help="That the tier may add."),
    amount("--max-latency", parse_milliseconds, "2ms", help="That the tier may take."),
    amount("--max-uplink", parse_bytes, "16B", help="Of each code that is sent."),
    PROVIDERS,
    amount("--deadline", parse_seconds, "10s", default=10, help="To wait for the server."),
    *ACCESS,
)


def _print_result(
    path: str, result: "weebill.Answer | ImageError", json: bool, connected: bool
) -> None:
    if isinstance(result, ImageError):
        complain(f"error: {result}")
        if json:
            print_json({"path": path, "error": str(result)})
    elif json:
        place = {"local": result.local, "fallback": result.fallback} if connected else {}
        print_json({"path": path, **result.as_json(), **place})
    else:
        if result.label is None:
            verdict = f"unknown\tnearest {plain(result.top[0].label)}"
        else:
            verdict = f"{plain(result.label)}\t{percent(result.confidence)}"
        sys.stdout.write(f"{plain(path)}\t{verdict}" + ("\tlocal\n" if result.fallback else "\n"))
