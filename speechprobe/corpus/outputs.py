"""Which system made each clip, and which sentence it says."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from speechprobe.corpus.folder import Folder
from speechprobe.corpus.labels import averaged
from speechprobe.corpus.layouts import LAYOUTS, plain
from speechprobe.corpus.records import Corpus, Utterance
from speechprobe.errors import InputError, listed

_GENERIC_NAMES = re.compile(r"wavs?|audios?|clips", re.IGNORECASE)


def read_described_folders(folder: Folder) -> list[Utterance]:
    """Systems' folders, if some have a metadata file, which would otherwise be taken to describe the whole."""
    described = {file.relative_to(folder.root).parts[0] for file in folder.named(r"metadata\.(csv|jsonl)")}
    if not described or not all((folder.root / name).is_dir() for name in described):
        return []
    parts = (
        next(filter(None, (read(Folder(folder.root / name)) for read in LAYOUTS.values())), []) for name in described
    )
    texts = {utterance.audio: utterance.text for part in parts for utterance in part}
    return [replace(u, text=texts.get(u.audio, u.text)) for u in plain.read(folder)]


def distinct_by_system(utterances: Sequence[Utterance], average: str | None) -> list[Utterance]:
    """An id that recurs in each system names a sentence. Listeners' rows are averaged within their system."""
    systems = defaultdict(list)
    for utterance in utterances:
        systems[utterance.labels.get("system") if average else None].append(utterance)
    rows = [utterance for outputs in systems.values() for utterance in averaged(outputs, average)]
    if len({u.id for u in rows}) == len(rows) or not all("system" in u.labels for u in rows):
        return rows
    return [replace(u, id=f"{u.labels['system']}/{u.id}", labels={"sentence": u.id, **u.labels}) for u in rows]


def labelled_outputs(corpus: Corpus, notes: list[str]) -> list[Utterance]:
    """Each with the labels ``system`` and ``sentence``."""
    return _by_folder(corpus, notes) if corpus.layout == "audio folder" else _by_columns(corpus, notes)


def path_of(utterance: Utterance) -> Path:
    return source if isinstance(source := utterance.audio.source, Path) else Path(utterance.id)


def lies_within(part: set, whole: set) -> bool:
    return len(part & whole) > len(part) / 2


def _labelled(utterance: Utterance, system: str, sentence: str) -> Utterance:
    return replace(utterance, labels={**utterance.labels, "system": system, "sentence": sentence})


def _by_folder(corpus: Corpus, notes: list[str]) -> list[Utterance]:
    """The outermost folders that tell files apart are systems, and the rest of a file's path is its sentence."""
    top = Path(os.path.commonpath([path_of(u).parent for u in corpus]))
    places = [path_of(u).relative_to(top).with_suffix("").parts for u in corpus]
    if all(len(place) == 1 for place in places):
        top = top.parent if _GENERIC_NAMES.fullmatch(top.name) and top != corpus.folder else top
        top, places = top.parent, [(top.name, *place) for place in places]
    if twice := [
        place
        for place, count in Counter(dict(zip(map(path_of, corpus), places, strict=True)).values()).items()
        if count > 1
    ]:
        raise InputError(f"These are there in more than one format: {listed(map('/'.join, twice))}. Keep one of each.")
    if loose := [path_of(u).name for u, place in zip(corpus, places, strict=True) if len(place) == 1]:
        notes.append(f"Files outside the systems' folders are left out: {listed(loose)}.")
    if top.is_relative_to(corpus.folder):
        idle = {f.name for f in top.iterdir() if f.is_dir() and f.name[0] != "."} - {place[0] for place in places}
        if idle:
            notes.append(f"These folders hold no audio, and are not evaluated: {listed(sorted(idle))}.")
    # A system may put its files in a further folder, such as wavs/. Only folders that vary in some system name a sentence.
    inner = defaultdict(set)
    for place in places:
        inner[place[0]].add(place[1:-1])
    varying = set()
    for paths in inner.values():
        varying |= {name for path in paths for name in path if not all(name in other for other in paths)}
    outputs = []
    for u, (system, *rest) in zip(corpus, places, strict=True):
        if rest:
            folders = [name for name in rest[:-1] if name in varying]
            outputs.append(
                _labelled(
                    replace(u, speaker=next(iter(folders), None), labels={}), system, "/".join([*folders, rest[-1]])
                )
            )
    return outputs


def _by_columns(corpus: Corpus, notes: list[str]) -> list[Utterance]:
    """The ``sentence`` column, or else the key that pairs the systems' rows with the fewest gaps."""
    systems = [u.labels.get("system") for u in corpus]
    if any(systems) and not all(systems):
        raise InputError(f"These rows name no system: {listed(u.id for u in corpus if not u.labels.get('system'))}.")
    if not any(systems) and len({path_of(u).parent for u in corpus}) > 1:
        notes.append("There is no system column, so all the clips count as one system's.")
    names = [system or corpus.name for system in systems]

    def pairs_rows(sentences: Sequence[str | None]) -> bool:
        said, texts = defaultdict(set), defaultdict[str | None, set[str]](set)
        for u, system, sentence in zip(corpus, names, sentences, strict=True):
            said[system].add(sentence)
            texts[sentence] |= {re.sub(r"\W", "", u.text.casefold())} if u.text else set()
        distinct = all(sentences) and sum(map(len, said.values())) == len(corpus)
        shared = len(said) == 1 or len(set(sentences)) < len(corpus)
        return distinct and shared and all(len(wordings) < 2 for wordings in texts.values())

    given = [u.labels.get("sentence") for u in corpus]
    if any(given):
        candidates: list[list] = [given]
    else:
        candidates = [
            list(map(_file_name, corpus)),
            [u.labels.get("reference") for u in corpus],
            [u.text for u in corpus],
        ]
    # Speakers who read the same sentences are told apart by putting the speaker first.
    candidates += [[key and f"{u.speaker}/{key}" for u, key in zip(corpus, keys, strict=True)] for keys in candidates]
    unpaired = [sentence or u.id for u, sentence in zip(corpus, given, strict=True)]
    sentences = min(filter(pairs_rows, candidates), key=lambda keys: len(set(keys)), default=unpaired)
    return list(map(_labelled, corpus, names, sentences))


def _file_name(utterance: Utterance) -> str:
    audio, stem = utterance.audio, path_of(utterance).stem
    return f"{stem}_{audio.start:.3f}" if audio.start or audio.end else stem
