"""Whether more labels would help: the score on the same test folds when a probe learns from fewer utterances."""

from dataclasses import replace

import numpy as np
import pandas as pd

from speechprobe.engine.job import Job
from speechprobe.probing.folds import Fold, Split
from speechprobe.probing.intervals import difference_test
from speechprobe.probing.probes import HeldOutPredictions, trainable
from speechprobe.probing.scoreboard import Scoreboard, bounded
from speechprobe.probing.step import LayerInput, probe_layers
from speechprobe.probing.study import Study

_SHARES = (1 / 8, 1 / 4, 1 / 2)
_FEWEST_UTTERANCES = 8


def learning_curve(
    job: Job, study: Study, board: Scoreboard, layer: LayerInput, whole: HeldOutPredictions
) -> pd.DataFrame:
    """A row for each target and share. ``whole`` is the layer's result with all the rows, which each is set against."""
    # Each smaller set lies within the larger ones, and a phone or frame goes with its utterance.
    turns = np.random.default_rng([study.settings.seed, 3]).permutation(study.grouping.count)[study.owners]
    labels, scores, tables = board.labels, board.scores, []
    for share in (*_SHARES, 1):
        split = _thinned(board.split, turns < share * study.grouping.count)
        utterances = np.mean([len(np.unique(study.owners[fold.train])) for fold in split.folds])
        is_trainable = all(len(trainable(labels, fold)) == len(labels.names) for fold in split.folds)
        if share < 1 and (utterances < _FEWEST_UTTERANCES or not is_trainable):
            continue
        (held_out,) = probe_layers(job, [layer], labels, split, study.settings)[0].values() if share < 1 else [whole]
        names = {"model": layer.model, "layer": layer.layer, "target": labels.names, "metric": scores.task_metrics}
        test = difference_test(scores.task_draws(held_out) - scores.task_draws(whole), scores.units)
        sizes = {"share": share, "utterances": round(utterances)}
        tables.append(pd.DataFrame(names | sizes | bounded("score", scores.task_score(held_out)) | test))
    return pd.concat(tables, ignore_index=True)


def _thinned(split: Split, is_kept: np.ndarray) -> Split:
    def thinned(fold: Fold) -> Fold:
        fewer = fold.mapped(lambda rows: rows[is_kept[rows]])
        return fewer._replace(test=fold.test, inner=[holdout for holdout in fewer.inner if all(map(len, holdout))])

    return replace(split, folds=list(map(thinned, split.folds)))
