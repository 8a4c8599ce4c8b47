"""A user's own network as the stages of a model. It isn't trained: its exits are fitted to it."""

import os
from collections.abc import Callable, Sequence
from typing import Literal

from weebill.compress import Compressed
from weebill.compress.export import exported
from weebill.errors import DataError
from weebill.fitting.budget import has_room
from weebill.fitting.costs import feature_widths
from weebill.fitting.job import Chain, Job, Plan, Recipe
from weebill.fitting.own_graph import Input, as_stage, read_graph
from weebill.images import Preprocess
from weebill.model.file import AnyPath
from weebill.nets.backbones import Pixels
from weebill.nets.nested import Stage

# isort: split
from torch import Tensor, nn  # after weebill.compress, which names a missing extra

_BITS = range(8, 3, -1)
_MOST_FEATURES = 8192


def own_network(
    network: nn.Module | Compressed | AnyPath,
    size: int | tuple[int, int] | None = None,
    *,
    mean: Sequence[float] | None = None,
    deviation: Sequence[float] | None = None,
    channels: Literal["RGB", "BGR"] = "RGB",
    output: str | None = None,
) -> Recipe:
    """A recipe for `fit`, from a module, an ONNX file, or what a compression pass returned.

    The first two take (pixel / 255 - mean) / deviation at `size`, a side or a width and a height.
    `output` names the value of an ONNX graph to take as features, in place of its first output.
    """
    if isinstance(network, Compressed):
        height, width = network.data.frame.shape[1:3]
        return _recipe(Preprocess(width, height), lambda bits: network.stages)
    if size is None or mean is None or deviation is None:
        raise DataError(
            "state what the network was trained on, as in size=224, "
            "mean=(0.485, 0.456, 0.406), deviation=(0.229, 0.224, 0.225)"
        )
    width, height = (size, size) if isinstance(size, int) else size
    preprocess, stated = Preprocess(width, height), Input(width, height, mean, deviation, channels)
    if isinstance(network, str | os.PathLike):
        graph = read_graph(network)
        return _recipe(preprocess, lambda bits: [as_stage(graph, stated, output, bits)])
    if output is not None:
        raise DataError(f"got output={output!r} for a module; give the part of it that ends there")
    return _recipe(preprocess, lambda bits: _exported(network, stated, bits))


class _Reversed(nn.Module):
    def forward(self, pixels: Tensor) -> Tensor:
        return pixels.float()[..., [2, 1, 0]]


def _exported(module: nn.Module, stated: Input, bits: int) -> list[bytes]:
    order = _Reversed() if stated.channels == "BGR" else nn.Identity()
    trunk = nn.Sequential(order, Pixels(stated.mean, stated.deviation), module)
    stage = Stage(trunk, nn.Flatten(), last=True)
    inputs = f"N x 3 x {stated.height} x {stated.width}"
    return exported([stage], stated.width, stated.height, bits, inputs)


def _recipe(preprocess: Preprocess, stages_with: Callable[[int], list[bytes]]) -> Recipe:
    def build(job: Job) -> Chain:
        for bits in _BITS:
            stages = stages_with(bits)
            if has_room(job.budget, stages, _widths(stages, preprocess), len(job.classes)):
                break
        job.progress.say("Held-out accuracy is too high if the network has learned from this data")
        return Chain(stages)

    return Recipe(lambda brief: [Plan(preprocess, build)], trains=False)


def _widths(stages: Sequence[bytes], preprocess: Preprocess) -> list[int]:
    widths = feature_widths(stages, preprocess)
    if max(widths) > _MOST_FEATURES:
        raise DataError(
            f"the network puts out {max(widths):,} features, and the limit is {_MOST_FEATURES:,}: "
            "take them from after its pooling"
        )
    return widths
