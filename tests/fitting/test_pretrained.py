import numpy as np
import pytest
import timm
import torch
from timm.models._hub import save_for_hf

import weebill
from tests.synthetic import arrays
from weebill.errors import UnavailableError
from weebill.fitting.features import Describer
from weebill.model.description import describe
from weebill.nets.export import export_stages
from weebill.nets.frozen import FrozenBackbone


@pytest.mark.parametrize(
    ("name", "fewest_stages"),
    [("test_efficientnet", 2), ("test_resnet", 2), ("test_convnext", 2), ("test_vit", 1)],
)
def test_stages_give_what_the_whole_network_does(name, fewest_stages):
    torch.manual_seed(0)
    network = timm.create_model(name).eval()
    cut = next(FrozenBackbone(network, 64, 96).cuts())
    pixels = np.random.default_rng(0).integers(0, 256, (3, 96, 64, 3), np.uint8)
    graphs = export_stages(cut.stages, 64, 96, bits=None)
    exits = Describer(graphs)(pixels)
    mean, deviation = (np.array(network.pretrained_cfg[key]) for key in ("mean", "std"))
    inputs = torch.tensor((pixels / 255 - mean) / deviation).float().permute(0, 3, 1, 2)
    with torch.no_grad():
        gist = network.forward_head(network.forward_features(inputs), pre_logits=True).relu()
    assert len(exits) >= fewest_stages
    assert [part.shape[1] for part in exits] == [*cut.widths[:-1], cut.widths[-1] + cut.gist]
    np.testing.assert_allclose(
        exits[-1][:, -cut.gist :], gist / gist.norm(dim=1)[:, None], atol=1e-3
    )


def test_a_backbone_loads_from_a_folder(tmp_path, photos):
    torch.manual_seed(0)
    save_for_hf(timm.create_model("test_resnet"), str(tmp_path / "net"), safe_serialization=True)
    fitted = weebill.fit(photos, recipe="pretrained", backbone=str(tmp_path / "net"))
    assert (
        weebill.evaluate(fitted.save(tmp_path / "m.weebill"), arrays(first_seed=100)).accuracy > 0.9
    )


def test_a_missing_backbone_is_named(photos):
    with pytest.raises(UnavailableError, match="no_such_network"):
        weebill.fit(photos, recipe="pretrained", backbone="no_such_network")


def test_weights_take_about_a_byte_each_and_a_size_limit_cuts_the_network(
    shared_nested_model, photos, tmp_path
):
    assert 1.2e6 < describe(shared_nested_model)["file_bytes"] < 2e6
    path = weebill.fit(photos, recipe="pretrained", max_size="300KB").save(tmp_path / "m.weebill")
    assert 150_000 < path.stat().st_size <= 300_000
