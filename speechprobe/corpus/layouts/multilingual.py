"""Multilingual LibriSpeech and FLEURS, as their makers publish them."""

import re

from speechprobe.corpus.audio import Audio
from speechprobe.corpus.folder import Folder, read_lines, read_pairs
from speechprobe.corpus.records import Utterance

_FLEURS_COLUMNS = 7  # sentence, file, raw text, normalised text, characters, samples, gender


def read_mls(folder: Folder) -> list[Utterance]:
    """``mls_LANGUAGE/SPLIT/`` holds ``transcripts.txt``, and ``audio/SPEAKER/BOOK/SPEAKER_BOOK_NUMBER``."""
    utterances = []
    for listing in folder.named(r"transcripts\.txt"):
        home = listing.parent / "audio"
        audio = {file.stem: file for file in folder.audio if file.parent.parent.parent == home}
        if not audio or not all(re.fullmatch(r"\d+_\d+_\d+", name) for name in audio):
            continue
        language = re.fullmatch(r"mls_([a-z]+)(_opus)?", listing.parent.parent.name)
        for name, text in read_pairs(listing).items():
            speaker, book = [*name.split("_"), ""][:2]
            sound = Audio(audio.get(name, home / speaker / book / f"{name}.flac"))
            split = folder.split_of(listing)
            utterances.append(
                Utterance(
                    name, sound, speaker, text or None, split, language[1] if language else None, labels={"book": book}
                )
            )
    return utterances


def read_fleurs(folder: Folder) -> list[Utterance]:
    """``LANGUAGE_REGION/`` holds a TSV file without a header for each split, and ``audio/SPLIT/``. It names no speakers."""
    utterances = []
    for table in folder.named(r"(train|dev|test)\.tsv"):
        home = table.parent / "audio" / table.stem
        rows = [line.split("\t") for line in read_lines(table)] if home.is_dir() else []
        if not rows or not all(len(row) == _FLEURS_COLUMNS and row[0].isdigit() for row in rows):
            continue
        code = re.fullmatch(r"([a-z]{2,3})(_[a-z0-9]+)+", table.parent.name)
        for sentence, file, text, *_, gender in rows:
            labels = {"sentence": sentence, "gender": gender}
            name, split = file.removesuffix(".wav"), folder.split_of(table)
            utterances.append(
                Utterance(name, Audio(home / file), None, text, split, code[1] if code else None, labels=labels)
            )
    return utterances
