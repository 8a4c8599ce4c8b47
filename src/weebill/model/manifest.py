"""All that a model file says of itself, apart from its weights and its classes."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from weebill.errors import CodeError, ModelFileError
from weebill.images import Preprocess
from weebill.model.codes import Code, Quantizer
from weebill.model.fields import FORMAT_VERSION, LARGEST_COUNT, real, reals, whole, wholes
from weebill.model.fields import MALFORMED as MALFORMED
from weebill.model.projection import block_bytes

LARGEST_MEMBER = 2**30
LARGEST_SIDE = 4096
MOST_COLUMNS = 1024  # of an exit
MOST_TIERS = 256  # a reply names one in a byte
_COLDEST, _FINEST_SCALE = 1e-6, 1e-20  # dividing by less would overflow float32
_DEEPEST_NOTE = 16


class Thresholds(NamedTuple):
    """What turns similarities into an answer; see `matching`."""

    temperature: float
    strangeness: float  # weight of an unusual familiarity against the best similarity
    known_fit: float  # below this fit the answer is "unknown"
    sure_fit: float
    sure_confidence: float  # above 1 when this exit is never sure


Ladder = tuple[tuple[int, Thresholds], ...]  # by code length, rising


@dataclass(frozen=True)
class Exit:
    features: int
    quantizer: Quantizer
    # Directions of images of nothing. A length, in 127ths, is the similarity from which one counts.
    blanks: tuple[tuple[int, ...], ...]
    example_weight: float  # share of the nearest example in a class's similarity, with a gallery
    code_thresholds: Ladder
    gallery_thresholds: Ladder

    @property
    def columns(self) -> int:
        return len(self.quantizer.scales)

    def thresholds(self, length: int, with_gallery: bool) -> Thresholds:
        """For a code of `length` bytes: between the nearest lengths that were measured."""
        lengths, rows = zip(
            *(self.gallery_thresholds if with_gallery else self.code_thresholds), strict=True
        )
        return Thresholds(*(float(np.interp(length, lengths, row)) for row in np.array(rows).T))


@dataclass(frozen=True)
class Tier:
    exit: int
    columns: int
    code_bytes: int
    thresholds: Thresholds
    weight_bytes: int = 0  # of the stages and columns that it loads, before deflation
    memory_bytes: int = 0
    latency_ms: float = 0.0
    accuracy: float | None = None  # None when nothing could be held out
    code_accuracy: float | None = None


class Member(NamedTuple):
    size: int
    sha256: str

    @staticmethod
    def of(content: bytes) -> "Member":
        return Member(len(content), hashlib.sha256(content).hexdigest())


def stage_member(exit_number: int) -> str:
    return f"stage{exit_number}.onnx"


def columns_member(tier_number: int) -> str:
    return f"columns{tier_number}.bin"


@dataclass(frozen=True)
class Manifest:
    preprocess: Preprocess
    exits: tuple[Exit, ...]
    tiers: tuple[Tier, ...]
    members: Mapping[str, Member]
    # For people and reports: recipe, images, held_out, refitted, base_memory_bytes, max_size...
    notes: Mapping[str, Any]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that decides a code."""
        preprocess = self.preprocess
        deciding = [
            [preprocess.width, preprocess.height, float(preprocess.margin)],
            [[e.quantizer.centres, e.quantizer.scales, e.quantizer.schedule] for e in self.exits],
            [self.members[name].sha256 for name in sorted(self.members)],
        ]
        return hashlib.sha256(json.dumps(deciding).encode()).hexdigest()[:32]

    @cached_property
    def tag(self) -> bytes:
        return bytes.fromhex(self.fingerprint[:8])

    @property
    def widths(self) -> list[int]:
        return [exit_.columns for exit_ in self.exits]

    def members_of(self, tier_number: int) -> list[str]:
        """All that a tier loads."""
        stages = map(stage_member, range(self.tiers[tier_number].exit + 1))
        return [*stages, *map(columns_member, range(tier_number + 1))]

    def new_columns(self, tier_number: int) -> int:
        """How many columns this tier adds to its exit."""
        tier, before = self.tiers[tier_number], self.tiers[tier_number - 1]
        return tier.columns - (before.columns if tier_number and before.exit == tier.exit else 0)

    def check_code(self, code: Code) -> None:
        if code.tag != self.tag:
            raise CodeError(
                f"the code is from model {code.tag.hex()}, and this is {self.tag.hex()}: "
                "encode the image again with this model"
            )
        if code.exit >= len(self.exits):
            raise CodeError(f"the code names exit {code.exit}; there are {len(self.exits)}")
        if len(code.bits) > (longest := self.exits[code.exit].quantizer.longest):
            raise CodeError(f"the code has {len(code.bits)} bytes; its exit has {longest} at most")

    def to_bytes(self) -> bytes:
        fields = {"format": FORMAT_VERSION, **_fields(self)}
        return json.dumps(fields, separators=(",", ":"), allow_nan=False, default=_fields).encode()

    @staticmethod
    def from_bytes(content: bytes) -> "Manifest":
        """Raises ModelFileError for a newer format, and one of `MALFORMED` for a damaged one."""
        fields = json.loads(content, parse_constant=_finite, parse_float=_finite)
        if whole(fields["format"], 1) > FORMAT_VERSION:
            raise ModelFileError(
                f"format {fields['format']}, and this release reads format {FORMAT_VERSION}: "
                "upgrade weebill"
            )
        width, height, margin = (fields["preprocess"][key] for key in ("width", "height", "margin"))
        manifest = Manifest(
            Preprocess(whole(width), whole(height), real(margin)),
            tuple(map(_exit, fields["exits"])),
            tuple(map(_tier, fields["tiers"])),
            {n: Member(whole(size), str(sha)) for n, (size, sha) in fields["members"].items()},
            _notes(fields["notes"]),
        )
        _check(manifest)
        return manifest


