import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from weebill.errors import ImageError
from weebill.images import Preprocess, pixel_limit

SMALL = Preprocess(24, 16)
KINDS = ["JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "PPM", "TIFF"]


@pytest.mark.parametrize("pillows", [1000, 300_000])  # it refuses past twice its limit, else warns
@pytest.mark.parametrize("kind", KINDS)
def test_pillows_limit_is_not_ours(photo, encode, monkeypatch, kind, pillows):
    data, box = encode(photo(640, 560), kind), (1, 1, 639, 559)
    expected = SMALL.apply(data), Preprocess(638, 558).apply(data, box)
    opened = Image.open(io.BytesIO(data))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillows)
    for source in (data, opened):
        np.testing.assert_array_equal(SMALL.apply(source), expected[0])
        np.testing.assert_array_equal(Preprocess(638, 558).apply(source, box), expected[1])


@pytest.mark.parametrize("kind", KINDS)
def test_every_format_is_held_to_ours(photo, encode, monkeypatch, kind):
    monkeypatch.setattr(pixel_limit, "MAX_PIXELS", 300_000)
    with pytest.raises(ImageError, match="image: 640 x 560 pixels is past the limit"):
        SMALL.apply(encode(photo(640, 560), kind))


def test_headers_that_claim_too_many_pixels(encode):
    def claiming(kind, layout, before=(24, 16), after=(20000, 20000), **options):
        data = encode(Image.new("RGB", (24, 16)), kind, **options)
        return data.replace(struct.pack(layout, *before), struct.pack(layout, *after))

    png = claiming("PNG", ">2I")
    for data in (
        claiming("JPEG", ">2H", (16, 24)),
        claiming("AVIF", ">2I"),
        claiming("GIF", "<2H"),
        claiming("BMP", "<2I"),
        claiming("WEBP", "<2H", after=(16383, 16383)),
        png[:29] + struct.pack(">I", zlib.crc32(png[12:29])) + png[33:],
    ):
        with pytest.raises(ImageError, match=r"(\d{5}) x \1 pixels is past the limit of 260 mega"):
            SMALL.apply(data)


def test_the_users_other_code_keeps_pillows_limit(photo, encode, monkeypatch):
    def open_as_a_user():
        with pytest.raises(Image.DecompressionBombError):
            Image.open(io.BytesIO(data))

    data = encode(photo(), "TIFF")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(open_as_a_user).result()
        pixel_limit.own_limit(lambda: pool.submit(open_as_a_user).result())()
    with pytest.raises(ImageError, match="damaged"):
        SMALL.apply(data[:-100])
    open_as_a_user()
