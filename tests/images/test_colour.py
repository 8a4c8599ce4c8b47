import numpy as np
import pytest
from PIL import Image

from weebill.images import Preprocess

SMALL = Preprocess(24, 16)


@pytest.mark.parametrize("dtype", ["<u2", ">u2", "i2", "u4", "i8", "f2", "f8"])
def test_levels_to_255_are_kept_in_any_type(photo, dtype):
    image = photo(24, 16)
    np.testing.assert_array_equal(SMALL.apply(image.astype(dtype)), image)


def test_a_pil_image_made_from_such_an_array_is_read_like_it(photo):
    grey = photo(24, 16)[:, :, 0]
    np.testing.assert_array_equal(SMALL.apply(Image.fromarray(grey.astype("u2")))[:, :, 0], grey)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_a_dark_file_of_sixteen_bits_stays_dark(encode, kind):
    assert SMALL.apply(encode(np.full((16, 24), 200, np.uint16), kind)).max() == 0
