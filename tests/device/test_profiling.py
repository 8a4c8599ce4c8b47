from dataclasses import replace

import onnxruntime
import pytest

import weebill
from tests import synthetic
from tests.device.helpers import MB, with_table
from tests.synthetic import LABELS, draw
from weebill.device import profiling
from weebill.device.measuring import Measurements
from weebill.device.profiles import costs_of
from weebill.errors import BudgetError, UnavailableError
from weebill.model.file import open_model
from weebill.model.sessions import CPU, batch_size


def test_a_profile_replaces_the_table_and_outlasts_updates(model, cache):
    with_table(model, memory_bytes=lambda _: 900 * MB).save(model)
    with pytest.raises(BudgetError):
        weebill.load(model, max_memory="100MB")
    costs = weebill.profile(model)
    assert all(0 < cost.memory_bytes < 100 * MB and cost.latency_ms > 0 for cost in costs)
    assert weebill.load(model, max_memory="100MB").tier == len(costs) - 1

    weebill.enroll(model, "gold-cross", draw("gold-cross", 0))
    before = open_model(model).manifest
    assert costs_of(before, 1, ["cpu"]) == costs
    assert costs_of(before, 2, CPU)[0].memory_bytes == 900 * MB
    larger = replace(before, preprocess=replace(before.preprocess, width=999))
    assert costs_of(larger, 1, CPU)[0].memory_bytes == 900 * MB

    data = synthetic.arrays((*LABELS, "gold-cross"), first_seed=50)
    after = weebill.fit(data, recipe="gradients").model.manifest
    assert after.fingerprint != before.fingerprint
    assert {c.latency_ms for c in costs_of(after, 1, CPU)} <= {c.latency_ms for c in costs}

    [saved] = (cache / "profiles").iterdir()
    saved.write_text("[[")
    assert costs_of(before, 1, CPU)[0].memory_bytes == 900 * MB


def test_a_provider_that_is_not_here_is_named(shared_model):
    for providers in (["no-such"], "cpu", []):
        with pytest.raises(UnavailableError, match="cpu"):
            weebill.load(shared_model, providers=providers)


def test_an_accelerator_is_warmed_and_keeps_its_engines(shared_model, monkeypatch, cache):
    """The sessions really run on the CPU; they only claim the providers that they were given."""
    names = [f"{name}ExecutionProvider" for name in ("Tensorrt", "CUDA", "CPU")]
    given, batches, started = [], [], [*names]

    class Session(onnxruntime.InferenceSession):
        def __init__(self, graph, options, providers, enable_fallback):
            given.append(providers)
            super().__init__(graph, options, providers=CPU)

        def get_providers(self):
            return started

        def run(self, outputs, feed, options):
            batches.extend(map(len, feed.values()))
            return super().run(outputs, feed, options)

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: names)
    providers = [("tensorrt", {"trt_fp16_enable": True}), "CUDAExecutionProvider"]
    with weebill.load(shared_model, providers=providers) as device:
        preprocess = device.model.manifest.preprocess
    [[(first, options), second]] = given
    assert (first, second) == (names[0], (names[1], {}))
    assert options["trt_fp16_enable"] and options["trt_engine_cache_enable"]
    assert options["trt_engine_cache_path"] == str(*(cache / "tensorrt").iterdir())
    assert sorted(batches) == [1, batch_size(preprocess.width, preprocess.height)]

    started.remove(names[0])
    with pytest.raises(UnavailableError, match="TensorrtExecutionProvider did not start"):
        weebill.load(shared_model, providers=providers)


@pytest.mark.parametrize(("slower", "verdict"), [(4, "holds"), (10**6, "is exceeded")])
def test_a_profile_checks_the_latency_that_was_fitted_for(
    photos, tmp_path, monkeypatch, caplog, slower, verdict
):
    fitted = weebill.fit(photos, recipe="gradients", max_latency="600ms", slowdown=6)
    tiers = fitted.model.manifest.tiers
    there = Measurements(1, [1] * len(tiers), [slower * tier.latency_ms for tier in tiers])
    monkeypatch.setattr(profiling, "measure", lambda *_: there)
    with caplog.at_level("INFO", "weebill"):
        weebill.profile(fitted.save(tmp_path / "m.weebill"))
    assert f"limit of 600 ms {verdict}" in caplog.messages[-1]
    assert ("is 4 times slower" if slower == 4 else "--slowdown 1100000") in caplog.messages[-1]
