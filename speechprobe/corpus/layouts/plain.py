"""Any folder of audio, with optional ``.lab``, ``.txt`` or ``.TextGrid`` files beside it."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from speechprobe.corpus.alignment.textgrids import read_alignment, read_tiers, tier_role
from speechprobe.corpus.audio import Audio
from speechprobe.corpus.folder import SPLIT_NAMES, Folder, default_ids, read_transcript
from speechprobe.corpus.records import SplitName, Utterance
from speechprobe.errors import InputError, Unusable
from speechprobe.progress import log


def read(folder: Folder) -> list[Utterance]:
    """The outermost folder that tells files apart is the speaker, and the innermost is the column ``label``."""
    if not folder.audio:
        return []
    parents = [file.parent.relative_to(folder.root).parts for file in folder.audio]
    homes = [tuple(part for part in parts if not _split_named(part)) for parts in parents]
    shared = len(os.path.commonprefix(homes))  # noqa: RUF071  # of tuples, so by whole names
    utterances: list[Utterance] = []
    for file, name, parts, home in zip(folder.audio, default_ids(folder.audio), parents, homes, strict=True):
        folders = home[shared:]
        utterance = Utterance(
            name,
            Audio(file),
            folders[0] if folders else None,
            _transcript(folder.existing(file.with_suffix(".lab"), file.with_suffix(".txt"))),
            next(filter(None, map(_split_named, parts)), None),
            alignment=folder.existing(file.with_suffix(".TextGrid")),
            labels={"label": folders[-1]} if folders else {},
        )
        utterances += _with_textgrid(utterance, utterance.alignment) if utterance.alignment else [utterance]
    return utterances


def read_files(files: Sequence[Path]) -> list[Utterance]:
    """Loose files, with the transcripts beside them."""
    texts = (next(filter(Path.is_file, (f.with_suffix(".lab"), f.with_suffix(".txt"))), None) for f in files)
    named = zip(files, default_ids(files), texts, strict=True)
    return [Utterance(name, Audio(file), text=_transcript(text)) for file, name, text in named]


def _split_named(folder: str) -> SplitName | None:
    """Not any name that holds such a word: ``dev_patel`` and ``test01`` are speakers."""
    return SPLIT_NAMES.get(re.sub(r"[-_ ]?(set|data|audio|wavs?|clips|files)$|^(audio|wavs?)[-_ ]", "", folder.lower()))


def _transcript(path: Path | None) -> str | None:
    try:
        return read_transcript(path)
    except InputError as error:
        log.warning("%s Until then its utterance has no transcript.", error)
        return None


def _with_textgrid(utterance: Utterance, grid: Path) -> Iterator[Utterance]:
    """A TextGrid is an alignment; or, without word and phone tiers, a transcript with a tier for each speaker."""
    try:
        tiers = read_tiers(grid)[0]
        if any(map(tier_role, tiers)):
            words = [] if utterance.text else read_alignment(grid, utterance.speaker)[0].words
            yield replace(utterance, text=utterance.text or " ".join(word.label for word in words) or None)
            return
    except Unusable:  # reported with its reason when alignments are read
        yield utterance
        return
    turns = sorted((turn, speaker) for speaker, tier in tiers.items() for turn in tier)
    if utterance.text or not turns:
        yield replace(utterance, alignment=None)
        return
    for number, ((start, end, text), speaker) in enumerate(turns, 1):
        yield replace(
            utterance,
            id=f"{utterance.id}_{number:03d}" if len(turns) > 1 else utterance.id,
            audio=replace(utterance.audio, start=start, end=end),
            speaker=speaker if len(tiers) > 1 else utterance.speaker or speaker,
            text=" ".join(text.split()),
            alignment=None,
        )
