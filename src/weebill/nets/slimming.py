"""A pretrained MobileNet made quicker and smaller for one set of images, before it is tuned.

Squeeze-and-excitation gates hold nearly half of such a network's weights and take a third of its
time, and most of its widened channels serve other classes than the user's. So the gates go, each
block keeps the channels that best explain its output, and its projection is fitted again by least
squares, after He, Zhang and Sun (2017).
"""

import copy
from typing import Any

import torch
import torch_pruning
from torch import Tensor, nn

_VECTOR = 16  # channels; ONNX Runtime pads to a multiple of this
_RIDGE = 1e-4


def can_slim(network: nn.Module) -> bool:
    blocks = _blocks(network)
    layers = (layer for b in blocks for name, layer in b.named_children() if "conv" in name)
    is_plain = all(isinstance(layer, nn.Conv2d | nn.Identity) for layer in layers)
    return is_plain and any(hasattr(block, "conv_pwl") for block in blocks)


@torch.no_grad()
def slimmed(network: nn.Module, share: float, pixels: Tensor) -> Any:
    """A copy that keeps about `share` of the widened channels. `pixels` are some hundred images."""
    slim = copy.deepcopy(network).eval()
    blocks = _blocks(slim)
    wanted = _seen(slim, pixels, [_projection(block)[1] for block in blocks])
    for block, outputs in zip(blocks, wanted, strict=True):
        block.se = nn.Identity()
        projection, norm = _projection(block)
        # Its inputs come from the blocks already slimmed, so it makes up for their errors too.
        [inputs] = _seen(slim, pixels, [projection])
        mean = inputs.mean(dim=0)
        inputs -= mean
        gram, cross = (inputs.T @ inputs).double(), (inputs.T @ outputs).double()
        gram += _RIDGE * (gram.diag().mean() + 1e-12) * torch.eye(len(gram))
        kept = list(range(len(gram)))
        if hasattr(block, "conv_pwl"):  # the others widen nothing
            count = max(1, round(share * len(gram) / _VECTOR)) * _VECTOR
            kept = _most_telling(gram, cross * norm.weight * norm.running_var.rsqrt(), count)
            _drop_channels(block, sorted({*range(len(gram))} - {*kept}))
        weights = torch.linalg.solve(gram[kept][:, kept], cross[kept]).float()
        projection.weight.copy_(weights.T[:, :, None, None])
        norm.running_mean += mean[kept] @ weights - outputs.mean(dim=0)
    for old, new in zip(_blocks(network), blocks, strict=True):
        for name, parameter in new.named_parameters():
            parameter.requires_grad_(old.get_parameter(name).requires_grad)
    return slim


def _blocks(network: nn.Module) -> list[Any]:
    """timm's inverted residual and depthwise separable blocks."""
    return [
        block for block in network.modules() if hasattr(block, "conv_dw") and hasattr(block, "se")
    ]


def _projection(block: Any) -> tuple[Any, Any]:
    """A block's last convolution, and the norm that follows it."""
    return (block.conv_pwl, block.bn3) if hasattr(block, "conv_pwl") else (block.conv_pw, block.bn2)


def _seen(network: nn.Module, pixels: Tensor, layers: list[nn.Module]) -> list[Tensor]:
    """What each layer is given, as positions x channels."""
    seen: list[Tensor] = []

    def note(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        seen.append(inputs[0].permute(0, 2, 3, 1).flatten(0, 2).clone())

    hooks = [layer.register_forward_pre_hook(note) for layer in layers]
    network(pixels)
    for hook in hooks:
        hook.remove()
    return seen


def _most_telling(gram: Tensor, cross: Tensor, count: int) -> list[int]:
    """Forward selection: each is the channel that explains most of what the others have left."""
    gram, cross, chosen = gram.clone(), cross.clone(), list[int]()
    for _ in range(min(count, len(gram))):
        gains = cross.square().sum(dim=1) / gram.diag()
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        overlaps = gram[best] / gram[best, best]
        cross -= torch.outer(overlaps, cross[best])
        gram -= torch.outer(overlaps, gram[best])
    return sorted(chosen)


def _drop_channels(block: Any, dropped: list[int]) -> None:
    torch_pruning.prune_conv_out_channels(block.conv_pw, dropped)
    torch_pruning.prune_batchnorm_out_channels(block.bn1, dropped)
    torch_pruning.prune_depthwise_conv_out_channels(block.conv_dw, dropped)
    torch_pruning.prune_batchnorm_out_channels(block.bn2, dropped)
    torch_pruning.prune_conv_in_channels(block.conv_pwl, dropped)
