import json
import subprocess
import sys

import pytest

from tests import synthetic
from tests.synthetic import LABELS, draw

# As in the base install, where importing any of these fails.
BASE_ONLY = """
import sys
sys.modules.update(dict.fromkeys("faiss numba onnx scipy sklearn starlette timm torch".split()))
from weebill.cli import main
main()
"""


def run(*arguments, status=0, base=True):
    program = ["-c", BASE_ONLY] if base else ["-m", "weebill"]
    command = [sys.executable, *program, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def test_the_demo_reads_digits():
    output = run("demo", base=False).stdout
    assert float(output.partition("accuracy ")[2].partition("images: accuracy ")[2][:4]) > 95


def test_odd_names_stay_text_from_fit_to_every_command(tmp_path):
    names = ["007", '=1+1 "x"', "<script>苹果 [b]"]
    data = synthetic.write_folder(tmp_path / "my 'photos'", count=8)
    for label, name in zip(LABELS, names, strict=True):
        (data / label).rename(data / name)
    model = tmp_path / "odd name.weebill"
    fitted = run("fit", data, "-o", model, "--recipe", "gradients", base=False)
    assert str(model.with_suffix(".gallery")) in fitted.stdout
    draw("gold-cross", 0).save(tmp_path / "new.png")
    run("enroll", model, "a/b", tmp_path / "new.png")

    facts = json.loads(run("inspect", model, "--json").stdout)
    assert facts["classes"] == sorted([*names, "a/b"])
    assert facts["file_bytes"] == model.stat().st_size
    keys = {"weight_bytes", "memory_bytes", "latency_ms", "code_bytes", "accuracy"}
    assert all(keys <= set(tier) for tier in facts["tiers"])
    lines = map(json.loads, run("predict", model, data, "--json").stdout.splitlines())
    assert all(line["path"].startswith(str(data / line["label"])) for line in lines)
    figures = json.loads(run("evaluate", model, data, "--json").stdout)
    assert (figures["accuracy"], figures["top5_accuracy"], figures["images"]) == (1, 1, 24)
    assert set(figures["tiers"][0]) == {"accuracy", "code_accuracy", "code_bytes"}
    assert all(name in run("gallery", "list", model).stdout for name in names[2:])
    [example] = json.loads(run("gallery", "list", model, "a/b", "--json").stdout)
    assert run("forget", model, example["id"]).stdout == "Forgot 1 example\n"


def test_an_unreadable_image_is_one_line_among_the_answers(shared_model, photos, tmp_path):
    (tmp_path / "bad.jpg").write_text("no image")
    paths = [photos / LABELS[0] / "1.jpg", tmp_path / "bad.jpg", photos / LABELS[1] / "1.jpg"]
    result = run("predict", shared_model, *paths, "--json", "--tier", 1, status=1)
    first, bad, last = lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [line["path"] for line in lines] == list(map(str, paths))
    assert (first["label"], first["tier"], last["label"]) == (LABELS[0], 1, LABELS[1])
    assert first["top"][0] == {"label": LABELS[0], "score": first["confidence"]}
    assert set(bad) == {"path", "error"}


def test_bad_data_is_one_line_and_status_1(model, photos):
    model.write_bytes(model.read_bytes()[:5000])
    for arguments, cause in (
        (("inspect", model), "shapes.weebill: damaged"),
        (("predict", model.with_name("none.weebill"), photos), "none.weebill: No such file"),
        (("fit", photos, "-o", model), "'.[fit]'"),
    ):
        [line] = run(*arguments, status=1).stderr.splitlines()
        assert cause in line


@pytest.mark.parametrize(
    "option", [("--max-size", "big"), ("--time", "0s"), ("--recipe", "x"), ("--slowdown", "0")]
)
def test_bad_usage_is_status_2(photos, tmp_path, option):
    result = run("fit", photos, "-o", tmp_path / "m.weebill", *option, status=2, base=False)
    assert f"argument {option[0]}: got" in result.stderr


@pytest.mark.parametrize(
    "words",
    [
        ("predict", "m", "a.jpg", "--top", "0"),
        ("predict", "m", "a.jpg", "--max-memory", "much"),
        ("serve", "m", "--port", "70000"),
        ("gallery", "drop"),
        ("guess",),
    ],
)
def test_bad_usage_of_a_devices_command_is_status_2(words):
    assert words[-1] in run(*words, status=2).stderr


def test_options_go_anywhere_and_a_label_may_look_like_one(model, photos):
    first, second = sorted((photos / LABELS[0]).iterdir())[:2]
    assert len(run("predict", model, first, "--json", second).stdout.splitlines()) == 2
    assert run("enroll", model, "--", "-x", first).stdout == "Enrolled 1 example of -x\n"


def test_a_devices_commands_import_only_what_they_use(model, photos):
    def imported(*words):
        command = [sys.executable, "-X", "importtime", "-m", "weebill", *map(str, words)]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        return {line.rpartition("|")[2].strip() for line in lines.splitlines()}

    heavy = {"pydantic", "rich", "ssl"}
    assert imported("predict", model, photos) & {*heavy, "sqlite3", "numpy"} == {"numpy"}
    assert not imported("forget", model, LABELS[0]) & {*heavy, "onnxruntime"}
