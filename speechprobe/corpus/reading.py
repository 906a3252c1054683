"""`read_corpus`: whatever the user has, as a `Corpus`."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from speechprobe.corpus.audio import AUDIO_SUFFIXES
from speechprobe.corpus.folder import Folder
from speechprobe.corpus.in_memory import dataset_rows, is_dataset
from speechprobe.corpus.labels import averaged
from speechprobe.corpus.layouts import LAYOUTS, manifests, plain
from speechprobe.corpus.manifest import HEADERS, frame_rows, from_rows
from speechprobe.corpus.outputs import distinct_by_system, read_described_folders
from speechprobe.corpus.records import Corpus, Utterance
from speechprobe.corpus.tables import Row, header_name
from speechprobe.errors import InputError, printable

CorpusLike: TypeAlias = Corpus | str | os.PathLike[str] | pd.DataFrame | Mapping[str, Any] | Sequence[Any]


def read_corpus(
    source: CorpusLike,
    *,
    sample_rate: int | None = None,
    language: str | None = None,
    speakers: str | Sequence[str | int] | None = None,
    limit: int | None = None,
    seed: int = 0,
    allow_commands: bool = False,
    average: str | None = None,
    by_system: bool = False,
    tiers: Sequence[str] = (),
) -> Corpus:
    """Read a corpus in any layout that speechprobe knows. No audio is decoded yet.

    Parameters
    ----------
    source : path, DataFrame, list, dict or Corpus
        A folder, a manifest, an audio file, a DataFrame with a manifest's columns, a Hugging Face data set, a list
        of files or arrays, or a dict of them by id.
    sample_rate : int, optional
        The rate of audio that is given as arrays.
    language : str, optional
        The language of the utterances that declare none.
    speakers : str or list, optional
        Keep only these speakers. In a string, commas separate them.
    limit : int, optional
        Keep a sample of this many utterances, spread evenly over the speakers.
    seed : int
        Draws that sample.
    allow_commands : bool
        Run the shell commands in Kaldi and Lhotse files.
    average : str, optional
        A column of ratings. Rows with the same audio, one for each listener, become one row with their mean.
    by_system : bool
        Read systems' outputs for `evaluate`, where an id may recur in each system.
    tiers : list
        TextGrid tiers that hold labels, and so must not be taken for a speaker's turns.

    Returns
    -------
    Corpus
        With ``ids``, ``columns``, ``column(name)`` and ``sample(n)``.

    Examples
    --------
    >>> corpus = speechprobe.read_corpus("ratings.csv", limit=12)
    >>> len(corpus), corpus.columns
    (12, ['speaker', 'mos', 'register'])
    """
    merged = partial(distinct_by_system, average=average) if by_system else partial(averaged, column=average)
    if isinstance(source, Corpus):
        whole = source.having(merged(source.utterances)).read_from(source, {})
    elif isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        whole = replace(_read_path(path, allow_commands, merged, by_system, tiers), source=Path(os.path.abspath(path)))
    elif is_dataset(source):
        rows, classes = dataset_rows(source)
        rows = [Row(place, {"sample_rate": sample_rate} | cells) for place, cells in rows] if sample_rate else rows
        utterances = merged(from_rows(rows, [Path.cwd()], {**HEADERS, "text": (*HEADERS["text"], "sentence")}))
        whole = Corpus("data set", utterances, class_columns=tuple(map(header_name, classes)))
    else:
        categories = source.select_dtypes("category") if isinstance(source, pd.DataFrame) else ()
        utterances = merged(_read_memory(source, sample_rate))
        whole = Corpus("corpus", utterances, class_columns=tuple(map(header_name, categories)))
    corpus = whole
    if language:
        corpus = corpus.having(replace(u, language=u.language or language) for u in corpus)
    named = speakers.split(",") if isinstance(speakers, str) else () if speakers is None else speakers
    kept = [str(speaker).strip() for speaker in named]
    if kept:
        corpus = corpus.of_speakers(kept)
    options = {
        "language": language,
        "speakers": kept,
        "allow_commands": allow_commands,
        "average": average,
        "by_system": by_system,
        "tiers": list(tiers),
    }
    corpus = corpus.read_from(whole, {name: value for name, value in options.items() if value})
    return corpus if limit is None else corpus.sample(limit, seed)


def with_alignments(corpus: Corpus, folder: str | os.PathLike[str]) -> Corpus:
    """Point each utterance at its TextGrid under ``folder``, and at no other alignment."""
    if not Path(folder).is_dir():
        raise InputError(f"The alignments folder {folder} does not exist.")
    found = _find_textgrids(corpus, Path(folder))
    if not any(found):
        raise InputError(f"{folder} holds no TextGrid named after an utterance, such as {corpus.ids[0]}.TextGrid.")
    return corpus.having(replace(u, alignment=grid) for u, grid in zip(corpus, found, strict=True))


def _find_textgrids(corpus: Corpus, root: Path) -> list[Path | None]:
    """By id, or else by the audio file's stem. Where names recur, the path must also hold the speaker or folder."""
    by_stem = defaultdict(list)
    for grid in Folder(root).named(r".*\.TextGrid"):
        by_stem[grid.stem].append(grid)
    files = {u.audio.source for u in corpus if isinstance(u.audio.source, Path)}
    speakers = {utterance.speaker for utterance in corpus}
    audio_stems = Counter(file.stem for file in files)

    def find(utterance: Utterance) -> Path | None:
        exact, source = root / f"{utterance.id}.TextGrid", utterance.audio.source
        if exact in by_stem[exact.stem]:
            return exact
        named = by_stem[utterance.id] or (by_stem[source.stem] if isinstance(source, Path) else [])
        grids = [grid for grid in named if speakers.intersection(grid.relative_to(root).parts) <= {utterance.speaker}]
        if isinstance(source, Path) and (
            len(grids) > 1 or (audio_stems[source.stem] > 1 and not by_stem[utterance.id])
        ):
            grids = [grid for grid in grids if {utterance.speaker, source.parent.name} & {*grid.parts}]
        return grids[0] if len(grids) == 1 else None

    return [find(utterance) for utterance in corpus]


