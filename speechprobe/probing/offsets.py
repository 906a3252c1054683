"""Time-resolved probes, after Liu et al. (2024): one linear probe for each layer and distance from a phone's onset."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from speechprobe.engine.job import Job
from speechprobe.probing.scoreboard import bounded
from speechprobe.probing.step import LayerInput, probe_layers
from speechprobe.probing.study import Study

NEIGHBOUR = "phone at that time"  # the baseline that knows only which phone is being spoken at the offset
_MOST_FOLDS = 5


def offset_scores(job: Job, study: Study, inputs: Mapping[float, Sequence[LayerInput]]) -> pd.DataFrame:
    """``inputs`` has the same layers, in the same order, for each offset in seconds."""
    study = replace(study, settings=replace(study.settings, probe="ridge", most_folds=_MOST_FOLDS))
    # A layer's offsets come together, since they are read from the cache together.
    by_layer = zip(*inputs.values(), strict=True)
    cases = [(offset, one) for of_layer in by_layer for offset, one in zip(inputs, of_layer, strict=True)]
    renamed = [one._replace(layer=f"{one.layer} at {offset} s") for offset, one in cases]
    tables = []
    for labels, split in study.splits:
        board = study.scoreboard(labels, split)
        held_out, _ = probe_layers(job, renamed, labels, split, study.settings)
        for (offset, one), predicted in zip(cases, held_out.values(), strict=True):
            names = {"model": one.model, "layer": one.layer, "target": labels.names, "offset_ms": round(1000 * offset)}
            scores = {"metric": labels.metrics, **bounded("score", board.scores.score(predicted))}
            tables.append(pd.DataFrame(names | scores)[board.flags == ""])
    return pd.concat(tables, ignore_index=True).assign(corpus=study.corpus)
