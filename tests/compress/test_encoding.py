import io
import zipfile
import zlib

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper
from scipy.stats import entropy

from weebill import compress
from weebill.compress.codings import Coding, ProductQuantized, Rounded, Shared
from weebill.compress.decoders import Decoder, gaps_and_values
from weebill.compress.export import encode, trace
from weebill.compress.integers import Calibrated
from weebill.compress.running import run_stages
from weebill.model.archive import deflate, zipped
from weebill.model.sessions import IR_VERSION, OPSET, Stage

shapes = st.tuples(st.integers(1, 12), st.integers(1, 300), st.integers(1, 3))
densities = st.sampled_from([0, 0.001, 0.02, 0.4, 0.5, 1])
seeds = st.integers(0, 2**16)


def decoded(coding, weight):
    decoder = Decoder("test")
    output = helper.make_tensor_value_info(coding.write(weight, decoder), TensorProto.FLOAT, None)
    graph = helper.make_graph(decoder.nodes, "test", [], [output], decoder.tensors)
    versions = {"ir_version": IR_VERSION, "opset_imports": [helper.make_opsetid("", OPSET)]}
    return Stage(helper.make_model(graph, **versions).SerializeToString()).run([])[0]


@given(shapes, densities, seeds)
def test_pruned_rounded_and_shared_weights_come_back_exactly(shape, density, seed):
    random = np.random.default_rng(seed)
    mask = torch.from_numpy(random.random(shape) < density)
    levels = torch.from_numpy(random.integers(-127, 128, shape)) * mask
    steps = torch.from_numpy(random.uniform(0.01, 2, (shape[0], 1, 1))).float()
    np.testing.assert_array_equal(decoded(Rounded(mask, steps), levels * steps), levels)

    halves = (levels * steps).half().float()
    np.testing.assert_array_equal(decoded(Coding(mask), halves), halves)

    entries = (levels + 128) * mask
    weight = torch.from_numpy(np.append(0, random.normal(size=255))).float()[entries]
    np.testing.assert_array_equal(decoded(Shared(mask, entries.int(), 256), weight), weight)


@given(st.integers(1, 2000), densities, seeds)
def test_gaps_add_up_to_the_size_that_is_allocated(size, density, seed):
    gaps, _ = gaps_and_values(np.random.default_rng(seed).random(size) < density)
    assert gaps.sum() == size


@given(shapes, st.integers(1, 4), st.sampled_from([2, 7, 256]), seeds)
def test_product_codes_come_back_exactly(shape, length, words, seed):
    random, (cuts, *rest) = np.random.default_rng(seed), shape
    codes = random.integers(0, words, (cuts, np.prod(rest)))
    codebooks = random.normal(size=(cuts, words, length)).astype(np.float32)
    weight = np.vstack([book[row].T for book, row in zip(codebooks, codes, strict=True)])
    weight = torch.from_numpy(weight).reshape(-1, *rest)
    coding = ProductQuantized.of(torch.from_numpy(codes), words, weight.shape)
    np.testing.assert_array_equal(decoded(coding, weight), weight)
    assert torch.equal(coding.weight(coding.latent(weight)), weight)


@given(st.binary(max_size=50), st.integers(0, 2000), st.integers(0, 40_000), seeds)
def test_the_standard_library_reads_our_zips(text, repeats, length, seed):
    noise = np.random.default_rng(seed).binomial(8, 0.5, length).astype(np.uint8).tobytes()
    contents = {"a": text * repeats + noise + text * repeats, "b/c": text}
    with zipfile.ZipFile(io.BytesIO(zipped(contents))) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == contents


@pytest.mark.parametrize("deviation", [1, 2, 8, 30])
def test_levels_are_coded_near_their_entropy(deviation):
    levels = np.random.default_rng(0).normal(0, deviation, 200_000).round().astype(np.int8)
    bound = entropy(np.unique(levels, return_counts=True)[1], base=256) * len(levels)
    assert len(deflate(levels.tobytes())) < min(1.06 * bound, len(zlib.compress(levels)) + 600)


def loaded_kinds(stage, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "loaded.onnx")
    onnxruntime.InferenceSession(stage, options)
    return sorted(node.op_type for node in onnx.load(folder / "loaded.onnx").graph.node)


def test_decoding_happens_once_at_loading(network, untrained, tmp_path):
    result = compress.product_quantize(network, untrained, bits=3, layers=["6"])
    result = compress.prune(result, untrained, 0.2, layers=["2.convolution", "3"])
    result = compress.share_weights(result, untrained, layers=["3"])
    result = compress.round_weights(result, untrained, layers=["1.0"])
    [plain], [coded] = trace(result.module, untrained), result.stages
    assert {"ScatterElements", "Gather"} <= {
        n.op_type for n in onnx.load_from_string(coded).graph.node
    }
    assert loaded_kinds(coded, tmp_path) == loaded_kinds(plain, tmp_path)


def test_integer_layers_fuse_and_stay_close(network, data, tmp_path):
    plain, pixels = trace(network, data), data.batches.pixels
    calibrated = Calibrated(plain, [pixels])
    assert len(calibrated.sites) == 5
    whole = encode(calibrated.graphs(calibrated.sites), network)
    kinds = loaded_kinds(whole[0], tmp_path)
    assert (kinds.count("QLinearConv"), kinds.count("QGemm")) == (3, 2)
    [exact] = run_stages(plain, [pixels])
    for sites in (calibrated.sites, calibrated.sites[::2]):
        [rough] = run_stages(calibrated.graphs(sites), [pixels])
        assert 0 < np.abs(rough - exact).max() < 0.05 * np.abs(exact).max()


@pytest.mark.parametrize(("gain", "harm", "kept"), [(1, 0, 5), (-1, 0, 0), (1, 0.002, 1)])
def test_int8_stays_only_where_it_helps(gain, harm, kept, network, data, monkeypatch):
    def integer_layers(stages):
        tensors = onnx.load_from_string(stages[0]).graph.initializer
        return sum(each.data_type == TensorProto.INT8 and len(each.dims) > 1 for each in tensors)

    def latencies(candidates, *_):
        return [10 - gain * integer_layers(stages) for stages in candidates]

    monkeypatch.setattr("weebill.compress.speed.latencies_ms", latencies)
    judged = compress.Data(
        data.batches, data.held_out, judge=lambda s: 1 - harm * integer_layers(s)
    )
    result = compress.int8(network, judged, tolerance=0.003)
    assert integer_layers(result.stages) == kept
    assert len(result.left_alone) == 5 - kept
