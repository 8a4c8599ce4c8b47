"""Pretrained timm networks, loaded by name or from a folder, and cut into stages with exits."""

import os
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from weebill.errors import UnavailableError

DEFAULT_BACKBONE = "mobilenetv3_small_100.lamb_in1k"
_WEIGHTS = "model.safetensors"


def load_backbone(name: str = DEFAULT_BACKBONE, **options: object) -> Any:
    """`name` is a timm model, or a folder that holds its `config.json` and weights."""
    source = f"local-dir:{name}" if Path(name).is_dir() else name
    try:
        if file := _cached_weights(source):
            options["pretrained_cfg_overlay"] = {"file": file}
        return _timm().create_model(source, pretrained=True, **options).eval()
    except Exception as error:  # the hub's client, timm and safetensors share no base class
        cause = str(error).strip().partition("\n")[0]
        raise UnavailableError(
            f"can't load the backbone {name} ({cause}): check the name and the network, "
            "or give --backbone a folder with a timm model's config.json and weights"
        ) from error


def _cached_weights(name: str) -> str | None:
    """With none, one request shows that the hub answers: its client would try for a minute."""
    settings = _timm().models.get_pretrained_cfg(name) if _timm().is_model(name) else None
    if not (settings and settings.hf_hub_id) or settings.hf_hub_filename:
        return None
    hub = import_module("huggingface_hub")
    if isinstance(file := hub.try_to_load_from_cache(settings.hf_hub_id, _WEIGHTS), str):
        return file
    address = hub.hf_hub_url(settings.hf_hub_id, "config.json")
    hub.get_hf_file_metadata(address, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
    return None


def _timm() -> ModuleType:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # the hub's client reads it on import
    return import_module("timm")


class Pixels(nn.Module):
    """From uint8 N x H x W x RGB to what the backbone saw in training."""

    mean: Tensor
    gain: Tensor

    def __init__(self, mean: Sequence[float], deviation: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(1, 3, 1, 1))
        self.register_buffer("gain", 1 / (255 * torch.tensor(deviation).view(1, 3, 1, 1)))

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels.permute(0, 3, 1, 2).float() - self.mean) * self.gain
