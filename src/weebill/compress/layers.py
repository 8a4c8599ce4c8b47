"""Parts that factorised convolutions are built from."""

from torch import Tensor, nn


class Reorder(nn.Module):
    """Channel i of the output is channel `order[i]` of the input."""

    order: Tensor

    def __init__(self, order: Tensor) -> None:
        super().__init__()
        self.register_buffer("order", order.int())

    def forward(self, maps: Tensor) -> Tensor:
        return maps.index_select(1, self.order)


class EachChannel(nn.Sequential):
    """Runs its layers on every channel alone, and lists each channel's results together."""

    def forward(self, maps: Tensor) -> Tensor:
        channels, height, width = map(int, maps.shape[1:])
        results: Tensor = super().forward(maps.reshape(-1, 1, height, width))  # type: ignore[no-untyped-call]
        count, height, width = map(int, results.shape[1:])
        return results.reshape(-1, channels * count, height, width)
