import numpy as np
import torch
from torch.nn import functional

from weebill.nets.augment import Augmentation
from weebill.nets.batches import ImageBatches
from weebill.nets.patches import moved


def test_a_map_moves_as_the_pixels_do():
    """The map is the image itself, a ramp in x and in y, so the two must agree cell by cell."""
    across, down = np.meshgrid(np.arange(48) * 5, np.arange(32) * 7)
    pixels = np.uint8(np.dstack([across, down, across * 0]))[None].repeat(8, axis=0)
    amounts = Augmentation(degrees=40, shift=0.3, scale=0.5, stretch=0.3)
    batches = ImageBatches(pixels, np.zeros(8, np.intp), np.arange(8), amounts, batch_size=8)
    batches.mirror[:] = True
    batch = batches.draw(0)
    maps = torch.from_numpy(pixels).permute(0, 3, 1, 2).float()
    wanted = functional.avg_pool2d(batch.inputs.permute(0, 3, 1, 2), 2)
    torch.testing.assert_close(moved(maps, batch, wanted.shape[2:]), wanted, atol=0.1, rtol=0)
