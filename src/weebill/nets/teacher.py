"""A large pretrained vision transformer as a teacher."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from weebill.nets.backbones import Pixels, load_backbone
from weebill.nets.batches import plain_batches
from weebill.nets.hardware import best_device, tuned_cpu
from weebill.nets.training import infer

DEFAULT_TEACHER = "vit_small_patch14_dinov2.lvd142m"
TEACHER_SIDE = 154  # eleven patches
_BATCH = 16


class Transformer(nn.Module):
    """From images of any size to tokens: the class's, the patches' mean, and a map of patches."""

    def __init__(self, name: str = DEFAULT_TEACHER, map_side: int = 0) -> None:
        super().__init__()
        self.map_side = map_side
        self.network = load_backbone(name, img_size=TEACHER_SIDE)
        settings = self.network.pretrained_cfg
        self.pixels = Pixels(settings["mean"], settings["std"])

    def forward(self, pixels: Tensor) -> Tensor:
        images = functional.interpolate(self.pixels(pixels), TEACHER_SIDE, mode="bilinear")
        tokens = self.network.forward_features(images).float()
        patches = tokens[:, 1:]
        parts = [tokens[:, :1], patches.mean(dim=1, keepdim=True)]
        if self.map_side:
            square = patches.mT.unflatten(2, (math.isqrt(patches.shape[1]), -1))
            parts.append(functional.adaptive_avg_pool2d(square, self.map_side).flatten(2).mT)
        return torch.cat(parts, dim=1)

    def describe(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        inputs = plain_batches(pixels, np.arange(len(pixels)), _BATCH)
        with tuned_cpu():
            return torch.cat([*infer(self.to(best_device()), inputs)]).cpu().numpy()
