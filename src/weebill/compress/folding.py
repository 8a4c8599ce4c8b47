"""Batch norm folded into the layer before it."""

import copy
from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn
from torch.nn.utils import fusion

from weebill.compress.codings import coding_of
from weebill.compress.data import Data
from weebill.compress.result import Compressed, Network
from weebill.compress.work import Unsuitable, Work

_NORMS = nn.BatchNorm1d, nn.BatchNorm2d


def fold_batch_norm(network: Network, data: Data) -> Compressed:
    """Outputs don't change, so nothing is retrained. Use it before passes that code weights."""
    work = Work("fold_batch_norm", network, data)
    expected, sources = work.outputs(), _sources(work)
    for name, norm in list(work.module.named_modules()):
        if not isinstance(norm, _NORMS):
            continue
        with work.trying(name):
            layer = sources.get(norm)
            if layer is None or not norm.track_running_stats:
                raise Unsuitable(
                    "it follows no plain dense layer or convolution, or has no averages"
                )
            if coding_of(layer) or len(work.tied_to(layer)) > 1:
                raise Unsuitable("the weights before it are coded or tied")
            # timm's norms hold their dropout and activation as children.
            rest = nn.Sequential(*norm.children())
            work.replace({layer: _folded(layer, norm), norm: rest}, expected)
    return work.finished()


def _sources(work: Work) -> dict[nn.Module, nn.Linear | nn.Conv2d]:
    """For each norm, the layer whose output it is handed."""
    makers: dict[Tensor, Any] = {}
    sources: dict[nn.Module, nn.Linear | nn.Conv2d] = {}

    def note(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if not isinstance(layer, _NORMS):
            makers[output] = layer
        elif inputs[0] in makers:
            sources[layer] = makers[inputs[0]]

    with ExitStack() as hooks:
        for layer in work.module.modules():
            if isinstance(layer, (*_NORMS, nn.Linear, nn.Conv2d)):
                hooks.enter_context(layer.register_forward_hook(note))
        work.outputs()
    return sources


def _folded(layer: nn.Linear | nn.Conv2d, norm: Any) -> nn.Module:
    if len(layer.weight) != norm.num_features:
        raise Unsuitable("it normalises another axis than the layer's outputs")
    folded = copy.deepcopy(layer)
    statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    folded.weight, folded.bias = fusion.fuse_conv_bn_weights(layer.weight, layer.bias, *statistics)
    return folded
