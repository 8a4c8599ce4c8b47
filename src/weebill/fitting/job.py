"""What a recipe is given, and what it hands back."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from weebill.fitting.budget import Budget
from weebill.images import Preprocess
from weebill.model.arrays import Bytes, Floats, Positions
from weebill.progress import Progress


@dataclass(frozen=True)
class Sketch:
    """What is known of the data before it is decoded."""

    images: int
    classes: int
    width: int  # of the median image, or box
    height: int

    @property
    def side(self) -> int:
        """Of a square with the median image's area."""
        return round(math.sqrt(self.width * self.height))

    def input_size(self, side: int, multiple: int = 1) -> Preprocess:
        """About `side` squared pixels: a square, unless the images are long and thin."""
        aspect = self.width / self.height
        stretch = 1 if 0.5 < aspect < 2 else min(max(aspect, 1 / 9), 9) ** 0.5
        width, height = (
            max(1, round(side * s / multiple)) * multiple for s in (stretch, 1 / stretch)
        )
        return Preprocess(width, height)

    def input_sizes(self, sides: Iterable[int], multiple: int = 1) -> list[Preprocess]:
        return list(dict.fromkeys(self.input_size(side, multiple) for side in sides))


@dataclass(frozen=True)
class Brief:
    """What a recipe makes its plans for."""

    sketch: Sketch
    budget: Budget
    seed: int
    progress: Progress
    backbone: str | None = None  # a timm name or a folder; None leaves it to the recipe


@dataclass(frozen=True)
class Job:
    """All that a plan is built from, so that any machine can build it."""

    pixels: Bytes  # images x height x width x RGB; on disk when large
    labels: Positions  # in `classes`
    classes: Sequence[str]
    groups: Positions  # images that share a number must stay on one side of any split
    train: Positions
    held_out: Positions  # may be empty, when every class is very small
    budget: Budget
    deadline: float | None  # on `time.monotonic`; None leaves the length of training to the recipe
    seed: int
    progress: Progress
    final: bool = True  # False in a race, whose networks are only compared
    hints: Floats | None = None  # what the recipe's teacher saw in each image
    checkpoints: Path | None = None  # a folder that outlives an interrupted run

    @property
    def preprocess(self) -> Preprocess:
        return Preprocess(self.pixels.shape[2], self.pixels.shape[1])


@dataclass(frozen=True)
class Chain:
    """Stages as ONNX graphs, each with an exit. docs/formats.md gives their inputs and outputs."""

    stages: Sequence[bytes]
    # When `stages` went on to learn from `job.held_out` too: the stages from just before that.
    trial_stages: Sequence[bytes] | None = None
    # True when the features already are an embedding in order of worth, and need no DFE.
    ordered: bool = False
    # False keeps the paper's plain form of DFE.
    whiten: bool = True
    # This many of the last exit's features, at the end, are a unit vector that says what kind of
    # thing the image shows. They serve only to tell familiar images from strange ones.
    gist: int = 0
    # True when a race's short round left out the compression that the size limit calls for.
    oversized: bool = False

    def first(self, count: int) -> "Chain":
        if count == len(self.stages):
            return self
        trial_stages = self.trial_stages and self.trial_stages[:count]
        return replace(self, stages=self.stages[:count], trial_stages=trial_stages, gist=0)


class Unfinished(KeyboardInterrupt):
    """Ctrl-C during training, with what was learned until then."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain


@dataclass(frozen=True)
class Plan:
    """One form of a recipe. `build` carries its own weights, as it may run on another machine."""

    preprocess: Preprocess
    build: Callable[[Job], Chain]
    network: str = ""  # tells a recipe's plans apart, where the input size doesn't
    latency_ms: float = 0  # as measured, for a plan that trains


@dataclass(frozen=True)
class Teacher:
    preprocess: Preprocess
    describe: Callable[[Bytes], Floats]


@dataclass(frozen=True)
class Recipe:
    """One way to get a chain from images. Its module holds it as `RECIPE`.

    A recipe that trains gives only plans that keep the budget, the most promising first. One that
    doesn't gives the best that keeps it and then every cheaper one, and is shown only a sample of
    a large collection.
    """

    plans: Callable[[Brief], Iterable[Plan]]
    trains: bool = True
    teacher: Callable[[Sketch], Teacher] | None = None
    wins_ties: bool = False
