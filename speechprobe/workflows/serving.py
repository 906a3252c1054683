"""`load_predictor`: a saved predictor that stays in memory, for a program that serves requests."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import pandas as pd

from speechprobe.compute import choose_device
from speechprobe.corpus.alignment.markup import without_markup
from speechprobe.corpus.audio import AUDIO_SUFFIXES, resample
from speechprobe.corpus.in_memory import audio_of, clip_rows
from speechprobe.corpus.manifest import HEADERS
from speechprobe.corpus.tables import Row
from speechprobe.engine.job import PathLike
from speechprobe.engine.stage import result_or_failure
from speechprobe.errors import InputError, Unusable
from speechprobe.extract.checkpoint import ModelLike
from speechprobe.extract.encoder import Encoder
from speechprobe.extract.loading import load
from speechprobe.extract.pooling import pool
from speechprobe.extract.reading import check_finite
from speechprobe.probing.predictor import probability_columns
from speechprobe.quality.mos.saved import SavedPredictor, load_for_use
from speechprobe.workflows.saved import SavedProbe, holds_mos_predictor

Answer = dict[str, Any]


class LoadedPredictor:
    """Call it with clips. It reads and writes no cache, and any number of threads may call it at once.

    ``labels`` are the names of what it predicts.
    """

    def __init__(
        self,
        labels: Sequence[str],
        columns: Sequence[str],
        encoders: Sequence[Encoder],
        answer: Callable[[Sequence[Any]], Answer],
    ):
        self.labels, self._columns, self._encoders, self._answer = list(labels), [*columns, "reason"], encoders, answer
        for encoder in encoders:
            encoder.layers  # noqa: B018  # measured now, and not within the first request
        takes_turns = any(not encoder.shareable or encoder.device == "mps" for encoder in encoders)
        self._turn: Any = threading.Lock() if takes_turns else nullcontext()

    def __call__(self, clips: Any, sample_rate: int = 16000) -> pd.DataFrame:
        """A row for each clip, in order. A clip that cannot be used has missing values and a ``reason``.

        ``clips`` is a path, an array, a tensor, a list of those, a DataFrame or a Hugging Face data set. A 2-D array is a
        batch of mono clips; put it in a list if it is one clip's channels. ``sample_rate`` is that of arrays and tensors.
        """
        if sample_rate < 1:
            raise InputError(f"sample_rate must be a positive number of samples a second, not {sample_rate}.")
        outcomes = (result_or_failure(self._answered, row) for row in clip_rows(clips, sample_rate))
        answers = [{"reason": str(outcome)} if isinstance(outcome, Unusable) else outcome for outcome in outcomes]
        return pd.DataFrame(answers, columns=self._columns)

    def __repr__(self) -> str:
        return f"<Predictor of {', '.join(self.labels)}>"

    def _answered(self, row: Row) -> Answer:
        signals = [_text_of(row)] if self._encoders[0].rate is None else _samples_of(row, self._encoders)
        with self._turn:
            return self._answer(signals)


def load_predictor(
    folder: PathLike, *, model: ModelLike | Sequence[ModelLike] | None = None, device: str | None = None
) -> LoadedPredictor:
    """Load what `select_layer` or `train_mos` saved, to apply it to clip after clip.

    Parameters
    ----------
    folder : path
        The predictor's folder.
    model : str, path, Encoder, or a list of them, optional
        Where the same weights are now, if they have moved or were built in memory.
    device : str, optional
        Such as "cpu" or "cuda". By default the best that is present.

    Returns
    -------
    LoadedPredictor
        Call it as ``predictor(clips, sample_rate=16000)``. It gives a DataFrame with a row for each clip, in order.

    Examples
    --------
    >>> _ = speechprobe.select_layer("ratings.csv", "wav2vec2", "register", "chosen", layers="conv2")
    >>> predictor = speechprobe.load_predictor("chosen")
    >>> predictor(["new-audio/115.wav", "missing.wav"])["register"].isna().tolist()
    [False, True]
    """
    device = choose_device(device)
    return (
        _of_mos(SavedPredictor(folder, model or ()), device)
        if holds_mos_predictor(folder)
        else _of_probe(SavedProbe(folder, model), device)
    )


def _of_probe(saved: SavedProbe, device: str) -> LoadedPredictor:
    if saved.pooling.by_span:
        raise InputError(
            f"This predictor reads single {saved.pooling.unit}s, which need a corpus. Use speechprobe.predict."
        )
    encoder, predictor = load(saved.checkpoint, device), saved.predictor
    layers = [layer for layer in encoder.layers if layer.name in predictor.layers]

    def answer(signals: Sequence[Any]) -> Answer:
        vectors = pool(encoder, signals[0], layers, deviation=saved.pooling.deviation)
        return {name: column[0] for name, column in predictor.predict(vectors).items()}

    probabilities = [name for head in predictor.heads for name in probability_columns(head.label, head.classes)]
    return LoadedPredictor(saved.labels, [*saved.labels, *probabilities], [encoder], answer)


def _of_mos(saved: SavedPredictor, device: str) -> LoadedPredictor:
    """Its rating stands under the label's own name, and under ``mos`` as in `predict_mos`."""
    predictor, encoders = load_for_use(saved.folder, saved.checkpoints, device)
    columns = list(dict.fromkeys([saved.about["label"], "mos"]))

    def answer(signals: Sequence[Any]) -> Answer:
        return dict.fromkeys(
            columns, float(check_finite("the prediction", np.array(predictor.rate(encoders, signals))))
        )

    return LoadedPredictor(columns[:1], columns, encoders, answer)


def _samples_of(row: Row, encoders: Sequence[Encoder]) -> list[np.ndarray]:
    """At each encoder's rate, after the checks that every command makes."""
    try:
        audio = audio_of(row)
    except InputError as error:
        raise Unusable(str(error)) from error
    pieces: list[np.ndarray] = []
    rate = audio.inspect(pieces)["rate"]
    return [resample(np.concatenate(pieces), rate, encoder.rate or rate) for encoder in encoders]


def _text_of(row: Row) -> str:
    """A predictor on a text model takes transcripts."""
    cells = {name.lower(): cell for name, cell in row.cells.items()}
    text = next((cells[name] for name in HEADERS["text"] if name in cells), None)
    if (
        text is None
        and isinstance(bare := cells.get("audio"), str)
        and not bare.lower().endswith(tuple(AUDIO_SUFFIXES))
    ):
        text = bare
    if not isinstance(text, str) or not without_markup(text):
        raise Unusable("no transcript")
    return without_markup(text)
