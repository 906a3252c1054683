"""`train_mos`: a MOS predictor from rated speech, with its held-out scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from speechprobe.corpus.alignment.step import BUILT_IN, AlignedCorpus
from speechprobe.corpus.ratings import rated_part
from speechprobe.corpus.reading import CorpusLike
from speechprobe.corpus.splitting import assign_splits
from speechprobe.engine.job import PathLike
from speechprobe.errors import InputError, check_known
from speechprobe.extract.checkpoint import ModelLike
from speechprobe.extract.extraction import Pooling
from speechprobe.probing.labels import Labels
from speechprobe.quality.mos.cross_validation import cross_validate
from speechprobe.quality.mos.fitting import Fitter, MosSettings, fixed_layers, layer_rules
from speechprobe.quality.mos.heads import HEADS
from speechprobe.quality.mos.predictor import FILES
from speechprobe.quality.mos.saved import HEARD_DIGITS
from speechprobe.quality.mos.scale import Scale, find_scale
from speechprobe.quality.mos.training import SCHEDULES
from speechprobe.report.mos import MosResults
from speechprobe.report.publishing import open_output, write_report
from speechprobe.workflows.arguments import as_list
from speechprobe.workflows.dataset import Dataset, grouping_of
from speechprobe.workflows.request import Options, Request


def train_mos(
    corpus: CorpusLike,
    models: ModelLike | Sequence[ModelLike],
    label: str = "mos",
    out: PathLike | None = None,
    *,
    test: CorpusLike | None = None,
    test_limit: int | None = None,
    holdout: int | None = None,
    group: str | None = None,
    layer: str | Sequence[str] | None = None,
    head: str | None = None,
    finetune: bool = False,
    protocol: str = "default",
    scale: Scale | None = None,
    epochs: int | None = None,
    seed: int = 0,
    seeds: int | None = None,
    log_gradients: int = 0,
    **options: Unpack[Options],
) -> MosResults:
    """Train a MOS predictor on listeners' ratings, score it on held-out clips, and save it.

    Parameters
    ----------
    corpus : path, DataFrame or Corpus
        Anything that `read_corpus` takes.
    models : str, path, Encoder, or a list of them
        Several models are joined into one predictor.
    label : str
        The column of ratings. Rows with the same audio, one for each listener, are averaged.
    out : path, optional
        The folder for the predictor and the report. Without it, nothing is written.
    test : path, DataFrame or Corpus, optional
        Test on this corpus.
    test_limit : int, optional
        Sample this many utterances of the test corpus.
    holdout : int, optional
        Test on this many utterances of the same speakers.
    group : str, optional
        The column whose values must not cross splits. By default the speaker.
    layer : str or list, optional
        For all models or for each: a layer's name, or "best", "mix", "average", "last" or "paper".
    head : {"ridge", "attention"}, optional
        By default they compete on validation data.
    finetune : bool
        Train the encoder too.
    protocol : {"default", "paper"}
        "paper" follows the training of Lan et al.
    scale : (float, float), optional
        The lowest and highest rating. By default the first usual scale that fits.
    epochs : int, optional
        The most epochs of the attention head.
    seed : int
        For samples, splits and probes.
    seeds : int, optional
        How many times the predictor is trained: 1, or 3 under the paper's protocol.
    log_gradients : int
        In fine-tuning, log each branch's gradient size every so many steps.
    **options
        ``limit``, ``speakers``, ``language``, ``allow_commands`` and ``sample_rate``, as in `read_corpus`; and ``cache``,
        ``jobs``, ``device``, ``ray`` and ``weights``, which say where the work runs.

    Returns
    -------
    MosResults
        With ``scores``, ``predictions``, ``layers`` and ``choices``.

    Examples
    --------
    >>> results = speechprobe.train_mos("ratings.csv", "wav2vec2", "mos", layer="conv3", head="ridge")
    >>> results.scores[["predictor", "level", "n"]].head(1)
      predictor      level   n
    0  wav2vec2  utterance  24
    """
    request = Request("mos train", locals())
    check_known("protocol", [protocol], SCHEDULES)
    check_known("head", [head] if head else [], HEADS)
    if (finetune and head == "ridge") or (log_gradients and not finetune):
        raise InputError("--finetune trains the attention head, and --log-gradients needs --finetune.")
    is_paper = protocol == "paper"
    seeds = seeds if seeds is not None else 3 if is_paper else 1
    if min(seeds, 1 if epochs is None else epochs) < 1 or min(seed, log_gradients) < 0:
        raise InputError("--seeds and --epochs must be 1 or more, and --seed and --log-gradients 0 or more.")
    folder = open_output(out, "mos train", [*FILES, *MosResults.files().values()])
    with request.job() as job:
        divided = assign_splits(
            job, request.read(corpus, average=label), request.read_test(average=label), holdout, seed
        )
        rated, ratings = rated_part(job, divided, label)
        schedule = replace(SCHEDULES[protocol], epochs=epochs or SCHEDULES[protocol].epochs)
        scale = find_scale(ratings, scale)
        # A named group or a given split says what the test is to be. Otherwise shared sentences are held out too,
        # unless that would leave fine-tuning's single fold a sixteenth of the clips to test on.
        apart = not group and not finetune and not rated.utterances[0].split
        grouping_of(rated, group, apart).split(seed)
        statistics = Pooling(deviation=True)
        dataset = Dataset(AlignedCorpus(job, rated, BUILT_IN), models, statistics)
        opened = dataset.models
        rules = layer_rules(opened, as_list(layer) or ["paper" if is_paper else "best"])
        heads = [head] if head else ["attention"] if finetune or is_paper else list(HEADS)
        recipe = MosSettings(rules, heads, schedule, not is_paper, finetune, scale, log_gradients)
        pooled = []
        for model, rule in zip(opened, rules, strict=True):
            if recipe.needs_statistics:
                pooled.append(dataset.extract(model))
            else:
                # Frozen training will read these very frames, so the encoder runs only once.
                layers = fixed_layers(model, rule)
                dataset.extract(model.only(layers), statistics if finetune else recipe.frames_of(layers))
        recordings = dataset.recordings
        ids = recordings.corpus.ids
        find_scale(ratings[ids], scale)
        import torch

        tensors = [{name: torch.from_numpy(rows).to(job.device) for name, rows in v.of(ids).items()} for v in pooled]
        labels = Labels.from_frame(ratings[ids].to_frame())
        fitter = Fitter(job, opened, recordings, tensors, labels, grouping_of(recordings.corpus, group, apart), recipe)
        split = fitter.grouping.split(seed)
        if finetune and len(split.folds) > 1:
            split = replace(
                split, folds=split.folds[:1], final=split.folds[0], description=f"the first of {split.description}"
            )
        about: dict[str, Any] = {
            "name": " + ".join(model.name for model in opened),
            "models": [model.provenance() for model in opened],
            "label": str(ratings.name),
            "finetuned": finetune,
            "protocol": protocol,
        }
        tables, final = cross_validate(fitter, split, range(seed, seed + seeds), about, folder is not None)
        facts = {"corpus": rated.name, "utterances": len(ids), "splits": [split.description], "scale": scale}
        record = request.record(job, **about, **facts, seeds=list(range(seed, seed + seeds)))
        results = MosResults([record], skipped=job.skipped, **tables)
        if folder and final:
            with folder.publishing("mos train") as target:
                heard = " ".join(recordings.keys[ids[row]][:HEARD_DIGITS] for row in np.union1d(*split.final[:2]))
                replace(final.predictor, about=about | {"heard": heard}).save(target)
                write_report(results, target, job.workers)
        for state in fitter.states:
            state.remove()
    return results