def _read_path(
    path: Path, allow_commands: bool, merged: Callable[..., Sequence[Utterance]], by_system: bool, tiers: Sequence[str]
) -> Corpus:
    if not path.exists():
        raise InputError(f"The corpus {path} does not exist.")
    path = Path(os.path.abspath(path))  # workers may have another working folder
    if path.is_file():
        is_audio = path.suffix.lower() in AUDIO_SUFFIXES
        utterances = plain.read_files([path]) if is_audio else manifests.read_file(path, allow_commands)
        layout = "audio file" if is_audio else "manifest"
        corpus = Corpus(f"{path.parent.name}/{path.name}", merged(utterances), layout, path.parent)
    else:
        folder = Folder(path, allow_commands, tiers)
        first = [("audio folder", read_described_folders)] if by_system else []
        readings = ((layout, read(folder)) for layout, read in [*first, *LAYOUTS.items()])
        layout, utterances = next((reading for reading in readings if reading[1]), ("", []))
        if not utterances:
            raise InputError(f"{path} holds no audio files and no manifest.")
        corpus = Corpus(path.name, merged(utterances), layout, path)
    return _with_printable_names(_with_nearby_textgrids(corpus))


def _with_printable_names(corpus: Corpus) -> Corpus:
    """Ids, speakers and labels may come from file names, which need not be UTF-8."""

    def renamed(u: Utterance) -> Utterance:
        labels = {name: printable(cell) for name, cell in u.labels.items()}
        names = printable(u.id), u.speaker and printable(u.speaker), labels
        return u if names == (u.id, u.speaker, u.labels) else replace(u, id=names[0], speaker=names[1], labels=labels)

    return replace(corpus, name=printable(corpus.name), utterances=list(map(renamed, corpus)))


def _with_nearby_textgrids(corpus: Corpus) -> Corpus:
    """Take TextGrids from the corpus's own ``TextGrid/`` folder or from beside the audio."""
    if corpus.layout == "audio folder" or any(utterance.alignment for utterance in corpus):
        return corpus
    if (corpus.folder / "TextGrid").is_dir():
        found = _find_textgrids(corpus, corpus.folder / "TextGrid")
    else:
        sources = (utterance.audio.source for utterance in corpus)
        beside = (s.parent / f"{s.stem}.TextGrid" if isinstance(s, Path) else None for s in sources)
        found = [grid if grid and os.path.isfile(grid) else None for grid in beside]
    return corpus.having(replace(u, alignment=grid) if grid else u for u, grid in zip(corpus, found, strict=True))


def _read_memory(source: Any, sample_rate: int | None) -> list[Utterance]:
    if isinstance(source, pd.DataFrame):
        rows = frame_rows(source)
    elif isinstance(source, Mapping):
        rows = [Row(f"item {name!r}", {"id": name, "audio": sound}) for name, sound in source.items()]
    elif isinstance(source, Sequence):
        if all(isinstance(item, str | os.PathLike) for item in source):
            return plain.read_files([Path(item).absolute() for item in source])
        rows = [Row(f"item {number}", {"audio": sound}) for number, sound in enumerate(source)]
    else:
        raise InputError(f"A corpus is a path, a DataFrame, a list or a dict, not a {type(source).__name__}.")
    if sample_rate:
        rows = [Row(place, {"sample_rate": sample_rate} | cells) for place, cells in rows]
    return from_rows(rows, [Path.cwd()])
