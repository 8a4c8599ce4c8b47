"""The examples of docs/compression.md."""

import re
from pathlib import Path

import pytest
import torch
from torch import nn

import weebill
from tests import synthetic
from weebill import compress
from weebill.nets.training import seeded

MANUAL = (Path(__file__).parents[2] / "docs/compression.md").read_text(encoding="utf-8")
COMPRESSING, OWN_NETWORK = re.findall("```python\n(.*?)```", MANUAL, re.S)


@pytest.fixture
def classifier(tmp_path, monkeypatch):
    """Too large for 200 KB at 8 bits. The working folder has photos for it."""
    synthetic.write_folder(tmp_path / "photos", count=10)
    monkeypatch.chdir(tmp_path)
    with seeded(0):
        pooled = nn.AvgPool2d(16), nn.AdaptiveAvgPool2d(2), nn.Flatten()
        dense = nn.Linear(12, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 3)
        return nn.Sequential(*pooled, *dense)


def accuracy():
    return weebill.evaluate("shop.weebill", synthetic.arrays(count=10, first_seed=100)).accuracy


def test_compressing(classifier, capsys):
    names = {"classifier": classifier}
    exec(COMPRESSING, names)
    assert 180_000 < names["small"].after.size <= 200_000
    assert "After:" in capsys.readouterr().out
    assert accuracy() > 0.9


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of the tracing exporter
def test_your_own_network(classifier):
    example = torch.zeros(1, 3, 224, 224)
    torch.onnx.export(classifier[:4], example, "resnet.onnx", dynamo=False, opset_version=17)
    exec(OWN_NETWORK, {"weebill": weebill})
    assert accuracy() > 0.9


def test_every_pass_is_in_the_table():
    listed = set(re.findall(r"^\| `(\w+)\(", MANUAL, re.M))
    assert listed == {name for name in compress.__all__ if name.islower()}
