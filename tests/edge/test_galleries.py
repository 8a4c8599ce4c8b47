"""A connection that is kept must never show a file that has gone."""

import os
import shutil
import sys

import pytest

from weebill.edge.galleries import Galleries
from weebill.errors import GalleryError
from weebill.model.gallery import Gallery, Record


def put(gallery, label):
    gallery.put([Record(label, label, "enrolled", "", 1, True)])


@pytest.fixture
def galleries(tmp_path):
    for name in "ours", "mine":
        with Gallery(tmp_path / name, create=True) as gallery:
            put(gallery, name)
        os.utime(tmp_path / name, (0, 0))  # as if made long before
    return Galleries(tmp_path / "ours")


@pytest.mark.skipif(sys.platform == "win32", reason="there, none is kept")
def test_one_connection_serves_job_after_job_but_never_two_at_once(galleries):
    with galleries.opened() as first:
        put(first, "more")
    with galleries.opened() as second, galleries.opened() as third:
        assert second is first is not third


@pytest.mark.parametrize("bring", [shutil.copy, os.replace])
def test_another_gallery_with_as_many_changes_is_noticed(galleries, tmp_path, bring):
    with galleries.opened() as gallery:
        assert gallery.labels() == {"ours"}
        if bring is shutil.copy:  # even in the middle of a job
            bring(tmp_path / "mine", galleries.path)
    if bring is os.replace:
        bring(tmp_path / "mine", galleries.path)
    with galleries.opened() as gallery:
        assert gallery.labels() == {"mine"}
    galleries.path.unlink()
    with pytest.raises(GalleryError, match="no such gallery"), galleries.opened():
        pass
