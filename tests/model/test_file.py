import json
import sys
import zipfile

import numpy as np
import onnx
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import weebill
from tests.synthetic import draw
from weebill.cli.recognition import inspect
from weebill.errors import ModelFileError, UnavailableError
from weebill.model.archive import deflate, zipped
from weebill.model.description import describe
from weebill.model.file import open_model
from weebill.model.manifest import Member
from weebill.model.sessions import Stage


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["manifest.json"] = json.loads(members["manifest.json"])
    change(members["manifest.json"], members)
    members["manifest.json"] = json.dumps(members["manifest.json"])
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def vouched(name, change):
    """A change to one member, with its checksum repaired."""

    def changing(manifest, members):
        members[name] = change(members[name])
        manifest["members"][name] = Member.of(members[name])

    return changing


def in_classes(key, change):
    def changing(_, members):
        line, _, numbers = members["classes.bin"].partition(b"\n")
        header = json.loads(line)
        header[key] = change(header[key])
        members["classes.bin"] = json.dumps(header).encode() + b"\n" + numbers

    return changing


def first_in_quantizer(key, value):
    return lambda manifest, _: manifest["exits"][0]["quantizer"][key].__setitem__(0, value)


def ending_in(kind, **attributes):
    def change(content):
        stage = onnx.load_from_string(content)
        output = stage.graph.output[0]
        stage.graph.node.append(onnx.helper.make_node(kind, [output.name], ["end"], **attributes))
        output.CopyFrom(onnx.helper.make_empty_tensor_value_info("end"))
        return stage.SerializeToString()

    return vouched("stage0.onnx", change)


def is_open(path):
    return str(path) in [file.path for file in psutil.Process().open_files()]


def test_reading_and_writing_gives_the_same_bytes(shared_model):
    assert open_model(shared_model).to_bytes() == shared_model.read_bytes()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m, _: m.update(format=2), "format 2.*upgrade"),
        (lambda m, _: m["tiers"].reverse(), "not nested"),
        (lambda m, _: m["tiers"][0].update(code_bytes=12), "lacks columns"),
        (lambda m, _: m["exits"][0].update(features=3), "wrong size"),
        (lambda m, _: m["preprocess"].update(width=10**6), "1000000 x"),
        (lambda m, _: m["preprocess"].update(width=17), "can't be run"),
        (lambda m, _: m["tiers"][0].update(latency_ms=float("nan")), "finite"),
        (lambda m, _: m.pop("exits"), "damaged"),
        (lambda _, files: files.pop("stage0.onnx"), "stage0.onnx"),
        (lambda _, files: files.update({"stage0.onnx": bytes(10**7)}), "past"),
        (lambda _, files: files.update({"columns1.bin": files["columns1.bin"][::-1]}), "checksum"),
        (lambda _, files: files.update({"classes.bin": files["classes.bin"][:-2]}), "damaged"),
        (lambda m, _: m["tiers"][0].update(accuracy="nan"), "'nan' is not a number"),
        (lambda m, _: m["tiers"][0].update(weight_bytes=10**400), "not a whole number"),
        (lambda m, _: m["tiers"][0].update(thresholds=[1e-320, 0, 0, 0, 1]), "from 1e-06"),
        (lambda m, _: m["tiers"][-1].update(columns=10**5), "1 to 1,024"),
        (lambda m, _: m.update(tiers=m["tiers"] * 300), "1 to 256"),
        (lambda m, _: m["exits"][0]["code_thresholds"].reverse(), "in order"),
        (first_in_quantizer("centres", 1e39), "1e\\+39 is not"),
        (first_in_quantizer("scales", 1e-44), "1e-44 is not"),
        (lambda m, _: m["notes"].update(base_memory_bytes="a"), "'a' is not"),
        (lambda m, _: m["notes"].update(budget={"size": "a"}), "'a' is not"),
        (lambda m, _: m["notes"].update(deep=json.loads("[" * 400 + "]" * 400)), "too deeply"),
        (in_classes("revision", lambda _: -1), "-1 is not"),
        (in_classes("counts", lambda counts: [2**62, *counts[1:]]), "not a whole number"),
        (in_classes("names", lambda names: ["\ud800", *names[1:]]), "class names"),
        (in_classes("names", lambda names: ["x" * 2**16, *names[1:]]), "class names"),
        (in_classes("names", lambda _: [[]] * 2_000_000), "classes.bin is past"),
        (vouched("columns1.bin", lambda block: b"\xff" * 4 + block[4:]), "not finite"),
        (vouched("columns0.bin", lambda block: b"\x7f" * len(block)), "not finite"),
        (ending_in("Cast", to=onnx.TensorProto.INT64), "float32"),
        (ending_in("ReduceMax", axes=[0], keepdims=0), "float32"),
    ],
)
def test_each_malformation_is_named(model, change, cause):
    rewrite(model, change)
    with pytest.raises(ModelFileError, match=f"shapes.weebill.*{cause}"):
        weebill.load(model)


