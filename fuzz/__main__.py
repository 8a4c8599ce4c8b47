"""python -m fuzz model|weights|wire [--seconds 600] [--seed 0]"""

import sys
from argparse import ArgumentParser
from collections import Counter
from pathlib import Path

from fuzz import TARGETS
from fuzz.runner import Job, cpu_seconds, run
from fuzz.seeds import models

parser = ArgumentParser("python -m fuzz")
parser.add_argument("target", choices=TARGETS)
parser.add_argument("--seconds", type=float, default=600, help="Of CPU time.")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--keep", type=Path, default="fuzz/found", help="For inputs that show a fault.")
arguments = parser.parse_args()

job, counts = Job(TARGETS[arguments.target], arguments.seed, models()), Counter()
for number, outcome in enumerate(run(job, arguments.seconds)):
    counts[outcome] += 1
    if outcome.is_fault and counts[outcome] <= 5:
        arguments.keep.mkdir(parents=True, exist_ok=True)
        path = arguments.keep / f"{arguments.target}-{arguments.seed}-{number}"
        path.write_bytes(job.case(number))
        print(f"{path}: {outcome.kind}", flush=True)
print(f"{counts.total():,} inputs in {cpu_seconds():.0f} s of CPU time")
for outcome, count in counts.most_common():
    print(f"{count:>10,}  {outcome.kind}")
sys.exit(any(outcome.is_fault for outcome in counts))
