"""Systems' outputs for the same sentences, with the natural recordings, texts and speaker prompt that go with them."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from speechprobe.corpus.audio import Audio
from speechprobe.corpus.folder import Folder, locate, read_pairs, read_transcript
from speechprobe.corpus.manifest import HEADERS
from speechprobe.corpus.reading import CorpusLike, read_corpus
from speechprobe.corpus.records import Corpus, Utterance
from speechprobe.corpus.tables import header_name, read_delimited
from speechprobe.errors import InputError, listed, unknown

NATURAL = "natural"
_NATURAL_NAMES = re.compile(r"natural|gold|ref(erence)?s?|gt|ground[-_ ]?truth|human|clean", re.IGNORECASE)
_GENERIC_NAMES = re.compile(r"wavs?|audios?|clips", re.IGNORECASE)
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Systems:
    """Every utterance has the labels ``system`` and ``sentence``.

    They are ``paired`` if they say the same sentences, and then ``missing`` lists the (system, sentence) gaps.
    """

    corpus: Corpus
    natural: str | None
    paired: bool
    missing: Sequence[tuple[str, str]]
    notes: Sequence[str]

    def sample(self, count: int | None, seed: int) -> "Systems":
        """``count`` sentences, as every system says them; or, if they say different ones, as many of each system's."""
        if count is None:
            return self
        pools: dict[str, dict[str, Utterance]] = defaultdict(dict)
        for u in self.corpus:
            pools["" if self.paired else u.labels["system"]].setdefault(u.labels["sentence"], u)
        kept = {
            u.labels["sentence"]
            for pool in pools.values()
            for u in self.corpus.having(pool.values()).sample(count, seed)
        }
        corpus = self.corpus.having(u for u in self.corpus if u.labels["sentence"] in kept)
        return replace(self, corpus=corpus, missing=[gap for gap in self.missing if gap[1] in kept])

    def table(self) -> pd.DataFrame:
        """A row for each output that there should be, by id, with natural speech last."""
        rows = [(u.id, u.labels["system"], u.labels["sentence"], u.speaker, u.language, u.text) for u in self.corpus]
        like = {row[2]: row[2:] for row in rows}
        rows += [(f"{system}/{sentence} (missing)", system, *like[sentence]) for system, sentence in self.missing]
        rows.sort(key=lambda row: row[1] == self.natural)
        return pd.DataFrame(
            rows, columns=["id", "system", "sentence", "speaker", "language", "text"], dtype="str"
        ).set_index("id")


def read_systems(
    corpus: Corpus, natural: PathLike | CorpusLike | None = None, texts: PathLike | None = None
) -> Systems:
    """``natural`` is one of the systems' names, or a corpus of its own. ``texts`` is a file or a folder of .txt files."""
    notes: list[str] = []
    outputs = _by_folder(corpus, notes) if corpus.layout == "audio folder" else _with_sentences(corpus)
    names = list(dict.fromkeys(u.labels["system"] for u in outputs))
    if natural is None:
        name, recordings = _natural_within(corpus, outputs, names)
    elif isinstance(natural, str) and natural in names:
        name, recordings = natural, []
    elif isinstance(natural, str | os.PathLike) and not os.path.exists(natural):
        raise unknown("system or folder of natural recordings", os.fspath(natural), names)
    else:
        name, recordings = _natural_beside(read_corpus(natural), outputs)
    if recordings and name in names:
        raise InputError(f"A system is already named {name!r}. Rename it, or pass --natural {name}.")
    everything = _sharing_texts([*outputs, *recordings], _read_texts(Path(texts)) if texts else None)
    said = defaultdict(set)
    for utterance in everything:
        said[utterance.labels["system"]].add(utterance.labels["sentence"])
    tested = {system: own for system, own in said.items() if system != name} or dict(said)
    expected = set().union(*tested.values())
    if name and len(said[name] & expected) > len(said[name]) / 2:
        expected |= said[name]
    elif name and said[name] & expected:
        notes.append(f"{len(said[name] - expected)} natural recordings match no system's output, and are left out.")
        everything = [u for u in everything if u.labels["sentence"] in expected]
        said[name] &= expected
    crossed = _alike(list(tested.values()))
    paired = crossed and _alike(list(said.values()))
    if not paired:
        notes.append("The systems do not all say the same sentences, so their differences are not paired.")
    elif name and (unrecorded := len(expected - said[name])):
        notes.append(
            f"{unrecorded} of {len(expected)} sentences have no natural recording; tests against it use the rest."
        )
    missing = [(system, sentence) for system, own in tested.items() for sentence in sorted(expected - own)]
    return Systems(corpus.having(everything), name, paired, missing if crossed else [], notes)


