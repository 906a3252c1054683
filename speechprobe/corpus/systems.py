"""Systems' outputs for the same sentences, with the natural recordings, texts and speaker prompt that go with them."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from speechprobe.corpus.audio import Audio
from speechprobe.corpus.folder import locate
from speechprobe.corpus.outputs import labelled_outputs, lies_within, path_of
from speechprobe.corpus.reading import CorpusLike, read_corpus
from speechprobe.corpus.records import Corpus, Utterance
from speechprobe.corpus.texts import read_texts
from speechprobe.errors import InputError, listed, unknown

NATURAL = "natural"
_NATURAL_NAMES = re.compile(r"natural|gold|ref(erence)?s?|gt|ground[-_ ]?truth|human|clean", re.IGNORECASE)
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Systems:
    """Every utterance has the labels ``system`` and ``sentence``.

    The ``odd`` systems say other sentences than the rest, whose (system, sentence) gaps are ``missing``.
    """

    corpus: Corpus
    natural: str | None
    odd: Sequence[str]
    missing: Sequence[tuple[str, str]]
    notes: Sequence[str]

    def sample(self, count: int | None, seed: int) -> "Systems":
        """``count`` sentences, as every system says them; or, if they say different ones, as many of each system's."""
        if count is None:
            return self
        pools: dict[str, dict[str, Utterance]] = defaultdict(dict)
        for u in self.corpus:
            pools[u.labels["system"] if u.labels["system"] in self.odd else ""].setdefault(u.labels["sentence"], u)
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
    corpus: Corpus,
    natural: PathLike | CorpusLike | None = None,
    texts: PathLike | None = None,
    prompt: PathLike | None = None,
) -> Systems:
    """``natural`` is one of the systems' names, or a corpus of its own. ``texts`` is a file or a folder of .txt files."""
    notes: list[str] = []
    outputs = labelled_outputs(corpus, notes)
    if prompt is not None:  # it may lie in a folder of its own among the systems'
        prompt_folder = _mostly_of({Audio(Path(os.path.abspath(prompt)))}, outputs)
        outputs = [u for u in outputs if u.labels["system"] not in prompt_folder] or outputs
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
    everything = _sharing_texts([*outputs, *recordings], read_texts(Path(texts)) if texts else None)
    said = defaultdict(set)
    for utterance in everything:
        said[utterance.labels["system"]].add(utterance.labels["sentence"])
    tested = {system: sentences for system, sentences in said.items() if system != name} or dict(said)
    usual = max(
        tested.values(), key=lambda one: (sum(lies_within(sentences, one) for sentences in tested.values()), len(one))
    )
    alike = {system: sentences for system, sentences in tested.items() if lies_within(sentences, usual)}
    expected = set().union(*alike.values())
    odd = [system for system in tested if system not in alike]
    if name and not said[name] & expected:
        odd.append(name)
    elif name and len(tested) == 1 and lies_within(said[name], expected):
        expected |= said[name]  # nothing else can show what a lone system has left out
    elif name and (spare := said[name].difference(*tested.values())):
        notes.append(f"{len(spare)} natural recordings match no system's output, and are left out.")
        everything = [u for u in everything if u.labels["sentence"] not in spare]
    if odd:
        notes.append(
            f"The sentences of {listed(odd)} are not those of {listed(alike)}, so these are compared unpaired."
        )
    if name and name not in odd and (unrecorded := len(expected - said[name])):
        notes.append(
            f"{unrecorded} of {len(expected)} sentences have no natural recording; tests against it use the rest."
        )
    missing = [(system, sentence) for system, sentences in alike.items() for sentence in sorted(expected - sentences)]
    return Systems(corpus.having(everything), name, odd, missing, notes)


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


def _mostly_of(recordings: set[Audio], outputs: Sequence[Utterance]) -> list[str]:
    """The systems whose clips are mostly among these recordings."""
    heard = defaultdict(set)
    for utterance in outputs:
        heard[utterance.labels["system"]].add(utterance.audio)
    return [system for system, clips in heard.items() if lies_within(clips, recordings)]


def _only(systems: Sequence[str]) -> str | None:
    if len(systems) > 1:
        raise InputError(f"Any of {listed(systems)} may be the natural speech. Name it with --natural.")
    return next(iter(systems), None)


def _natural_within(
    corpus: Corpus, outputs: Sequence[Utterance], names: Sequence[str]
) -> tuple[str | None, list[Utterance]]:
    """The system that is named so or that the ``reference`` column points at; or else that column's recordings."""
    references = {u.labels["sentence"]: (audio, u) for u in outputs if (audio := _named_audio(corpus, u, "reference"))}
    pointed_at = {audio for audio, _ in references.values()}
    if system := _only(list(filter(_NATURAL_NAMES.fullmatch, names)) or _mostly_of(pointed_at, outputs)):
        return system, []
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
    if system := _only(_mostly_of({u.audio for u in recordings}, outputs)):
        return system, []
    named = defaultdict(list)
    for u in outputs:
        named[path_of(u).stem].append(u)
    like = {
        name: namesakes[0] for name, namesakes in named.items() if len({u.labels["sentence"] for u in namesakes}) == 1
    }
    like |= {u.labels["sentence"]: u for u in outputs}
    found = []
    for u in recordings:
        names = (u.id, f"{u.speaker}/{path_of(u).stem}", path_of(u).stem)
        output = next(filter(None, map(like.get, names)), None)
        labels = _natural_labels(output) if output else {"system": NATURAL, "sentence": u.id}
        found.append(replace(u, id=f"{NATURAL}/{u.id}", speaker=(output or u).speaker, labels=labels))
    return NATURAL, found


def _sharing_texts(utterances: Sequence[Utterance], given: dict[str, str] | None) -> list[Utterance]:
    """A sentence's text and language serve every system that has none of its own."""
    texts = {u.labels["sentence"]: u.text for u in utterances if u.text}
    languages = {u.labels["sentence"]: u.language for u in utterances if u.language}
    if given is not None:
        names = ((u, (u.labels["sentence"], path_of(u).stem)) for u in utterances)
        found = {
            u.labels["sentence"]: given[name]
            for u, spellings in names
            for name in reversed(spellings)
            if given.get(name)
        }
        if not found:
            raise InputError(
                f"The texts' names ({listed(given, 3)}) match no clip's, such as {utterances[0].labels['sentence']!r}."
            )
        utterances = [replace(u, text=found.get(u.labels["sentence"], u.text)) for u in utterances]
    return [
        replace(
            u,
            text=u.text or texts.get(u.labels["sentence"]),
            language=u.language or languages.get(u.labels["sentence"]),
        )
        for u in utterances
    ]
