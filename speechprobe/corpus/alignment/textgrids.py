"""Users' alignments, from TextGrids and TIMIT's label files; and the TextGrids we write."""

import re
import string
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from pathlib import Path

from praatio import textgrid
from praatio.utilities.textgrid_io import parseTextgridStr

from speechprobe.corpus.alignment.intervals import Alignment, Interval
from speechprobe.corpus.alignment.phones import is_arpabet, is_ipa
from speechprobe.corpus.alignment.words import FILLERS, spoken_words
from speechprobe.corpus.records import Utterance
from speechprobe.errors import Unusable, UnusableNow, first_line, listed

LENGTH_TOLERANCE = 0.25  # seconds by which a TextGrid's length may differ from its audio's
_TIER_NAME = re.compile(r"(?:(?P<speaker>.*?)[\s_\-@]+)?(?P<kind>word|phone|phoneme|phon|segment)s?", re.IGNORECASE)
_NOT_SPEECH = re.compile(
    r"sil|sp|ns|spn|nsn|pau|epi|br|h#|!sil|sil[be]|ssil|[#_*.\-]*|<.*>|\[.*\]|\{.*\}", re.IGNORECASE | re.DOTALL
)
_UNKNOWN_WORDS = ("<unk>", "[unk]", "[bracketed]")
_TIMIT_RATE = 16000
_RELEASES = {"bcl": ["b"], "dcl": ["d", "jh"], "gcl": ["g"], "pcl": ["p"], "tcl": ["t", "ch"], "kcl": ["k"]}


