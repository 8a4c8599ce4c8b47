import numpy as np
import pytest
import torch

from tests.synthetic import arrays
from weebill.errors import UnavailableError
from weebill.nets.backbones import load_backbone
from weebill.nets.cutting import cut_networks
from weebill.nets.slimming import _most_telling, can_slim, slimmed
from weebill.nets.training import seeded


def test_selection_finds_the_channels_that_the_output_is_made_of():
    inputs = torch.tensor(np.random.default_rng(0).standard_normal((500, 20)))
    inputs[:, 4] = inputs[:, 3] + 0.01 * inputs[:, 4]  # loud, and next to nothing new
    outputs = torch.stack([9 * inputs[:, 3], inputs[:, 11] - inputs[:, 17]], dim=1)
    assert _most_telling(inputs.T @ inputs, inputs.T @ outputs, 3) == [3, 11, 17]


def test_a_slimmed_network_is_smaller_and_sees_new_images_much_as_before():
    try:
        backbone = load_backbone()
    except UnavailableError as error:
        pytest.skip(str(error))
    with seeded(0):
        network = next(cut_networks(backbone, 3)).eval()
    shown, new = (
        torch.from_numpy(np.stack(arrays(count=count, first_seed=seed, size=(64, 64))[0]))
        for seed, count in [(0, 80), (100, 10)]
    )
    slim = slimmed(network, 0.66, shown)
    with torch.no_grad():
        before, after = (each(new).features for each in (network, slim))
    assert can_slim(network)
    assert sum(map(torch.numel, slim.parameters())) < 0.6 * sum(
        map(torch.numel, network.parameters())
    )
    assert (after - before).square().mean() < 0.5 * before.var(dim=0).mean()
    frozen = {name for name, weight in network.named_parameters() if not weight.requires_grad}
    for name, weight in slim.named_parameters():
        assert weight.requires_grad == (name not in frozen)
