import json
import shutil

import pytest

import weebill
from tests import synthetic
from tests.cli.test_commands import run
from tests.device.helpers import Heard
from tests.edge.servers import Server, copied, self_signed
from tests.synthetic import LABELS, draw
from weebill.device.examples import merge
from weebill.errors import DataError, UnavailableError

TOKEN, ENROLL_TOKEN = "reads-0123456789abcdef", "writes-0123456789abcdef"
ODD = '007 a/b&c=d+e "<苹果>" 100%'


def test_every_command_takes_a_url_on_the_base_install(model, shared_model, tmp_path, monkeypatch):
    folder = synthetic.write_folder(tmp_path / "new", ["gold-cross"], count=5)
    (folder / "cut short.jpg").write_bytes(b"\xff\xd8\xff")
    (office := tmp_path / "office").mkdir()
    copied(shared_model, office)
    weebill.enroll(office / model.name, "gold-left", [draw("gold-left", n) for n in range(3)])
    photo = folder / "gold-cross" / "0.jpg"

    with Server(model, token=TOKEN, enroll_token=ENROLL_TOKEN) as server:
        assert "token is missing" in run("predict", server.url, photo, status=1).stderr
        monkeypatch.setenv("WEEBILL_TOKEN", TOKEN)
        assert "WEEBILL_ENROLL_TOKEN" in run("enroll", server.url, ODD, folder, status=1).stderr
        enrolled = run("enroll", server.url, ODD, folder, "--token", ENROLL_TOKEN)
        assert "Enrolled 5 examples" in enrolled.stdout
        assert "cut short.jpg" in enrolled.stderr
        line = json.loads(run("predict", server.url, photo, "--json").stdout)
        assert (line["top"][0]["label"], line["local"]) == (ODD, False)
        with pytest.raises(weebill.WeebillError, match="token"):
            weebill.connect(server.url, token="wrong")  # although there is a cache by now

        monkeypatch.setenv("WEEBILL_ENROLL_TOKEN", ENROLL_TOKEN)
        [gallery] = office.glob("*.gallery")
        assert "Changed 3" in run("gallery", "merge", server.url, gallery).stdout
        rows = json.loads(run("gallery", "list", server.url, ODD, "--json").stdout)
        assert weebill.enroll(office / model.name, ODD, photo)[0] in [row["id"] for row in rows]
        assert "Forgot 5 examples" in run("forget", server.url, ODD).stdout
        counts = json.loads(run("gallery", "list", server.url, "--json").stdout)
        assert {count["label"] for count in counts} == {*LABELS, "gold-left"}
        tiers = json.loads(run("profile", server.url, "--json").stdout)["tiers"]
        assert all(tier["memory_bytes"] > 0 < tier["latency_ms"] for tier in tiers)

    offline = run("predict", server.url, photo)
    assert offline.stdout.endswith("\tlocal\n")
    assert "cached" in offline.stderr
    assert server.url in run("forget", server.url, ODD, status=1).stderr


def test_a_merge_names_the_examples_that_this_model_cannot_match(model, shared_model, tmp_path):
    data = synthetic.arrays(["gold-left", "gold-right"], count=6)
    bare = weebill.fit(data, recipe="pixels", keep_images=False).save(tmp_path / "bare.weebill")
    galleries = [path.with_suffix(".gallery") for path in (bare, shared_model)]
    with Server(model) as server:
        for target in (server.url, model):
            merge(target, iter(galleries), heard := Heard())
            [warning] = heard.warnings
            assert "bare.gallery: 12 of its examples have no stored image" in warning


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl, to make a certificate")
def test_tls_is_verified(model, tmp_path):
    certificate, key = self_signed(tmp_path)
    with Server(model, "--certificate", certificate, "--key", key) as server:
        with pytest.raises(UnavailableError, match=r"certificate verify failed.*--ca-file"):
            weebill.connect(server.url)
        with pytest.raises(DataError, match="PEM"):
            weebill.connect(server.url, ca_file=model)
        with weebill.connect(server.url, ca_file=certificate, deadline=30) as device:
            assert not device.predict(draw(LABELS[0], 100)).local
