import copy
import io
import zipfile
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import timm
import torch
from torch import nn

from tests import synthetic
from weebill import compress
from weebill.compress.codings import coded_layers
from weebill.compress.running import run_stages
from weebill.errors import BudgetError, DataError
from weebill.nets.architectures import create_network
from weebill.nets.nested import NestedLoss
from weebill.nets.tiny import Design, tiny_network
from weebill.nets.training import Schedule, seeded

# Each with the share of the float32 bytes that its file may take, at most.
PASSES = {
    "svd": (partial(compress.low_rank, keep=0.3, scheme="svd"), 0.2),
    "vertical-horizontal": (partial(compress.low_rank, keep=0.3), 0.2),
    "shared-basis": (partial(compress.low_rank, keep=0.6, scheme="shared-basis"), 0.5),
    "biclustered": (partial(compress.low_rank, keep=0.6, scheme="biclustered"), 0.5),
    "monochromatic": (partial(compress.monochromatic, colours=4), 0.5),
    "toeplitz": (partial(compress.toeplitz, layers=["6"]), 0.12),
    "hashed": (partial(compress.hash_weights, keep=0.05, layers=["6"]), 0.12),
    "prune": (partial(compress.prune, keep=0.15), 0.12),
    "share": (partial(compress.share_weights, bits=3), 0.12),
    "product": (partial(compress.product_quantize, length=4, bits=3), 0.1),
    "round": (partial(compress.round_weights, bits=3), 0.12),
    "channels": (partial(compress.prune_channels, keep=0.5), 0.16),
    "fold": (compress.fold_batch_norm, 0.5),
    "to_size": (partial(compress.to_size, size="6KB"), 0.04),
}
ONLY_CODING = {"prune", "share", "product", "round", "to_size"}


