import io
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from weebill.errors import ImageError
from weebill.images import Example, Preprocess, find_images, formats, scan

SMALL = Preprocess(24, 16)


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


@pytest.mark.parametrize("box", [None, (100.5, 40, 500, 333.3), (10, 10, 30, 25)])
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_every_way_in_gives_the_same_pixels(tmp_path, photo, encode, kind, box):
    data = encode(photo(601, 403), kind)
    path = tmp_path / "photo"
    path.write_bytes(data)
    expected = SMALL.apply(path, box)
    assert (expected.shape, expected.dtype) == ((16, 24, 3), np.uint8)
    assert expected.flags.c_contiguous
    [scanned] = scan([Example("a", "a", lambda: path, box=box)], [Preprocess(300, 300), SMALL])
    np.testing.assert_array_equal(scanned.pixels[1], expected)
    with Image.open(path) as opened:
        for source in (str(path), data, bytearray(data), opened):
            np.testing.assert_array_equal(SMALL.apply(source, box), expected)
        whole = np.asarray(opened)
        assert whole.shape == (403, 601, 3)
        if kind != "JPEG":
            np.testing.assert_array_equal(SMALL.apply(whole, box), expected)
            np.testing.assert_array_equal(SMALL.apply(opened, box), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_orientation(photo, encode, distance, kind, orientation):
    data = encode(photo(403, 301), kind, exif=exif(orientation))
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert upright.shape[0] == (403 if orientation >= 5 else 301)
    loaded = Image.open(io.BytesIO(data))
    loaded.load()
    for box in (None, (20, 30, 150, 260)):
        for source in (data, Image.open(io.BytesIO(data)), loaded):
            assert distance(SMALL.apply(source, box), SMALL.apply(upright, box)) < 1.5


@given(st.integers(1, 300), st.integers(1, 300), st.integers(1, 40), st.integers(1, 40))
def test_any_size_keeps_the_colour_to_the_edges(encode, width, height, across, down):
    image = np.full((height, width, 3), (200, 100, 50), np.uint8)
    for source in (image, encode(image)):
        pixels = Preprocess(across, down).apply(source)
        assert pixels.shape == (down, across, 3)
        assert np.abs(pixels - [200, 100, 50]).max() <= 2


def test_stretching_matches_opencv_and_does_not_alias(photo, distance):
    frame = photo(640, 480)
    expected = cv2.resize(frame, (100, 60), interpolation=cv2.INTER_AREA)
    assert distance(Preprocess(100, 60).apply(frame), expected) < 1
    stripes = np.tile(np.array([0, 255], np.uint8), (480, 320))
    assert np.abs(Preprocess(100, 60).apply(stripes)[:, 1:-1] - 127.5).max() < 8


def test_a_mark_at_the_end_of_a_long_image_survives(encode):
    strip = np.zeros((20, 2000, 3), np.uint8)
    strip[:, -100:] = 255
    pixels = Preprocess(32, 32).apply(encode(strip))
    assert pixels[:, -1].min() > 200
    assert pixels[:, :-3].max() < 5


def test_boxes_grow_by_the_margin_and_are_clipped(photo):
    frame = photo(200, 100)
    grown = Preprocess(60, 30, margin=0.25).apply(frame, (50, 20, 90, 40))
    np.testing.assert_array_equal(grown, frame[15:45, 40:100])
    np.testing.assert_array_equal(
        Preprocess(30, 10).apply(frame, (-9, 90, 30, 140)), frame[90:, :30]
    )


def test_many_boxes_take_one_decoding(photo, encode, distance, monkeypatch):
    data, boxes = encode(photo(800, 600)), np.array([[0, 0, 800, 600], [50, 60, 80, 90]])
    singles = [SMALL.apply(data, box) for box in boxes]
    headers, read_header = [], formats.read_header
    monkeypatch.setattr(formats, "read_header", lambda file: headers.append(1) or read_header(file))
    assert distance(SMALL.apply_boxes(data, boxes), singles) < 1
    assert len(headers) == 1
    assert SMALL.apply_boxes(data, np.empty((0, 4))).shape == (0, 16, 24, 3)


@pytest.mark.parametrize(
    "box", [(5, 5, 5, 9), (9, 9, 2, 2), (0, 0, np.nan, 4), (60, 0, 70, 9), (1, 2, 3), 4]
)
def test_bad_boxes(photo, box):
    with pytest.raises(ImageError, match=r"image: .*box"):
        SMALL.apply(photo(), box)


def test_arrays(photo):
    image = photo(24, 16)
    assert SMALL.apply(image) is image
    assert SMALL.apply(image[:, :, ::-1]).flags.c_contiguous
    opaque = np.dstack([image, np.full((16, 24), 255, np.uint8)])
    for same in (
        image / 255,
        image.astype(int),
        image.astype("f4"),
        image * np.uint16(257),
        opaque,
    ):
        np.testing.assert_array_equal(SMALL.apply(same), image)
    for grey in (image[:, :, 0], image[:, :, :1]):
        np.testing.assert_array_equal(SMALL.apply(grey), image[:, :, [0, 0, 0]])
    for bad in (image.T, image[None], image[:0], image - 128.0, image * np.nan, [[1]], None):
        with pytest.raises(ImageError, match=r"got .*; give"):
            SMALL.apply(bad)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bit_grey(photo, encode, kind):
    grey = photo(24, 16)[:, :, 0]
    np.testing.assert_array_equal(SMALL.apply(encode(grey * np.uint16(257), kind))[:, :, 1], grey)


def test_cmyk_palette_transparency_and_animation(photo, encode, distance):
    image = photo(24, 16)
    picture = Image.fromarray(image)
    assert distance(SMALL.apply(encode(picture.convert("CMYK"), quality=98)), image) < 2
    palette = picture.quantize()
    frames = encode(palette, "GIF", save_all=True, append_images=[Image.new("RGB", (24, 16))])
    assert distance(SMALL.apply(frames), palette.convert("RGB")) == 0
    assert SMALL.apply(encode(Image.new("P", (9, 9)), "PNG", transparency=0)).min() == 255
    alpha = photo(24, 16, seed=1)[:, :, :1] / 255
    layer = np.dstack([image, np.rint(alpha * 255).astype(np.uint8)])
    assert distance(SMALL.apply(encode(layer, "PNG")), image * alpha + 255 * (1 - alpha)) < 0.5


def test_profiles_apply_only_where_they_change_the_look(photo, encode, distance):
    image = photo(24, 16)
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    assert distance(SMALL.apply(encode(image, "PNG", icc_profile=swapped)), image[:, :, ::-1]) < 1
    for profile in (srgb, b"not a profile"):
        assert distance(SMALL.apply(encode(image, "PNG", icc_profile=profile)), image) == 0


def test_heic_and_its_missing_extra(photo, distance, monkeypatch):
    pillow_heif = pytest.importorskip("pillow_heif")
    image, file = photo(96, 64), io.BytesIO()
    pillow_heif.from_pillow(Image.fromarray(image)).save(file, quality=90, exif=exif(6).tobytes())
    assert distance(SMALL.apply(file.getvalue()), SMALL.apply(np.rot90(image, -1))) < 3
    formats._reader.cache_clear()
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImageError, match="heic extra"):
        SMALL.apply(file.getvalue())


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "PPM", "TIFF"])
def test_truncated_files_are_named(tmp_path, photo, encode, kind):
    data, path = encode(photo(200, 200), kind), tmp_path / "cut.jpg"
    path.write_bytes(data[: len(data) * 3 // 4])
    with pytest.raises(ImageError, match=r"cut\.jpg: the file is damaged or truncated"):
        SMALL.apply(path)


def test_other_failures_are_named(lay_out):
    folder = lay_out(("empty.jpg", ""), ("page.jpg", "%!PS-Adobe-3.0 EPSF-3.0"), "good.jpg")
    for name, cause in [("empty", "empty"), ("page", "known format"), ("gone", "no such file")]:
        with pytest.raises(ImageError, match=rf"{name}\.jpg: .*{cause}"):
            SMALL.apply(folder / f"{name}.jpg")
    with Image.open(folder / "good.jpg") as closed:
        pass
    with pytest.raises(ImageError, match=r"good\.jpg: .*closed"):
        SMALL.apply(closed)


def test_the_pixel_limit_lies_above_phones(encode):
    limit = Image.MAX_IMAGE_PIXELS
    phone = encode(Image.new("L", (16320, 12240), 90))
    assert SMALL.apply(phone, max_memory=10**7).mean() == 90
    assert limit == Image.MAX_IMAGE_PIXELS
    png = encode(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">2I", 20000, 20000) + png[24:29]
    with pytest.raises(ImageError, match=r"20000 x 20000 .* 260 megapixels"):
        SMALL.apply(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])


MEASURE = """
import re, sys
from pathlib import Path
from weebill.images import Preprocess
def status(key):
    return 1024 * int(re.search(key + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
Preprocess(224, 224).apply(sys.argv[1])
before = status("VmRSS")
Preprocess(224, 224).apply(sys.argv[2], max_memory=int(sys.argv[3]))
print(status("VmHWM") - before, {"csv", "tarfile", "pillow_heif"} & set(sys.modules))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_twelve_megapixels_under_a_tight_budget(lay_out, encode):
    large = Image.new("RGB", (4032, 3024), "teal")
    folder = lay_out("small.jpg", ("large.jpg", encode(large)))
    command = [sys.executable, "-c", MEASURE, folder / "small.jpg", folder / "large.jpg", "4000000"]
    used, imported = subprocess.check_output(command, text=True).split(maxsplit=1)
    assert int(used) < 4_000_000
    assert imported.strip() == "set()"
    for data in (encode(large, progressive=True), encode(large, "PNG", compress_level=1)):
        with pytest.raises(ImageError, match=r"4032 x 3024 .* needs about \d\d\.\d MB"):
            SMALL.apply(data, max_memory=4_000_000)


def opencv_view(path):
    """OpenCV's decoding, put over white."""
    raw = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    if raw.ndim == 2 or raw.shape[2] == 3:
        return cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    raw = raw / np.iinfo(raw.dtype).max
    return 255 * (raw[:, :, 2::-1] * raw[:, :, 3:] + 1 - raw[:, :, 3:])


def test_the_formats_own_test_files_match_opencv(real_data, distance):
    # OpenCV reads no HEIC, and leaves these two unturned.
    turns = {
        "hopper_orientation_6.webp": lambda image: np.rot90(image, -1),
        "rot1mir0.avif": lambda image: np.flipud(np.rot90(image)),
    }
    paths = list(map(Path, find_images([real_data / "formats"])))
    assert len(paths) == 93
    for path in paths:
        if path.suffix == ".heic":
            assert Preprocess(8, 8).apply(path).mean() > 100
            continue
        expected = turns.get(path.name, np.asarray)(opencv_view(path))
        pixels = Preprocess(*expected.shape[1::-1]).apply(path)
        assert distance(pixels[::3, ::3], expected[::3, ::3]) < 2.5, path.name
