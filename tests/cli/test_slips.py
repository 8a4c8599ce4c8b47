"""What a new user gets wrong, and is then told."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import weebill
from tests.edge.servers import Server
from tests.synthetic import LABELS, draw
from weebill import cli


@pytest.fixture
def run(model, tmp_path, monkeypatch, capsys):
    """In this process, beside `shapes.weebill`, `pear.jpg` and `quinces/`: status and output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "_spare_collections", lambda _: None)
    Path("quinces").mkdir()
    draw(LABELS[0], 0).save("pear.jpg")
    draw("gold-cross", 0).save("quinces/1.png")

    def run(line):
        monkeypatch.setattr(sys, "argv", ["weebill", *line.split()])
        status = 0
        try:
            cli.main()
        except SystemExit as end:
            status = end.code
        return status, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("predict pear.jpg shapes.weebill", "pear.jpg is not a weebill model; the first argument"),
        ("evaluate quinces shapes.weebill", "quinces is a folder; the first argument"),
        ("enroll Quince shapes.weebill quinces", "Quince does not exist; the first argument"),
        ("serve shapes.gallery", "shapes.gallery is a gallery"),
        ("predict localhost:8000 pear.jpg", "as http://localhost:8000"),
        ("gallery list localhost:8000", "as http://localhost:8000"),
        ("inspect http://localhost:8000", "a model file, not an address"),
        ("enroll shapes.weebill quinces Quince", "quinces is a folder, where the label belongs"),
        ("enroll shapes.weebill quinces/1.png pear.jpg", "is an image, where the label belongs"),
        ("gallery merge shapes.weebill office.weebill", "give its gallery, office.gallery"),
        ("export shapes.weebill -o shapes.gallery", "ending in .onnx"),
        ("fit quinces -o new.weebill --report fit.pdf", "fit.pdf: a report needs"),
        ("fit quinces -o new.weebill --report none/fit.html", "in a folder that exists"),
    ],
)
def test_a_slip_is_named_and_changes_nothing(run, line, advice):
    def files():
        return {path: path.read_bytes() for path in Path().glob("*.*")}

    before = files()
    status, output = run(line)
    assert (status, output.count("\n")) == (1, 1)
    assert advice in output
    assert files() == before


def test_what_only_looks_like_a_slip_works(run):
    assert run("enroll shapes.weebill quinces quinces") == (0, "Enrolled 1 example of quinces\n")
    assert run(f"enroll shapes.weebill {'梨' * 200} pear.jpg")[0] == 0
    assert "quinces" in run("gallery list shapes.gallery")[1]
    Path("shapes.weebill").rename("shapes.v2")
    assert "quinces" in run("inspect shapes.v2")[1]


def test_a_missing_unit_is_named(run):
    status, output = run("predict shapes.weebill pear.jpg --max-uplink 16 --max-latency 9s")
    answer, warning = output.splitlines()
    assert (status, warning) == (0, "warning: --max-uplink 16 has no unit, and is read as 16B")
    assert LABELS[0] in answer


def test_a_bare_deadline_is_seconds_as_in_python(run, monkeypatch):
    def connect(url, deadline, **_):
        raise weebill.WeebillError(f"{deadline:g} seconds")

    monkeypatch.setattr(weebill, "connect", connect, raising=False)
    for given, seconds in (("5", 5), ("200ms", 0.2)):
        output = run(f"predict http://localhost pear.jpg --deadline {given}")[1]
        assert output.endswith(f"error: {seconds} seconds\n")


def test_every_command_has_the_same_help(run):
    for name in cli._COMMANDS:
        status, output = run(f"{name} -h")
        assert (status, output.partition(" [-h]")[0]) == (0, f"usage: weebill {name}")
    assert run("--version") == (0, f"weebill {version('weebill')}\n")


def test_ctrl_c_before_any_model_says_that_there_is_none(run, monkeypatch):
    def fit(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(weebill, "fit", fit, raising=False)
    assert run("fit quinces -o new.weebill") == (130, "error: stopped before a model was saved\n")


def test_https_to_a_server_without_tls_says_so(run, model):
    with Server(model) as server:
        assert "use http://" in run(f"gallery list {server.url.replace('http', 'https')}")[1]


def test_a_reader_that_leaves_early_is_no_error_to_print(shared_model, photos, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    command = [sys.executable, "-m", "weebill", "predict", shared_model, photos]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
