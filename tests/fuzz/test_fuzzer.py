import sys
from collections import Counter
from random import Random

import pytest

if sys.platform != "linux":
    pytest.skip("the memory cap needs Linux", allow_module_level=True)

from fuzz import TARGETS
from fuzz.runner import Job, run
from fuzz.seeds import models


@pytest.mark.parametrize(("target", "cases"), [("model", 300), ("weights", 100), ("wire", 2000)])
def test_a_short_run_finds_no_fault(target, cases):
    outcomes = Counter(run(Job(TARGETS[target], 0, models()), cases=cases))
    assert not [outcome.kind for outcome in outcomes if outcome.is_fault]
    assert outcomes.total() == cases
    assert 0.1 < outcomes["read", False] / cases < 0.6  # it gets past the first checks, and not all


def test_every_kind_of_fault_is_found():
    states = [Random(f"0 {number}").getstate() for number in range(7)]
    job = Job("tests.fuzz.planted", 0, {"states": states}, hang_seconds=1)
    outcomes = [(kind.split(" at ")[0], is_fault) for kind, is_fault in run(job, cases=7)]
    assert outcomes == [
        ("refused with CodeError", False),
        ("KeyError", True),
        ("RuntimeWarning", True),
        ("MemoryError", True),
        ("memory blow-up: read", True),
        ("crash, by SIGSEGV", True),
        ("hang", True),
    ]
