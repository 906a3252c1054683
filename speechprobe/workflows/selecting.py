"""`select_layer` and `predict`: choose the layer for the user's own label, and apply it to new audio."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd
from torch import Tensor

from speechprobe.corpus.labels import label_kind
from speechprobe.corpus.reading import CorpusLike, read_corpus
from speechprobe.errors import InputError
from speechprobe.extract.checkpoint import Checkpoint, find_model
from speechprobe.features.registry import TARGETS
from speechprobe.probing.labels import Labels
from speechprobe.probing.method import Method, Readout, as_tensor
from speechprobe.probing.mixing import learn_mix
from speechprobe.probing.predictions import Part, Predictions
from speechprobe.probing.predictor import Predictor
from speechprobe.probing.scoreboard import Scoreboard
from speechprobe.probing.splits import Fold, Split
from speechprobe.progress import bar
from speechprobe.report.results import BASELINE, Results
from speechprobe.storage.output import OutputFolder
from speechprobe.storage.sheets import write_csv
from speechprobe.workflows.embedding import embed_with
from speechprobe.workflows.extraction import Pooling
from speechprobe.workflows.job import Job, PathLike, Resources, as_list, check_destination
from speechprobe.workflows.materials import Materials, Request
from speechprobe.workflows.publishing import open_output, write_results
from speechprobe.workflows.readouts import read_layers
from speechprobe.workflows.study import layers_of, standard_baselines
from speechprobe.workflows.target_values import TargetSettings
from speechprobe.workflows.vectors import ModelLike, open_models

WEIGHTED, BEST = "weighted", "best"


def select_layer(
    corpus: CorpusLike,
    model: ModelLike,
    label: str,
    out: PathLike | None = None,
    *,
    test: CorpusLike | None = None,
    holdout: int | None = None,
    group: str | None = None,
    probe: str = "mlp",
    protocol: str = "default",
    seed: int = 0,
    seeds: int = 1,
    layers: str | Sequence[str] | None = None,
    pooling: str | None = None,
    precision: str = "exact",
    alignments: PathLike | None = None,
    min_confidence: float | None = None,
    **resources: Unpack[Resources],
) -> Results:
    """Rank the layers for a column or built-in target; the ranking is the result's ``layers``.

    The best layer and a learned weighted sum compete on validation data, and the winner is saved in ``out`` for
    `predict`. A phone or word target implies that pooling.
    """
    folder, read, method = open_output(out, "select"), read_corpus(corpus), Method(probe, protocol, seed, seeds)
    built_in = None if read.find_column(label_kind(label)[0]) else TARGETS.get(label)
    pooling = pooling or (built_in.family if built_in and built_in.family in ("phone", "word") else "mean")
    settings = TargetSettings(alignments, None, min_confidence)
    request = Request(
        read,
        [model],
        [label if built_in else f"column:{label}"],
        method,
        settings,
        test,
        holdout,
        group,
        as_list(layers),
        pooling,
        precision,
    )
    with Job(**resources) as job:
        materials = Materials(job, request)
        for column in materials.plan.columns.values():
            if column.nunique() < 2:
                raise InputError(f"The label {label} is constant or empty, so there is nothing to predict.")
        study, inputs = materials.study()
        ((labels, split),), (opened,) = study.splits, materials.models
        board = Scoreboard(labels, split, seed)
        if board.flags[0]:
            raise InputError(f"The label {label} cannot be probed: {board.flags[0]}.")
        readouts = read_layers(job, inputs, labels, split, method)[0]
        single, baselines = layers_of(opened.name, readouts), standard_baselines(readouts)
        width = Counter(layer.width for layer in reversed(opened.wanted)).most_common(1)[0][0]
        loaders = {one.layer: one.load for one in inputs if one.model == opened.name}

        def load(layer: str) -> Tensor:
            return as_tensor(layer, loaders[layer](), len(study.rows), job.device)

        mixed = {layer.name: load(layer.name) for layer in opened.wanted if layer.width == width}
        readouts[opened.name, WEIGHTED], weights = _read_weighted(list(mixed.values()), labels, split, method)
        ranking = _ranking(board, single, readouts[opened.name, WEIGHTED], baselines)
        ranking = ranking.assign(
            weight=ranking["layer"].map(dict(zip(mixed, weights, strict=True))),
            corpus=study.corpus,
            model=opened.name,
            target=labels.names[0],
        )
        held_out = Predictions(study.rows, seed, [Part(labels, split, readouts)])
        results = Results(
            [study.describe(job, materials.about("select"))], layers=ranking, skipped=job.skipped, held_out=held_out
        )
        if folder:
            winner = ranking.loc[ranking["saved"], "layer"].item()
            about = {"model": opened.provenance(), "pooling": pooling, "precision": precision, "probe": probe}
            predictor = _fit_predictor(
                mixed if winner == WEIGHTED else {winner: load(winner)}, labels, split.final, method, about
            )
            with folder.publishing("select") as target:
                predictor.save(target)
                write_results(results, target, job.workers)
    return results


def predict(
    predictor: PathLike,
    corpus: CorpusLike,
    out: PathLike | None = None,
    *,
    model: ModelLike | None = None,
    alignments: PathLike | None = None,
    **resources: Unpack[Resources],
) -> pd.DataFrame:
    """Apply what `select_layer` saved: a row of ``id`` and the label for each utterance, or for each span.

    The encoder runs no further than the predictor's layers. ``model`` says where the same weights are now, if they
    have moved or were built in memory.
    """
    saved = Predictor.load(OutputFolder(predictor).path)
    read, pooling = read_corpus(corpus), Pooling.named(saved.about["pooling"])
    check_destination(out, read)
    with Job(**resources) as job:
        (opened,) = open_models(job, [same_model(saved.about["model"], model)], (), pooling, saved.about["precision"])
        vectors = embed_with(job, read, opened.only(saved.layers), pooling, TargetSettings(alignments))
        table = pd.DataFrame({"id": vectors.ids}) if vectors.spans is None else vectors.spans[["id", "start", "end"]]
        table = table.assign(**{saved.label: saved.predict(vectors)})
    table.attrs["skipped"] = job.skipped.to_dict("records")
    if out is not None:
        write_csv(table, Path(out))
    return table


def same_model(recorded: Mapping[str, Any], model: ModelLike | None) -> Checkpoint:
    """The model that a predictor was trained on. Any other weights would give meaningless predictions."""
    if model is None and not recorded["source"]:
        raise InputError(
            f"The predictor was trained on {recorded['name']}, which was built in memory. Pass it as model."
        )
    spec = recorded["source"] + (f"@{recorded['revision']}" if recorded["revision"] else "")
    try:
        checkpoint = find_model(spec if model is None else model)
    except InputError as error:
        raise InputError(f"{error} If the predictor's model has moved, name it with --model.") from error
    if checkpoint.weights != recorded["weights"]:
        raise InputError(f"{checkpoint.name} does not have the weights that the predictor was trained on.")
    return checkpoint


def _read_weighted(
    layers: Sequence[Tensor], labels: Labels, split: Split, method: Method
) -> tuple[Readout, np.ndarray]:
    """The weighted sum's readout, with weights learned afresh in each fold, and their mean."""
    weights = []
    with bar("Weighting layers", len(split.folds) * len(method.each_seed)) as progress:

        def mixed(fold: Fold, seed: int) -> Tensor:
            mix = learn_mix(layers, labels, fold, seed)
            weights.append(mix.weights.cpu().numpy())
            progress.update()
            return mix(layers)

        return method.read(mixed, labels, split), np.mean(weights, 0)


