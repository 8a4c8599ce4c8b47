import os
from pathlib import Path

import pytest

from weebill.model.cache import cache_folder


@pytest.fixture(autouse=True)
def no_folder_is_named(monkeypatch):
    for name in "WEEBILL_CACHE", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)


def test_the_cache_is_in_the_home(monkeypatch, tmp_path):
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    assert cache_folder().is_relative_to(tmp_path)


def test_an_account_with_no_home_gets_a_temporary_cache(monkeypatch):
    """As in a container that runs under a bare user id."""
    pwd = pytest.importorskip("pwd")
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert cache_folder().is_absolute()
    assert os.access(cache_folder(), os.W_OK)
