"""The model file: its zip, its manifest and every member, with checksums broken or repaired."""

import io
import json
import zipfile
import zlib
from contextlib import closing, redirect_stdout, suppress
from functools import partial

import numpy as np
import onnx

import weebill
from fuzz.mutations import damaged_bytes, damaged_json
from weebill.cli.recognition import inspect
from weebill.errors import ModelFileError
from weebill.model import wire
from weebill.model.file import CLASSES, MANIFEST, open_model
from weebill.model.manifest import Member

FRAMES = np.random.default_rng(0).integers(0, 256, (3, 20, 30, 3), np.uint8)
_ENDINGS = [
    *((kind, {}) for kind in ("Exp", "Log", "Div", "Shape", "Size", "NonZero", "Transpose")),
    *((kind, {}) for kind in ("Squeeze", "SequenceConstruct", "SplitToSequence", "Optional")),
    *(("Cast", {"to": kind}) for kind in range(1, 14)),
    *(("ReduceMax", {"axes": [axis], "keepdims": keep}) for axis in (0, 1) for keep in (0, 1)),
    *((kind, {"axis": axis}) for kind in ("Concat", "Flatten") for axis in (0, 1)),
]


def mutated(random, models):
    released = [name for name in models if not name.startswith("coded")]
    members = dict(models[random.choice(random.choice([released, [*models]]))])
    match random.randrange(11):
        case 0 | 1:
            return damaged_bytes(random, packed(members))
        case 2 | 3 | 4:
            members[MANIFEST] = damaged_json(random, members[MANIFEST])
        case 5:
            members[CLASSES] = damaged_classes(random, members[CLASSES])
        case 6:
            name = random.choice([*members])
            members[name] = random.choice([damaged_bytes(random, members[name]), *members.values()])
        case 7:
            name = random.choice([name for name in members if name.endswith(".onnx")])
            return packed(repaired(members, name, _other_outputs(random, members[name])))
        case _:
            name = random.choice([name for name in members if name not in (MANIFEST, CLASSES)])
            other = models[random.choice([*models])].get(name, b"")
            content = other if random.random() < 0.03 else damaged_bytes(random, members[name])
            return packed(repaired(members, name, content))
    return packed(members)


def _other_outputs(random, content):
    """A sound graph that gives what no stage should, which damage to bytes would seldom make."""
    stage = onnx.load_from_string(content)
    outputs = stage.graph.output
    output = random.choice(outputs)
    kind, attributes = random.choice(_ENDINGS)
    inputs = [output.name] * (2 if kind in ("Concat", "Div") else 1)
    stage.graph.node.append(onnx.helper.make_node(kind, inputs, ["other"], **attributes))
    output.CopyFrom(onnx.helper.make_empty_tensor_value_info("other"))
    if random.random() < 0.1:
        outputs.reverse()
    if random.random() < 0.1:
        del outputs[-1]
    return stage.SerializeToString()


def damaged_classes(random, content):
    header, _, numbers = content.partition(b"\n")
    match random.randrange(4):
        case 0:
            return damaged_bytes(random, content)
        case 1:
            return (
                header + b"\n" + damaged_bytes(random, numbers).ljust(len(numbers))[: len(numbers)]
            )
        case _:
            return damaged_json(random, header) + b"\n" + numbers


def repaired(members, name, content):
    """With this member replaced, and the manifest vouching for it."""
    manifest = json.loads(members[MANIFEST])
    manifest["members"][name] = Member.of(content)
    return {**members, MANIFEST: json.dumps(manifest).encode(), name: content}


def has_new_graph(content, models):
    """Whether this is a zip with a stage that none of the sound models has."""
    with suppress(zipfile.BadZipFile, zlib.error), zipfile.ZipFile(io.BytesIO(content)) as archive:
        known = {member for model in models.values() for member in model.values()}
        stages = (archive.read(name) for name in archive.namelist() if name.endswith(".onnx"))
        return not known.issuperset(stages)
    return False


def packed(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)
    return buffer.getvalue()


def reader(folder, models):
    return partial(_read, folder / "fuzzed.weebill")


def _read(path, content):
    path.write_bytes(content)
    with redirect_stdout(io.StringIO()) as printed:
        inspect(path, json=True)
        json.dumps(json.loads(printed.getvalue()), allow_nan=False)
        inspect(path)
    with weebill.load(path) as recognizer, closing(recognizer.model):
        _use(recognizer)
    if len(content) % 8 == 0:  # writing is slow
        weebill.enroll(path, "quince", FRAMES[2])
        try:
            open_model(path).close()
        except ModelFileError as error:
            raise AssertionError("enrolling left a file that can't be opened") from error


def _use(recognizer):
    code = recognizer.encode(FRAMES[0])
    check_answers(
        recognizer.model.classes,
        recognizer.predict(FRAMES[0]),
        *recognizer.predict_boxes(FRAMES[1], [(0, 0, 9, 9), (5, 5, 30, 20), (3, 1, 4, 2)]),
        recognizer.match(code),
        recognizer.match(code[:6], classes=recognizer.classes[:1]),
    )


def check_answers(classes, *answers):
    """Each can be printed as JSON, and survives being sent."""
    for answer in answers:
        json.dumps(answer.as_json(), allow_nan=False)
        top = [(label.encode(), min(score, 1)) for label, score in answer.top]
        reply = wire.answer_reply(0, 0, b"1234", classes.revision, answer.tier, top)
        assert all(0 <= score <= 1.0001 for _, score in answer.top)
        assert len(wire.parse_reply(reply).answer.top) == len(top)
