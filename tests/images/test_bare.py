import io

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from weebill.errors import ImageError
from weebill.images import Preprocess, picture
from weebill.images.bare import as_bare

KINDS = [
    ("JPEG", {}),
    ("JPEG", {"progressive": True, "subsampling": 0}),
    ("JPEG", {"optimize": True, "restart_marker_blocks": 1}),
    ("PNG", {}),
    ("PNG", {"dpi": (72, 72), "compress_level": 0}),  # in several chunks
]


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(("kind", "options"), KINDS)
def test_pixels_are_those_of_the_general_reader(photo, encode, monkeypatch, mode, kind, options):
    content = encode(Image.fromarray(photo(403, 301)).convert(mode), kind, **options)
    assert as_bare(content)

    def renderings():
        sizes = [(403, 301), (224, 224), (96, 96), (48, 40), (16, 16)]  # at every scale
        boxes = [(0, 0, 403, 301), (10.5, 20, 300, 250)]
        return [Preprocess(*size).apply(content, box) for size in sizes for box in boxes]

    quick = renderings()
    monkeypatch.setattr(picture, "as_bare", lambda _: None)
    for ours, general in zip(quick, renderings(), strict=True):
        np.testing.assert_array_equal(ours, general)


def test_whatever_may_change_the_picture_is_left_to_the_general_reader(photo, encode):
    (sideways := Image.Exif())[274] = 6
    (text := PngImagePlugin.PngInfo()).add_text("note", "x")
    image = Image.fromarray(photo())
    for content in (
        encode(image, exif=sideways),
        encode(image, icc_profile=b"x" * 200),
        encode(image, keep_rgb=True),
        encode(image.convert("CMYK")),
        encode(image, "PNG", exif=sideways),
        encode(image, "PNG", transparency=(1, 2, 3)),
        encode(image, "PNG", pnginfo=text),
        encode(image.convert("P"), "PNG"),
        encode(image.convert("RGBA"), "PNG"),
        encode(image.resize((600, 600))),
    ):
        assert as_bare(content) is None


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_damaged_file_gives_pillows_picture_or_an_error(photo, encode, kind):
    whole, generator = encode(photo(), kind), np.random.default_rng(0)
    with pytest.raises(ImageError, match="truncated"):
        Preprocess(48, 32).apply(whole[:-60])
    decoded = 0
    for _ in range(600):
        damaged = bytearray(whole)
        damaged[generator.integers(len(whole) // 2)] = generator.integers(256)
        try:
            ours = (bare := as_bare(bytes(damaged))) and bare.decode(1)
        except ValueError:
            continue
        if ours:
            try:
                theirs = np.asarray(Image.open(io.BytesIO(damaged)))
            except OSError:
                continue
            np.testing.assert_array_equal(ours, theirs)
            decoded += 1
    assert decoded
