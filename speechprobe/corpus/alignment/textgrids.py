"""Users' alignments, from TextGrids and TIMIT's label files; and the TextGrids we write."""

import functools
import re
import string
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from praatio import textgrid

from speechprobe.corpus.alignment.intervals import Alignment, Interval
from speechprobe.corpus.alignment.markup import UNKNOWN, is_filler, is_unknown_speech, with_plain_apostrophes
from speechprobe.corpus.alignment.phones import is_arpabet, is_ipa, plain_ipa
from speechprobe.corpus.alignment.tiers import Grid, Tiers, aligned_tiers, holds_phrases, read_grid
from speechprobe.corpus.alignment.words import spoken_words
from speechprobe.corpus.records import Utterance
from speechprobe.corpus.sources import reading, stamp
from speechprobe.errors import Unusable, first_line, listed

LENGTH_TOLERANCE = 0.25  # seconds by which a TextGrid's length may differ from its audio's
_NOT_SPEECH = re.compile(
    r"sil|sp|ns|spn|nsn|pau|epi|br|h#|!sil|sil[be]|ssil|[#_*.\-]*|<.*>|\[.*\]|\{.+\}|\(.*\)|&=.*",
    re.IGNORECASE | re.DOTALL,
)
_TIMIT_RATE = 16000
_RELEASES = {"bcl": ["b"], "dcl": ["d", "jh"], "gcl": ["g"], "pcl": ["p"], "tcl": ["t", "ch"], "kcl": ["k"]}


def read_alignment(path: Path, speaker: str | None = None) -> tuple[Alignment, float, float]:
    """The alignment in a TextGrid or a TIMIT .PHN file, and its start and end times."""
    with reading(path):
        return _read_alignment(path, speaker, tuple(stamp(file) for file in label_files(path) if file.exists()))


@functools.lru_cache(maxsize=16)  # a long recording's segments all ask for the same one
def _read_alignment(path: Path, speaker: str | None, unchanged_since: Any) -> tuple[Alignment, float, float]:
    grid = _read_timit(path) if path.suffix.lower() == ".phn" else read_grid(path)
    owner, chosen = _speakers_tiers(grid.tiers, speaker, path.name)
    words = [word for interval in chosen.get("words", []) for word in _clean_words(interval)]
    try:
        phones, why_no_phones = _clean_phones(chosen.get("phones", []), path.name), ""
    except Unusable as error:  # the words still serve
        phones, why_no_phones = [], str(error)
    if not words and not phones:
        raise Unusable(why_no_phones or f"{path.name} has no labelled words or phones")
    return Alignment(words, phones, speaker=owner, why_no_phones=why_no_phones), grid.start, grid.end


def label_files(path: Path) -> list[Path]:
    """The files that an alignment is read from: TIMIT keeps its words beside its phones."""
    is_timit = path.suffix.lower() == ".phn"
    return [path, path.with_suffix(".WRD" if path.suffix.isupper() else ".wrd")] if is_timit else [path]


def fitted_alignment(utterance: Utterance, seconds: float, recording_seconds: float) -> Alignment:
    """The utterance's own alignment, checked against its audio and transcript. One of a whole recording is cut."""
    assert utterance.alignment is not None
    name = utterance.alignment.name
    alignment, start, end = read_alignment(utterance.alignment, utterance.speaker)
    if part := part_of_grid(utterance, (start, end), seconds, recording_seconds, name):
        alignment = alignment.between(*part)
    if utterance.text and alignment.words:
        aligned = spoken_words(" ".join(word.label for word in alignment.words))
        # By letter, since tokenisers disagree about where words end.
        ours, theirs = ["".join(words)[:2000] for words in (aligned, spoken_words(utterance.text))]
        if SequenceMatcher(None, ours, theirs, autojunk=False).ratio() < 0.6:
            raise Unusable(f"{name} does not fit the transcript: it reads {' '.join(aligned[:8])!r}")
    return alignment


def part_of_grid(
    utterance: Utterance, grid: tuple[float, float], seconds: float, recording_seconds: float, name: str
) -> tuple[float, float] | None:
    """The utterance's times in a TextGrid that runs between the times ``grid``, or None if it is the utterance's own."""
    start, end = grid
    if abs(end - recording_seconds) <= LENGTH_TOLERANCE:
        return utterance.audio.start, utterance.audio.start + seconds
    if start > LENGTH_TOLERANCE and abs(end - start - seconds) <= LENGTH_TOLERANCE:  # cut out with its times kept
        return grid
    if abs(end - seconds) > LENGTH_TOLERANCE:
        raise Unusable(f"{name} does not fit its audio: it lasts {end:.2f} s and the audio {seconds:.2f} s")
    return None