def _fields(value: Any) -> dict[str, Any]:
    """`asdict` would copy each number, and take longer than all the rest of saving."""
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text} is not a finite number")
    return number


def _thresholds(values: list[object]) -> Thresholds:
    temperature, *others = values
    return Thresholds(real(temperature, _COLDEST), *map(real, others))


def _ladder(rungs: list[tuple[object, list[object]]]) -> Ladder:
    ladder = tuple((whole(length), _thresholds(values)) for length, values in rungs)
    if not ladder or any(a >= b for (a, _), (b, _) in pairwise(ladder)):
        raise ValueError("an exit's thresholds are missing, or not in order of length")
    return ladder


def _exit(fields: dict[str, Any]) -> Exit:
    quantizer = fields["quantizer"]
    return Exit(
        whole(fields["features"], 1),
        Quantizer(
            reals(quantizer["centres"]),
            reals(quantizer["scales"], _FINEST_SCALE),
            wholes(quantizer["schedule"]),
        ),
        tuple(wholes(blank, -127, 127) for blank in fields["blanks"]),
        real(fields["example_weight"], 0, 1),
        _ladder(fields["code_thresholds"]),
        _ladder(fields["gallery_thresholds"]),
    )


def _tier(fields: dict[str, Any]) -> Tier:
    accuracy, code_accuracy = (
        None if fields[key] is None else real(fields[key], 0, 1)
        for key in ("accuracy", "code_accuracy")
    )
    return Tier(
        whole(fields["exit"]),
        whole(fields["columns"], 1, MOST_COLUMNS),
        whole(fields["code_bytes"]),
        _thresholds(fields["thresholds"]),
        whole(fields["weight_bytes"]),
        whole(fields["memory_bytes"], -LARGEST_COUNT),  # a difference of two readings
        real(fields["latency_ms"], 0),
        accuracy,
        code_accuracy,
    )


def _notes(notes: dict[str, Any]) -> dict[str, Any]:
    """Free in form, but for those that weebill reads itself."""
    whole(notes.get("base_memory_bytes", 0))
    for limit in notes.get("budget", {}).values():
        real(limit or 0, 0, math.inf)
    level: list[Any] = [notes]
    for _ in range(_DEEPEST_NOTE):
        nests = (v.values() if isinstance(v, dict) else v for v in level if type(v) in (dict, list))
        level = [value for nest in nests for value in nest]
    if level:
        raise ValueError("the notes are nested too deeply")
    return notes


def _check(manifest: Manifest) -> None:
    exits, tiers, members = manifest.exits, manifest.tiers, manifest.members
    sides = manifest.preprocess.width, manifest.preprocess.height
    if not 0 < min(sides) <= max(sides) <= LARGEST_SIDE:
        raise ValueError(f"an input of {sides[0]} x {sides[1]} pixels")
    if not 0 < len(tiers) <= MOST_TIERS:
        raise ValueError(f"{len(tiers):,} tiers, where 1 to {MOST_TIERS} are allowed")
    if any((a.exit, a.columns) >= (b.exit, b.columns) for a, b in pairwise(tiers)):
        raise ValueError("the tiers are not nested")
    if {tier.exit: tier.columns for tier in tiers} != dict(enumerate(manifest.widths)):
        raise ValueError("the tiers don't cover the exits")
    if set(members) != set(manifest.members_of(len(tiers) - 1)):
        raise ValueError("the members are not those of the tiers")
    if not all(0 < member.size <= LARGEST_MEMBER for member in members.values()):
        raise ValueError(f"a member is empty or past {LARGEST_MEMBER:,} bytes")
    for number, tier in enumerate(tiers):
        quantizer, features = exits[tier.exit].quantizer, exits[tier.exit].features
        if not 0 < tier.code_bytes <= quantizer.longest:
            raise ValueError(f"tier {number} has a code of {tier.code_bytes} bytes")
        if quantizer.columns(tier.code_bytes) > tier.columns:
            raise ValueError(f"tier {number} lacks columns of its code")
        expected = block_bytes(manifest.new_columns(number), features)
        if members[columns_member(number)].size != expected:
            raise ValueError(f"the columns of tier {number} have the wrong size")
    for exit_ in exits:
        if exit_.quantizer.columns(exit_.quantizer.longest) != exit_.columns:
            raise ValueError("a column is in no code")
        if any(len(blank) != exit_.columns - 1 for blank in exit_.blanks):
            raise ValueError("a blank has the wrong length")
