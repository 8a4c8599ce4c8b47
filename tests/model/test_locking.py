import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from weebill.errors import GalleryError
from weebill.model import editing
from weebill.model.editing import sole_writer

HOLDER = """
import sys
from weebill.model.editing import sole_writer
with sole_writer(sys.argv[1]):
    print(flush=True)
    sys.stdin.read()
"""


def test_another_users_program_is_waited_for_until_it_dies(tmp_path, monkeypatch):
    monkeypatch.setattr(editing, "_WAIT_SECONDS", 0.1)
    model, theirs = tmp_path / "shop.weebill", os.environ | {"WEEBILL_CACHE": f"{tmp_path}/theirs"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", HOLDER, model]
    with subprocess.Popen(command, env=theirs, umask=0o077, **pipes) as holder:
        holder.stdout.readline()
        [lock] = tmp_path.glob(".*.lock")
        assert lock.stat().st_mode & 0o666 == 0o666
        with pytest.raises(GalleryError, match="other writers"), sole_writer(model):
            pass
        with sole_writer(tmp_path / "another.weebill"):
            holder.kill()
    with sole_writer(model):
        assert lock.exists()
    assert not lock.exists()


def test_no_edit_is_lost_among_many_writers(tmp_path):
    def add_one(_):
        with sole_writer(path):
            count = int(path.read_text())
            time.sleep(0.001)
            path.write_text(str(count + 1))

    (path := tmp_path / ("n" * 255)).write_text("0")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_one, range(100)))
    assert path.read_text() == "100"
    assert list(tmp_path.iterdir()) == [path]
