"""`compare`: how alike the layers of one or two models are."""

from collections.abc import Sequence
from itertools import combinations_with_replacement, product
from typing import Unpack

import numpy as np
import pandas as pd

from speechprobe.corpus.reading import CorpusLike, read_corpus
from speechprobe.errors import InputError
from speechprobe.probing.similarity import ROWS_PER_AXIS, Axes, similarities
from speechprobe.progress import bar
from speechprobe.report.results import Results
from speechprobe.storage.digest import digest
from speechprobe.workflows.extraction import Pooling
from speechprobe.workflows.job import Job, PathLike, Resources, as_list
from speechprobe.workflows.provenance import library_versions
from speechprobe.workflows.publishing import open_output, write_results
from speechprobe.workflows.target_plan import TargetPlan
from speechprobe.workflows.target_values import TargetSettings, TargetSource
from speechprobe.workflows.vectors import ModelLike, check_transcripts, get_vectors, open_models

MOST_ROWS = 10_000


def compare(
    corpus: CorpusLike,
    models: ModelLike | Sequence[ModelLike],
    out: PathLike | None = None,
    *,
    layers: str | Sequence[str] | None = None,
    pooling: str = "mean",
    precision: str = "exact",
    alignments: PathLike | None = None,
    seed: int = 0,
    **resources: Unpack[Resources],
) -> Results:
    """Linear CKA and PWCCA between all layers, within each model and between models: the result's ``similarity``.

    With over 10,000 rows, a sample drawn with ``seed`` is used.
    """
    folder, read, how = open_output(out, "compare"), read_corpus(corpus), Pooling.named(pooling)
    with Job(**resources) as job:
        opened = open_models(job, models, as_list(layers), how, precision)
        check_transcripts(opened, read)
        sample = read.sample(MOST_ROWS, seed) if len(read) > MOST_ROWS else read
        source = TargetSource(job, sample, TargetPlan(), TargetSettings(alignments), how.unit)
        vectors = [get_vectors(job, model, source.recordings, how, source.spans) for model in opened]
        ids = source.recordings.keeping(job, set(read.ids).intersection(*(own.ids for own in vectors))).corpus.ids
        count = len(ids) if source.spans is None else int(source.spans["id"].isin(ids).sum())
        if count < 3:
            raise InputError("Similarity needs at least 3 usable utterances.")
        rows = np.sort(np.random.default_rng(seed).permutation(count)[:MOST_ROWS])
        if len(rows) < ROWS_PER_AXIS * max(layer.width for model in opened for layer in model.wanted):
            job.note(
                f"With {len(rows)} rows, PWCCA compares each layer's {max(1, len(rows) // ROWS_PER_AXIS)} strongest axes."
            )
        axes = {
            model.name: {layer: Axes.of(own.of(ids)[layer][rows]) for layer in own}
            for model, own in zip(opened, vectors, strict=True)
        }
        table = _all_pairs(axes).assign(corpus=read.name)
        settings = {"pooling": pooling, "precision": precision, "seed": seed}
        about = {
            "command": "compare",
            "corpus": read.name,
            "utterances": len(ids),
            "models": [model.provenance() for model in opened],
            "settings": settings,
            "conditions": digest(settings, ids),
            "notes": job.notes,
            "versions": library_versions(),
        }
        results = Results([about], similarity=table, skipped=job.skipped)
        if folder:
            with folder.publishing("compare") as target:
                write_results(results, target, job.workers)
    return results


def _all_pairs(axes: dict[str, dict[str, Axes]]) -> pd.DataFrame:
    pairs = [((a, i), (b, j)) for a, b in combinations_with_replacement(axes, 2) for i, j in product(axes[a], axes[b])]
    found: dict[tuple, tuple[float, float, float]] = {}
    with bar("Comparing layers", len(pairs)) as progress:
        for first, second in pairs:
            if (first, second) not in found:
                cka, forward, backward = similarities(axes[first[0]][first[1]], axes[second[0]][second[1]])
                found[second, first], found[first, second] = (cka, backward, forward), (cka, forward, backward)
            progress.update()
    rows = [(*first, *second, *found[first, second]) for first, second in pairs]
    return pd.DataFrame(rows, columns=["model_a", "layer_a", "model_b", "layer_b", "cka", "pwcca", "pwcca_by_b"])
