"""Kaldi data folders: ``wav.scp``, and optionally ``segments``, ``text``, ``utt2spk`` and other ``spk2``/``utt2`` tables."""

import math
import re
from pathlib import Path

from speechprobe.corpus.audio import Audio
from speechprobe.corpus.folder import Folder, locate, read_pairs, recipe_bases
from speechprobe.corpus.manifest import segment
from speechprobe.corpus.records import Utterance
from speechprobe.corpus.sources import Command, Source
from speechprobe.errors import InputError


def read(folder: Folder) -> list[Utterance]:
    homes = [file.parent for file in folder.named(r"wav\.scp")]
    # A data folder's own subfolders (split4/1/, ...) are parts of it, not more data.
    outermost = [home for home in homes if not any(other in home.parents for other in homes)]
    return [utterance for home in outermost for utterance in _read_data(folder, home)]


def _read_data(folder: Folder, home: Path) -> list[Utterance]:
    sources = {name: _source(entry, home, folder) for name, entry in read_pairs(home / "wav.scp").items()}
    audio = {name: Audio(source) for name, source in sources.items()}
    if (home / "segments").exists():
        entries = read_pairs(home / "segments").items()
        audio = {name: _segment(entry, sources, f"{home / 'segments'}, {name}") for name, entry in entries}
    texts, speakers, languages = (read_pairs(home / name) for name in ("text", "utt2spk", "utt2lang"))
    tables = {
        file.name: read_pairs(file)
        for file in folder.named(r"(spk|utt)2(?!(spk|utt|lang|dur|num_frames|uniq)$)\w+")
        if file.parent == home
    }
    utterances = []
    for name, sound in audio.items():
        owner = {"utt": name, "spk": speakers.get(name, "")}
        labels = {title[4:]: table[owner[title[:3]]] for title, table in tables.items() if owner[title[:3]] in table}
        text, split = texts.get(name) or None, folder.split_of(home)
        utterances.append(Utterance(name, sound, speakers.get(name), text, split, languages.get(name), labels=labels))
    return utterances


def _source(entry: str, home: Path, folder: Folder) -> Source:
    if entry.endswith("|"):
        return Command.if_allowed(entry[:-1].strip(), Path.cwd(), folder.allow_commands, home / "wav.scp")
    if re.search(r"\.ark:\d+$", entry):
        raise InputError(f"{home / 'wav.scp'} points into Kaldi archives ({entry}). Write them out with wav-copy.")
    return locate(entry, recipe_bases(home))


def _segment(entry: str, sources: dict[str, Source], place: str) -> Audio:
    try:
        recording, start, end, *rest = entry.split()
        source, times, channel = sources[recording], (float(start), float(end)), int(rest[0]) if rest else None
    except (KeyError, ValueError) as error:
        raise InputError(f"{place}: expected a recording from wav.scp, a start and an end, not {entry!r}.") from error
    return segment(source, times[0], math.nan if times[1] == -1 else times[1], place, channel)
