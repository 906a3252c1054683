"""`align`: word and phone TextGrids from the built-in aligner."""

from pathlib import Path
from typing import Unpack

from speechprobe.corpus.alignment.step import BUILT_IN, AlignedCorpus, Alignments
from speechprobe.corpus.alignment.textgrids import write_textgrid
from speechprobe.corpus.reading import CorpusLike
from speechprobe.engine.job import PathLike
from speechprobe.errors import InputError, listed
from speechprobe.report.base import write_record
from speechprobe.storage.sheets import write_csv
from speechprobe.workflows.request import Options, Request


def align(
    corpus: CorpusLike,
    out: PathLike | None = None,
    *,
    min_confidence: float | None = None,
    seed: int = 0,
    **options: Unpack[Options],
) -> Alignments:
    """Align English words and phones with the built-in aligner.

    Parameters
    ----------
    corpus : path, DataFrame or Corpus
        Anything that `read_corpus` takes.
    out : path, optional
        The folder for ``ID.TextGrid``, ``confidence.csv`` and ``skipped.csv``.
    min_confidence : float, optional
        The built-in aligner's results that score lower are dropped.
    seed : int
        Draws the sample that ``limit`` asks for.
    **options
        ``limit``, ``speakers``, ``language``, ``allow_commands`` and ``sample_rate``, as in `read_corpus`; and ``cache``,
        ``jobs``, ``device``, ``ray`` and ``weights``, which say where the work runs. ``overwrite=True`` replaces the
        results of another study.

    Returns
    -------
    Alignments
        A dict by id, with the tables ``confidence`` and ``skipped``.

    Examples
    --------
    >>> _ = speechprobe.synthesize(["The kettle has boiled."], "kettle", voices="en_US-john-medium")
    >>> (alignment,) = speechprobe.align("kettle").values()
    >>> [word.label for word in alignment.words]
    ['the', 'kettle', 'has', 'boiled']
    """
    request = Request("align", locals())
    read = request.read(corpus)
    if not any(utterance.text for utterance in read):
        raise InputError(f"{read.name} has no transcripts, so there is nothing to align.")
    escaping = [name for name in read.ids if Path(name).anchor or ".." in Path(name).parts or "\0" in name]
    if out is not None and escaping:
        raise InputError(f"These ids cannot be file names inside {out}: {listed(escaping)}.")
    files = [*(f"{name}.TextGrid" for name in read.ids), "skipped.csv", "confidence.csv", "run.json"]
    folder = request.output_folder(out, files, with_report=False)
    with request.job() as job:
        speech = AlignedCorpus(job, read, BUILT_IN, min_confidence)
        result = Alignments(speech.alignments, job.skipped)
        if not result:
            raise job.nothing_left()
    if folder:
        with request.publishing(folder, job) as target:
            for name, alignment in result.items():
                write_textgrid(alignment, speech.recordings.seconds(name), target / f"{name}.TextGrid")
            write_csv(result.confidence, target / "confidence.csv", digits=4)
            write_csv(result.skipped, target / "skipped.csv")
            write_record(request.record(job, corpus=read.name, utterances=len(read), **speech.provenance()), target)
    return result
