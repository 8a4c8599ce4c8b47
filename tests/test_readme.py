"""The README's examples, in order, as a new user would run them."""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests import synthetic
from tests.edge.servers import Server

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")
ADDRESS = "http://localhost:8000"


def test_from_photos_to_a_class_enrolled_on_a_server(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    synthetic.write_folder(tmp_path / "photos")
    synthetic.write_folder(tmp_path / "test", count=5, first_seed=100)
    synthetic.write_folder(tmp_path / "quinces", ["gold-cross"], count=5)
    synthetic.draw("red-disc", 200).save("pear.jpg")
    synthetic.draw("gold-cross", 200).save("quince.jpg")
    printed, names, url = {}, {}, None
    with ExitStack() as running:
        for language, example in re.findall(r"```(\w+)\n(.*?)```", README, re.S):
            if language == "python":
                exec(example.replace(ADDRESS, url or ""), names)
                continue
            for program, *words in (shlex.split(each, True) for each in example.splitlines()):
                if program != "weebill":
                    continue
                if words[0] == "serve":
                    url = running.enter_context(Server(words[1])).url
                    continue
                command = [
                    sys.executable,
                    "-m",
                    program,
                    *(url if w == ADDRESS else w for w in words),
                ]
                result = subprocess.run(command, capture_output=True, text=True)
                assert result.returncode == 0, result.stderr
                printed[words[0]] = result.stdout
    assert Path("shop.weebill").stat().st_size <= 500_000
    assert "red-disc" in Path("fit.html").read_text(encoding="utf-8")
    assert "100.0%" in printed["evaluate"]
    assert "red-disc" in printed["predict"]
    on_device, from_server = capsys.readouterr().out.splitlines()
    assert (on_device.split()[0], from_server) == ("red-disc", "Quince")


def test_every_link_of_the_manual_leads_somewhere():
    broken = []
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        links = re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8"))
        for file, anchor in links:
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken


def anchors(page):
    headings = re.findall("^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
