"""What a pass returns: a new network, its stages, and its figures beside the original's."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeAlias

from torch import Tensor, nn

from weebill.compress.codings import coded_layers
from weebill.compress.data import Data
from weebill.compress.export import encode, trace
from weebill.compress.layouts import allow_views
from weebill.compress.running import latencies_ms
from weebill.model.archive import zipped
from weebill.model.atomic import replacing
from weebill.model.file import AnyPath
from weebill.model.manifest import stage_member
from weebill.nets.nested import NestedNetwork
from weebill.units import show_bytes


class Figures(NamedTuple):
    parameters: int
    size: int  # before, of float32 parameters; after, of the file that `save` writes
    latency_ms: float  # in ONNX Runtime, for one image on one thread
    accuracy: float

    def __str__(self) -> str:
        return f"{show_bytes(self.size)}, {self.latency_ms:.3g} ms, {self.accuracy:.2%} right"


@dataclass(frozen=True, eq=False)
class Compressed:
    """Any pass takes this in place of a module. Figures are measured when they are first read."""

    module: nn.Module
    original: nn.Module
    data: Data
    left_alone: Mapping[str, str] = field(default_factory=dict)  # layer: pass and reason
    graphs: Sequence[bytes] | None = None  # where a pass has changed what tracing `module` gives

    @cached_property
    def stages(self) -> list[bytes]:
        """ONNX graphs, as a model file holds them."""
        return encode(self.graphs or trace(self.module, self.data), self.module)

    @cached_property
    def file(self) -> bytes:
        return zipped({stage_member(number): stage for number, stage in enumerate(self.stages)})

    @property
    def before(self) -> Figures:
        return self._figures[0]

    @property
    def after(self) -> Figures:
        return self._figures[1]

    @cached_property
    def _figures(self) -> tuple[Figures, Figures]:
        plain = trace(self.original, self.data)
        times = latencies_ms([plain, self.stages], self.data.frame)
        counts = [_deployed_parameters(module) for module in (self.original, self.module)]
        return (
            Figures(counts[0], 4 * counts[0], times[0], accuracy(plain, self.original, self.data)),
            Figures(
                counts[1], len(self.file), times[1], accuracy(self.stages, self.module, self.data)
            ),
        )

    def save(self, path: AnyPath) -> Path:
        """A zip of the stages alone. `weebill.fit` with `own_network` makes a whole model."""
        with replacing(Path(path)) as partial:
            partial.write_bytes(self.file)
        return Path(path)

    def __str__(self) -> str:
        layers = coded_layers(self.module)
        return "\n".join(
            [
                f"Before: {self.before}",
                f"After:  {self.after}",
                *(f"{name}: {coding}" for name, (_, coding) in layers.items()),
                *(f"{name}: left alone by {reason}" for name, reason in self.left_alone.items()),
            ]
        )


Network: TypeAlias = nn.Module | Compressed


def _deployed_parameters(module: nn.Module) -> int:
    """A nested network's heads serve training only."""
    deployed = module.stages if isinstance(module, NestedNetwork) else module
    return sum(map(Tensor.numel, deployed.parameters()))


def accuracy(stages: Sequence[bytes], module: nn.Module, data: Data) -> float:
    """A nested network's stages end in features, which its last head scores."""
    if isinstance(module, NestedNetwork):
        return data.accuracy(stages, lambda features: module.heads[-1](features)[-1])
    return data.accuracy(stages, nn.Identity())


def copy_of(network: Network) -> nn.Module:
    module = network.module if isinstance(network, Compressed) else network
    module = copy.deepcopy(module).cpu().eval()
    if not isinstance(module, NestedNetwork):
        allow_views(module)
    return module