@pytest.mark.parametrize(
    ("change", "cause"),
    [(ending_in("ReduceMax", axes=[0]), "each image"), (ending_in("Log"), "not numbers")],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_stage_that_fails_on_some_inputs_gives_no_answer(model, change, cause):
    rewrite(model, change)
    with pytest.raises(ModelFileError, match=cause), weebill.load(model) as recognizer:
        recognizer.predict_boxes(draw("red-disc", 0), [(0, 0, 50, 50), (9, 9, 60, 60)])


def test_a_stage_that_cannot_load_prints_nothing(model, capsys):
    rewrite(model, vouched("stage0.onnx", lambda graph: graph.replace(b"Cast", b"Ca\xffs")))
    with pytest.raises(ModelFileError, match="can't be loaded"):
        weebill.load(model)
    assert not capsys.readouterr().out


def test_enrolling_past_a_limit_keeps_the_file(model):
    model.with_suffix(".gallery").unlink()
    rewrite(model, in_classes("revision", lambda _: 2**62))
    before = model.read_bytes()
    with pytest.raises(ModelFileError, match="not a whole number"):
        weebill.enroll(model, "gold-cross", draw("gold-cross", 0))
    assert model.read_bytes() == before


def test_no_note_is_needed(model, capsys):
    rewrite(model, lambda manifest, _: manifest["notes"].clear())
    inspect(model)
    assert "red-disc" in capsys.readouterr().out


def test_running_out_of_memory_is_not_called_damage(model, monkeypatch):
    monkeypatch.setattr(zipfile.ZipExtFile, "read", lambda *_: bytearray(2**60))
    with pytest.raises(UnavailableError, match=r"shapes\.weebill: out of memory"):
        weebill.load(model)


def test_a_refused_file_is_closed_at_once(model):
    rewrite(model, lambda manifest, _: manifest.pop("exits"))
    with pytest.raises(ModelFileError) as refusal:
        open_model(model)
    assert refusal.traceback
    assert not is_open(model)


def test_on_windows_a_model_in_use_keeps_no_file_open(model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        opened = open_model(model)
    assert not is_open(model)
    assert opened.to_bytes() == model.read_bytes()


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_a_flipped_or_cut_file_is_refused_or_unharmed(shared_model, tmp_path_factory, place, flip):
    content = bytearray(shared_model.read_bytes())
    position = int(place**0.2 * len(content)) % len(content)  # mostly the zip's own directory
    content[position] ^= flip
    path = tmp_path_factory.getbasetemp() / "damaged.weebill"
    path.write_bytes(content if flip % 4 else content[:position])
    try:
        again = open_model(path).to_bytes()
    except ModelFileError as error:
        assert "damaged.weebill" in str(error)
    else:
        assert again == shared_model.read_bytes()


def test_the_fingerprint_follows_codes_and_not_thresholds(model):
    before = describe(model)["fingerprint"]
    rewrite(model, lambda m, _: m["tiers"][0].update(thresholds=[1, 1, 1, 1, 1], latency_ms=9))
    assert describe(model)["fingerprint"] == before
    rewrite(model, lambda m, _: m["exits"][0]["quantizer"]["scales"].__setitem__(3, 7.0))
    assert describe(model)["fingerprint"] != before


def test_an_open_model_outlives_the_replacement_of_its_file(model):
    opened = open_model(model)
    weebill.enroll(model, "gold-cross", draw("gold-cross", 0))
    opened.verify()
    assert "gold-cross" not in opened.classes.names


def test_a_stage_cannot_read_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[4] x) => (float[4] y) {y = Add(x, w)}'
    )
    graph.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4, np.float32), "w"))
    assert Stage(graph.SerializeToString()).run([np.ones(4, np.float32)])[0].tolist() == [2] * 4
    onnx.save(graph, "g.onnx", save_as_external_data=True, location="private", size_threshold=0)
    with pytest.raises(ModelFileError):
        Stage((tmp_path / "g.onnx").read_bytes())


def test_saving_deflates_only_what_may_have_changed(model, monkeypatch):
    deflated = []
    monkeypatch.setattr(
        "weebill.model.archive.deflate",
        lambda part, noise_from: deflated.append(part) or deflate(part, noise_from),
    )
    opened = open_model(model)
    assert opened.to_bytes() == model.read_bytes()
    assert deflated == [opened.classes.to_bytes()]


@pytest.mark.parametrize("earlier", [b"", b"\xff" * 9, deflate(b"other"), deflate(b"weights")[:-1]])
def test_a_member_that_was_deflated_from_something_else_is_not_kept(earlier):
    assert zipped({"a": b"weights"}, lambda _: earlier) == zipped({"a": b"weights"})