def read_tiers(path: Path) -> tuple[dict[str, list[Interval]], float]:
    """The interval tiers by name, and the end time."""
    try:
        data = path.read_bytes()
        # praatio's own opener refuses intervals that overlap by a rounding error, which Praat accepts.
        grid = parseTextgridStr(
            data.decode("utf-16" if b"\0" in data[:8] else "utf-8-sig"), includeEmptyIntervals=False
        )
        tiers: dict[str, list[Interval]] = {}
        for tier in (tier for tier in grid["tiers"] if tier["class"] == "IntervalTier"):
            intervals = sorted(
                Interval(float(start), float(end), label.strip()) for start, end, label in tier["entries"]
            )
            tiers[tier["name"] + (f" {len(tiers) + 1}" if tier["name"] in tiers else "")] = [
                i for i in intervals if i.label
            ]
        seconds = float(grid["xmax"])
    except OSError as error:
        raise UnusableNow(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise Unusable(f"{path.name} is neither UTF-8 nor UTF-16: save it again from Praat as UTF-8") from error
    except Exception as error:  # praatio lets whatever its parser hit come through
        raise Unusable(f"{path.name} is not a readable TextGrid: {first_line(error)}") from error
    for name, intervals in tiers.items():
        if any(i.end < i.start for i in intervals) or any(a.end > b.start + 1e-3 for a, b in pairwise(intervals)):
            raise Unusable(f"{path.name} has intervals that overlap or run backwards in tier {name!r}")
    return tiers, seconds


def tier_role(name: str) -> tuple[str, str] | None:
    """The speaker (or "") and the kind, "words" or "phones", that a tier's name declares."""
    match = _TIER_NAME.fullmatch(name.strip().strip('"'))
    return (match["speaker"] or "", "words" if match["kind"].lower() == "word" else "phones") if match else None


def read_alignment(path: Path, speaker: str | None = None) -> tuple[Alignment, float]:
    """The alignment in a TextGrid or a TIMIT .PHN file, and its end time."""
    tiers, end = _read_timit(path) if path.suffix.lower() == ".phn" else read_tiers(path)
    owner, chosen = _speakers_tiers(tiers, speaker, path.name)
    words = [word for interval in chosen.get("words", []) if (word := _clean_word(interval))]
    phones = _clean_phones(chosen.get("phones", []), path.name)
    if not words and not phones:
        raise Unusable(f"{path.name} has no labelled words or phones")
    return Alignment(words, phones, speaker=owner), end


def label_files(path: Path) -> list[Path]:
    """The files that an alignment is read from: TIMIT keeps its words beside its phones."""
    is_timit = path.suffix.lower() == ".phn"
    return [path, path.with_suffix(".WRD" if path.suffix.isupper() else ".wrd")] if is_timit else [path]


def fitted_alignment(utterance: Utterance, seconds: float, recording_seconds: float) -> Alignment:
    """The utterance's own alignment, checked against its audio and transcript. One of a whole recording is cut."""
    assert utterance.alignment is not None
    name = utterance.alignment.name
    alignment, end = read_alignment(utterance.alignment, utterance.speaker)
    if abs(end - recording_seconds) <= LENGTH_TOLERANCE:
        alignment = alignment.between(utterance.audio.start, utterance.audio.start + seconds)
    elif abs(end - seconds) > LENGTH_TOLERANCE:
        raise Unusable(f"{name} does not fit its audio: it lasts {end:.2f} s and the audio {seconds:.2f} s")
    if utterance.text and alignment.words:
        aligned = spoken_words(" ".join(word.label for word in alignment.words))
        # By letter, since tokenisers disagree about where words end.
        ours, theirs = ["".join(words)[:2000] for words in (aligned, spoken_words(utterance.text))]
        if SequenceMatcher(None, ours, theirs, autojunk=False).ratio() < 0.6:
            raise Unusable(f"{name} does not fit the transcript: it reads {' '.join(aligned[:8])!r}")
    return alignment


def write_textgrid(alignment: Alignment, seconds: float, path: Path) -> None:
    grid = textgrid.Textgrid(0, seconds)
    for name, tier in (("words", alignment.words), ("phones", alignment.phones)):
        entries = [(start, min(end, seconds), label) for start, end, label in tier if start < seconds]
        grid.addTier(textgrid.IntervalTier(name, entries, 0, seconds))
    path.parent.mkdir(parents=True, exist_ok=True)
    grid.save(str(path), "long_textgrid", includeBlankSpaces=True)


def _speakers_tiers(
    tiers: Mapping[str, list[Interval]], speaker: str | None, name: str
) -> tuple[str, dict[str, list[Interval]]]:
    by_speaker: dict[str, dict[str, list[Interval]]] = {}
    for tier, intervals in tiers.items():
        if role := tier_role(tier):
            by_speaker.setdefault(role[0], {}).setdefault(role[1], intervals)
    if not by_speaker:
        raise Unusable(f"{name} has no tier named words or phones, only: {listed(tiers) or 'none'}")
    for owner in (speaker or "", ""):
        if owner in by_speaker:
            return owner, by_speaker[owner]
    if len(by_speaker) > 1:
        raise Unusable(f"{name} has tiers for {listed(by_speaker)}; the utterance's speaker must name one of them")
    return next(iter(by_speaker.items()))


def _clean_word(interval: Interval) -> Interval | None:
    label = " ".join(interval.label.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split())
    if label in _UNKNOWN_WORDS:
        return interval._replace(label="<unk>")
    bare = re.sub(r"\(\d+\)$", "", label).strip(string.punctuation.replace("'", ""))
    is_speech = bare in FILLERS or (bare and not _NOT_SPEECH.fullmatch(label))
    return interval._replace(label=bare) if is_speech else None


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
    return phones


def _read_timit(path: Path) -> tuple[dict[str, list[Interval]], float]:
    def read(file: Path) -> list[Interval]:
        rows = (line.split() for line in file.read_text("utf-8").splitlines() if line.strip())
        return [Interval(int(start) / _TIMIT_RATE, int(end) / _TIMIT_RATE, label) for start, end, label in rows]

    try:
        phones, words = map(read, label_files(path))
        return {"words": words, "phones": _joined_closures(phones)}, phones[-1].end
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
