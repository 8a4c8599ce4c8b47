"""One tier as a standard ONNX file that needs nothing of weebill."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, parser, version_converter

from weebill.errors import DataError
from weebill.model.atomic import replacing
from weebill.model.file import AnyPath, Model, open_model
from weebill.model.gallery import gallery_beside
from weebill.model.manifest import stage_member
from weebill.model.matching import Matcher
from weebill.model.projection import Projection
from weebill.model.sessions import IR_VERSION, OPSET
from weebill.model.tiers import check_tier, new_columns

# The matching rule, in ONNX's text form.
_RULE = """
rule (float[n, d] features) => (float[n, classes] scores, bool[n, 1] known) {
    embedding = Gemm <transB = 1> (features, weights, offsets)
    length = ReduceL2 <axes = [1]> (embedding)
    safe_length = Add (length, tiny)
    direction = Div (embedding, safe_length)
    similarities = MatMul (direction, prototypes)
    logits = Div (similarities, temperature)
    scores = Softmax <axis = 1> (logits)

    best = ArgMax <axis = 1, keepdims = 0> (similarities)
    best_similarity = ReduceMax <axes = [1]> (similarities)
    raw_familiarity = Gemm <transB = 1> (features, familiarity_weights, familiarity_offset)
    familiarity = Clip (raw_familiarity, least_familiarity, most_familiarity)
    usual = Gather (familiarities, best)
    difference = Sub (familiarity, usual)
    deviation = Abs (difference)
    penalty = Mul (deviation, strangeness)
    fit = Sub (best_similarity, penalty)
    fit_margin = Sub (fit, known_fit)

    likeness = MatMul (direction, blanks)
    bars = Max (blank_bars, best_similarity)
    blank_margins = Sub (bars, likeness)
    blank_margin = ReduceMin <axes = [1]> (blank_margins)
    margin = Min (fit_margin, blank_margin)
    known = GreaterOrEqual (margin, zero)
}"""


def export(model: AnyPath, path: AnyPath, tier: int | None = None) -> None:
    """`pixels` (uint8 N x H x W x RGB) in; `scores` (N x classes) and `known` (N x 1) out.

    The metadata's `labels` is a JSON list. Early exits are left out.
    """
    opened = open_model(model)
    if Path(path).resolve() in (Path(model).resolve(), gallery_beside(model).resolve()):
        raise DataError(f"{path} is the model itself, or its gallery: export to another name")
    number = len(opened.manifest.tiers) - 1 if tier is None else tier
    check_tier(opened, number)
    members = map(stage_member, range(opened.manifest.tiers[number].exit + 1))
    parts = [onnx.load_from_string(opened.member(name)) for name in members]
    parts.append(_model(_rule(opened, number), OPSET, IR_VERSION))
    opset = max(map(_opset, parts))  # a user's own network keeps the one it came with
    *stages, rule = (
        (part if _opset(part) == opset else version_converter.convert_version(part, opset)).graph
        for part in parts
    )
    nodes, constants, feeds = [], [], ["pixels"]
    for position, stage in enumerate(stages):
        compose.add_prefix_graph(stage, f"{position}/", inplace=True)
        sources = dict(zip((value.name for value in stage.input), feeds, strict=True))
        for node in stage.node:
            node.input[:] = [sources.get(name, name) for name in node.input]
        features, *feeds = (value.name for value in stage.output)
        nodes += stage.node
        constants += stage.initializer
    nodes += [helper.make_node("Identity", [features], ["features"]), *rule.node]

    preprocess, names = opened.manifest.preprocess, opened.classes.names
    size = preprocess.height, preprocess.width
    inputs = [helper.make_tensor_value_info("pixels", TensorProto.UINT8, ["n", *size, 3])]
    outputs = [
        helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["n", len(names)]),
        helper.make_tensor_value_info("known", TensorProto.BOOL, ["n", 1]),
    ]
    graph = helper.make_graph(nodes, "weebill", inputs, outputs, [*constants, *rule.initializer])
    whole = _model(graph, opset, max(part.ir_version for part in parts))
    facts = {"labels": json.dumps(names), "fingerprint": opened.manifest.fingerprint}
    helper.set_model_props(whole, facts | {"tier": str(number)})
    with replacing(Path(path)) as partial:
        partial.write_bytes(whole.SerializeToString())


def _model(graph: onnx.GraphProto, opset: int, ir_version: int) -> onnx.ModelProto:
    imports = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, ir_version=ir_version, opset_imports=imports)


def _opset(model: onnx.ModelProto) -> int:
    return int(next(each.version for each in model.opset_import if each.domain in ("", "ai.onnx")))


def _rule(model: Model, number: int) -> onnx.GraphProto:
    tiers, classes = model.manifest.tiers, len(model.classes.names)
    tier = tiers[number]
    steps = (step for step in range(number + 1) if tiers[step].exit == tier.exit)
    projection = Projection.join([new_columns(model, step) for step in steps])
    matcher = Matcher(model.classes, tier.exit, model.manifest.exits[tier.exit], tier.columns)
    constants = {
        "weights": projection.weights[1:],
        "offsets": projection.offsets[1:],
        "familiarity_weights": projection.weights[:1],
        "familiarity_offset": projection.offsets[:1],
        "least_familiarity": matcher.familiarity_range[0],
        "most_familiarity": matcher.familiarity_range[1],
        "familiarities": matcher.familiarities[:, None],
        "prototypes": matcher.directions[:, :classes],
        "blanks": matcher.directions[:, classes:],
        "blank_bars": matcher.blank_bars[None],
        "temperature": tier.thresholds.temperature,
        "strangeness": tier.thresholds.strangeness,
        "known_fit": tier.thresholds.known_fit,
        "tiny": 1e-10,
        "zero": 0,
    }
    rule = parser.parse_graph(_RULE)
    for name, values in constants.items():
        rule.initializer.append(onnx.numpy_helper.from_array(np.array(values, np.float32), name))
    return rule
