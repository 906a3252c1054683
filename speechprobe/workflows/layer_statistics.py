"""What `compare` says of each layer by itself: its rank and dimension, and how like it is to mel bands, phones and words."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from speechprobe.corpus.alignment.markup import UNKNOWN
from speechprobe.corpus.recordings import Recordings
from speechprobe.corpus.spans import SpannedCorpus
from speechprobe.engine.stage import Stage, Step
from speechprobe.engine.workers import Needs
from speechprobe.extract.checkpoint import LOG_MEL
from speechprobe.extract.extraction import Pooling
from speechprobe.extract.models import Model, open_models
from speechprobe.extract.step import Vectors, get_vectors
from speechprobe.features.spans import bare_phone
from speechprobe.probing.geometry import effective_rank, intrinsic_dimension
from speechprobe.probing.similarity import PreparedLayer, pwcca
from speechprobe.storage.digest import digest
from speechprobe.storage.shards import Entry

COLUMNS = ["effective_rank", "intrinsic_dimension", "cca_mel", "cca_phone", "cca_word"]
_UTTERANCES, _ROWS = 200, 8000  # far more rows than any layer is wide, since a rank cannot exceed them
_FEWEST_TOKENS, _MOST_CLASSES = 10, 500  # of a phone or word
_APART = 0.25  # seconds; the nearest neighbour of a frame would otherwise be the next frame


def layer_statistics(
    speech: SpannedCorpus, recordings: Recordings, models: Sequence[Model], pooled: Mapping[str, Vectors]
) -> tuple[pd.DataFrame, dict[str, int]]:
    """A row for each model and layer, and how many frames, phones and words were used.

    A model without a time axis has only the rank and dimension of its ``pooled`` vectors.
    """
    job, seed = speech.job, speech.spanning.seed
    sample = recordings.keeping(job, recordings.corpus.sample(_UTTERANCES, seed).ids)
    timed = [model for model in models if all(layer.hop for layer in model.wanted)]
    spans, counts = _spans(speech, sample) if timed else None, {}
    views: dict[str, tuple[np.ndarray, Any]] = {}
    if spans is not None:
        (log_mel,) = open_models(job, LOG_MEL, (), Pooling())
        random = np.random.default_rng(seed)
        for kind, rows in spans.groupby("kind"):
            picks = random.permutation(rows.index)
            if kind == "mel":
                reference = get_vectors(job, log_mel, sample, Pooling("frame"), spans)["log_mel"][picks]
            else:
                reference = pd.get_dummies(rows.loc[picks, "label"]).to_numpy(np.float32)
            views[f"cca_{kind}"], counts[kind] = (picks, PreparedLayer(reference)), len(picks)
        frames = spans[spans["kind"] == "mel"]
        is_apart = ~(frames.groupby("id")["start"].diff() < _APART)
        views["apart"] = random.permutation(frames.index[is_apart]), None
    rows = []
    for model in models:
        if model in timed:
            exact = replace(model.only([layer.name for layer in model.wanted]), lowered="")
            vectors = get_vectors(job, exact, sample, Pooling("frame"), spans)
        else:
            vectors = pooled[model.name].of(recordings.corpus.ids)
        task = partial(_measure, views if model in timed else {})
        step = Step(
            "statistics", f"Measuring {model.name}", {"version": 1, "seed": seed}, task, Needs(torch=True, at_once=4)
        )
        labels = [] if spans is None else spans["label"].tolist()
        stage = Stage(job, step, vectors, partial(digest, vectors.digest(), labels))
        rows += [{"model": model.name, "layer": layer, **stage.record(layer)} for layer in vectors]
    return pd.DataFrame(rows, columns=["model", "layer", *COLUMNS]), counts


def _spans(speech: SpannedCorpus, sample: Recordings) -> pd.DataFrame:
    """Frames, phones and words, with their ``kind``. All are read in one pass."""
    ids, random = sample.corpus.ids, np.random.default_rng(speech.spanning.seed)
    parts = [speech.frames(-(-_ROWS // len(ids)), ids).assign(kind="mel")]
    for kind in ("phone", "word") if speech.can_align else ():
        tier = speech.tier(kind)
        tier = tier[tier["id"].isin(ids) & (tier["label"] != UNKNOWN)]
        tier = tier.assign(label=tier["label"].map(bare_phone)) if kind == "phone" else tier
        tier = tier.sample(min(len(tier), _ROWS), random_state=random)
        counts = tier["label"].value_counts().head(_MOST_CLASSES)
        if len(common := counts.index[counts >= _FEWEST_TOKENS]) > 1:
            parts.append(tier[tier["label"].isin(common)].assign(kind=kind))
        else:
            speech.job.note(f"No CCA against {kind}s: it needs two that are aligned {_FEWEST_TOKENS} times each.")
    if not speech.can_align:
        speech.job.note(f"No CCA against phones and words: {speech.why_no_english}. Give TextGrids with --alignments.")
    return speech.in_order(pd.concat(parts))


def _measure(views: Mapping[str, tuple[np.ndarray, Any]], vectors: np.ndarray) -> Entry:
    frames, apart = (vectors[views[name][0]] if views else vectors for name in ("cca_mel", "apart"))
    found = {"effective_rank": effective_rank(frames), "intrinsic_dimension": intrinsic_dimension(apart)}
    for name, (picks, reference) in views.items():
        if reference is not None:  # as in Pasad et al. (2021), directions are weighted by the bands or the labels
            found[name] = pwcca(PreparedLayer(vectors[picks]), reference)[1]
    return Entry(found)
