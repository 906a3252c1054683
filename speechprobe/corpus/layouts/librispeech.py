"""LibriSpeech and LibriTTS: ``part/speaker/chapter/``, with one transcript file for each chapter."""

import re
from pathlib import Path

from speechprobe.corpus.audio import Audio
from speechprobe.corpus.folder import Folder, read_lines, read_pairs, read_transcript
from speechprobe.corpus.records import Utterance


def read(folder: Folder) -> list[Utterance]:
    genders = _genders(folder)
    return [
        _utterance(folder, listing.with_name(name), text, genders)
        for listing in folder.named(r".+\.trans\.txt")
        for name, text in read_pairs(listing).items()
    ]


def read_libritts(folder: Folder) -> list[Utterance]:
    # Its .trans.tsv files list utterances that were never released, so the files beside the audio are used.
    genders = _genders(folder)
    return [
        _utterance(folder, file.with_name(file.name.partition(".")[0]), read_transcript(file), genders)
        for file in folder.named(r"\d+_\d+_\d+_\d+\.normalized\.txt")
    ]


def _utterance(folder: Folder, stem: Path, text: str | None, genders: dict[str, str]) -> Utterance:
    speaker, chapter = [*re.split("[-_]", stem.name), ""][:2]
    flac, wav = (stem.with_name(stem.name + suffix) for suffix in (".flac", ".wav"))
    labels = {"chapter": f"{speaker}-{chapter}"} | ({"gender": genders[speaker]} if speaker in genders else {})
    audio = Audio(folder.existing(flac, wav) or flac)
    return Utterance(stem.name, audio, speaker, text or None, folder.split_of(stem), "en", labels=labels)


def _genders(folder: Folder) -> dict[str, str]:
    tables = (place / name for place in (folder.root, folder.root.parent) for name in ("SPEAKERS.TXT", "SPEAKERS.txt"))
    table = next(filter(Path.is_file, tables), None) if folder.named(r".+\.(trans|normalized)\.txt") else None
    rows = (line.split("|") for line in read_lines(table) if line[0] != ";") if table else ()
    return {row[0].strip(): row[1].strip() for row in rows if len(row) > 1}
