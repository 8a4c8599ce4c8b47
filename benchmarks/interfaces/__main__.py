"""Every feature through every way in, beside its fastest peer or its floor.

It runs on one core of Linux, and its server rows need wrk.
"""

import argparse
import compileall
import os
import shutil
import tempfile
from contextlib import nullcontext
from pathlib import Path

SECTIONS = "overhead", "python", "folders", "commands", "server", "growth"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer images and shorter runs")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--like", default="", help="only the rows whose names hold this text")
    parser.add_argument("--cache", type=Path, help="keeps the generated images and the models")
    arguments = parser.parse_args()
    if {"server", "growth"} & {*arguments.only} and not shutil.which("wrk"):
        parser.error("server and growth need wrk: install it, or leave them out with --only")
    # Before NumPy loads, and for every process started from here.
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")
    os.environ.pop("PYTHONUNBUFFERED", None)
    import weebill
    from benchmarks.interfaces import commands, growth, in_python, served
    from benchmarks.interfaces.inputs import Inputs
    from benchmarks.interfaces.timing import Table

    compileall.compile_dir(Path(weebill.__file__).parent, quiet=2)  # as installing it does
    sections = {
        "overhead": in_python.overhead,
        "python": in_python.calls,
        "folders": in_python.folders,
        "commands": commands.run,
        "server": served.run,
        "growth": growth.run,
    }
    with nullcontext(arguments.cache) if arguments.cache else tempfile.TemporaryDirectory() as root:
        os.environ["WEEBILL_CACHE"] = str(Path(root, "cache"))
        inputs = Inputs(Path(root).resolve(), arguments.quick)
        table = Table(0.15 if arguments.quick else 0.5, arguments.like)
        for name in arguments.only:
            table.section(name)
            sections[name](inputs, table)
    print(f"\n{table.misses} of {table.rows} rows miss their goal.")


if __name__ == "__main__":
    main()
