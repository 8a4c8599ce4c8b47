import numpy as np
import pytest
from PIL import Image

from weebill.images.resampling import resample

FRAME = np.random.default_rng(0).integers(0, 256, (1083, 1921, 3), np.uint8)


@pytest.mark.parametrize("size", [(32, 32), (224, 224), (2000, 24), (24, 2000)])
@pytest.mark.parametrize(
    "area", [(0, 0, 1921, 1083), (100.5, 33.2, 1700, 1001.7), (1900, 1070, 1921, 1083)]
)
def test_an_array_gives_the_pixels_that_its_image_gives(area, size):
    expected = resample(Image.fromarray(FRAME), area, size)
    np.testing.assert_array_equal(resample(FRAME, area, size), expected)