def _ranking(
    board: Scoreboard, single: Mapping[str, Readout], weighted: Readout, baselines: Mapping[str, Readout]
) -> pd.DataFrame:
    (chosen,), own_choice = board.chosen(single)
    verdict, is_class = board.best_layers(single, baselines).iloc[0], board.labels.is_class[0]
    shown = {"mean": board.mean, **baselines} if is_class else baselines  # a constant has no rank correlation
    entries = [(name, "layer", readout) for name, readout in single.items()]
    entries += [(BEST, BEST, own_choice), (WEIGHTED, WEIGHTED, weighted)]
    entries += [(BASELINE + name, "baseline", readout) for name, readout in shown.items()]
    rows = []
    for name, kind, readout in entries:
        scores = board.scores(readout).iloc[0]
        bounds = scores[["accuracy", "accuracy_low", "accuracy_high"]] if is_class else board.spearman(readout)[:, 0]
        extras = scores[["r2", "balanced_accuracy", "validation_loss", "n_train", "n_test"]]
        rows.append(
            {
                "layer": name,
                **dict(zip(("score", "score_low", "score_high"), bounds, strict=True)),
                "kind": kind,
                **extras,
            }
        )
    table = pd.DataFrame(rows).set_index("layer", drop=False)
    losses = table["validation_loss"]
    return table.assign(
        metric="accuracy" if is_class else "spearman",
        rank=losses[table["kind"] == "layer"].rank(method="first"),
        tied_with_best=table["layer"].isin(verdict["tied_layers"].split(";")),
        saved=table["layer"] == (WEIGHTED if len(single) > 1 and losses[WEIGHTED] < losses[chosen] else chosen),
        flag=verdict["flag"],
    ).reset_index(drop=True)


def _fit_predictor(
    layers: Mapping[str, Tensor], labels: Labels, fold: Fold, method: Method, about: Mapping[str, Any]
) -> Predictor:
    tensors = list(layers.values())
    mix = learn_mix(tensors, labels, fold, method.seed) if len(tensors) > 1 else None
    fitted = next(method.fit(mix(tensors) if mix else tensors[0], labels, fold, method.seed), None)
    if fitted is None:
        raise InputError(f"Too few speakers have a value of {labels.names[0]} to train a predictor and stop it.")
    return Predictor(labels.names[0], labels.classes[0], list(layers), mix, fitted, about)
