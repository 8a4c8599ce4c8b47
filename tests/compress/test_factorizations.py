import math

import onnx
import pytest
import torch
from scipy.linalg import circulant
from torch import nn

from weebill.compress import Compressed, HashedLinear, Pixels, ToeplitzLinear, factorizations
from weebill.compress.ranks import SCHEMES
from weebill.compress.running import run_stages
from weebill.compress.work import Unsuitable
from weebill.nets.training import seeded

LAYERS = {
    "plain": {},
    "strided": {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "bias": False},
    "grouped": {"groups": 2, "padding": "same"},
    "reflected": {"padding": 1, "padding_mode": "reflect"},
}


@pytest.fixture(autouse=True)
def _seeded():
    with seeded(0):
        yield


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_full_rank_is_exact(scheme, kind):
    layer, maps = nn.Conv2d(6, 8, (3, 5), **LAYERS[kind]), torch.randn(2, 6, 9, 11)
    if (scheme, kind) == ("biclustered", "grouped"):
        with pytest.raises(Unsuitable):
            SCHEMES[scheme](layer)
        return
    factored = SCHEMES[scheme](layer)
    rank = len(factored.energies)
    rebuilt = factored.build(rank)
    weights = sum(each.numel() for each in rebuilt.parameters() if each.ndim > 1)
    assert weights == rank * factored.weights_a_rank
    torch.testing.assert_close(rebuilt(maps), layer(maps), atol=1e-3, rtol=0)


@pytest.mark.parametrize("scheme", ["svd", "vertical-horizontal", "biclustered"])
def test_the_error_is_the_energy_left_out(scheme):
    layer = nn.Conv2d(6, 8, 3, bias=False)
    factored, impulses = SCHEMES[scheme](layer), torch.eye(54).view(54, 6, 3, 3)
    error = (factored.build(2)(impulses) - layer(impulses)).square().sum()
    torch.testing.assert_close(error, factored.energies[2:].sum())


def test_a_planted_basis_is_found():
    layer, maps = nn.Conv2d(6, 8, 5), torch.randn(2, 6, 9, 9)
    parts = torch.randn(8, 6, 3), torch.randn(3, 5), torch.randn(3, 5)
    layer.weight.data = torch.einsum("oir,rh,rw->oihw", *parts) / 10
    rebuilt = factorizations.shared_basis(layer).build(3)
    torch.testing.assert_close(rebuilt(maps), layer(maps), atol=0.02, rtol=0)


def test_planted_colours_are_found():
    layer, maps = nn.Conv2d(3, 8, 3, 2, 1), torch.randn(2, 3, 9, 9)
    colours = torch.tensor([[1, 1, 1], [1, -1, 0.0]])[[0, 1, 1, 0, 1, 0, 0, 1]]
    layer.weight.data = colours[..., None, None] * torch.randn(8, 1, 3, 3)
    torch.testing.assert_close(factorizations.monochromatic_filters(layer, 2)(maps), layer(maps))


@pytest.mark.parametrize(("inputs", "outputs"), [(8, 8), (11, 4), (5, 9)])
def test_toeplitz_products_and_gradients_are_those_of_the_dense_matrix(inputs, outputs):
    layer, values = ToeplitzLinear(inputs, outputs, rank=3), torch.randn(2, 4, inputs)
    side = max(inputs, outputs)
    lags = torch.from_numpy(circulant(range(side)))
    signs = 2 * torch.ones(side, side).tril() - 1
    pairs = zip(*layer.generators.view(2, 3, side), strict=True)
    dense = sum(g[lags] @ (signs * h[lags]) for g, h in pairs)[:outputs, :inputs]
    torch.testing.assert_close(layer.matrix(), dense)
    torch.testing.assert_close(layer(values), values @ dense.T)
    torch.testing.assert_close(
        *(
            torch.autograd.grad(result.square().sum(), layer.generators)
            for result in (layer(values), values @ dense.T)
        )
    )


@pytest.mark.parametrize(("inputs", "outputs"), [(64, 64), (700, 30), (30, 700), (9, 1), (1, 9)])
@pytest.mark.parametrize("kind", [ToeplitzLinear, HashedLinear])
def test_a_stage_rebuilds_a_structured_matrix(kind, inputs, outputs, untrained):
    layer = kind(inputs, outputs, 3)
    module = nn.Sequential(Pixels([0] * 3, [1] * 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    module.extend([nn.Linear(3, inputs), layer])
    [stage] = Compressed(module, module, untrained).stages
    model = onnx.load_from_string(stage)
    assert max(math.prod(each.dims) for each in model.graph.initializer) <= 5 * max(inputs, outputs)
    [found] = run_stages([stage], [untrained.frame])
    expected = module(torch.from_numpy(untrained.frame)).detach()
    torch.testing.assert_close(torch.from_numpy(found), expected, atol=5e-3, rtol=0)


def test_hashing_fills_buckets_evenly_with_either_sign():
    layer = HashedLinear(300, 200, buckets=60)
    values, counts = layer.matrix().unique(return_counts=True)
    assert list(layer.state_dict()) == ["bias", "buckets"]
    assert len(values) == 120
    assert 400 < counts.min() <= counts.max() < 600
    correlations = torch.corrcoef(layer.matrix()) - torch.eye(200)
    assert correlations.abs().max() < 5 / math.sqrt(300)
