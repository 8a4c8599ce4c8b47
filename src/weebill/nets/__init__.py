"""PyTorch layers, architectures, augmentation, and the one training loop."""

from weebill.errors import require_extra

require_extra("torch", "torch", "timm", "onnx", "torch_pruning")
