"""A pretrained network as a descriptor."""

from functools import lru_cache

from weebill.errors import require_extra
from weebill.images import Preprocess
from weebill.methods.graphs import GraphDescriptor


class PretrainedFeatures(GraphDescriptor):
    """What a frozen timm model hands its classifier. It needs the `torch` extra.

    `backbone` is a timm name or a folder; None is the one that `weebill.fit` starts from.
    """

    def __init__(self, backbone: str | None = None, size: tuple[int, int] = (160, 160)) -> None:
        self.backbone = backbone
        self.size = size

    def preprocess(self) -> Preprocess:
        return Preprocess(*self.size)

    def graph(self) -> bytes:
        return _export(self.backbone, *self.size)


@lru_cache(maxsize=1)  # exporting takes seconds, and a cross-validation asks for each fold
def _export(backbone: str | None, width: int, height: int) -> bytes:
    require_extra("torch", "timm", "torch")
    from weebill.nets.backbones import DEFAULT_BACKBONE, Pixels, load_backbone
    from weebill.nets.export import export_stages
    from weebill.nets.nested import Stage

    network = load_backbone(backbone or DEFAULT_BACKBONE, num_classes=0)
    settings = network.pretrained_cfg
    stage = Stage(Pixels(settings["mean"], settings["std"]), network, last=True)
    return export_stages([stage], width, height, bits=None)[0]
