from itertools import count

import pytest

from weebill.device import measuring
from weebill.model.sessions import CPU


@pytest.mark.parametrize("providers", [CPU, ["cpu"], ["CPU"], [["cpu", {}]]])
def test_the_cpu_is_timed_by_one_clock_however_it_is_spelled(shared_model, monkeypatch, providers):
    monkeypatch.setattr(measuring, "work_clock", count().__next__)
    assert set(measuring._measure_here(str(shared_model), 1, providers).latency_ms) == {1000}
