"""Scoring a model on labelled images: as the device answers, tier by tier, and from its codes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from weebill.errors import DataError
from weebill.images import UNKNOWN, Example, Source
from weebill.model import enrolment
from weebill.model.arrays import Floats
from weebill.model.embedding import embedded
from weebill.model.file import AnyPath, Model, open_model
from weebill.model.gallery import Gallery, gallery_beside
from weebill.model.matching import TOP, Answer, Rules
from weebill.model.search import Examples
from weebill.model.sources import load_images
from weebill.model.tiers import load_tier
from weebill.progress import SILENT, Progress

CONFUSED_PAIRS = 10
_PAGE_ROWS = 256


class Row(NamedTuple):
    example: Example
    answer: Answer

    @property
    def path(self) -> str:
        return self.example.name

    @property
    def truth(self) -> str:
        return self.example.label

    @property
    def predicted(self) -> str:
        """The best label, even of an unknown; an image of no class is to be called unknown."""
        if self.truth == UNKNOWN and self.answer.label is None:
            return UNKNOWN
        return self.answer.top[0].label


@dataclass(frozen=True)
class TierScore:
    accuracy: float  # early exit off
    code_accuracy: float
    code_bytes: int


@dataclass(frozen=True)
class ClassScore:
    label: str
    images: int
    accuracy: float


@dataclass(frozen=True)
class Confusion:
    truth: str
    predicted: str
    images: int


@dataclass(frozen=True)
class Evaluation:
    accuracy: float
    top5_accuracy: float
    unknown_rate: float
    images: int
    tiers: list[TierScore]
    classes: list[ClassScore]
    confused: list[Confusion]
    new_classes: list[str]  # in the data and not in the model; their images count as wrong
    skipped: list[str]
    duplicates: list[list[str]]  # the paths of each image that is there more than once
    rows: list[Row]

    def figures(self) -> dict[str, Any]:
        """All but the rows, ready for JSON."""
        return {k: v for k, v in asdict(replace(self, rows=[])).items() if k != "rows"}


def evaluate(model: AnyPath, *data: Source, progress: Progress = SILENT) -> Evaluation:
    """Of data with splits, only the test split counts, or failing that the validation split."""
    opened = open_model(model)
    scorer = _Scorer(opened, model)
    collection = load_images(*(load_images(source).for_scoring() for source in data))
    skipped = list(collection.problems)
    rows: list[Row] = []
    tracked = progress.track(collection, "Evaluating", len(collection))
    batches = embedded(scorer.whole, tracked, keep=False)
    while page := list(islice(batches, 1 + _PAGE_ROWS // scorer.whole.batch_size)):
        skipped += [f"skipped {error}" for batch in page for error in batch.errors]
        examples = [example.with_id(seen.id) for batch in page for example, seen in batch.read]
        exits = zip(*(batch.embeddings for batch in page if batch.read), strict=True)
        if examples:
            rows += scorer.score(examples, [np.concatenate(parts) for parts in exits])
    for problem in skipped:
        progress.warn(problem)
    if not rows:
        raise DataError("none of the images can be read")
    tiers = [
        TierScore(local / len(rows), coded / len(rows), tier.code_bytes)
        for tier, (local, coded) in zip(opened.manifest.tiers, scorer.hits.tolist(), strict=True)
    ]
    copies = duplicates((str(row.example.id), row.example) for row in rows)
    return summarise(rows, tiers, opened.classes.names, skipped, copies)


def duplicates(identified: Iterable[tuple[str, Example]]) -> list[list[str]]:
    paths = defaultdict(list)
    for id_, example in identified:
        paths[id_].append(example.name)
    return [same for same in paths.values() if len(same) > 1]


def summarise(
    rows: list[Row],
    tiers: list[TierScore],
    known: Sequence[str],
    skipped: list[str],
    copies: list[list[str]],
) -> Evaluation:
    pairs = [(row.truth, row.predicted) for row in rows]
    totals = Counter(truth for truth, _ in pairs)
    mistakes = Counter(pair for pair in pairs if pair[0] != pair[1])
    hits = Counter(truth for truth, predicted in pairs if truth == predicted)
    in_top = sum(
        truth == predicted or truth in dict(row.answer.top)
        for (truth, predicted), row in zip(pairs, rows, strict=True)
    )
    return Evaluation(
        accuracy=hits.total() / len(rows),
        top5_accuracy=in_top / len(rows),
        unknown_rate=fmean(row.answer.label is None for row in rows),
        images=len(rows),
        tiers=tiers,
        classes=[ClassScore(name, n, hits[name] / n) for name, n in sorted(totals.items())],
        confused=[Confusion(*pair, n) for pair, n in mistakes.most_common(CONFUSED_PAIRS)],
        new_classes=sorted(totals.keys() - {UNKNOWN, *known}),
        skipped=skipped,
        duplicates=copies,
        rows=rows,
    )


def _gallery_examples(path: AnyPath, rules: Rules) -> dict[int, Examples]:
    """By exit, what a server would search, where its nearest examples count."""
    manifest = rules.manifest
    if not any(e.example_weight for e in manifest.exits) or not gallery_beside(path).exists():
        return {}
    with Gallery(gallery_beside(path)) as gallery:
        stored = enrolment.changes(gallery, manifest)
    if not rules.can_weigh_examples(stored.labels):
        return {}
    classes = rules.positions(stored.labels)
    parts = zip(manifest.exits, enrolment.split_codes(manifest, stored.codes), strict=True)
    return {
        number: Examples(exit_.quantizer.decode(codes), classes)
        for number, (exit_, codes) in enumerate(parts)
        if exit_.example_weight
    }


class _Scorer:
    """Judges embeddings at every tier at once, so that the stages run once an image."""

    def __init__(self, model: Model, path: AnyPath) -> None:
        tiers = len(model.manifest.tiers)
        self.whole = load_tier(model, tiers - 1)
        self.hits = np.zeros((tiers, 2), int)  # on the device, and from the code
        self._rules = Rules(model.manifest, model.classes)
        self._examples = _gallery_examples(path, self._rules)

    def score(self, examples: Sequence[Example], embeddings: list[Floats]) -> list[Row]:
        rules, labels = self._rules, [example.label for example in examples]
        truths, strangers = rules.positions(labels), np.array([t == UNKNOWN for t in labels])
        for number, tier in enumerate(rules.manifest.tiers):
            embedding = embeddings[tier.exit][:, : tier.columns]
            quantizer = rules.manifest.exits[tier.exit].quantizer
            decoded = quantizer.decode(quantizer.encode(embedding, tier.code_bytes))
            gallery = self._examples.get(tier.exit)
            neighbours = gallery.neighbours(decoded) if gallery else None
            local = rules.judge_tier(number, embedding)
            coded = rules.judge_codes(tier.exit, tier.code_bytes, decoded, neighbours)
            self.hits[number] += [
                np.where(strangers, ~v.known, v.best == truths).sum() for v in (local, coded)
            ]
        return list(map(Row, examples, self.whole.answers_from(embeddings, rules, TOP)))
