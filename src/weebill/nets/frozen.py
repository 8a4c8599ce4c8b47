"""A pretrained network cut into stages whose exits pool what each block has found so far."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from weebill.errors import TrainingError
from weebill.nets.backbones import Pixels

_EXIT_SHARES = (0.02, 0.25)  # of the weights, at most, before each early exit
_WIDE = 256  # channels; a wider block's deviations would double the features for no gain


class Cut(NamedTuple):
    stages: list[nn.Module]
    widths: list[int]  # of each exit's features, less the gist
    weights: int
    gist: int


class FrozenBackbone:
    def __init__(self, network: Any, width: int, height: int) -> None:
        self._network = network
        settings = self._network.pretrained_cfg
        self._pixels = Pixels(settings["mean"], settings["std"])
        if settings.get("fixed_input_size"):
            if not hasattr(network, "set_input_size"):
                raise TrainingError(
                    f"{type(network).__name__} takes one input size only: give --backbone "
                    "one that takes any, such as a MobileNet, a ResNet or a plain ViT"
                )
            self._network.set_input_size(img_size=(height, width))
        with torch.no_grad():
            probe = self._pixels(
                torch.randint(
                    256, (1, height, width, 3), dtype=torch.uint8, generator=torch.Generator()
                )
            )
            expected = self._network.forward_features(probe)
            self._blocks = as_sequence(network, probe, expected) or [_Whole(network)]
            outputs = accumulate(self._blocks, lambda x, block: block(x), initial=probe)
            self._widths = [_pooled(output).shape[1] for output in list(outputs)[1:]]
            self._gist = self._network.forward_head(expected, pre_logits=True).shape[1]

    def cuts(self) -> Iterator[Cut]:
        """The whole network with its gist, and then ever fewer blocks of it."""
        weights = list(accumulate(sum(p.numel() for p in b.parameters()) for b in self._blocks))
        widths = list(accumulate(self._widths))
        for count in range(len(self._blocks), 0, -1):
            limits = (share * weights[count - 1] for share in _EXIT_SHARES)
            ends = sorted({*(sum(w <= limit for w in weights) for limit in limits), count} - {0})
            stages = [
                _Stage(self._blocks[start:end], self._pixels if start == 0 else None, end == count)
                for start, end in pairwise([0, *ends])
            ]
            cut = Cut([*stages], [widths[end - 1] for end in ends], weights[count - 1], 0)
            if count == len(self._blocks):
                last = stages[-1]
                with_gist = _Stage([*last.blocks], last.pixels, True, self._network)
                yield cut._replace(stages=[*stages[:-1], with_gist], gist=self._gist)
            yield cut


class _Stage(nn.Module):
    def __init__(
        self, blocks: Sequence[nn.Module], pixels: Pixels | None, last: bool, head: Any = None
    ) -> None:
        super().__init__()
        self.blocks, self.pixels, self.last, self.head = nn.ModuleList(blocks), pixels, last, head

    def forward(self, x: Tensor, *earlier: Tensor) -> tuple[Tensor, ...]:
        x = self.pixels(x) if self.pixels else x
        parts = list(earlier)
        for block in self.blocks:
            x = block(x)
            parts.append(_pooled(x))
        if self.head is not None:
            gist = self.head.forward_head(x, pre_logits=True)
            parts.append(functional.normalize(gist.relu()))
        features = torch.cat(parts, dim=1)
        return (features,) if self.last else (features, x, features.clone())


class _Whole(nn.Module):
    """A network that is no plain sequence of blocks, such as a vision transformer."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        features: Tensor = self.network.forward_features(x)
        return features


def _pooled(x: Tensor) -> Tensor:
    if x.ndim == 3:  # tokens, the class token first
        return torch.cat([x[:, 0], x.mean(dim=1)], dim=1)
    mean = functional.adaptive_avg_pool2d(x, 1).flatten(1)
    if mean.shape[1] > _WIDE:
        return mean
    squares = functional.adaptive_avg_pool2d(x * x, 1).flatten(1)
    return torch.cat([mean, (squares - mean * mean).relu().sqrt()], dim=1)


def as_sequence(network: Any, probe: Tensor, expected: Tensor) -> list[nn.Module] | None:
    """The network's children as blocks, if running them in turn gives its features."""
    blocks: list[nn.Module] = []
    loose: list[nn.Module] = []  # layers of the stem, which have no exit of their own
    x = probe
    for name, child in network.named_children():
        is_list = name in ("blocks", "stages") and isinstance(child, nn.Sequential)
        for part in child if is_list else [child]:
            try:
                x = part(x)
            except (RuntimeError, TypeError, ValueError, AssertionError):
                return None
            if not isinstance(x, Tensor) or x.ndim != 4:
                return None
            loose.append(part)
            done = x.shape == expected.shape and torch.allclose(x, expected)
            if done or is_list or name.startswith("layer"):
                blocks.append(nn.Sequential(*loose))
                loose = []
            if done:
                return blocks
    return None
