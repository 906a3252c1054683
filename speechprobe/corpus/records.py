"""`Utterance` and `Corpus`."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from speechprobe.corpus.audio import Audio
from speechprobe.errors import InputError, check_known, listed, unknown

SplitName = Literal["train", "validation", "test"]
MOST_UTTERANCES = 5_000_000
LONGEST_TRANSCRIPT = 500_000  # characters; twice what a fast speaker says in the longest utterance
_FIELDS = ("speaker", "text", "language", "split")


def too_many(what: object) -> InputError:
    return InputError(f"{what} holds over {MOST_UTTERANCES:,} utterances, the limit. Divide it.")


def too_long(transcript: str) -> InputError:
    return InputError(f"{transcript} has over {LONGEST_TRANSCRIPT:,} characters, the limit for a transcript.")


@dataclass(frozen=True, slots=True)
class Utterance:
    """``labels`` holds every other column, as the text that was read. ``alignment`` is a TextGrid or TIMIT file."""

    id: str
    audio: Audio
    speaker: str | None = None
    text: str | None = None
    split: SplitName | None = None
    language: str | None = None
    alignment: Path | None = None
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Corpus:
    """Utterances with distinct ids. ``folder`` is what relative paths in labels start from.

    ``source`` is the path that it was read from, and ``readings`` the options of each `read_corpus` call that led from
    there to this corpus. A corpus that was made or changed in memory has no source. ``split_origin`` says in words
    where its test set came from. ``class_columns`` came as categories, and are classes even if they look like numbers.
    """

    name: str
    utterances: Sequence[Utterance]
    layout: str = "memory"
    folder: Path = Path()
    split_origin: str = field(default="the given split", compare=False)
    source: Path | None = field(default=None, compare=False)
    readings: Sequence[Mapping[str, Any]] = field(default=(), compare=False)
    class_columns: Collection[str] = ()

    def __post_init__(self) -> None:
        if not self.utterances:
            raise InputError(f"{self.name} holds no utterances.")
        if len(self.utterances) > MOST_UTTERANCES:
            raise too_many(self.name)
        if wordy := next((u for u in self if u.text and len(u.text) > LONGEST_TRANSCRIPT), None):
            raise too_long(f"The text of {wordy.id}")
        repeated = [name for name, count in Counter(self.ids).items() if count > 1]
        if repeated:
            raise InputError(f"{self.name} has {len(repeated)} duplicate id(s): {listed(repeated, 20)}.")

    def __len__(self) -> int:
        return len(self.utterances)

    def __iter__(self) -> Iterator[Utterance]:
        return iter(self.utterances)

    def __repr__(self) -> str:
        return f"<Corpus {self.name!r} ({self.layout}): {len(self)} utterances; columns {listed(self.columns, 20)}>"

    @property
    def ids(self) -> list[str]:
        return [utterance.id for utterance in self]

    @property
    def columns(self) -> list[str]:
        fields = [name for name in _FIELDS if any(getattr(utterance, name) for utterance in self)]
        return fields + list(dict.fromkeys(name for utterance in self for name in utterance.labels))

    def find_column(self, name: str) -> str | None:
        """The column's own spelling of ``name``, which may differ in letter case."""
        return next((column for column in self.columns if column.casefold() == name.strip().casefold()), None)

    def column(self, name: str) -> list[str | None]:
        found = self.find_column(name)
        if found is None:
            raise unknown("column", name, self.columns, f"{self.name} has: {listed(self.columns, 30) or 'none'}.")
        return [getattr(u, found) if found in _FIELDS else u.labels.get(found) for u in self]

    def without_splits(self) -> "Corpus":
        return self.having(replace(utterance, split=None) for utterance in self)

    def having(self, utterances: Iterable[Utterance]) -> "Corpus":
        return replace(self, utterances=list(utterances), source=None, readings=())

    def read_from(self, earlier: "Corpus", options: Mapping[str, Any]) -> "Corpus":
        """This corpus, marked as what `read_corpus` makes of ``earlier`` with these options."""
        readings = [*earlier.readings, options] if options else earlier.readings
        return replace(self, source=earlier.source, readings=readings)

    def of_speakers(self, speakers: Sequence[str]) -> "Corpus":
        check_known("speaker", speakers, dict.fromkeys(filter(None, self.column("speaker"))))
        return self.having(utterance for utterance in self if utterance.speaker in speakers)

    def sample(self, count: int, seed: int = 0) -> "Corpus":
        """``count`` utterances, spread evenly over speakers. Each split keeps its share."""
        if count < 1 or seed < 0:
            raise InputError("A sample needs at least one utterance, and a seed of 0 or more.")
        random = np.random.default_rng(seed)
        shuffled = sorted(self, key=lambda utterance: utterance.id)
        splits: dict[SplitName | None, list[tuple[int, str]]] = defaultdict(list)
        turns: Counter[tuple[SplitName | None, str | None]] = Counter()
        for utterance in (shuffled[i] for i in random.permutation(len(self))):
            turns[utterance.split, utterance.speaker] += 1
            splits[utterance.split].append((turns[utterance.split, utterance.speaker], utterance.id))
        position = {
            name: rank / len(members)
            for members in splits.values()
            for rank, (_, name) in enumerate(sorted(members, key=lambda member: member[0]))
        }
        chosen = set(sorted(position, key=position.__getitem__)[:count])
        sample = self.having(utterance for utterance in self if utterance.id in chosen)
        return sample.read_from(self, {"limit": count, "seed": seed})
