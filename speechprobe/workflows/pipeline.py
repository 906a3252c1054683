"""`LayerVectors`: a layer's vectors as a step of a scikit-learn pipeline."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from speechprobe.corpus.in_memory import audio_of, clip_rows
from speechprobe.corpus.records import Corpus, Utterance
from speechprobe.engine.job import PathLike
from speechprobe.errors import InputError, check_known, listed
from speechprobe.extract.checkpoint import ModelLike
from speechprobe.workflows.extract import embed


class LayerVectors(TransformerMixin, BaseEstimator):
    """A scikit-learn transformer from clips to one layer's vectors. They are cached, so a search runs the model once.

    It takes what a loaded predictor takes: paths, arrays, tensors, a DataFrame or a Hugging Face data set.

    Parameters
    ----------
    model : str, path or Encoder
        A short name, a Hugging Face id or a local checkpoint.
    layer : str
        A layer's name. The layers of a pattern or range stand side by side.
    pooling : {"mean", "mean+std"}
        Over each clip.
    sample_rate : int
        The rate of clips that are given as arrays.
    cache : path, optional
        The cache's folder. By default ``SPEECHPROBE_CACHE``, or your user cache folder.
    device : str, optional
        Such as "cpu" or "cuda". By default the best that is present.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.pipeline import make_pipeline
    >>> pipeline = make_pipeline(speechprobe.LayerVectors("wav2vec2", "layer7"), Ridge())
    >>> pipeline.fit(["new-audio/115.wav", "new-audio/240.wav"], [115, 240]).predict(["new-audio/240.wav"]).shape
    (1,)
    """

    def __init__(
        self,
        model: ModelLike,
        layer: str,
        *,
        pooling: str = "mean",
        sample_rate: int = 16000,
        cache: PathLike | None = None,
        device: str | None = None,
    ):
        self.model, self.layer, self.pooling = model, layer, pooling
        self.sample_rate, self.cache, self.device = sample_rate, cache, device

    def fit(self, X: Any, y: Any = None) -> Self:
        """There is nothing to learn."""
        return self

    def transform(self, X: Any) -> np.ndarray:
        """A row for each clip. One that cannot be used is an error, since the rows must keep step with their labels."""
        check_known("pooling", [self.pooling], ("mean", "mean+std"))
        rows = clip_rows(X, self.sample_rate)
        corpus = Corpus("clips", [Utterance(row.place, audio_of(row), text=row.cells.get("text")) for row in rows])
        vectors = embed(
            corpus, self.model, layers=self.layer, pooling=self.pooling, cache=self.cache, device=self.device
        )
        if len(vectors.ids) < len(corpus):
            reasons = (f"{skip.id} ({skip.reason})" for skip in vectors.skipped.itertuples())
            raise InputError(f"These clips cannot be used: {listed(reasons, 5)}.")
        return np.concatenate(list(vectors.values()), 1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit, tags.input_tags.string, tags.input_tags.two_d_array = False, True, False
        return tags
