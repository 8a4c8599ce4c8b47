"""How the recipes that train a network do so, from batches to exported stages."""

import copy
import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from weebill import compress
from weebill.errors import BudgetError
from weebill.fitting.budget import OverBudget
from weebill.fitting.clock import OutOfTime
from weebill.fitting.job import Chain, Job, Unfinished
from weebill.fitting.recipes.sizing import Fitting, Packing
from weebill.nets.augment import Augmentation
from weebill.nets.batches import ImageBatches
from weebill.nets.nested import NestedNetwork
from weebill.nets.symmetry import find_symmetries
from weebill.nets.training import Loss, Run, Schedule, train

_PROBES_AT = (0.15, 0.4, 0.7)  # of the first run, when mirroring and hue are tried
_COMPRESSING_SHARE = 0.25
_REFIT_RATE = 0.4  # of the first run's peak
_TIMED_EPOCHS = 12  # times the usual, at most, when the user gives time for them
_EXPORT_SECONDS = 0.5
_RACING_BATCH = 64  # a short round needs steps more than it needs speed


@dataclass(frozen=True)
class Course:
    """A recipe's settings for training."""

    augmentation: Augmentation
    optimizer: str
    rate: float
    weight_decay: float
    epochs: float  # on a thousand images; more images need fewer
    largest_batch: int
    balance: float = 0.5
    refit_share: float = 0.25  # of all training, for going on with the held-out images too

    def batches(self, job: Job, rows: NDArray[np.intp], seed: int) -> ImageBatches:
        largest = self.largest_batch if job.final else _RACING_BATCH
        size = int(np.clip(32 * round(len(rows) ** 0.5 / 24), 32, largest))
        return ImageBatches(
            job.pixels,
            job.labels,
            rows,
            self.augmentation,
            batch_size=size,
            balance=self.balance,
            seed=seed,
        )

    def schedule(self, job: Job, share: float, began: float) -> Schedule:
        """For a run that starts now, and gets this share of all the training since `began`."""
        epochs = share * self.epochs * (1000 / max(len(job.train), 100)) ** (1 / 3)
        schedule = Schedule(epochs, None, self.optimizer, self.rate, self.weight_decay)
        if job.deadline is None:
            return schedule
        end = job.deadline - _EXPORT_SECONDS
        deadline = min(end, time.monotonic() + share * (end - began))
        return replace(schedule, epochs=_TIMED_EPOCHS * epochs, deadline=deadline)


def learn(course: Course, packing: Packing, network: NestedNetwork, loss: Loss, job: Job) -> Chain:
    """Train a copy on `job.train`, keep those stages to be judged, then go on with every image."""
    learner = _Learner(job, course, packing, copy.deepcopy(network), loss)
    try:
        stages = learner.train()
    except KeyboardInterrupt:
        raise Unfinished(learner.chain(learner.as_it_is())) from None
    chain = learner.chain(stages)
    if not job.final:
        return replace(chain, oversized=learner.size_to_reach is not None)
    if learner.refits:
        try:
            chain = replace(chain, stages=learner.refit(), trial_stages=stages)
        except KeyboardInterrupt:
            raise Unfinished(chain) from None
    for file in filter(None, learner.checkpoints):
        file.unlink(missing_ok=True)
    return chain