def write_textgrid(alignment: Alignment, seconds: float, path: Path) -> None:
    grid = textgrid.Textgrid(0, seconds)
    for name, tier in (("words", alignment.words), ("phones", alignment.phones)):
        entries = [(start, min(end, seconds), label) for start, end, label in tier if start < seconds]
        grid.addTier(textgrid.IntervalTier(name, entries, 0, seconds))
    path.parent.mkdir(parents=True, exist_ok=True)
    grid.save(str(path), "long_textgrid", includeBlankSpaces=True)


def _speakers_tiers(tiers: Tiers, speaker: str | None, name: str) -> tuple[str, dict[str, Sequence[Interval]]]:
    by_speaker = aligned_tiers(tiers)
    if not by_speaker:
        found = (f"{tier} (of whole phrases)" if holds_phrases(tiers[tier]) else tier for tier in tiers)
        raise Unusable(
            f"{name} has no tier named words or phones that holds single ones, only: {listed(found) or 'none'}"
        )
    for owner in (speaker or "", ""):
        if owner in by_speaker:
            return owner, by_speaker[owner]
    if len(by_speaker) > 1:
        raise Unusable(f"{name} has tiers for {listed(by_speaker)}; the utterance's speaker must name one of them")
    return next(iter(by_speaker.items()))


def _clean_words(interval: Interval) -> list[Interval]:
    """Nothing for a pause or a noise. The few labels of several words, such as "new york", share their time."""
    label = " ".join(with_plain_apostrophes(interval.label).lower().split())
    mark = label.strip("<>[]{}()")
    if label in ("spn", "xxx", "yyy") or (mark != label and is_unknown_speech(mark)):
        return [interval._replace(label=UNKNOWN)]
    bare = re.sub(r"\(\d+\)$", "", label).strip(string.punctuation.replace("'", ""))
    if not is_filler(bare) and _NOT_SPEECH.fullmatch(label):
        return []
    words, start = bare.split(), interval.start
    if len(words) < 2:
        return [interval._replace(label=word) for word in words]
    share = interval.seconds / len(words)
    return [Interval(start + n * share, start + (n + 1) * share, word) for n, word in enumerate(words)]


def _clean_phones(tier: Iterable[Interval], name: str) -> list[Interval]:
    phones: list[Interval] = []
    for start, end, label in tier:
        if label.count(",") == 2:  # L2-ARCTIC: canonical phone, perceived phone, kind of error
            canonical, perceived, kind = (part.strip() for part in label.split(","))
            if kind.lower() == "d" and phones and phones[-1].end == start:
                phones[-1] = phones[-1]._replace(end=end)  # a deleted phone is no pause
                continue
            label = canonical if perceived.lower() == "err" else perceived
        label = re.sub(r"_[BIES]$|[*`)_]+$", "", label.strip())  # Kaldi's word position; L2-ARCTIC's accent mark
        if not _NOT_SPEECH.fullmatch(label) and label.lower() != "err":
            phones.append(Interval(start, end, label))
    labels = [phone.label for phone in phones]
    if is_arpabet(labels):
        return [phone._replace(label=phone.label.upper()) for phone in phones]
    if not is_ipa(labels):
        raise Unusable(f"{name} has phones that are neither ARPAbet nor IPA: {listed(dict.fromkeys(labels))}")
    return [phone._replace(label=plain_ipa(phone.label)) for phone in phones]


def _read_timit(path: Path) -> Grid:
    def read(file: Path) -> list[Interval]:
        rows = (line.split() for line in file.read_text("utf-8").splitlines() if line.strip())
        return [Interval(int(start) / _TIMIT_RATE, int(end) / _TIMIT_RATE, label) for start, end, label in rows]

    try:
        phones, words = map(read, label_files(path))
        return Grid({"words": sorted(words), "phones": _joined_closures(phones)}, 0, phones[-1].end)
    except (OSError, ValueError, IndexError) as error:
        raise Unusable(f"{path.name} or its word file is not a TIMIT label file: {first_line(error)}") from error


def _joined_closures(phones: Sequence[Interval]) -> list[Interval]:
    """TIMIT labels a stop's closure and release apart. Together they are one phone."""
    joined: list[Interval] = []
    for phone in phones:
        if joined and phone.label in _RELEASES.get(joined[-1].label, []):
            joined[-1] = phone._replace(start=joined[-1].start)
        else:
            joined.append(phone)
    return [phone._replace(label=_RELEASES.get(phone.label, [phone.label])[0]) for phone in joined]