def voices_to_match(corpus: Corpus, natural: str | None = None, prompt: PathLike | None = None) -> dict[str, Audio]:
    """By id, the voice that a clip should have: its prompt, its reference, or the natural recording of its sentence."""
    if prompt is not None and not os.path.isfile(prompt):
        raise InputError(f"The prompt {prompt} is not a file.")
    recorded = {u.labels.get("sentence"): u.audio for u in corpus if natural and u.labels.get("system") == natural}
    voices = {}
    for u in corpus:
        choices = (
            _named_audio(corpus, u, "prompt"),
            None if prompt is None else Audio(Path(prompt).absolute()),
            _named_audio(corpus, u, "reference"),
            recorded.get(u.labels.get("sentence")),
        )
        if voice := next(filter(None, choices), None):
            voices[u.id] = voice
    return voices


def _named_audio(corpus: Corpus, utterance: Utterance, column: str) -> Audio | None:
    written = utterance.labels.get(column)
    return Audio(locate(written, [corpus.folder.absolute()])) if written else None


def _labelled(utterance: Utterance, system: str, sentence: str) -> Utterance:
    return replace(utterance, labels={**utterance.labels, "system": system, "sentence": sentence})


def _path(utterance: Utterance) -> Path:
    return source if isinstance(source := utterance.audio.source, Path) else Path(utterance.id)


def _by_folder(corpus: Corpus, notes: list[str]) -> list[Utterance]:
    """The outermost folders that tell files apart are systems, and the rest of a file's path is its sentence."""
    top = Path(os.path.commonpath([_path(u).parent for u in corpus]))
    places = [_path(u).relative_to(top).with_suffix("").parts for u in corpus]
    if all(len(place) == 1 for place in places):
        top = top.parent if _GENERIC_NAMES.fullmatch(top.name) and top != corpus.folder else top
        top, places = top.parent, [(top.name, *place) for place in places]
    if loose := [_path(u).name for u, place in zip(corpus, places, strict=True) if len(place) == 1]:
        notes.append(f"Files outside the systems' folders are left out: {listed(loose)}.")
    if top.is_relative_to(corpus.folder):
        idle = {f.name for f in top.iterdir() if f.is_dir() and f.name[0] != "."} - {place[0] for place in places}
        notes += [f"These folders hold no audio, and are not evaluated: {listed(sorted(idle))}."] * bool(idle)
    # Some systems put their files in a further folder, such as wavs/. Only folders that vary name a sentence.
    inner = defaultdict(list)
    for place in places:
        inner[place[0]].append(place[1:-1])
    shared = {system: len(os.path.commonprefix(own)) for system, own in inner.items()}  # noqa: RUF071  # of tuples
    outputs = []
    for u, (system, *rest) in zip(corpus, places, strict=True):
        if rest:
            own = rest[shared[system] :]
            speaker = own[0] if len(own) > 1 else None
            outputs.append(_labelled(replace(u, speaker=speaker, labels={}), system, "/".join(own)))
    return outputs


def _with_sentences(corpus: Corpus) -> list[Utterance]:
    """The ``sentence`` column, or else the first key that pairs the systems' rows."""
    systems = [u.labels.get("system") for u in corpus]
    if any(systems) and not all(systems):
        raise InputError(f"These rows name no system: {listed(u.id for u in corpus if not u.labels.get('system'))}.")
    names = [system or corpus.name for system in systems]
    keys: Sequence[Callable[[Utterance], str | None]] = (
        lambda u: u.labels.get("sentence"),
        lambda u: u.labels.get("sentence") and f"{u.speaker}/{u.labels['sentence']}",
        lambda u: _path(u).stem,
        lambda u: u.labels.get("reference"),
        lambda u: u.text,
        lambda u: u.text and f"{u.speaker}/{u.text}",
    )
    sentences: list = [u.labels.get("sentence") or u.id for u in corpus]
    for key in keys:
        found = [key(u) for u in corpus]
        said = defaultdict(set)
        for system, sentence in zip(names, found, strict=True):
            said[system].add(sentence)
        if all(found) and sum(map(len, said.values())) == len(found) and _alike(list(said.values())):
            sentences = found
            break
    return list(map(_labelled, corpus, names, sentences))


