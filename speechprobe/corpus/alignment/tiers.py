"""A TextGrid's tiers, as Praat reads them, and what each one holds."""

import os
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from speechprobe.corpus.alignment.intervals import Interval
from speechprobe.corpus.sources import reading
from speechprobe.errors import Unusable, first_line

LARGEST_TEXTGRID = 100 << 20
_ALIGNED = re.compile(r"(?:(?P<speaker>.*?)[\s_\-@]+)?(?P<kind>word|phone|phoneme|phon|segment)s?", re.IGNORECASE)
_OF_MAUS = {"ORT-MAU": "words", "ORT": "words", "MAU": "phones"}
_TRANSCRIPT = re.compile(
    r"(?i)(text|transcript(ion)?|sentence|utt(erance)?|phrase|ortho(graphy)?|word|trn|ort|speech)s?"
)
_ANNOTATION = re.compile(r"(?i)(syll(able)?|tone|break|misc|comment|note|pos|gloss|translation|silence|kan|mas)s?\b.*")
_ROW = re.compile(r"^(-?\d+(?:\.\d+)?)\t([^\t\n]*)\t(.*?)\t(-?\d+(?:\.\d+)?)$", re.MULTILINE | re.DOTALL)

Tiers = Mapping[str, Sequence[Interval]]


class Grid(NamedTuple):
    """``tiers`` has each interval tier's labelled intervals, by name. ``points`` are intervals of no length."""

    tiers: Tiers
    start: float
    end: float
    points: Tiers = MappingProxyType({})


def read_grid(path: Path) -> Grid:
    import parselmouth  # GPL, so imported only by the work that needs it
    from parselmouth.praat import call

    with reading(path):
        if path.stat().st_size > LARGEST_TEXTGRID:
            raise Unusable(f"{path.name} is larger than {LARGEST_TEXTGRID >> 20} MB, the limit for a TextGrid")
        path.open("rb").close()  # Praat would not say why it cannot open the file
        try:
            grid = parselmouth.read(os.fspath(path))
            names = [call(grid, "Get tier name", tier) for tier in range(1, call(grid, "Get number of tiers") + 1)]
            tiers: dict[str, list[Interval]] = {}
            points: dict[str, list[Interval]] = {}
            for number, name in enumerate(names, 1):
                rows = _ROW.findall(call(call(grid, "Extract one tier", number), "List", False, 9, True, False))
                found = (Interval(float(start), float(end), label.strip()) for start, _, label, end in rows)
                kind = tiers if call(grid, "Is interval tier", number) else points
                kind[f"{name} {number}" if name in kind else name] = sorted(i for i in found if i.label)
        except (parselmouth.PraatError, TypeError, UnicodeError) as error:
            raise Unusable(f"{path.name} is not a readable TextGrid: {first_line(error)}") from error
    for name, intervals in tiers.items():
        if any(i.end < i.start for i in intervals) or any(a.end > b.start + 1e-3 for a, b in pairwise(intervals)):
            raise Unusable(f"{path.name} has intervals that overlap or run backwards in tier {name!r}")
    return Grid(tiers, grid.xmin, grid.xmax, points)


def aligned_tiers(tiers: Tiers) -> dict[str, dict[str, Sequence[Interval]]]:
    """The tiers "words" and "phones" of each speaker, or of "" where the tiers name none."""
    by_speaker: dict[str, dict[str, Sequence[Interval]]] = {}
    for name, intervals in tiers.items():
        speaker, kind = "", _OF_MAUS.get(name.strip().upper())
        if match := _ALIGNED.fullmatch(name.strip().strip('"')):
            speaker, kind = match["speaker"] or "", "words" if match["kind"].lower() == "word" else "phones"
        if kind and not holds_phrases(intervals):
            by_speaker.setdefault(speaker, {}).setdefault(kind, intervals)
    return by_speaker


def holds_phrases(tier: Sequence[Interval]) -> bool:
    """Whatever its name, such a tier says nothing of single words' times, nor of the pauses between them."""
    labels = (re.sub(r"<.*?>|\[.*?\]|\{.*?\}|\s*,\s*", "", interval.label) for interval in tier)
    return sum(len(label.split()) for label in labels) > 1.5 * len(tier)


def turn_tiers(grid: Grid, annotations: Collection[str] = ()) -> dict[str, Sequence[Interval]]:
    """In a TextGrid that is a transcript, each speaker's turns. The speaker is "" where the tier's name is no one's.

    A TextGrid that has one of the tiers named in ``annotations`` is no transcript, unless a tier's name says so.
    """
    if named := next((name for name in grid.tiers if _TRANSCRIPT.fullmatch(name.strip())), None):
        return {"": grid.tiers[named]}
    if any(tier_named(grid, name) is not None for name in annotations):
        return {}
    return {name: turns for name, turns in grid.tiers.items() if not _ANNOTATION.fullmatch(name.strip())}


def tier_named(grid: Grid, wanted: str, speaker: str | None = None) -> Sequence[Interval] | None:
    """In any letter case. The speaker's own, such as "anna - tones", comes first."""
    tiers = {_folded(name): tier for name, tier in {**grid.points, **grid.tiers}.items()}
    names = [f"{speaker} - {wanted}", wanted] if speaker else [wanted]
    return next((tiers[name] for name in map(_folded, names) if name in tiers), None)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()
