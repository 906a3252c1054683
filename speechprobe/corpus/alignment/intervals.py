"""`Interval` and `Alignment`."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, NamedTuple


class Interval(NamedTuple):
    start: float
    end: float
    label: str

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def middle(self) -> float:
        return (self.start + self.end) / 2


@dataclass(frozen=True)
class Alignment:
    """Spoken words (lower case) and phones (upper-case ARPAbet, or IPA), in order. Pauses are the gaps between them."""

    words: Sequence[Interval]
    phones: Sequence[Interval]
    confidence: float | None = None
    speaker: str = ""  # as the tiers name them, if they do
    why_no_phones: str = ""

    def to_record(self) -> dict[str, Any]:
        record = {"words": self.words, "phones": self.phones, "confidence": self.confidence, "speaker": self.speaker}
        return record | ({"why_no_phones": self.why_no_phones} if self.why_no_phones else {})

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Alignment":
        words, phones = ([Interval(*interval) for interval in record[tier]] for tier in ("words", "phones"))
        return cls(words, phones, **{name: record[name] for name in record.keys() - {"words", "phones"}})

    def phones_by_word(self) -> list[Sequence[Interval]]:
        """For each word, the phones whose middles lie in it."""
        middles = [phone.middle for phone in self.phones]
        return [self.phones[bisect_left(middles, word.start) : bisect_left(middles, word.end)] for word in self.words]

    def between(self, start: float, end: float) -> "Alignment":
        """The part whose middles lie between two times, with ``start`` as its new zero."""
        return replace(self, words=cut(self.words, start, end), phones=cut(self.phones, start, end))


def cut(tier: Sequence[Interval], start: float, end: float) -> list[Interval]:
    """As `Alignment.between`, for one tier."""
    first, last = (bisect_left(tier, time, key=attrgetter("middle")) for time in (start, end))
    return [Interval(max(i.start, start) - start, min(i.end, end) - start, i.label) for i in tier[first:last]]