def assert_file_computes_the_module(result, tolerance=5e-3):
    with zipfile.ZipFile(io.BytesIO(result.file)) as archive:
        stages = [archive.read(name) for name in archive.namelist()]
    pixels = result.data.batches.pixels[::20]
    with torch.no_grad():
        expected = result.module(torch.from_numpy(pixels))
    expected = getattr(expected, "features", expected).numpy()
    [outputs] = run_stages(stages, [pixels])
    np.testing.assert_allclose(outputs, expected, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("name", PASSES)
def test_a_pass_shrinks_the_file_keeps_accuracy_and_leaves_its_input(name, network, data):
    run, share = PASSES[name]
    weights = copy.deepcopy(network.state_dict())
    result = run(network, data)
    torch.testing.assert_close(network.state_dict(), weights, rtol=0, atol=0)
    assert result.after.size <= share * result.before.size
    assert result.after.accuracy >= 0.9
    assert (result.after.parameters == result.before.parameters) == (name in ONLY_CODING)
    assert_file_computes_the_module(result)


def test_deep_compression_composes(network, data, tmp_path):
    pruned = compress.prune(network, data, 0.1, layers=["6"])
    zeros = pruned.module[6].weight == 0
    shared = compress.share_weights(pruned, data, bits=3)
    assert zeros.float().mean() == pytest.approx(0.9, abs=1e-3)
    assert torch.equal(shared.module[6].weight == 0, zeros)
    assert len(shared.module[6].weight.unique()) <= 9
    assert shared.before.size == pruned.before.size
    assert shared.save(tmp_path / "small.zip").stat().st_size == shared.after.size
    assert shared.after.size < pruned.after.size / 2
    assert "6: 10.0% kept, 9 shared values" in str(shared)

    torch.save(shared.module, tmp_path / "module.pt")
    again = torch.load(tmp_path / "module.pt", weights_only=False)
    assert compress.Compressed(again, network, data).file == shared.file


def test_retraining_moves_a_codebook_and_keeps_its_clusters(network, data, untrained):
    first, second = (compress.share_weights(network, each, 2) for each in (untrained, data))
    values, clusters = zip(
        *(each.module[6].weight.unique(return_inverse=True) for each in (first, second)),
        strict=True,
    )
    assert torch.equal(*clusters)
    assert not torch.equal(*values)


def test_a_blocks_name_chooses_the_layers_in_it(network, untrained):
    factored = compress.low_rank(network, untrained, 0.3, layers=["6"])
    pruned = compress.prune(factored, untrained, 0.5, layers=["2", "6"])
    assert list(coded_layers(pruned.module)) == ["2.convolution", "6.0", "6.1"]


def test_int8_tries_or_names_every_product(untrained, monkeypatch):
    class Tokens(nn.Module):
        def __init__(self):
            super().__init__()
            self.spread = nn.ConvTranspose2d(3, 6, 1)
            self.embed, self.head = nn.Linear(256, 24), nn.Linear(144, 4, bias=False)

        def forward(self, images):
            return self.head(self.embed(self.spread(images).flatten(2)).flatten(1))

    with seeded(0):
        module = nn.Sequential(compress.Pixels([0.5] * 3, [0.25] * 3), Tokens())
    monkeypatch.setattr("weebill.compress.speed.latencies_ms", lambda *_: [1, 1])
    named = [name.partition("(")[2] for name in compress.int8(module, untrained).left_alone]
    assert named == ["ConvTranspose 3 x 6 x 1 x 1)", "MatMul 256 x 24)", "MatMul 144 x 4)"]

    def smaller_is_quicker(candidates, *_):
        return [len(stages[0]) for stages in candidates]

    monkeypatch.setattr("weebill.compress.speed.latencies_ms", smaller_is_quicker)
    result = compress.int8(module, untrained, tolerance=1)
    assert len(result.left_alone) == 1
    assert_file_computes_the_module(result, 0.05)


def test_the_sensitive_layer_keeps_more(untrained):
    class Uneven(nn.Module):
        def __init__(self):
            super().__init__()
            self.loud, self.quiet = nn.Linear(768, 4), nn.Linear(768, 4)

        def forward(self, pixels):
            values = pixels.flatten(1) / 255 - 0.5
            return self.loud(values) + 0.01 * self.quiet(values)

    with seeded(0):
        module = compress.prune(Uneven(), untrained, 0.4).module
    assert module.loud.weight.count_nonzero() > 20 * module.quiet.weight.count_nonzero()


@pytest.mark.parametrize("size", [5000, 12_000, 25_000])
def test_to_size_comes_close_from_below(size, network, untrained):
    assert 0.93 * size <= len(compress.to_size(network, untrained, size).file) <= size


def test_a_roomy_size_trains_nothing(network, data):
    result = compress.to_size(network, data, "1MB")
    torch.testing.assert_close(result.module[7].state_dict(), network[7].state_dict())
    torch.testing.assert_close(result.module[6].weight, network[6].weight, atol=2e-3, rtol=0)


def test_targets_out_of_reach_say_how_near_they_got(network, data):
    with pytest.raises(BudgetError, match=r"nearest .* to 500 B is \d\.\d+ KB"):
        compress.to_size(network, data, 500)
    with pytest.raises(BudgetError, match=r"even rank 1 keeps 0\.02"):
        compress.low_rank(network, data, 0.001)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(compress.prune, keep=90), "keep=90"),
        (partial(compress.prune, keep=0.5, layers=["fc"]), "no layer 'fc'"),
        (partial(compress.prune, keep=0.5, layers=["4"]), "no layer '4' with a matrix"),
        (partial(compress.share_weights, bits=16), "bits=16"),
        (partial(compress.low_rank, keep=0.5, scheme="cp"), "choose from"),
        (partial(compress.toeplitz, rank=0), "rank=0"),
        (compress.toeplitz, "needs a schedule"),
    ],
)
def test_bad_settings_are_refused(call, message, network, untrained):
    with pytest.raises(DataError, match=message):
        call(network, untrained)


def test_a_network_without_preprocessing_is_told_what_it_lacks(data):
    with pytest.raises(DataError, match=r"compress\.Pixels"):
        compress.prune(nn.Conv2d(3, 8, 3), data, 0.5)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Linear(768, 96), nn.Linear(96, 4)
        self.first, self.second = nn.Linear(96, 96), nn.Linear(96, 96)
        self.second.weight = self.first.weight
        self.table = nn.Embedding(8, 96)

    def forward(self, pixels):
        values = self.stem(pixels.flatten(1) / 255) + self.table.weight[0]
        return self.head(self.second(self.first(values).relu()).relu())


@pytest.mark.parametrize("name", ["svd", "prune", "share", "round", "channels"])
def test_tied_weights_stay_tied_and_strange_layers_are_named(name, data):
    with seeded(0):
        result = PASSES[name][0](Tied(), data.part(0.5))
    first, second = (
        dict(m.named_parameters()) for m in (result.module.first, result.module.second)
    )
    assert all(first[key] is second[key] for key in first if key.endswith("weight"))
    assert "Embedding" in result.left_alone["table"]
    assert_file_computes_the_module(result)


