"""Stages and their fitted exits as a model, and what that model costs."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from weebill.device.measuring import measure
from weebill.fitting.calibration import as_early_exit
from weebill.fitting.exits import FittedExit
from weebill.images import Preprocess
from weebill.model.arrays import Bytes, Floats
from weebill.model.classes import Classes
from weebill.model.enrolment import stored_codes, with_codes
from weebill.model.file import Model
from weebill.model.manifest import Manifest, Member, Tier, columns_member, stage_member


class Package:
    """A model that is yet to be given its classes."""

    def __init__(
        self,
        preprocess: Preprocess,
        stages: Sequence[bytes],
        exits: Sequence[FittedExit],
        notes: Mapping[str, object],
    ) -> None:
        members: dict[str, bytes] = {}
        tiers: list[Tier] = []
        for number, fitted in enumerate(exits):
            members[stage_member(number)] = stages[number]
            for tier, block in zip(fitted.tiers, fitted.blocks, strict=True):
                members[columns_member(len(tiers))] = block
                tiers.append(replace(tier, weight_bytes=sum(map(len, members.values()))))
            if fitted is not exits[-1]:
                thresholds = as_early_exit(tiers[-1].thresholds, fitted.outcome, exits[-1].outcome)
                tiers[-1] = replace(tiers[-1], thresholds=thresholds)
        sums = {name: Member.of(content) for name, content in members.items()}
        self._exits, self._members = exits, members
        self._manifest = Manifest(preprocess, tuple(e.exit for e in exits), (*tiers,), sums, notes)

    def codes(self, features: Sequence[Floats]) -> Bytes:
        """As the gallery stores them."""
        pairs = zip(self._exits, features, strict=False)
        return stored_codes(self._manifest, (exit_.projection(each) for exit_, each in pairs))

    def model(self, name: str, labels: Sequence[str], codes: Bytes) -> Model:
        manifest = self._manifest
        classes = with_codes(Classes.empty(manifest.widths), manifest, labels, codes)
        return Model(name, manifest, classes, self._members.__getitem__)


def measured(model: Model) -> Model:
    """With the memory and latency of its file, in a new process."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.weebill")
        path.write_bytes(model.to_bytes())
        found = measure(path)
    rows = zip(model.manifest.tiers, found.memory_bytes, found.latency_ms, strict=True)
    tiers = tuple(replace(t, memory_bytes=memory, latency_ms=ms) for t, memory, ms in rows)
    notes = {**model.manifest.notes, "base_memory_bytes": found.base_memory_bytes}
    return replace(model, manifest=replace(model.manifest, tiers=tiers, notes=notes))
