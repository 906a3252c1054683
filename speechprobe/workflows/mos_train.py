"""`train_mos`: a MOS predictor from rated speech, with its held-out scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

from speechprobe.corpus.alignment.step import BUILT_IN
from speechprobe.corpus.familiar import heard_marks
from speechprobe.corpus.ratings import rated_part
from speechprobe.corpus.reading import CorpusLike
from speechprobe.corpus.spans import SpannedCorpus
from speechprobe.corpus.speakers import INDEPENDENT, ONE_SPEAKER, with_known_groups
from speechprobe.corpus.splitting import assign_splits
from speechprobe.engine.job import Job, PathLike
from speechprobe.extract.checkpoint import ModelLike
from speechprobe.extract.extraction import Pooling
from speechprobe.extract.models import Model
from speechprobe.extract.step import Vectors
from speechprobe.probing.probes import ProbeSettings
from speechprobe.quality.mos.cross_validation import CrossValidation
from speechprobe.quality.mos.fitting import Fitter
from speechprobe.quality.mos.predictor import FILES
from speechprobe.quality.mos.scale import Scale, find_scale
from speechprobe.quality.mos.settings import MosSettings, fixed_layers
from speechprobe.report.mos import MosResults
from speechprobe.workflows.arguments import as_list
from speechprobe.workflows.dataset import Dataset, check_split
from speechprobe.workflows.request import Options, Request
from speechprobe.workflows.targets import Targets

_FOLDS_FOR_ATTENTION = 5  # each takes minutes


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
    folds: int | str | None = None,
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
        The column whose values must not cross splits. By default the speaker. Where there is none, "one-speaker",
        "file" (each recording is another speaker's) or "none" (the clips are independent).
    folds : int or "loso", optional
        The number of folds, or "loso" to leave one speaker out. By default the corpus's size decides.
    layer : str or list, optional
        For all models or for each: a layer's name, or "all" (the default), "best", "mix", "average", "last" or "paper".
    head : {"ridge", "attention"}, optional
        By default ridge. With 2,000 training clips and one test set, the two compete on validation data.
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
        ``jobs``, ``device``, ``ray`` and ``weights``, which say where the work runs. ``overwrite=True`` replaces the
        results of another study.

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
    settings = MosSettings(protocol, head, finetune, epochs, log_gradients)
    if seeds is None:
        seeds = 3 if settings.is_paper else 1
    sweep = ProbeSettings("ridge", protocol, seed, seeds, folds)
    folder = request.output_folder(out, [*FILES, *MosResults.files().values()])
    with request.job() as job:
        read, tested = request.read(corpus, average=label), request.read_test(average=label)
        rated, ratings = rated_part(job, assign_splits(job, read, tested, holdout, seed, folds is not None), label)
        rated = with_known_groups(job, rated, group)
        check_split(rated, group, sweep)
        speech = SpannedCorpus(job, rated, BUILT_IN)
        dataset = Dataset(speech, models, Pooling(deviation=True))
        settings = replace(settings.with_layers(dataset.models, as_list(layer)), scale=find_scale(ratings, scale))
        if settings.only_attention and not settings.is_paper and folds is None:
            sweep = replace(sweep, most_folds=_FOLDS_FOR_ATTENTION)
        # A named group or a given split says what the test is to be. Otherwise shared sentences may be held out too,
        # unless that would leave fine-tuning's single fold too few clips to test on.
        with_sentences = group in (None, ONE_SPEAKER, INDEPENDENT) and not finetune and not rated.utterances[0].split
        extracted = _first_pass(dataset, settings)
        targets = Targets(speech, [f"column:{label}:number"])
        study, inputs = dataset.study(targets, extracted, sweep, group, with_sentences=with_sentences)
        recordings = dataset.recordings
        find_scale(ratings[recordings.corpus.ids], settings.scale)  # the usable clips' ratings must vary too
        if finetune:
            avoid_wrong_gradients(job, [model.checkpoint.family for model in dataset.models])
        fitter = Fitter(job, dataset.models, recordings, [vectors for _, vectors in extracted], study.labels, settings)
        validation = CrossValidation(fitter, study, inputs, range(seed, seed + seeds), with_final=folder is not None)
        about: dict[str, Any] = {
            "name": " + ".join(model.name for model in dataset.models),
            "models": [model.provenance() for model in dataset.models],
            "label": str(ratings.name),
            "finetuned": finetune,
            "protocol": protocol,
        }
        record = request.record(
            job,
            **about | dataset.provenance(),
            saved=validation.final and validation.final.predictor.in_words(),
            splits=[validation.split.description],
            scale=settings.scale,
            seeds=list(range(seed, seed + seeds)),
            matched_by=validation.matched_by(),
        )
        results = MosResults([record], skipped=job.skipped, **validation.tables(about["name"]))
        if folder and validation.final:
            heard = heard_marks(recordings, study.rows["id"].iloc[validation.split.final.seen])
            request.publish(
                results, folder, job, replace(validation.final.predictor, about=about | {"heard": heard}).save
            )
        for state in fitter.states:
            state.remove()
    return results


def avoid_wrong_gradients(job: Job, families: Sequence[str]) -> None:
    """On MPS, reflection padding has wrong gradients past 65,536 samples. These two codecs pad the waveform so."""
    if {"encodec", "speechtokenizer"} & set(families) and job.device == "mps":
        job.note("This codec is fine-tuned on the CPU, since MPS gives wrong gradients for its padding.")
        job.device = "cpu"


def _first_pass(dataset: Dataset, settings: MosSettings) -> list[tuple[Model, Vectors]]:
    """Run the models on every clip, which also finds those that they cannot take, and give the layers to sweep."""
    if settings.needs_statistics:
        return dataset.extract_all()
    for model, rule in zip(dataset.models, settings.layers, strict=True):
        layers = fixed_layers(model, rule)
        # Frozen training will read these very frames, so the encoder runs only once.
        dataset.extract(model.only(layers), None if settings.finetune else settings.frames_of(layers))
    return []
