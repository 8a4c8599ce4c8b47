"""A pretrained convolutional network, cut short and given exits, ready to be tuned."""

import copy
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import nn

from weebill.errors import TrainingError
from weebill.nets.backbones import Pixels
from weebill.nets.frozen import as_sequence
from weebill.nets.hardware import is_depthwise
from weebill.nets.layers import ConvBlock, GlobalPool
from weebill.nets.nested import CosineHead, NestedNetwork, Stage

_PROBE_SIDE = 64
_EARLY_SHARE = 0.5  # of the weights, at most, before the early exit
_FEWEST_BLOCKS_FOR_TWO_EXITS = 6
_EARLY_FEATURES, _MOST_FEATURES = 128, 384


def cut_networks(backbone: Any, classes: int, early_exit: bool = True) -> Iterator[NestedNetwork]:
    """Ever shorter cuts, each with its own copy of the weights.

    The longest ends one block into the coarsest maps. What follows there is most of a backbone's
    weights, and suits only the classes that it was trained on.
    """
    probe = torch.linspace(-2, 2, 3 * _PROBE_SIDE**2).view(1, 3, _PROBE_SIDE, _PROBE_SIDE)
    with torch.no_grad():
        blocks = _blocks(backbone, probe)
        maps = list(accumulate(blocks, lambda x, block: block(x), initial=probe))[1:]
    channels, sides = [each.shape[1] for each in maps], [each.shape[2] for each in maps]
    settings = backbone.pretrained_cfg
    blocks[0] = nn.Sequential(Pixels(settings["mean"], settings["std"]), blocks[0])
    for count in range(sides.index(sides[-1]) + 1, 0, -1):
        yield _with_exits(copy.deepcopy(blocks[:count]), channels, classes, early_exit)


def _blocks(backbone: Any, probe: torch.Tensor) -> list[nn.Module]:
    fixed = backbone.pretrained_cfg.get("fixed_input_size")
    groups = None if fixed else as_sequence(backbone, probe, backbone.forward_features(probe))
    if not groups:
        raise TrainingError(
            f"{type(backbone).__name__} is no plain sequence of convolutional blocks, so it can't "
            "be cut: give --backbone one that is, such as a MobileNet, or use --recipe pretrained"
        )
    blocks: list[nn.Module] = []
    for group in groups:
        *stem, part = group.children()
        first, *rest = part if isinstance(part, nn.Sequential) else [part]
        blocks += [nn.Sequential(*stem, first), *rest]
    return blocks


def _with_exits(
    blocks: list[nn.Module], channels: list[int], classes: int, early_exit: bool
) -> NestedNetwork:
    # Early blocks and depthwise filters take over a third of the time to tune, and gain least.
    trunk = nn.Sequential(*blocks)
    for layer in (*blocks[: len(blocks) // 3], *filter(is_depthwise, trunk.modules())):
        layer.requires_grad_(False)

    ends = [len(blocks)]
    if early_exit and len(blocks) >= _FEWEST_BLOCKS_FOR_TWO_EXITS:
        weights = list(accumulate(sum(p.numel() for p in block.parameters()) for block in blocks))
        ends.insert(0, max(1, sum(total <= _EARLY_SHARE * weights[-1] for total in weights)))
    stages, heads = [], []
    for start, end in pairwise([0, *ends]):
        last = end == len(blocks)
        features = min(4 * channels[end - 1], _MOST_FEATURES if last else _EARLY_FEATURES)
        branch = nn.Sequential(
            ConvBlock(channels[end - 1], features, 1),
            GlobalPool(),
            nn.BatchNorm2d(features, affine=False),
            nn.Flatten(),
        )
        stages.append(Stage(trunk[start:end], branch, last=last))
        heads.append(CosineHead([features], classes))
    return NestedNetwork(stages, heads)
