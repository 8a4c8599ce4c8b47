"""Passes that make any PyTorch network smaller or faster. docs/compression.md is the manual."""
# ruff: noqa: E402 (a missing extra is named before anything imports it)

from weebill.errors import require_extra

require_extra("torch", "torch", "torch_pruning", "onnx", "sklearn")

from weebill.compress.channels import prune_channels
from weebill.compress.data import Data
from weebill.compress.folding import fold_batch_norm
from weebill.compress.pruning import prune
from weebill.compress.ranks import hash_weights, low_rank, monochromatic, toeplitz
from weebill.compress.result import Compressed
from weebill.compress.sharing import product_quantize, round_weights, share_weights
from weebill.compress.sizing import to_size
from weebill.compress.speed import int8
from weebill.compress.structured import HashedLinear, ToeplitzLinear
from weebill.nets.backbones import Pixels

__all__ = [
    "Compressed",
    "Data",
    "HashedLinear",
    "Pixels",
    "ToeplitzLinear",
    "fold_batch_norm",
    "hash_weights",
    "int8",
    "low_rank",
    "monochromatic",
    "product_quantize",
    "prune",
    "prune_channels",
    "round_weights",
    "share_weights",
    "to_size",
    "toeplitz",
]