def test_folding_is_exact_and_skips_an_output_that_is_read_twice(network, untrained):
    class ReadTwice(nn.Module):
        def __init__(self):
            super().__init__()
            self.dense, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)
            self.norm.running_mean += 3

        def forward(self, values):
            values = self.dense(values)
            return values + self.norm(values)

    module = nn.Sequential(network, ReadTwice()).eval()
    result = compress.fold_batch_norm(module, untrained)
    assert list(result.left_alone) == ["1.norm"]
    assert sum("BatchNorm" in type(each).__name__ for each in result.module.modules()) == 1
    torch.testing.assert_close(result.module(untrained.example), module(untrained.example))


def test_dead_channels_go_without_a_trace_through_crelu():
    data = replace(
        compress.Data.read(([np.eye(32, dtype=np.uint8) * n for n in range(9)], [*"aab" * 3]), 32),
        schedule=None,
    )
    with seeded(0):
        module = create_network("cnn-fc", 2, beta=16, alpha=2).eval()
    name = "features.5.1"
    with torch.no_grad():
        module.get_submodule(name).weight[::2] = 0
        for dead in (module.features[8][0].weight[::2], module.features[8][1].weight[:, ::2]):
            dead.zero_()
    result = compress.prune_channels(module, data, 0.5, layers=[name])
    assert result.module.get_submodule(name).out_channels == 16
    torch.testing.assert_close(result.module(data.example), module(data.example))


def test_a_nested_network_keeps_its_stages(data):
    data = replace(data, loss=NestedLoss(), schedule=Schedule(1))
    with seeded(0):
        module = tiny_network(Design((16, 16, 32, 32), 16, stages=2), 4)
    result = compress.to_size(module, data, "12KB")
    assert len(result.stages) == 2
    assert result.after.size <= 12_000
    deployed = [p for name, p in module.named_parameters() if not name.startswith("heads.")]
    assert result.before.size == sum(parameter.nbytes for parameter in deployed)
    assert_file_computes_the_module(result)


TIMM = {
    "test_resnet": {},
    "test_efficientnet": {},
    "test_convnext": {},
    "test_vit": {"img_size": 32},
    "regnetx_002": {},
}


@pytest.mark.parametrize("name", TIMM)
def test_passes_compose_on_timm_models(name, untrained):
    pixels = untrained.batches.pixels[::5].repeat(2, axis=1).repeat(2, axis=2)
    data = replace(compress.Data.read((pixels, untrained.batches.labels[::5]), 32), schedule=None)
    with seeded(0):
        backbone = timm.create_model(name, num_classes=4, **TIMM[name])
    module = nn.Sequential(compress.Pixels([0.5] * 3, [0.25] * 3), backbone)

    def count(network):
        return sum(parameter.numel() for parameter in network.parameters())

    thin = compress.prune_channels(module, data, 0.5)
    factored = compress.low_rank(thin, data, 0.7)
    result = compress.round_weights(compress.fold_batch_norm(factored, data), data, 4)
    assert count(module) > count(thin.module) > count(factored.module)
    assert len(result.file) < 0.8 * count(factored.module)
    assert_file_computes_the_module(result, 0.02)


class Flattening(nn.Module):
    def __init__(self, classes=4):
        super().__init__()
        self.convolution, self.dense = nn.Conv2d(3, 8, 4, 4), nn.Linear(128, classes)

    def forward(self, images):
        maps = self.convolution(images).relu()
        return self.dense(maps.view(maps.size(0), -1))


def test_a_network_that_flattens_with_view_is_retrained(data):
    with seeded(0):
        network = nn.Sequential(compress.Pixels([0.5] * 3, [0.25] * 3), Flattening())
    assert compress.round_weights(compress.prune(network, data, 0.5), data, 6).after.accuracy > 0.7


@pytest.mark.parametrize("count", [2, 4, 7])
def test_small_classes_have_an_image_held_out(count):
    data = compress.Data.read(synthetic.arrays(count=count), 16)
    assert sorted(data.batches.labels[data.held_out]) == [0, 1, 2]


def test_too_few_outputs_are_named(untrained):
    with pytest.raises(DataError, match="2 outputs"):
        compress.prune(
            nn.Sequential(compress.Pixels([0] * 3, [1] * 3), Flattening(2)), untrained, 0.5
        )


def test_pruning_keeps_an_earlier_coding(network, untrained):
    rounded = compress.round_weights(network, untrained, 4)
    pruned = compress.prune(rounded, untrained, 0.5)
    assert len(pruned.file) <= len(rounded.file)
    assert any("coded" in reason for reason in pruned.left_alone.values())
