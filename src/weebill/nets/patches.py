"""Teaching a network what a transformer saw in each part of an image.

The teacher sees an image once, whole. Its map of patches is then moved as each batch moves the
pixels, so every crop has a target of its own, as in ReLabel (Yun et al., 2021).
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from weebill.nets.batches import Batch
from weebill.nets.nested import Exits
from weebill.nets.training import Loss

_COMPONENTS = 128
_SAMPLES = 2  # along each side of one of the student's cells


class PatchLesson(nn.Module):
    """A loss for `train`: `base`, plus `weight` times the gap between two maps."""

    targets: Tensor

    def __init__(
        self, base: Loss, patches: Tensor, layer: nn.Module, width: int, weight: float
    ) -> None:
        """`patches` is images x height x width x neurons. `layer` puts out `width` channels."""
        super().__init__()
        self.base, self.weight = base, weight
        self.register_buffer("targets", _leading_components(patches), persistent=False)
        self.regressor = nn.Conv2d(width, self.targets.shape[1], 1)
        # The hook is a plain function, so that copies of the network report here too.
        seen: dict[str, Tensor] = {}
        layer.register_forward_hook(lambda layer, inputs, maps: seen.update(maps=maps))
        self._seen = seen

    def forward(self, exits: Exits, batch: Batch) -> Tensor:
        guesses = self.regressor(self._seen.pop("maps").float())
        targets = moved(self.targets[batch.rows], batch, guesses.shape[2:])
        return self.base(exits, batch) + self.weight * functional.mse_loss(guesses, targets)


def moved(maps: Tensor, batch: Batch, cells: torch.Size) -> Tensor:
    """Maps that span the source images, as they lie under `cells` of the batch's images."""
    half = maps.new_tensor([batch.inputs.shape[2], batch.inputs.shape[1]]) / 2
    linear, offsets, centre = batch.motions[..., :2], batch.motions[..., 2], half - 0.5
    # From pixels to PyTorch's coordinates, which run from -1 to 1.
    shifts = (linear @ centre + offsets - centre) / half
    affine = torch.cat([linear * half / half[:, None], shifts[..., None]], dim=2)
    shape = [*maps.shape[:2], *(_SAMPLES * count for count in cells)]
    grid = functional.affine_grid(affine, shape, align_corners=False)
    sampled = functional.grid_sample(maps, grid, padding_mode="border", align_corners=False)
    return functional.avg_pool2d(sampled, _SAMPLES)


def _leading_components(patches: Tensor) -> Tensor:
    """Images x components x height x width, with a mean variance of 1."""
    centred = patches - patches.mean(dim=(0, 1, 2))
    rows = centred.flatten(0, 2)
    variances, axes = torch.linalg.eigh(rows.T @ rows / len(rows))
    scale = (variances[-_COMPONENTS:].mean() + 1e-12).rsqrt()
    components: Tensor = centred @ (scale * axes[:, -_COMPONENTS:])
    return components.permute(0, 3, 1, 2)
