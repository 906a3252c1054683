"""Any folder of audio, with optional ``.lab``, ``.txt`` or ``.TextGrid`` files beside it."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from speechprobe.corpus.alignment.textgrids import read_alignment
from speechprobe.corpus.alignment.tiers import Tiers, aligned_tiers, read_grid, turn_tiers
from speechprobe.corpus.audio import Audio
from speechprobe.corpus.folder import SPLIT_NAMES, Folder, default_ids, read_transcript
from speechprobe.corpus.records import SplitName, Utterance
from speechprobe.errors import InputError, Unusable
from speechprobe.progress import log

_TURNS_HEARD = 20
_CLEARLY_LOUDER = 4  # 6 dB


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
            _transcript(folder.existing(file.with_suffix(suffix)) for suffix in (".lab", ".txt")),
            next(filter(None, map(_split_named, parts)), None),
            alignment=folder.existing(file.with_suffix(".TextGrid")),
            labels={"label": folders[-1]} if folders else {},
        )
        utterances += (
            _with_textgrid(utterance, utterance.alignment, folder.tiers) if utterance.alignment else [utterance]
        )
    return utterances


def read_files(files: Sequence[Path]) -> list[Utterance]:
    """Loose files, with the transcripts beside them."""
    texts = (filter(Path.is_file, (file.with_suffix(".lab"), file.with_suffix(".txt"))) for file in files)
    named = zip(files, default_ids(files), texts, strict=True)
    return [Utterance(name, Audio(file), text=_transcript(text)) for file, name, text in named]


def _split_named(folder: str) -> SplitName | None:
    """Not any name that holds such a word: ``dev_patel`` and ``test01`` are speakers."""
    return SPLIT_NAMES.get(re.sub(r"[-_ ]?(set|data|audio|wavs?|clips|files)$|^(audio|wavs?)[-_ ]", "", folder.lower()))


def _transcript(candidates: Iterable[Path | None]) -> str | None:
    try:
        return next(filter(None, map(read_transcript, candidates)), None)
    except InputError as error:
        log.warning("%s Until then its utterance has no transcript.", error)
        return None


def _with_textgrid(utterance: Utterance, grid: Path, annotations: Sequence[str]) -> Iterator[Utterance]:
    """A TextGrid is an alignment; or, without word and phone tiers, a transcript with a tier for each speaker."""
    try:
        contents = read_grid(grid)
        if aligned_tiers(contents.tiers):
            words = [] if utterance.text else read_alignment(grid, utterance.speaker)[0].words
            yield replace(utterance, text=utterance.text or " ".join(word.label for word in words) or None)
            return
    except Unusable:  # reported with its reason when alignments are read
        yield utterance
        return
    tiers = turn_tiers(contents, annotations)
    turns = sorted((turn, speaker) for speaker, tier in tiers.items() for turn in tier)
    if utterance.text or not turns:
        yield replace(utterance, alignment=None)
        return
    channels = _channels(utterance.audio, tiers)
    for number, ((start, end, text), speaker) in enumerate(turns, 1):
        yield replace(
            utterance,
            id=f"{utterance.id}_{number:03d}" if len(turns) > 1 else utterance.id,
            audio=replace(utterance.audio, start=max(start, 0), end=end, channel=channels.get(speaker)),
            speaker=speaker if len(tiers) > 1 else utterance.speaker or speaker or None,
            text=" ".join(text.split()),
            alignment=None,
        )


def _channels(audio: Audio, tiers: Tiers) -> dict[str, int]:
    """In a dialogue on several channels, each speaker's own: the one that is clearly loudest when they speak alone.

    Where no one ever speaks alone, the first half of the tiers gets the first channel, as in the Montreal Forced Aligner.
    """
    channels = {}
    for position, (speaker, turns) in enumerate(tiers.items() if len(tiers) > 1 else ()):
        others = np.array([turn[:2] for name in tiers if name != speaker for turn in tiers[name]]).reshape(-1, 2)
        alone = (turn for turn in turns if not ((others[:, 0] < turn.end) & (others[:, 1] > turn.start)).any())
        heard = list(islice(alone, _TURNS_HEARD))
        try:
            parts = [replace(audio, start=max(turn.start, 0), end=turn.end) for turn in heard or turns[:1]]
            powers = np.sum([part.channel_powers() for part in parts], 0, keepdims=True).ravel()
        except Unusable:  # reported with its reason when the audio is checked
            return {}
        if heard and len(powers) > 1 and powers.max() > _CLEARLY_LOUDER * np.sort(powers)[-2]:
            channels[speaker] = int(powers.argmax())
        elif not heard and len(powers) == 2 and len(tiers) % 2 == 0:
            channels[speaker] = 2 * position // len(tiers)
    return channels
