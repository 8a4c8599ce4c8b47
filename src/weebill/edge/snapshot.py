"""One model's gallery at one revision. It never changes, so no query can meet two."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from weebill.edge.index import Index, Space, build_index
from weebill.edge.rows import Rows
from weebill.model import search
from weebill.model.arrays import Bytes, Floats, Positions
from weebill.model.classes import Classes
from weebill.model.enrolment import with_codes
from weebill.model.gallery import Changes
from weebill.model.manifest import Manifest
from weebill.model.matching import NEIGHBOURS, Neighbours, Rules, ranked, ranked_bare

_INDEX_BYTES = 256_000_000  # past this, the oldest indexes make way


class Match(NamedTuple):
    """An answer in the form that is quickest to send."""

    snapshot: "Snapshot"
    tier: int
    status: int  # a wire.Status
    classes: list[int]  # best first
    scores: list[float]


@dataclass(frozen=True)
class Snapshot:
    manifest: Manifest
    classes: Classes
    rows: Rows
    indexes: Mapping[Space, Index]

    @staticmethod
    def of(manifest: Manifest, inherited: Classes, everything: Changes) -> "Snapshot":
        classes = with_codes(inherited, manifest, everything.labels, everything.codes)
        classes = replace(classes, revision=everything.revision)
        return Snapshot(manifest, classes, Rows.of(everything), {})

    def changed(self, changes: Changes) -> "Snapshot":
        classes = self.classes
        if not len(changes.touched):
            return replace(self, classes=replace(classes, revision=changes.revision))
        after, went, came = self.rows.changed(changes)
        for rows, sign in (went, -1), (came, 1):
            classes = with_codes(classes, self.manifest, rows.label_names(), rows.codes, sign)
        indexes = {space: index.changed(after, went, came) for space, index in self.indexes.items()}
        return Snapshot(self.manifest, replace(classes, revision=changes.revision), after, indexes)

    def indexed(self, spaces: Iterable[Space]) -> "Snapshot":
        indexes = dict(self.indexes)
        for space in spaces:
            while sum(index.size for index in indexes.values()) > _INDEX_BYTES:
                del indexes[next(iter(indexes))]
            indexes[space] = build_index(self.manifest, space, self.rows)
        return replace(self, indexes=indexes)

    def space_needed(self, exit_number: int, length: int) -> Space | None:
        """Where the nearest examples of such codes count, if they do."""
        exit_ = self.manifest.exits[exit_number]
        if exit_.example_weight and self._can_weigh_examples:
            return Space(exit_number, exit_.quantizer.columns(length))
        return None

    def nearest(self, space: Space, embeddings: Floats, count: int) -> tuple[Positions, Floats]:
        return self.indexes[space].nearest(search.directions(embeddings, space.columns), count)

    def match(
        self, exit_number: int, codes: Bytes, top: int, shortlist: frozenset[str] | None
    ) -> list[Match]:
        length, neighbours = codes.shape[1], None
        excluded, top = self.rules.shortlist(shortlist, top)
        decoded = self.manifest.exits[exit_number].quantizer.decode(codes)
        if space := self.space_needed(exit_number, length):
            found, cosines = self.nearest(space, decoded, NEIGHBOURS)
            neighbours = Neighbours(self._class_of_label[self.rows.labels[found]], cosines)
        tier = self.rules.tier_of_code(exit_number, length)
        if len(codes) == 1 and neighbours is None:
            verdict = self.rules.judge_codes(exit_number, length, decoded[0], None, excluded)
            return [Match(self, tier, verdict.known + verdict.sure, *ranked_bare(verdict, top))]
        verdicts = self.rules.judge_codes(exit_number, length, decoded, neighbours, excluded)
        statuses = verdicts.known.astype(np.uint8) + verdicts.sure
        columns = (column.tolist() for column in (statuses, *ranked(verdicts, top)))
        return [Match(self, tier, *row) for row in zip(*columns, strict=True)]

    @cached_property
    def rules(self) -> Rules:
        return Rules(self.manifest, self.classes)

    @cached_property
    def names_in_utf8(self) -> list[bytes]:
        return [name.encode() for name in self.classes.names]

    @cached_property
    def names_in_json(self) -> list[bytes]:
        return [json.dumps(name).encode() for name in self.classes.names]

    @cached_property
    def classes_member(self) -> bytes:
        return self.classes.to_bytes()

    @cached_property
    def _class_of_label(self) -> Positions:
        return self.rules.positions(self.rows.names)

    @cached_property
    def _can_weigh_examples(self) -> bool:
        present = np.flatnonzero(np.bincount(self.rows.labels)).tolist()
        return self.rules.can_weigh_examples([self.rows.names[label] for label in present])
