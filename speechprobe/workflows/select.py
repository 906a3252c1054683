"""`select_layer`: choose the layer for the user's own labels, and save a predictor of them."""

from collections.abc import Sequence
from statistics import median
from typing import Any, Unpack

import pandas as pd

from speechprobe.corpus.familiar import heard_marks
from speechprobe.corpus.reading import CorpusLike
from speechprobe.engine.job import PathLike
from speechprobe.errors import InputError
from speechprobe.extract.checkpoint import ModelLike
from speechprobe.extract.cost import layer_costs
from speechprobe.extract.extraction import Pooling
from speechprobe.extract.layers import mixable
from speechprobe.features.registry import SPAN_FAMILIES, TARGETS
from speechprobe.probing.predictor import FILES
from speechprobe.probing.probes import ProbeSettings
from speechprobe.probing.selection import Selection
from speechprobe.report.probing.results import PREDICTIONS, Results
from speechprobe.workflows.arguments import as_list
from speechprobe.workflows.dataset import Dataset, check_split
from speechprobe.workflows.request import Options, Request
from speechprobe.workflows.speech import divided, open_speech
from speechprobe.workflows.targets import Targets


def select_layer(
    corpus: CorpusLike,
    model: ModelLike | Sequence[ModelLike],
    label: str | Sequence[str],
    out: PathLike | None = None,
    *,
    within: float | None = None,
    test: CorpusLike | None = None,
    test_limit: int | None = None,
    holdout: int | None = None,
    group: str | None = None,
    folds: int | str | None = None,
    by: str | Sequence[str] | None = None,
    probe: str = "mlp",
    protocol: str = "default",
    seed: int = 0,
    seeds: int = 1,
    layers: str | Sequence[str] | None = None,
    pooling: str | None = None,
    frames: int | None = None,
    spans: PathLike | pd.DataFrame | None = None,
    precision: str = "exact",
    alignments: PathLike | None = None,
    min_confidence: float | None = None,
    **options: Unpack[Options],
) -> Results:
    """Rank the models' layers for your labels, with what each layer costs, and save a predictor.

    Single layers and each model's weighted sum compete on validation data. Several labels share one single layer.

    Parameters
    ----------
    corpus : path, DataFrame or Corpus
        Anything that `read_corpus` takes.
    model : str, path, Encoder, or a list of them
        Short names, Hugging Face ids or local checkpoints. Several compete in one table.
    label : str or list
        Columns, tiers or built-in targets. A phone, word or frame target implies that pooling.
    out : path, optional
        The folder for the predictor and the report. Without it, nothing is written.
    within : float, optional
        Save the cheapest layer whose validation score is within this margin of the best one's.
    test : path, DataFrame or Corpus, optional
        Test on this corpus.
    test_limit : int, optional
        Sample this many utterances of the test corpus.
    holdout : int, optional
        Test on this many utterances of the same speakers.
    group : str, optional
        The column whose values must not cross splits. By default the speaker. Where there is none, "one-speaker",
        "file" (each recording is another speaker's) or "none" (the clips are independent).
    folds : int or "loso", optional
        The number of folds, or "loso" to leave one speaker out. By default the corpus's size decides.
    by : str or list, optional
        Columns such as sex or first language. Scores are also given for each of their subgroups.
    probe : {"mlp", "ridge", "deep"}
        The kind of probe.
    protocol : {"default", "paper"}
        "paper" follows the probing paper's training.
    seeds : int
        How many times each probe is trained.
    seed : int
        For samples, splits and probes.
    layers : str or list, optional
        Names, patterns or ranges, such as "layer7", "conv*" or "layer3..layer9". By default all.
    pooling : str
        "mean", "word" or "phone", each with "+std" for the standard deviation too; or "frame" for single frames.
    frames : int, optional
        How many frames are drawn from each utterance. By default about 10,000 in all.
    spans : path or DataFrame, optional
        Your own rows and their labels: the columns ``id``, ``start`` and ``end`` (or ``time``), and any others.
    precision : {"exact", "fast"}
        "fast" allows an error of 1e-2 in the vectors.
    alignments : path or "builtin", optional
        A folder of TextGrids. By default the corpus's own, or else the built-in aligner.
    min_confidence : float, optional
        The built-in aligner's results that score lower are dropped.
    **options
        ``limit``, ``speakers``, ``language``, ``allow_commands`` and ``sample_rate``, as in `read_corpus`; and ``cache``,
        ``jobs``, ``device``, ``ray`` and ``weights``, which say where the work runs. ``overwrite=True`` replaces the
        results of another study.

    Returns
    -------
    Results
        With the ranking as ``layers``, and ``learning_curve``.

    Examples
    --------
    >>> results = speechprobe.select_layer("ratings.csv", "wav2vec2", "register", layers="conv2,conv3")
    >>> results.layers["layer"].tolist()[:4]
    ['conv2', 'conv3', 'best', 'weighted']
    """
    request = Request("select", locals())
    settings = ProbeSettings(probe, protocol, seed, seeds, folds)
    if within is not None and not 0 <= within <= 1:
        raise InputError(f"--within is a margin of accuracy or correlation from 0 to 1, such as 0.02, not {within:g}.")
    folder, read = request.output_folder(out, ["layers.csv", PREDICTIONS, *FILES]), request.read(corpus)
    labels = as_list(label, read)
    if not labels:
        raise InputError("Name at least one label.")
    built_in = [name for name in labels if name in TARGETS and not read.find_column(name)]
    families = {TARGETS[name].family for name in built_in}
    how = Pooling.named(pooling or next((unit for unit in SPAN_FAMILIES if unit in families), "mean"))
    with request.job() as job:
        read = divided(request, job, read)
        speech, how = open_speech(request, job, read, how, labels)
        targets = Targets(speech, [n if n in (*built_in, *speech.spanning.labels) else f"column:{n}" for n in labels])
        for name, column in targets.columns.items():
            if column.nunique() < 2:
                raise InputError(f"The label {name} is constant or empty, so there is nothing to predict.")
        check_split(read, group, settings, as_list(by, read), targets.columns)
        dataset = Dataset(speech, model, how, as_list(layers), precision)
        study, inputs = dataset.study(targets, dataset.extract_all(), settings, group, as_list(by, read))
        mixed = {opened.name: mixable(opened.wanted) for opened in dataset.models}
        selection = Selection(job, study, inputs, mixed, _costs(dataset), within)
        tables, (winner,) = selection.tables(), [opened for opened in dataset.models if opened.name == selection.model]
        reads = selection.layer if len(selection.layers) == 1 else "a weighted sum of the layers"
        record = request.record(
            job,
            **dataset.describe(study, targets, group),
            saved=f"{reads} of {request.names.get(winner.name, winner.name)}",
        )
        results = Results([record], skipped=job.skipped, **tables)
        if folder:
            about: dict[str, Any] = {
                "model": winner.provenance(),
                "pooling": how.name,
                "unit": how.unit,
                "precision": precision,
                "probe": probe,
            }
            about |= {"min_confidence": min_confidence, "built_in": built_in}
            about["heard"] = heard_marks(dataset.recordings, study.rows["id"].iloc[selection.trained_rows()].unique())
            request.publish(results, folder, job, selection.predictor(about).save)
    return results


def _costs(dataset: Dataset) -> dict[tuple[str, str], dict[str, Any]]:
    """For a clip as long as the corpus's middle one."""
    seconds = max(1, round(median(map(dataset.recordings.seconds, dataset.recordings.corpus.ids))))
    by_model = {model.name: layer_costs(dataset.job, model, seconds) for model in dataset.models}
    return {(model, layer): cost for model, costs in by_model.items() for layer, cost in costs.items()}
