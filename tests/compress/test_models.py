import warnings

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import weebill
from tests import synthetic
from weebill import compress
from weebill.errors import DataError
from weebill.fitting.own_graph import Input, as_stage, read_graph
from weebill.model.file import open_model
from weebill.model.manifest import stage_member
from weebill.model.sessions import Stage
from weebill.nets.training import seeded

STATED = {"mean": (0.4, 0.5, 0.6), "deviation": (0.2, 0.3, 0.4)}
FRAMES = np.random.default_rng(0).integers(0, 256, (5, 12, 16, 3), np.uint8)


class Theirs(nn.Module):
    def __init__(self, channels_last=False):
        super().__init__()
        with seeded(0):
            self.filters, self.head = nn.Conv2d(3, 8, 3, 2, 1), nn.Linear(384, 24)
        self.channels_last = channels_last

    def forward(self, images):
        maps = self.filters(images.permute(0, 3, 1, 2) if self.channels_last else images).relu()
        return self.head(maps.reshape(images.shape[0], 384))


def exported(module, folder, *, batches=False, opset=17):
    shape = (1, 12, 16, 3) if module.channels_last else (1, 3, 12, 16)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            torch.zeros(shape),
            folder / "theirs.onnx",
            dynamo=False,
            opset_version=opset,
            input_names=["images"],
            dynamic_axes={"images": {0: "n"}} if batches else None,
        )
    return folder / "theirs.onnx"


def expected(channels):
    pixels = FRAMES[..., ::-1] if channels == "BGR" else FRAMES
    images = (pixels / 255 - STATED["mean"]) / STATED["deviation"]
    return Theirs()(torch.from_numpy(images).float().permute(0, 3, 1, 2)).detach()


@pytest.mark.parametrize(
    ("channels_last", "channels", "settings"),
    [
        (False, "RGB", {"batches": True}),
        (False, "BGR", {"opset": 11}),
        (True, "RGB", {"opset": 20}),
    ],
)
def test_a_graph_gets_the_pixels_that_were_stated(channels_last, channels, settings, tmp_path):
    graph = read_graph(exported(Theirs(channels_last), tmp_path, **settings))
    stage = as_stage(graph, Input(16, 12, channels=channels, **STATED), None, 8)
    np.testing.assert_allclose(Stage(stage).run([FRAMES])[0], expected(channels), atol=0.01)


def test_an_inner_value_can_be_the_features(tmp_path):
    graph = read_graph(exported(Theirs(), tmp_path))
    stage = as_stage(graph, Input(16, 12, **STATED), "/Relu_output_0", 8)
    assert Stage(stage).run([FRAMES])[0].shape == (5, 384)
    assert len(stage) < 2000


@pytest.mark.parametrize("settings", [{"opset": 11}, {"opset": 20}, {"opset": 20, "batches": True}])
def test_a_network_of_another_opset_can_be_exported(settings, photos, tmp_path):
    recipe = weebill.own_network(exported(Theirs(), tmp_path, **settings), (16, 12), **STATED)
    path = weebill.fit(photos, recipe=recipe).save(tmp_path / "own.weebill")
    weebill.export(path, tmp_path / "whole.onnx")
    onnx.checker.check_model(tmp_path / "whole.onnx")
    scores = Stage((tmp_path / "whole.onnx").read_bytes()).run([FRAMES])[0]
    with weebill.load(path) as recognizer:
        wanted = [recognizer.predict(frame).top[0].score for frame in FRAMES]
    np.testing.assert_allclose(scores.max(axis=1), wanted, atol=1e-3)


@pytest.mark.parametrize("kind", ["module", "file"])
def test_a_network_becomes_a_model(kind, photos, tmp_path):
    network = Theirs() if kind == "module" else exported(Theirs(), tmp_path)
    recipe = weebill.own_network(network, (16, 12), channels="BGR", **STATED)
    path = weebill.fit(photos, recipe=recipe).save(tmp_path / "own.weebill")
    assert weebill.evaluate(path, synthetic.arrays(first_seed=100)).accuracy > 0.95
    stage = Stage(open_model(path).member(stage_member(0)))
    np.testing.assert_allclose(stage.run([FRAMES])[0], expected("BGR"), atol=0.01)


def test_compressed_stages_stay_compressed_in_a_model(network, data, photos, tmp_path):
    small = compress.to_size(network, data, "6KB")
    fitted = weebill.fit(photos, recipe=weebill.own_network(small), max_size="10KB")
    path = fitted.save(tmp_path / "small.weebill")
    assert open_model(path).member(stage_member(0)) == small.stages[0]
    assert weebill.evaluate(path, synthetic.arrays(first_seed=100)).accuracy > 0.95


def test_mistakes_are_named(photos, tmp_path):
    path = exported(Theirs(), tmp_path)
    (tmp_path / "notes.onnx").write_text("not a graph")
    for network, size, settings, message in [
        (path, (16, 12), {}, "state what the network was trained on"),
        (path, (16, 12), STATED | {"mean": (124, 116, 104)}, "divide by 255"),
        (path, 32, STATED, r"takes images of shape \[3, 12, 16\]"),
        (path, (16, 12), STATED | {"output": "pool"}, "no value 'pool'"),
        (tmp_path / "notes.onnx", 32, STATED, "can't be read"),
        (tmp_path / "missing.onnx", 32, STATED, "can't be read"),
        (Theirs(), 32, STATED, "must take N x 3 x 32 x 32"),
    ]:
        with pytest.raises(DataError, match=message):
            weebill.fit(photos, recipe=weebill.own_network(network, size, **settings))


def test_a_recipe_compresses_where_no_narrower_network_would_fit(tmp_path):
    images = synthetic.arrays(size=(32, 32))
    path = weebill.fit(images, recipe="cnn-fc", max_size="36KB").save(tmp_path / "small.weebill")
    assert 30_000 < path.stat().st_size <= 36_000
    assert weebill.evaluate(path, synthetic.arrays(first_seed=100, size=(32, 32))).accuracy > 0.95
