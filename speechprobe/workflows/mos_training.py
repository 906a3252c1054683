"""`train_mos`: a MOS predictor from rated speech, with its held-out scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd
import torch

from speechprobe.corpus.labels import read_label
from speechprobe.corpus.reading import CorpusLike, read_corpus
from speechprobe.corpus.records import Corpus
from speechprobe.errors import InputError, unknown
from speechprobe.probing.labels import Labels
from speechprobe.probing.splits import Split
from speechprobe.progress import bar
from speechprobe.quality.agreement import STATISTICS, agreement
from speechprobe.quality.mos.heads import HEADS
from speechprobe.quality.mos.predictor import FILES
from speechprobe.quality.mos.scale import Scale, find_scale
from speechprobe.quality.mos.training import SCHEDULES
from speechprobe.report.mos import MosResults
from speechprobe.workflows.corpus_split import design_of, with_test_set, without_copies
from speechprobe.workflows.extraction import Pooling
from speechprobe.workflows.job import Job, PathLike, Resources, as_list
from speechprobe.workflows.mos_fitting import LAYER_RULES, Fit, Fitter, Recipe, fixed_layers
from speechprobe.workflows.provenance import library_versions
from speechprobe.workflows.publishing import open_output, write_tabled
from speechprobe.workflows.recordings import Recordings, check_audio
from speechprobe.workflows.vectors import Model, ModelLike, Vectors, get_vectors, open_models

HEARD_DIGITS = 12  # of each training clip's key, which the predictor keeps so that scoring can tell them
_STATISTICS = Pooling(deviation=True)


def train_mos(
    corpus: CorpusLike,
    models: ModelLike | Sequence[ModelLike],
    label: str = "mos",
    out: PathLike | None = None,
    *,
    test: CorpusLike | None = None,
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
    **resources: Unpack[Resources],
) -> MosResults:
    """Train on the ratings in the column ``label``, score on held-out clips, and save the predictor in ``out``.

    Several models are joined. ``layer`` gives each a layer's name, or "best", "mix", "average", "last" or "paper".
    ``head`` is "ridge" or "attention"; by default they compete on validation data. docs/mos.md has the rest.
    """
    if protocol not in SCHEDULES:
        raise unknown("protocol", protocol, SCHEDULES)
    if head and head not in HEADS:
        raise unknown("head", head, HEADS)
    if (finetune and head == "ridge") or (log_gradients and not finetune):
        raise InputError("--finetune trains the attention head, and --log-gradients needs --finetune.")
    is_paper = protocol == "paper"
    seeds = seeds if seeds is not None else 3 if is_paper else 1
    if min(seeds, 1 if epochs is None else epochs) < 1 or min(seed, log_gradients) < 0:
        raise InputError("--seeds and --epochs must be 1 or more, and --seed and --log-gradients 0 or more.")
    folder = open_output(out, "mos train", (*FILES, *MosResults.files()))
    with Job(**resources) as job:
        test_corpus = None if test is None else read_corpus(test, average=label)
        rated, ratings = rated_part(
            job, with_test_set(job, read_corpus(corpus, average=label), test_corpus, holdout, seed), label
        )
        schedule = replace(SCHEDULES[protocol], epochs=epochs or SCHEDULES[protocol].epochs)
        scale = find_scale(ratings, scale)
        # A named group or a given split says what the test is to be. Otherwise shared sentences are held out too,
        # unless that would leave fine-tuning's single fold a sixteenth of the clips to test on.
        apart = not group and not finetune and not rated.utterances[0].split
        design_of(rated, group, apart).split(seed)
        opened = open_models(job, models, (), _STATISTICS)
        rules = _layer_rules(opened, as_list(layer) or ["paper" if is_paper else "best"])
        heads = [head] if head else ["attention"] if finetune or is_paper else list(HEADS)
        recipe = Recipe(rules, heads, schedule, not is_paper, finetune, scale, log_gradients)
        fitter = _prepare(job, opened, rated, ratings, recipe, group, apart)
        split = fitter.design.split(seed)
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
        results, final = _fit_all(fitter, split, range(seed, seed + seeds), about, folder is not None)
        if folder and final:
            with folder.publishing("mos train") as target:
                keys = list(fitter.recordings.own_keys().values())
                heard = " ".join(keys[row][:HEARD_DIGITS] for row in np.union1d(*split.final[:2]))
                replace(final.predictor, about=about | {"heard": heard}).save(target)
                write_tabled(results, target, job.workers)
        for state in fitter.states:
            state.remove()
    return results


def rated_part(job: Job, corpus: Corpus, label: str) -> tuple[Corpus, pd.Series]:
    ratings = read_label(corpus, f"{label}:number")
    if ratings.isna().all():
        raise InputError(f"{corpus.name} has no ratings in the column {label}.")
    for name in ratings.index[ratings.isna()]:
        job.skip(name, "rating", f"no value of {label}")
    return corpus.having(u for u, known in zip(corpus, ratings.notna(), strict=True) if known), ratings.dropna()


def systems_of(corpus: Corpus) -> np.ndarray | None:
    return np.array(corpus.column("system"), object) if corpus.find_column("system") else None


def _layer_rules(models: Sequence[Model], given: Sequence[str]) -> list[str]:
    if len(given) not in (1, len(models)):
        raise InputError(f"Give one --layer for all models, or one for each of the {len(models)}.")
    rules = list(given) * (len(models) // len(given))
    for model, rule in zip(models, rules, strict=True):
        if model.checkpoint.reads_text:
            raise InputError(f"{model.name} reads text, and cannot hear quality.")
        if rule not in (names := [*LAYER_RULES, *(layer.name for layer in model.wanted)]):
            raise unknown(f"layer of {model.name}", rule, names)
    return rules


def _prepare(
    job: Job,
    models: Sequence[Model],
    corpus: Corpus,
    ratings: pd.Series,
    recipe: Recipe,
    group: str | None,
    apart: bool,
) -> Fitter:
    """A first pass over every clip also finds those that a model cannot take, before any training."""
    recordings: Recordings = check_audio(job, corpus)

    def first_pass(model: Model, rule: str) -> Vectors:
        if recipe.needs_statistics:
            return get_vectors(job, model, recordings, _STATISTICS)
        layers = fixed_layers(model, rule)
        # Frozen training will read these very frames, so the encoder runs only once.
        return get_vectors(
            job, model.only(layers), recordings, _STATISTICS if recipe.finetune else recipe.frames_of(layers)
        )

    pooled = list(map(first_pass, models, recipe.layers))
    recordings = without_copies(
        job, recordings.keeping(job, set(corpus.ids).intersection(*(own.ids for own in pooled)))
    )
    ids = recordings.corpus.ids
    find_scale(ratings[ids], recipe.scale)
    statistics = [
        {name: torch.from_numpy(rows).to(job.device) for name, rows in own.of(ids).items()}
        for own in pooled
        if recipe.needs_statistics
    ]
    labels = Labels.from_frame(ratings[ids].to_frame())
    return Fitter(
        job,
        models,
        recordings,
        statistics,
        labels,
        design_of(recordings.corpus, group, apart),
        recipe,
    )


def _fit_all(
    fitter: Fitter, split: Split, seeds: range, about: dict[str, Any], with_final: bool
) -> tuple[MosResults, Fit | None]:
    """Each fold and seed, and the predictor to save: of the final fold's seeds, the best on validation data."""
    has_own_final = with_final and not np.array_equal(split.final.train, split.folds[0].train)
    folds = [*split.folds, *[split.final] * has_own_final]
    sweeps = [fitter.sweep(fold, seeds[0]) if fitter.statistics else [] for fold in folds]
    chosen = [fitter.choose_layers(sweep) for sweep in sweeps]
    every_layer = [
        sorted({name for layers in chosen for name in layers[number]}) for number in range(len(fitter.models))
    ]
    predictions, choices, gradients = np.empty((len(seeds), len(split.test_rows))), [], []
    final, by_srcc = None, fitter.recipe.schedule.chosen_by == "srcc"
    with bar("Fitting folds", len(folds) * len(seeds)) as progress:
        for number, (fold, layers) in enumerate(zip(folds, chosen, strict=True)):
            for repeat, seed in enumerate(seeds):
                fit = fitter.fit(fold, layers, every_layer, seed)
                predictions[repeat, split.test_folds == number] = fit.test
                choices.append(
                    {"fold": number if number < len(split.folds) else "final", "seed": seed, "head": fit.predictor.kind}
                    | {"layers": " + ".join(own[0] if len(own) == 1 else f"{own[0]}..{own[-1]}" for own in layers)}
                    | {"epoch": fit.history.best_epoch if fit.history else None}
                    | {f"validation_{name}": value for name, value in zip(STATISTICS, fit.validation, strict=True)}
                )
                gradients += [(seed, *row) for row in fit.history.gradients] if fit.history else []
                if with_final and number == (len(folds) - 1 if has_own_final else 0):
                    final = max(
                        filter(None, (final, fit)), key=lambda f: f.validation[2] if by_srcc else -f.validation[0]
                    )
                progress.update()
    corpus, rows = fitter.recordings.corpus, split.test_rows
    truth, systems = fitter.ratings[rows], systems_of(corpus)
    contenders = {about["name"]: predictions}
    if systems is not None:
        contenders["baseline:system mean"] = _system_means(fitter.ratings, systems, split)[None]
    scores = [
        agreement(truth, own, split.units[rows], None if systems is None else systems[rows]).assign(predictor=name)
        for name, own in contenders.items()
    ]
    tested = pd.DataFrame(
        {"id": np.array(corpus.ids)[rows], "fold": split.test_folds, "rating": truth, "mos": predictions.mean(0)}
    )
    curve = [
        {"model": model.name, "layer": name, "fold": number, **dict(zip(STATISTICS, values, strict=True))}
        for number, sweep in enumerate(sweeps[: len(split.folds)])
        for model, layers_scores in zip(fitter.models, sweep, strict=False)
        for name, values in layers_scores.items()
    ]
    run = about | {
        "command": "mos train",
        "corpus": corpus.name,
        "utterances": len(corpus),
        "splits": [split.description],
    }
    run |= {
        "scale": fitter.recipe.scale,
        "seeds": list(seeds),
        "notes": fitter.job.notes,
        "versions": library_versions(),
    }
    names = {"corpus": corpus.name, "finetuned": about["finetuned"]}
    return MosResults(
        run,
        pd.concat(scores, ignore_index=True).assign(**names),
        tested.assign(system=None if systems is None else systems[rows], predictor=about["name"], **names),
        fitter.job.skipped,
        pd.DataFrame(curve),
        pd.DataFrame(choices),
        pd.DataFrame(gradients, columns=["seed", "step", "branch", "gradient"]),
    ), final


def _system_means(ratings: np.ndarray, systems: np.ndarray, split: Split) -> np.ndarray:
    """What recognising the system alone would score. A system that the fold has not met gets the overall mean."""
    guesses = []
    for fold in split.folds:
        known = np.union1d(fold.train, fold.validation)
        means = pd.Series(ratings[known]).groupby(systems[known]).mean()
        guesses.append(pd.Series(systems[fold.test]).map(means).astype(float).fillna(ratings[known].mean()))
    return np.concatenate(guesses)
