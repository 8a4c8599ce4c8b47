import io
import threading
import time
from itertools import count, islice

import numpy as np
import pytest
from PIL import Image

from weebill.cgroups import enclosing
from weebill.errors import ImageError
from weebill.images import Example, Preprocess, parallel, parallel_map, scan, usable_cores

SMALL = Preprocess(16, 16, margin=0.1)


def scanned(source, box=None, preprocess=SMALL, **fields):
    return next(
        scan([Example("x", "a", lambda: source, box=box, **fields)], [preprocess], keep=True)
    )


def test_ids_follow_content_and_box(lay_out, photo):
    path = lay_out("1.jpg") / "1.jpg"
    assert scanned(path).id == scanned(path.read_bytes()).id
    assert scanned(photo()).id == scanned(Image.fromarray(photo())).id
    flat = np.zeros((4, 6), np.uint8)
    others = [(path,), (path, (0, 0, 9, 9)), (path, (0, 0, 9, 8)), (flat,), (flat.T,)]
    ids = {scanned(*arguments).id for arguments in others}
    assert [len(bytes.fromhex(text)) for text in ids] == [16] * 5
    assert scanned(path, id="given").id == "given"


def test_one_read_for_an_images_boxes_and_errors_in_place(tmp_path, photo, encode):
    reads = []

    def read():
        reads.append(1)
        return encode(photo())

    boxes = [(0, 0, 9, 9), (90, 90, 99, 99), (5, 5, 20, 20)]
    examples = [Example(f"box{index}", "a", read, box=box) for index, box in enumerate(boxes)]
    examples += [Example("cut", "a", lambda: encode(photo())[:-90])]
    examples += [Example("gone", "a", lambda: tmp_path / "gone")]
    results = list(scan(examples, [SMALL]))
    errors = [str(result).split(": ")[0] for result in results if isinstance(result, ImageError)]
    assert (errors, len(results), len(reads)) == (["box1", "cut", "gone"], 5, 1)
    np.testing.assert_array_equal(results[2].pixels[0], SMALL.apply(read(), boxes[2]))


@pytest.mark.parametrize(
    ("size", "kept"),
    [
        ((1600, 1200), (384, 288)),
        ((60, 40), (60, 40)),
        ((4000, 40), (384, 40)),
        ((300, 3000), (128, 384)),
    ],
)
def test_the_copy_is_upright_capped_and_bare(photo, encode, distance, size, kept):
    tags = Image.Exif()
    tags[274], tags[271] = 6, "secret"
    data = encode(np.rot90(photo(*size)), exif=tags, comment="secret", xmp=b"secret")
    result = scanned(data)
    assert Image.open(io.BytesIO(result.jpeg)).size == kept
    assert b"secret" not in result.jpeg
    assert distance(SMALL.apply(result.jpeg), SMALL.apply(photo(*size))) < 2
    assert scanned(result.jpeg).jpeg == result.jpeg == scanned(data, None, Preprocess(500, 9)).jpeg


def test_only_a_plain_jpeg_is_kept_as_it_is(photo, encode):
    plain = encode(photo())
    assert scanned(plain).jpeg == plain
    for data in (plain + b"secret" + plain, encode(photo(), comment="secret")):
        assert b"secret" not in scanned(data).jpeg


@pytest.mark.parametrize("box", [(400.5, 300, 480, 420), (100, 100, 900, 700), (-20, 0, 100, 100)])
def test_the_copy_of_a_box_holds_the_box_and_its_context(photo, encode, distance, box):
    result = scanned(encode(photo(1200, 900)), box)
    assert max(Image.open(io.BytesIO(result.jpeg)).size) <= min(
        384, 1.5 * 120 + 1e3 * (box[2] > 800)
    )
    again = scanned(result.jpeg, result.box)
    assert distance(again.pixels, result.pixels) < 1.5
    assert (again.jpeg, again.box) == (result.jpeg, result.box)


@pytest.mark.parametrize(("cores", "threaded"), [(1, False), (3, True)])
def test_parallel_map_is_ordered_and_looks_ahead_only_a_little(monkeypatch, cores, threaded):
    monkeypatch.setattr(parallel, "usable_cores", lambda: cores)
    monkeypatch.setattr(parallel, "STRETCH", 5)
    threads, items, before = set(), count(), threading.active_count()

    def slow(item):
        threads.add(threading.get_ident())
        time.sleep(0.001 * (1 + item % 3))
        return item

    results = parallel_map(slow, items)
    assert list(islice(results, 40)) == list(range(40))
    results.close()
    assert next(items) <= 40 + 4 * cores
    assert (len(threads) > 1) == threaded
    assert threading.active_count() <= before


def test_quick_items_stay_in_the_calling_thread(monkeypatch):
    monkeypatch.setattr(parallel, "usable_cores", lambda: 4)
    assert set(parallel_map(lambda _: threading.get_ident(), range(500))) == {threading.get_ident()}


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/a/b", {"cpu.max": "max 100000", "a/cpu.max": "250000 100000"}),
        ("3:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "25", "cpu/a/cpu.cfs_period_us": "10"}),
        ("3:cpu:/on/the/host", {"cpu/cpu.cfs_quota_us": "25", "cpu/cpu.cfs_period_us": "10"}),
    ],
)
def test_usable_cores_follow_affinity_and_quota(lay_out, monkeypatch, own, files):
    limits = [(f"sys/fs/cgroup/{name}", text) for name, text in files.items()]
    root = lay_out(("proc/self/cgroup", own), *limits)
    monkeypatch.setattr(parallel, "enclosing", lambda controller: enclosing(controller, root))
    for allowed, expected in [(8, 3), (2, 2)]:
        monkeypatch.setattr("os.sched_getaffinity", lambda _, n=allowed: range(n), raising=False)
        assert usable_cores() == expected
