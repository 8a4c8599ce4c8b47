"""The command that runs the edge server."""

import os
from pathlib import Path
from typing import Any

from weebill.cli.options import MODEL
from weebill.cli.parsing import amount, argument, command, whole
from weebill.cli.printing import TerminalProgress
from weebill.units import parse_seconds

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


def serve(**options: Any) -> None:
    """Match devices' codes against the gallery, and serve the model and a web page.

    Tokens are read from WEEBILL_TOKEN and, for changes, WEEBILL_ENROLL_TOKEN.
    """
    # Read when NumPy loads. Its idle threads would spin, and workers are how cores are used.
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    from weebill.edge import server
    from weebill.edge.settings import Settings
    from weebill.model.wire import ENROLL_TOKEN_VARIABLE, TOKEN_VARIABLE

    settings = Settings(
        **options,
        token=os.environ.get(TOKEN_VARIABLE) or None,
        enroll_token=os.environ.get(ENROLL_TOKEN_VARIABLE) or None,
    )
    server.serve(settings, TerminalProgress())


SERVE = command(
    serve,
    MODEL,
    argument(
        "--host", default="127.0.0.1", help="127.0.0.1; any but loopback needs WEEBILL_TOKEN."
    ),
    argument("--port", type=whole(0, 65535), default=8000, help="8000; 0 takes a free one."),
    argument("--workers", metavar="N", type=whole(1), default=1, help="One a core at most."),
    amount(
        "--grace",
        parse_seconds,
        "1h",
        dest="grace_seconds",
        default=3600,
        help="How long a replaced model is still served.",
    ),
    argument(
        "--max-connections", metavar="2000", type=whole(1), default=2000, help="For each worker."
    ),
    argument(
        "--max-rate",
        metavar="20000",
        type=whole(1),
        default=20_000,
        help="Messages a second, for each connection.",
    ),
    argument("--certificate", metavar="PATH", type=Path, help="A PEM file; turns TLS on."),
    argument("--key", metavar="PATH", type=Path, help="Its key, if that is a file apart."),
)
