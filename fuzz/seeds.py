"""Sound models to start from, each as a mapping of its members."""

import math
import zipfile
from pathlib import Path

import numpy as np
import onnx
import torch

from weebill.compress.codings import Coding, ProductQuantized, Rounded, Shared
from weebill.compress.decoders import Decoder
from weebill.compress.structured import HashedLinear, ToeplitzLinear
from weebill.images import Preprocess
from weebill.model.classes import Classes
from weebill.model.codes import Quantizer
from weebill.model.file import CLASSES, MANIFEST
from weebill.model.manifest import Exit, Manifest, Member, Thresholds, Tier
from weebill.model.projection import Projection
from weebill.nets.training import seeded

_RELEASED = Path(__file__).parents[1] / "tests/fixtures"
_HEAD = '<ir_version: 8, opset_import: ["": 17]>'
_FIRST_STAGE = """
first (uint8[n, 8, 8, 3] pixels) => (float[n, 16] features, float[n, 16, 3, 3] maps) {
    values = Cast <to = 1> (pixels)
    planes = Transpose <perm = [0, 3, 1, 2]> (values)
    maps = Conv <strides = [2, 2]> (planes, weight)
    pooled = GlobalAveragePool (maps)
    features = Flatten (pooled)
}"""
_SECOND_STAGE = """
second (float[n, 16, 3, 3] maps) => (float[n, 16] features) {
    positive = Relu (maps)
    flat = Flatten (positive)
    features = Gemm <transB = 1> (flat, weight)
}"""
_FEATURES, _COLUMNS = 16, 8
_CODINGS = "sparse", "rounded", "sparse rounded", "shared", "sparse shared", "product"
_STRUCTURED = {"hashed": HashedLinear, "Toeplitz": ToeplitzLinear}


def models():
    """By name: a released file of each format, and two stages in each coding of weights."""
    found = {}
    for path in sorted(_RELEASED.glob("*/*.weebill")):
        with zipfile.ZipFile(path) as archive:
            found[path.parent.name] = {name: archive.read(name) for name in archive.namelist()}
    return found | {f"coded, {kind}": _two_stages(kind) for kind in (*_CODINGS, *_STRUCTURED)}


def _stage(text, shape, kind, random):
    decoder, model = Decoder("decoder"), onnx.parser.parse_model(_HEAD + text)
    decoded = onnx.helper.make_node("Identity", [_write(decoder, shape, kind, random)], ["weight"])
    for node in reversed([*decoder.nodes, decoded]):
        model.graph.node.insert(0, node)
    model.graph.initializer.extend(decoder.tensors)
    return model.SerializeToString()


def _write(decoder, shape, kind, random):
    rows, columns = shape[0], math.prod(shape[1:])
    if kind in _STRUCTURED:
        with seeded(0):
            return decoder.reshaped(_STRUCTURED[kind](columns, rows, 4).write(decoder), shape)
    mask = torch.from_numpy(random.random(shape) < (0.1 if "sparse" in kind else 1))
    weight = torch.from_numpy(random.normal(0, 0.05, shape)).float() * mask
    if kind == "product":
        codes = torch.from_numpy(random.integers(0, 8, (4, columns)))
        coding = ProductQuantized.of(codes, 8, weight.shape)
    elif "rounded" in kind:
        coding = Rounded(mask, torch.tensor(0.01))
    elif "shared" in kind:
        coding = Shared(mask, torch.from_numpy(random.integers(1, 16, shape)) * mask, 16)
    else:
        coding = Coding(mask)
    return coding.write(weight, decoder)


def _two_stages(coding):
    random = np.random.default_rng(0)
    members = {
        "stage0.onnx": _stage(_FIRST_STAGE, (16, 3, 3, 3), coding, random),
        "stage1.onnx": _stage(_SECOND_STAGE, (16, 144), coding, random),
    }
    for tier, columns in enumerate([_COLUMNS, _COLUMNS // 2, _COLUMNS // 2]):
        weights = random.normal(0, 0.02, (columns, _FEATURES)).astype(np.float32)
        block = Projection(weights, np.zeros(columns, np.float32))
        members[f"columns{tier}.bin"] = block.to_bytes(np.zeros(_FEATURES, np.float32))
    thresholds = Thresholds(0.1, 0.01, 0.1, 0.3, 0.8)
    ladder = (1, thresholds), (4, thresholds)
    schedule = (0, 1, 2, 3) * 2 + (*range(_COLUMNS),) * 3
    quantizer = Quantizer((0.0,) * _COLUMNS, (1.0,) * _COLUMNS, schedule)
    exit_ = Exit(_FEATURES, quantizer, ((40,) * (_COLUMNS - 1),), 0.5, ladder, ladder)
    shapes = (0, _COLUMNS, 4), (1, _COLUMNS // 2, 1), (1, _COLUMNS, 4)
    tiers = tuple(Tier(*shape, thresholds, 1000, 10**6, 0.1, 0.9, 0.8) for shape in shapes)
    checksums = {name: Member.of(content) for name, content in members.items()}
    notes = {"recipe": "tiny", "budget": {"size": 9000}, "base_memory_bytes": 10**7}
    manifest = Manifest(Preprocess(8, 8, 0.1), (exit_, exit_), tiers, checksums, notes)
    embeddings = random.normal(size=(2, 8, _COLUMNS)).astype(np.float32)
    classes = Classes.empty(manifest.widths).updated(["apple", "pear", "梨", "007"] * 2, embeddings)
    return {MANIFEST: manifest.to_bytes(), CLASSES: classes.to_bytes(), **members}
