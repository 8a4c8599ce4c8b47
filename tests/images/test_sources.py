import io
import os
import shutil
import sys
import tarfile
import unicodedata
import zipfile

import numpy as np
import pytest
from PIL import Image

from weebill.errors import DataError, ImageError
from weebill.images import UNKNOWN, Preprocess, archives, find_images, read_collection, scan

TINY = Preprocess(8, 8)
CLEAN = ["a/1.jpg", "a/2.jpg", "a/10.jpg", "b/1.jpg"]
CLUTTER = [
    "a/.DS_Store",
    "a/._1.jpg",
    "a/Thumbs.db",
    "a/.ipynb_checkpoints/1.jpg",
    "__MACOSX/a/._1.jpg",
    ("a/1.txt", "a caption"),
    ("labels.csv", "path,label"),
    ("b/README", "notes"),
]


def summary(collection):
    return [(example.label, example.split) for example in collection]


def test_clutter_and_odd_names_change_nothing(lay_out):
    clean = read_collection(lay_out(*CLEAN, root="clean"))
    messy = read_collection(lay_out("a/1.JPG", "a/2.png", "a/day 2/10.jpeg", "b/1", *CLUTTER))
    assert messy.labels == clean.labels == ["a", "a", "a", "b"]
    assert messy.problems == []
    np.testing.assert_array_equal(messy.pixels(TINY), clean.pixels(TINY))
    assert [example.name[-6:] for example in clean[:3]] == ["/1.jpg", "/2.jpg", "10.jpg"]


def test_what_is_skipped_is_named_once(lay_out):
    folder = lay_out(*CLEAN, "empty/", "loose.jpg", "a/raw.DNG", f"{UNKNOWN}/tray.jpg")
    collection = read_collection(folder)
    assert set(collection.labels) == {"a", "b", UNKNOWN}
    named = sorted(problem.partition(": skipped")[0] for problem in collection.problems)
    assert named == [f"{folder}/{name}" for name in ("a/raw.DNG", "empty", "loose.jpg")]


@pytest.mark.skipif(sys.platform != "linux", reason="needs links and any bytes in names")
def test_links_and_unusual_labels(lay_out):
    labels = ["007", "=1+1", "<script>", "a \"b\" 'c'", "苹果", "é"]
    spellings = [*labels, unicodedata.normalize("NFD", "é"), os.fsdecode(b"caf\xe9")]
    folder = lay_out(*[f"{label}/1.jpg" for label in spellings])
    (folder / "007/up").symlink_to(folder.parent)
    (folder / "007/self").symlink_to("self")
    (folder / "linked").symlink_to(lay_out("1.jpg", root="elsewhere"))
    collection = read_collection(folder)
    assert sorted(collection.labels) == sorted([*labels, "é", "linked", "caf\\udce9"])
    assert len(collection.pixels(TINY)) == 9


@pytest.mark.parametrize(
    "names",
    [
        ("train", "val", "test"),
        ("Training", "Validation", "TEST"),
        ("train_set", "valid", "seg_test"),
    ],
)
@pytest.mark.parametrize("wrapper", ["", "export/"])
def test_splits(lay_out, names, wrapper):
    paths = [f"{wrapper}{name}/{label}/1.jpg" for name in names for label in ("bus", "train")]
    collection = read_collection(lay_out(*paths))
    assert set(collection.labels) == {"bus", "train"}
    assert (
        sorted(example.split for example in collection.for_fitting()) == ["train"] * 2 + ["val"] * 2
    )
    assert summary(collection.for_scoring()) == [("bus", "test"), ("train", "test")]
    assert {example.split for example in collection.for_fitting().for_scoring()} == {"val"}


def test_classes_may_be_named_like_splits(lay_out):
    collection = read_collection(lay_out("bus/1.jpg", "train/steam/1.jpg"))
    assert summary(collection.for_scoring()) == [("bus", None), ("train", None)]


