"""A MOS predictor's held-out scores, and the predictor to save."""

from typing import Any

import numpy as np
import pandas as pd

from speechprobe.corpus.records import Corpus
from speechprobe.probing.splits import Split
from speechprobe.progress import bar
from speechprobe.quality.agreement import STATISTICS, agreement
from speechprobe.quality.mos.fitting import Fit, Fitter


def systems_of(corpus: Corpus) -> np.ndarray | None:
    return np.array(corpus.column("system"), object) if corpus.find_column("system") else None


def cross_validate(
    fitter: Fitter, split: Split, seeds: range, about: dict[str, Any], with_final: bool
) -> tuple[dict[str, pd.DataFrame], Fit | None]:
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
    names = {"corpus": corpus.name, "finetuned": about["finetuned"]}
    return {
        "scores": pd.concat(scores, ignore_index=True).assign(**names),
        "predictions": tested.assign(
            system=None if systems is None else systems[rows], predictor=about["name"], **names
        ),
        "layers": pd.DataFrame(curve),
        "choices": pd.DataFrame(choices),
        "gradients": pd.DataFrame(gradients, columns=["seed", "step", "branch", "gradient"]),
    }, final


def _system_means(ratings: np.ndarray, systems: np.ndarray, split: Split) -> np.ndarray:
    """What recognising the system alone would score. A system that the fold has not met gets the overall mean."""
    guesses = []
    for fold in split.folds:
        known = np.union1d(fold.train, fold.validation)
        means = pd.Series(ratings[known]).groupby(systems[known]).mean()
        guesses.append(pd.Series(systems[fold.test]).map(means).astype(float).fillna(ratings[known].mean()))
    return np.concatenate(guesses)
