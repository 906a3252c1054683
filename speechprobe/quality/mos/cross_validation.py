"""A MOS predictor's held-out scores beside the layers' and the baselines', and the predictor to save."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from speechprobe.corpus.records import Corpus
from speechprobe.probing.folds import Fold, Split
from speechprobe.probing.names import BASELINE
from speechprobe.probing.probes import HeldOutPredictions
from speechprobe.probing.scoreboard import bounded
from speechprobe.probing.step import LayerInput, probe_layers
from speechprobe.probing.study import Study, layers_of, standard_baselines
from speechprobe.progress import bar
from speechprobe.quality.agreement import STATISTICS, agreement, statistics
from speechprobe.quality.mos.fitting import Fit, Fitter

SYSTEM_MEAN = "system mean"


def systems_of(corpus: Corpus) -> np.ndarray | None:
    return np.array(corpus.column("system"), object) if corpus.find_column("system") else None


class CrossValidation:
    """Making one sweeps the ``inputs`` with the study's ridge probes, and trains a predictor for each fold and seed.

    ``final`` is the fit to save, if it was asked for: of the final fold's seeds, the best on validation data.
    """

    def __init__(self, fitter: Fitter, study: Study, inputs: Sequence[LayerInput], seeds: range, with_final: bool):
        ((labels, split),) = study.splits
        if fitter.settings.finetune and len(split.folds) > 1:
            first = split.folds[0]
            split = replace(split, folds=[first], final=first, description=f"the first of {split.description}")
        self.split, self._fitter, self._seeds = split, fitter, seeds
        self._board = study.scoreboard(labels, split)
        self._sweep, _ = probe_layers(fitter.job, inputs, labels, split, study.settings)
        self._systems = systems_of(fitter.recordings.corpus)
        self._predictions = np.empty((len(seeds), len(split.test_rows)))
        self._choices: list[dict[str, Any]] = []
        self._gradients: list[tuple] = []
        self.final: Fit | None = None
        self._train(with_final)

    def tables(self, name: str) -> dict[str, pd.DataFrame]:
        """The fields of `MosResults`, for a predictor of this name."""
        corpus, rows = self._fitter.recordings.corpus, self.split.test_rows
        truth, units = self._fitter.ratings[rows], self.split.units[rows]
        systems = None if self._systems is None else self._systems[rows]
        contenders = {name: self._predictions}
        if self._systems is not None:
            contenders[BASELINE + SYSTEM_MEAN] = _system_means(self._fitter.ratings, self._systems, self.split)[None]
        scores = [agreement(truth, contenders[one], units, systems).assign(predictor=one) for one in contenders]
        names = {"corpus": corpus.name, "finetuned": self._fitter.settings.finetune}
        clips = {"id": np.array(corpus.ids)[rows], "fold": self.split.test_folds, "rating": truth}
        return {
            "scores": pd.concat(scores, ignore_index=True).assign(**names),
            "predictions": pd.DataFrame(clips).assign(
                mos=self._predictions.mean(0), system=systems, predictor=name, **names
            ),
            "layers": self._sweep_table(),
            "choices": pd.DataFrame(self._choices),
            "gradients": pd.DataFrame(self._gradients, columns=["seed", "step", "branch", "gradient"]),
        }

    def matched_by(self) -> list[str]:
        """The baselines that the predictor is not clearly better than."""
        baselines = standard_baselines(self._sweep)
        if self._systems is not None:
            guesses = _system_means(self._fitter.ratings, self._systems, self.split)
            baselines[SYSTEM_MEAN] = self._as_held_out(guesses[None])
        verdict = self._board.best_layers({"predictor": self._as_held_out(self._predictions)}, baselines).iloc[0]
        return list(filter(None, verdict["matched_by"].split(";")))

    def _train(self, with_final: bool) -> None:
        split, fitter = self.split, self._fitter
        folds = list(split.folds)
        final_is_first = np.array_equal(split.final.train, folds[0].train)
        if with_final and not final_is_first:
            folds.append(split.final)
        heads = fitter.settings.heads(len(folds[0].train), len(split.folds))
        layers = [{head: fitter.choose_layers(head, self._losses(n)) for head in heads} for n in range(len(folds))]
        every_layer = [
            sorted({name for by_head in layers for name in by_head[heads[-1]][number]})
            for number in range(len(fitter.models))
        ]
        with bar("Fitting folds", len(folds) * len(self._seeds)) as progress:
            for number, fold in enumerate(folds):
                is_final = with_final and number == (0 if final_is_first else len(split.folds))
                for repeat, seed in enumerate(self._seeds):
                    fit = self._best_head(fold, layers[number], every_layer, seed)
                    self._predictions[repeat, split.test_folds == number] = fit.test
                    self._note_choice(fit, number if number < len(split.folds) else "final", seed)
                    if is_final and (self.final is None or self._merit(fit) > self._merit(self.final)):
                        self.final = fit
                    progress.update()

    def _best_head(
        self, fold: Fold, layers: Mapping[str, list[list[str]]], every_layer: list[list[str]], seed: int
    ) -> Fit:
        fits = [self._fitter.fit_ridge(fold, layers["ridge"], seed)] if "ridge" in layers else []
        if "attention" in layers:
            rival_mse = fits[0].validation[0] if fits else math.inf
            fits.append(self._fitter.fit_attention(fold, layers["attention"], every_layer, seed, rival_mse))
        return min(fits, key=lambda fit: fit.validation[0])

    def _merit(self, fit: Fit) -> float:
        by_name = dict(zip(STATISTICS, fit.validation, strict=True))
        return by_name["srcc"] if self._fitter.settings.schedule.chosen_by == "srcc" else -by_name["mse"]

    def _losses(self, fold_number: int) -> list[dict[str, float]]:
        """Each model's validation loss by layer in that fold. The final fold takes the mean over the others."""
        folds = slice(fold_number, fold_number + 1) if fold_number < len(self.split.folds) else slice(None)
        sweeps = (layers_of(model.name, self._sweep) for model in self._fitter.models)
        return [{name: float(layers[name].validation[0, folds].mean()) for name in layers} for layers in sweeps]

    def _note_choice(self, fit: Fit, fold: int | str, seed: int) -> None:
        choice = {
            "fold": fold,
            "seed": seed,
            "head": fit.predictor.kind,
            "layers": fit.predictor.layers_in_words(),
            "epoch": fit.history.best_epoch if fit.history else None,
        }
        scores = {f"validation_{name}": value for name, value in zip(STATISTICS, fit.validation, strict=True)}
        self._choices.append(choice | scores)
        if fit.history:
            self._gradients += [(seed, *row) for row in fit.history.gradients]

    def _sweep_table(self) -> pd.DataFrame:
        """Each layer's and each baseline's ridge probe on the test rows."""
        truth, tied, rows = self._fitter.ratings[self.split.test_rows], set(), []
        for model in self._fitter.models:
            if layers := layers_of(model.name, self._sweep):
                verdict = self._board.best_layers(layers, {}).iloc[0]
                tied |= {(model.name, layer) for layer in (verdict["layer"], *verdict["tied_layers"].split(";"))}
        for (model_name, layer), held_out in self._sweep.items():
            row: dict[str, Any] = {"model": model_name, "layer": layer}
            row |= zip(STATISTICS, statistics(truth, held_out.predictions[0, :, 0]), strict=True)
            row |= bounded("srcc", self._board.scores.spearman(held_out)[:, 0])
            rows.append(
                row | {"validation_loss": held_out.validation.mean(), "tied_with_best": (model_name, layer) in tied}
            )
        return pd.DataFrame(rows)

    def _as_held_out(self, predictions: np.ndarray) -> HeldOutPredictions:
        labels, rows = self._fitter.labels, self.split.test_rows
        held_out = HeldOutPredictions.blank(labels, self.split, len(predictions))
        for repeat, of_seed in enumerate(predictions):
            held_out.store(repeat, np.arange(len(rows)), labels, 0, labels.values[rows, 0], of_seed[None])
        return held_out


def _system_means(ratings: np.ndarray, systems: np.ndarray, split: Split) -> np.ndarray:
    """What recognising the system alone would score. A system that the fold has not met gets the overall mean."""
    guesses = []
    for fold in split.folds:
        means = pd.Series(ratings[fold.seen]).groupby(systems[fold.seen]).mean()
        guesses.append(pd.Series(systems[fold.test]).map(means).astype(float).fillna(ratings[fold.seen].mean()))
    return np.concatenate(guesses)