def test_unlabelled_splits_are_never_classes(lay_out):
    collection = read_collection(lay_out("train/a/1.jpg", "test/1.jpg", "extra/1.jpg"))
    assert summary(collection) == [("a", "train")]
    assert len(collection.problems) == 2
    with pytest.raises(DataError, match="not in a class folder"):
        read_collection(lay_out("train/1.jpg", "test/1.jpg", root="flat"))


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_archives_read_as_their_folder(tmp_path, lay_out, kind, wrapped):
    folder = lay_out(*CLEAN, "苹果/1.jpg", "empty/", *CLUTTER)
    where = (tmp_path, "data") if wrapped else (folder,)
    packed = read_collection(shutil.make_archive(tmp_path / "set", kind, *where))
    plain = read_collection(folder)
    assert summary(packed) == summary(plain)
    assert len(packed.problems) == 1
    assert packed[0].name.startswith(str(tmp_path / "set."))
    np.testing.assert_array_equal(packed.pixels(TINY), plain.pixels(TINY))


def pack(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        return path
    with tarfile.open(path, "w:gz" if path.suffix == ".tgz" else "w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type, member.linkname, data = tarfile.SYMTYPE, data, b""
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


@pytest.mark.parametrize("suffix", [".zip", ".tgz", ".tar"])
def test_bad_archives_are_refused(tmp_path, photo, encode, monkeypatch, suffix):
    path, image = tmp_path / f"set{suffix}", encode(photo())
    for name in ("../a/1.jpg", "/a/1.jpg", "a/../../1.jpg", "C:\\a\\1.jpg"):
        with pytest.raises(DataError, match=rf"set\{suffix}: .* points outside"):
            read_collection(pack(path, {name: image}))
    whole = pack(
        path, {f"a/{seed}.jpg": encode(photo(seed=seed)) for seed in range(9)}
    ).read_bytes()
    for length in (0, 2048, 3072, len(whole) // 2):
        path.write_bytes(whole[:length])
        with pytest.raises(DataError, match="damaged or truncated"):
            read_collection(path)
    if suffix != ".tar":
        monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 10**6)
        with pytest.raises(DataError, match="expands past the limit"):
            read_collection(pack(path, {"a/1.jpg": bytes(2 * 10**6)}))


def test_links_in_a_tar(tmp_path, photo, encode):
    members = {"a/1.jpg": encode(photo()), "b/1.jpg": "../a/1.jpg"}
    first, second = read_collection(pack(tmp_path / "in.tgz", members)).images
    np.testing.assert_array_equal(first, second)
    with pytest.raises(DataError, match="points outside"):
        read_collection(pack(tmp_path / "out.tgz", {"a/1.jpg": "../../other.jpg"}))


def test_a_damaged_member_spoils_only_itself(tmp_path, photo, encode):
    path = pack(tmp_path / "set.zip", {"a/1.jpg": encode(photo()), "a/2.jpg": encode(photo())})
    data = bytearray(path.read_bytes())
    data[400] ^= 1
    path.write_bytes(data)
    first, second = scan(read_collection(path), [TINY])
    assert str(first).startswith(f"{path}/a/1.jpg: the file is damaged")
    assert not isinstance(second, ImageError)


@pytest.mark.parametrize(
    "table",
    [
        "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId\nim/1.jpg;48;32;5;6;40;30;007",
        "Width,Height,Roi.X1,Roi.Y1,Roi.X2,Roi.Y2,ClassId,Path\n48,32,5,6,40,30,007,im/1.jpg",
        "filename,width,height,class,xmin,ymin,xmax,ymax\n./im/1.jpg,48,32,007,5,6,40,30\n",
        "\ufeffSigns\r\n\r\nImage Path\tLabel\tx1\ty1\tx2\ty2\r\nim\\1.jpg\t007\t5\t6\t40\t30\r\n",
        'path;label;x;y;w;h\n;;;;;\n"im/1.jpg"; 007 ;5,0;6;35;24\n',
    ],
)
def test_tables(lay_out, table):
    collection = read_collection(lay_out("im/1.jpg", ("list.csv", table)) / "list.csv")
    assert [(example.label, example.box) for example in collection] == [("007", (5, 6, 40, 30))]
    assert collection.problems == []
    assert collection.typical_size() == (35, 24)
    assert collection.images[0].shape == (24, 35, 3)


@pytest.mark.parametrize(
    ("cells", "box"),
    [
        ('5,6,"1,024","1,200.5"', (5, 6, 1024, 1200.5)),
        ('5,6,"1,024",30', (5, 6, 1024, 30)),
        ("5.125,6,40.125,30", (5.125, 6, 40.125, 30)),
        ("5,5;6;1.024;1.200,5", (5.5, 6, 1024, 1200.5)),
        ("5,125;6;140,125;30", (5.125, 6, 140.125, 30)),
        ("5;6;1\u202f024;1'200.5", (5, 6, 1024, 1200.5)),
    ],
)
def test_thousands_are_told_from_decimals(lay_out, cells, box):
    start = "path,label,x0,y0,x1,y1\n1.jpg,a,".replace(",", ";" if ";" in cells else ",")
    [example] = read_collection(lay_out("1.jpg", ("list.csv", start + cells)) / "list.csv")
    assert example.box == box


@pytest.mark.parametrize("title", ["", "sep=,\n", "Pears,\n,\n"])
def test_a_table_with_no_headings(lay_out, title):
    folder = lay_out("1.jpg", "2.jpg", ("list.csv", f"{title}1.jpg,Pear,\n2.jpg,pear,\n"))
    collection = read_collection(folder / "list.csv")
    assert collection.labels == ["Pear", "pear"]
    [problem] = collection.problems
    assert "'Pear' and 'pear' are read as different classes" in problem


def test_table_groups_splits_and_problems(lay_out):
    rows = 'path,label,group,split\n1.jpg,"a/b, c",x,Train\n2.jpg,=1+1,,test\n3.jpg,a,,\n1.jpg,,,'
    folder = lay_out("1.jpg", "2.jpg", ("list.csv", rows), ("bare.csv", "1.jpg,a\n2.jpg,b"))
    collection = read_collection(folder / "list.csv")
    assert summary(collection) == [("a/b, c", "train"), ("=1+1", "test")]
    assert collection.groups == ["x", None]
    missing, unlabelled = collection.problems
    assert "3.jpg" in missing
    assert "line 5" in unlabelled
    assert read_collection(folder / "bare.csv").labels == ["a", "b"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("a,b\n1,2", "name one column path"),
        ("frame,camera\n1.jpg,2", "name one column path"),
        ("path;label;x;y;w;h\n1.jpg;a;1;2;1.024;9", "line 2: 1.024 could be thousands"),
        ("path,label,xmin\n1.jpg,a,3", "part of a box"),
        ("path,label,split\n1.jpg,a,spare", "line 2: got the split"),
        ("path,label,x0,y0,x1,y1\n1.jpg,a,.1,.1,.5,.5", "fractions"),
        ('path,label\n1.jpg,"a\n1.jpg,b\n', "line"),
        ("path,label\n1.jpg,é".encode("cp1252"), "UTF-8"),
    ],
)
def test_bad_tables(lay_out, table, cause):
    with pytest.raises(DataError, match=rf"list\.csv.*{cause}"):
        read_collection(lay_out("1.jpg", ("list.csv", table)) / "list.csv")


@pytest.mark.parametrize("layout", ["{kind}/{split}/1", "{split}/{kind}/1", "{split}/1"])
def test_yolo(lay_out, photo, encode, layout):
    sideways = Image.Exif()
    sideways[274] = 6
    boxes = "1 0.5 0.5 0.5 0.25\r\n0 0 0 0.5 0 0.5 0.5\n\n2 .5 .5 .1 .1\n0 20 20 8 8\n"
    entries = [("data.yaml", "nc: 2\nnames: ['007', stop sign]\n")]
    for split in ("train", "valid"):
        image = layout.format(kind="images", split=split) + ".jpg"
        entries += [(image, encode(photo(80, 40), exif=sideways))]
        entries += [(layout.format(kind="labels", split=split) + ".txt", boxes)]
    folder = lay_out(*entries)
    collection = read_collection(folder)
    assert [(example.label, example.box) for example in collection.for_scoring()] == [
        ("stop sign", (10, 30, 30, 50)),
        ("007", (0, 0, 20, 40)),
    ]
    assert collection.groups[0] == collection.groups[1] != collection.groups[2]
    assert len(collection.problems) == 4
    if layout.startswith("{split}"):
        assert read_collection(folder / "valid").labels == ["stop sign", "007"]


@pytest.mark.parametrize(
    ("settings", "points"),
    [
        ("kpt_shape: [2, 2]", "0.4 0.45 0.6 0.55"),
        ("kpt_shape: [2, 3]", "0.4 0.45 1 0 0 0"),
        ("", "0.4 0.45 2 0.6 0.55 1"),
        ("", "0.4 0.45 2"),
    ],
)
def test_yolo_key_points_leave_the_box_as_it_is(lay_out, photo, encode, settings, points):
    folder = lay_out(
        ("data.yaml", f"names: [person]\n{settings}\n"),
        ("images/a.jpg", encode(photo(80, 40))),
        ("labels/a.txt", f"0 0.5 0.5 0.5 0.25 {points}\n"),
    )
    assert [example.box for example in read_collection(folder)] == [(20, 15, 60, 25)]


@pytest.mark.parametrize("name", ["2024-01-01 12.30.05", "y.jpg_large", "y.png?w=1", "v1.2", "y."])
@pytest.mark.skipif(sys.platform == "win32", reason="Windows refuses some of these names")
def test_an_image_is_known_by_its_content_when_its_name_says_nothing(tmp_path, lay_out, name):
    others = [("a/notes 1.2", "no image"), ("a/raw.pef", b"II*\0"), "a/1.jpg.bak"]
    folder = lay_out(f"a/{name}", *others)
    assert list(find_images([folder])) == [f"{folder}/a/{name}"]
    (tmp_path / "list.csv").write_text(f"data/a/{name},a")
    packed = shutil.make_archive(tmp_path / "set", "zip", folder)
    for source in (folder, packed, tmp_path / "list.csv"):
        assert read_collection(source).labels == ["a"]
    assert "raw.pef: skipped" in read_collection(folder).problems[0]
    yolo = lay_out(f"images/{name}", (f"labels/{name}.txt", "0 .5 .5 .5 .5"), root="yolo")
    assert read_collection(yolo).labels == ["0"]


def test_arrays_and_several_sources(lay_out, photo):
    images = np.stack([photo(seed=seed) for seed in range(12)])
    arrays = read_collection((images, np.arange(12) % 2, np.arange(12) // 3))
    np.testing.assert_array_equal(list(arrays.images), images)
    assert (arrays.labels[:3], arrays.groups[2:4]) == (["0", "1", "0"], ["0", "1"])
    merged = read_collection(lay_out(*CLEAN), (list(images[:2]), ["b", "c"]), arrays)
    assert (len(merged), merged.labels.count("b")) == (18, 2)
    assert len({example.name for example in merged}) == 18
    for bad in [(images, [1]), (images, np.eye(12)), (images[:1], [None]), ("a", "b"), images]:
        with pytest.raises(DataError, match=r"got .*; give"):
            read_collection(bad)


def test_paths_that_hold_no_data(lay_out):
    folder = lay_out("1.jpg")
    for path, cause in [
        (folder / "gone", "no such file"),
        (folder, "no labelled"),
        (folder / "1.jpg", "give a folder"),
    ]:
        with pytest.raises(DataError, match=cause):
            read_collection(path)


def test_find_images(lay_out):
    folder = lay_out(*CLEAN, *CLUTTER)
    found = find_images([folder, str(folder / "gone.jpg")])
    assert list(found) == [str(folder / name) for name in (*CLEAN, "gone.jpg")]
