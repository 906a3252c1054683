"""`lens`: every encoder layer, read through the model's own head."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import pandas as pd

from speechprobe.corpus.reading import CorpusLike
from speechprobe.corpus.recordings import check_audio
from speechprobe.engine.job import PathLike
from speechprobe.errors import InputError
from speechprobe.extract.checkpoint import ModelLike
from speechprobe.extract.extraction import Pooling
from speechprobe.extract.models import Model, open_models
from speechprobe.extract.recognition import Transcribing, check_has_head, is_whisper
from speechprobe.extract.step import get_vectors
from speechprobe.quality.transcripts import ErrorRates, languages_of
from speechprobe.report.lens import LensResults
from speechprobe.workflows.arguments import as_list
from speechprobe.workflows.dataset import extent, grouping_of
from speechprobe.workflows.request import Options, Request


def lens(
    corpus: CorpusLike,
    models: ModelLike | Sequence[ModelLike],
    out: PathLike | None = None,
    *,
    layers: str | Sequence[str] | None = None,
    group: str | None = None,
    seed: int = 0,
    **options: Unpack[Options],
) -> LensResults:
    """Transcribe from every encoder layer with the model's own CTC head or Whisper's decoder. Nothing is trained.

    Parameters
    ----------
    corpus : path, DataFrame or Corpus
        Anything that `read_corpus` takes, with transcripts.
    models : str, path, Encoder, or a list of them
        Short names, Hugging Face ids or local checkpoints.
    out : path, optional
        The folder for the tables, figures and report. Without it, nothing is written.
    layers : str or list, optional
        Names, patterns or ranges, such as "layer7", "conv*" or "layer3..layer9". By default all.
    group : str, optional
        The column that intervals resample. By default the speaker.
    seed : int
        For the intervals, and the sample that ``limit`` asks for.
    **options
        ``limit``, ``speakers``, ``language``, ``allow_commands`` and ``sample_rate``, as in `read_corpus`; and ``cache``,
        ``jobs``, ``device``, ``ray`` and ``weights``, which say where the work runs. ``overwrite=True`` replaces the
        results of another study.

    Returns
    -------
    LensResults
        ``table`` has each layer's WER and CER, and ``transcripts`` each clip's.

    Examples
    --------
    >>> clips = speechprobe.synthesize(["The kettle has boiled."], "spoken", voices="en_US-john-medium", vary=False)
    >>> speechprobe.lens(clips, "wav2vec2", layers="layer1,layer12").table["wer"].is_monotonic_decreasing
    True
    """
    request = Request("lens", locals())
    folder, read = request.output_folder(out, LensResults.files().values()), request.read(corpus)
    with request.job() as job:
        languages = languages_of(job, read)
        opened = list(map(_readable, open_models(job, models, as_list(layers), Pooling())))
        recordings = check_audio(job, read).keeping(job, languages)
        heard = [
            get_vectors(job, model, recordings, Transcribing(model.checkpoint, blocks_of(model)[-1]), languages)
            for model in opened
        ]
        recordings = recordings.keeping(job, set(languages).intersection(*(vectors.ids for vectors in heard)))
        job.settle_on(recordings.corpus.ids)
        groups, resampled = grouping_of(recordings.corpus.without_splits(), group, hold_out_sentences=False).units()
        rows, clips = [], []
        for model, vectors in zip(opened, heard, strict=True):
            transcripts = {layer: vectors.of(recordings.corpus.ids).texts(layer) for layer in vectors}
            rates = ErrorRates(recordings.corpus, languages, transcripts, groups, seed, spellings_of(model))
            tied = rates.tied()
            for layer in transcripts:
                own = rates.bounded("wer", [layer]) | rates.bounded("cer", [layer], "cer")
                rows.append({"model": model.name, "layer": layer, **own, "tied_with_best": layer in tied})
            clips.append(rates.by_clip("layer").assign(model=model.name))
        about = [
            model.provenance() | {"head": "decoder" if is_whisper(model.checkpoint) else "CTC head"} for model in opened
        ]
        facts = {"models": about, "resampled": resampled, "splits": [f"intervals resample {resampled}s"]}
        record = request.record(job, **extent(recordings), **facts)
        results = LensResults([record], pd.DataFrame(rows), pd.concat(clips, ignore_index=True), skipped=job.skipped)
        request.publish(results, folder, job)
    return results


def blocks_of(model: Model) -> list[str]:
    """The layers that have the width and the frames that a head reads."""
    return [name for name in model.stack if re.fullmatch(r"layer\d+", name)]


def spellings_of(model: Model) -> Path | None:
    """Whisper's list of British and American spellings, which its published error rates allow for."""
    file = model.checkpoint.path and model.checkpoint.path / "normalizer.json"
    return file if file and file.is_file() else None


def _readable(model: Model) -> Model:
    check_has_head(model.checkpoint, "Try a model that was trained for recognition, such as wav2vec2 or whisper-base.")
    names = [layer.name for layer in model.wanted if layer.name in blocks_of(model)]
    if not names:
        raise InputError(
            f"The head of {model.name} can read only its blocks, {blocks_of(model)[0]}..{blocks_of(model)[-1]}."
        )
    return model.only(names)