class _Learner:
    def __init__(
        self, job: Job, course: Course, packing: Packing, network: NestedNetwork, loss: Loss
    ) -> None:
        self.checkpoints = _checkpoints(job, course, network, loss)
        self.refits = job.final and len(job.held_out) > 0
        self._job, self._course, self._packing, self._loss = job, course, packing, loss
        self._fitting = Fitting(network, job.preprocess, len(job.classes), job.budget)
        self._began, self.size_to_reach = time.monotonic(), packing.size_to_reach(self._fitting)
        # Seconds of retraining don't mend compression, so a short round would only mislead.
        self._size = self.size_to_reach if job.final else None
        self._batches = course.batches(job, job.train, job.seed)

    def chain(self, stages: Sequence[bytes]) -> Chain:
        return Chain(stages, ordered=self._packing.ordered)

    def export(self) -> list[bytes]:
        return self._packing.export(self._fitting)

    def as_it_is(self) -> Sequence[bytes]:
        """Within the size, with no more training."""
        if not self._size:
            return self.export()
        return self._compressed(self._fitting.network, self._batches, 0, self._size).stages

    def train(self) -> Sequence[bytes]:
        job, batches, network = self._job, self._batches, self._fitting.network
        share = 1 - self._course.refit_share * self.refits - _COMPRESSING_SHARE * bool(self._size)
        probe = _Probe(job, network, batches)
        run = train(
            network,
            batches,
            self._loss,
            self._course.schedule(job, share, self._began),
            seed=job.seed,
            after_step=probe,
            checkpoint=self.checkpoints[0],
            progress=job.progress,
        )
        probe(run)  # a finished run that was only loaded has taken no step
        if job.final:
            job.progress.say(
                f"Trained for {run.steps / len(batches):.1f} epochs in {run.seconds:.0f} s, "
                f"{run.network_seconds / run.seconds:.0%} of it in forward and backward passes"
            )
            job.progress.say(
                f"Of {len(job.classes)} classes, {batches.mirror.sum()} keep their label in a "
                f"mirror and {batches.hue.sum()} in another hue"
            )
        if not self.size_to_reach:
            return self.export()
        if not self._size:
            return self._packing.stages(network, job.preprocess, bits=8)
        self._small = self._compressed(network, batches, _COMPRESSING_SHARE, self._size)
        return self._small.stages

    def refit(self) -> Sequence[bytes]:
        job = self._job
        batches = self._course.batches(job, np.append(job.train, job.held_out), job.seed + 1)
        batches.mirror, batches.hue = self._batches.mirror, self._batches.hue
        if self._size:
            return self._compressed(
                self._small, batches, self._course.refit_share, self._size
            ).stages
        train(
            self._fitting.network,
            batches,
            self._loss,
            self._retraining(self._course.refit_share),
            seed=job.seed,
            checkpoint=self.checkpoints[1],
            progress=job.progress,
            description="Training on every image",
        )
        return self.export()

    def _compressed(
        self,
        network: NestedNetwork | compress.Compressed,
        batches: ImageBatches,
        share: float,
        size: int,
    ) -> compress.Compressed:
        job, schedule = self._job, self._retraining(share) if share else None
        data = compress.Data(batches, job.held_out, schedule, self._loss, progress=job.progress)
        try:
            return compress.to_size(network, data, size)
        except OutOfTime:
            raise
        except BudgetError:  # its advice is for those who compress by hand
            raise OverBudget("needs more room than compression can make") from None

    def _retraining(self, share: float) -> Schedule:
        schedule = self._course.schedule(self._job, share, self._began)
        return replace(schedule, rate=_REFIT_RATE * self._course.rate)


class _Probe:
    """Turns mirroring and hue on for more classes, as the network learns enough to judge them."""

    def __init__(self, job: Job, network: NestedNetwork, batches: ImageBatches) -> None:
        self._job, self._network, self._batches, self._passed = job, network, batches, 0

    def __call__(self, run: Run) -> None:
        passed = sum(run.done >= share for share in _PROBES_AT)
        if passed > self._passed:
            job, self._passed = self._job, passed
            mirror, hue = find_symmetries(self._network, job.pixels, job.labels, job.held_out)
            self._batches.mirror |= mirror
            self._batches.hue |= hue


def _checkpoints(
    job: Job, course: Course, network: NestedNetwork, loss: Loss
) -> list[Path] | list[None]:
    """Named by all that decides the result, so that only the same job ever resumes them."""
    if job.checkpoints is None:
        return [None, None]
    digest = hashlib.sha256(repr((course, network, loss, job.seed, job.budget.seconds)).encode())
    weights = (parameter.detach().numpy() for parameter in network.parameters())
    for array in (job.pixels, job.labels, job.train, *weights):
        digest.update(np.ascontiguousarray(array).data)
    return [job.checkpoints / f"{digest.hexdigest()[:24]}-{run}.pt" for run in (1, 2)]
