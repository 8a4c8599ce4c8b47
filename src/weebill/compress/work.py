"""What all passes share: a copy to work on, its layers, and a note of those left alone."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from weebill.compress.codings import coding_of
from weebill.compress.data import Data
from weebill.compress.result import Compressed, Network, copy_of
from weebill.compress.retraining import retrain, settle
from weebill.errors import DataError
from weebill.nets.nested import NestedNetwork

Layer: TypeAlias = nn.Linear | nn.Conv1d | nn.Conv2d
# Layers or whole blocks, as `named_modules` gives them. None is every layer.
Names: TypeAlias = Collection[str] | None
# The nodes that decode a weight take as many bytes as coding a smaller one saves.
_FEWEST_WEIGHTS = 200


class Unsuitable(Exception):
    """Why a pass leaves a layer alone."""


class Work:
    def __init__(self, name: str, network: Network, data: Data, names: Names = None) -> None:
        if isinstance(network, Compressed) and network.graphs:
            raise DataError(f"got {name} after int8, which it would undo: make int8 the last pass")
        self.module, self.data = copy_of(network), data
        self._name, self._names = name, [names] if isinstance(names, str) else names
        earlier = network if isinstance(network, Compressed) else None
        self._original = earlier.original if earlier else copy_of(network)
        self._left_alone = dict(earlier.left_alone) if earlier else {}
        self._example = data.example
        try:
            self._shapes = [output.shape for output in self.outputs()]
        except RuntimeError as error:
            raise DataError(
                f"the network fails on images of shape {tuple(self._example.shape)} in 0..255 "
                f"({error}); if it takes N x 3 x H x W, put compress.Pixels(mean, deviation) first"
            ) from error
        classes = int(data.batches.labels.max()) + 1
        if not isinstance(self.module, NestedNetwork) and self._shapes[0][-1] < classes:
            raise DataError(
                f"the network has {self._shapes[0][-1]} outputs and the data {classes} classes: "
                "give it an output for each"
            )
        known = dict(self.module.named_modules())
        for chosen in self._names or ():
            if chosen not in known or all(each.ndim < 2 for each in known[chosen].parameters()):
                raise DataError(
                    f"there is no layer {chosen!r} with a matrix of weights: see the network's "
                    "named_modules()"
                )

    def layers(self) -> dict[str, Layer]:
        """The chosen dense and convolutional layers; of those with one weight, only the first."""
        found: dict[Tensor, tuple[str, Layer]] = {}
        for name, layer in self.module.named_modules():
            own = dict(layer.named_parameters(recurse=False))
            if not self._is_chosen(name) or all(each.ndim < 2 for each in own.values()):
                continue
            with self.trying(name):
                if not isinstance(layer, Layer) or "weight" not in own:
                    raise Unsuitable(f"a {type(layer).__name__} is no plain dense or convolution")
                if layer.weight.numel() < _FEWEST_WEIGHTS:
                    raise Unsuitable("too small to gain")
                found.setdefault(layer.weight, (name, layer))
        return dict(found.values())

    def _is_chosen(self, name: str) -> bool:
        if isinstance(self.module, NestedNetwork) and not name.startswith("stages."):
            return False  # the heads are never deployed
        blocks = [""] if self._names is None else self._names
        return any(block in ("", name) or name.startswith(f"{block}.") for block in blocks)

    def plain_layers(self) -> dict[str, Layer]:
        """Those that may be rebuilt: PyTorch's own, with weights that no pass has coded."""
        layers = {}
        for name, layer in self.layers().items():
            with self.trying(name):
                if type(layer) not in (nn.Linear, nn.Conv2d):
                    raise Unsuitable(f"a {type(layer).__name__} is no nn.Linear or nn.Conv2d")
                if coding_of(layer):
                    raise Unsuitable("its weights are coded; use this pass before that one")
                layers[name] = layer
        return layers

    def tied_to(self, layer: Layer) -> list[Layer]:
        """Every layer that has this one's weight, itself included."""
        others = self.module.modules()
        return [each for each in others if isinstance(each, Layer) and each.weight is layer.weight]

    @contextmanager
    def trying(self, name: str) -> Iterator[None]:
        try:
            yield
        except Unsuitable as reason:
            self.leave_alone(name, str(reason))

    def leave_alone(self, name: str, reason: str) -> None:
        self._left_alone[name] = f"{self._name}: {reason}"

    def outputs(self) -> list[Tensor]:
        with torch.no_grad():
            return tensors_in(self.module(self._example))

    def check(self, expected: Sequence[Tensor] = ()) -> None:
        """That the network still runs and, if outputs are `expected`, gives those."""
        try:
            outputs = self.outputs()
        except Exception as error:  # the network's own code may raise anything
            cause = str(error).partition("\n")[0]
            raise Unsuitable(f"the network fails when it is changed ({cause})") from error
        if [output.shape for output in outputs] != self._shapes:
            raise Unsuitable("its channels are the network's outputs")
        for output, wanted in zip(outputs, expected, strict=False):
            if (output - wanted).abs().max() > 1e-3 * wanted.abs().max():
                raise Unsuitable("the network's outputs would change")

    def replace(self, changes: dict[nn.Module, nn.Module], expected: Sequence[Tensor] = ()) -> None:
        """Wherever the old layers are used; they come back if the network fails `check`."""
        places = [
            (path, layer)
            for path, layer in self.module.named_modules(remove_duplicate=False)
            if layer in changes
        ]
        for path, layer in places:
            self.module.set_submodule(path, changes[layer].eval())
        try:
            self.check(expected)
        except Unsuitable:
            for path, layer in places:
                self.module.set_submodule(path, layer)
            raise

    def retrained(self) -> Compressed:
        retrain(self.module, self.data)
        return self.finished()

    def finished(self, graphs: Sequence[bytes] | None = None) -> Compressed:
        settle(self.module)
        return Compressed(self.module, self._original, self.data, self._left_alone, graphs)


def tensors_in(output: Any) -> list[Tensor]:
    if isinstance(output, Tensor):
        return [output]
    if not isinstance(output, tuple | list):
        raise DataError(f"the network returns a {type(output).__name__}: make it return its logits")
    return [tensor for part in output for tensor in tensors_in(part)]


def require_share(name: str, value: float) -> None:
    if not 0 < value <= 1:
        raise DataError(f"got {name}={value}; give a share above 0 and up to 1")


def require_bits(bits: int, fewest: int = 1) -> None:
    if bits not in range(fewest, 9):
        raise DataError(f"got bits={bits}; give a whole number from {fewest} to 8")


def require_count(name: str, value: int) -> None:
    if value < 1 or value != int(value):
        raise DataError(f"got {name}={value}; give a whole number from 1")