def _alike(sets: Sequence[set]) -> bool:
    """Whether most of each set lies within the largest."""
    largest = max(sets, key=len)
    return all(len(own & largest) > len(own) / 2 for own in sets)


def _natural_within(
    corpus: Corpus, outputs: Sequence[Utterance], names: Sequence[str]
) -> tuple[str | None, list[Utterance]]:
    """The system that is named so or that the ``reference`` column points at; or else that column's recordings."""
    if len(named := list(filter(_NATURAL_NAMES.fullmatch, names))) > 1:
        raise InputError(f"Any of {listed(named)} may be the natural speech. Say which with --natural.")
    references = {u.labels["sentence"]: (audio, u) for u in outputs if (audio := _named_audio(corpus, u, "reference"))}
    pointed_at = {audio for audio, _ in references.values()}
    if own := named or [u.labels["system"] for u in outputs if u.audio in pointed_at]:
        return own[0], []
    if len(pointed_at) <= len(references) / 2:  # a few recordings of the voice, not one for each sentence
        return None, []
    return NATURAL, [
        replace(u, id=f"{NATURAL}/{sentence}", audio=audio, labels=_natural_labels(u))
        for sentence, (audio, u) in references.items()
    ]


def _natural_labels(output: Utterance) -> dict[str, str]:
    return {"system": NATURAL} | {name: output.labels[name] for name in ("sentence", "prompt") if name in output.labels}


def _natural_beside(recordings: Corpus, outputs: Sequence[Utterance]) -> tuple[str, list[Utterance]]:
    """Matched by path or by file name. They may be one of the systems' own folders."""
    heard = {u.audio for u in recordings}
    if own := [u.labels["system"] for u in outputs if u.audio in heard]:
        return own[0], []
    named = defaultdict(list)
    for u in outputs:
        named[_path(u).stem].append(u)
    like = {name: own[0] for name, own in named.items() if len({u.labels["sentence"] for u in own}) == 1}
    like |= {u.labels["sentence"]: u for u in outputs}
    found = []
    for u in recordings:
        names = (u.id, f"{u.speaker}/{_path(u).stem}", _path(u).stem)
        output = next(filter(None, map(like.get, names)), None)
        labels = _natural_labels(output) if output else {"system": NATURAL, "sentence": u.id}
        found.append(replace(u, id=f"{NATURAL}/{u.id}", speaker=(output or u).speaker, labels=labels))
    return NATURAL, found


def _read_texts(path: Path) -> dict[str, str]:
    if path.is_dir():
        files = Folder(path).named(r".*\.(txt|lab)")
        return {file.relative_to(path).with_suffix("").as_posix(): read_transcript(file) or "" for file in files}
    if path.suffix.lower() not in (".csv", ".tsv"):
        return read_pairs(path)
    rows = [
        {header_name(name).lower(): cell for name, cell in row.cells.items()}
        for row in read_delimited(path, HEADERS["text"])
    ]
    pairs = [
        [
            next((row[name] for name in names if row.get(name)), "")
            for names in (("id", *HEADERS["path"]), HEADERS["text"])
        ]
        for row in rows
    ]
    if repeated := [name for name, count in Counter(name for name, _ in pairs).items() if name and count > 1]:
        raise InputError(f"{path} has duplicate ids: {listed(repeated)}.")
    return dict(pairs)


def _sharing_texts(utterances: Sequence[Utterance], given: dict[str, str] | None) -> list[Utterance]:
    """A sentence's text and language serve every system that has none of its own."""
    texts = {u.labels["sentence"]: u.text for u in utterances if u.text}
    languages = {u.labels["sentence"]: u.language for u in utterances if u.language}
    if given is not None:
        names = ((u, (u.labels["sentence"], _path(u).stem, _path(u).name)) for u in utterances)
        found = {u.labels["sentence"]: given[name] for u, own in names for name in reversed(own) if given.get(name)}
        if not found:
            raise InputError(f"No text is given for a name such as {utterances[0].labels['sentence']!r}.")
        utterances = [replace(u, text=found.get(u.labels["sentence"], u.text)) for u in utterances]
    return [
        replace(
            u,
            text=u.text or texts.get(u.labels["sentence"]),
            language=u.language or languages.get(u.labels["sentence"]),
        )
        for u in utterances
    ]
