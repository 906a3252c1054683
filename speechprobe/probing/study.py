"""A probing study on plain arrays: every layer for every target, beside the baselines."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from speechprobe.engine.job import Job
from speechprobe.errors import InputError
from speechprobe.probing.baselines import BASELINE
from speechprobe.probing.description_length import description_bits
from speechprobe.probing.labels import Labels
from speechprobe.probing.predictions import Part, Predictions
from speechprobe.probing.probes import HeldOutPredictions, ProbeSettings, trainable
from speechprobe.probing.scoreboard import Scoreboard
from speechprobe.probing.splits import Grouping, Split
from speechprobe.probing.step import LayerInput, probe_layers
from speechprobe.storage.digest import digest

CONTROLS = ("untrained", "shuffled", "mdl")
STANDARD_BASELINES = ("random", "duration", "log-mel")
_LEADING = [
    "model",
    "layer",
    "target",
    "family",
    "probe",
    "mse",
    "r2",
    "r2_low",
    "r2_high",
    "accuracy",
    "n_train",
    "n_test",
]


@dataclass(frozen=True)
class Study:
    """``rows`` describes the rows of ``labels``, and ``owners`` gives each its utterance's position in ``grouping``."""

    corpus: str
    labels: Labels
    families: Mapping[str, str]
    grouping: Grouping
    settings: ProbeSettings
    rows: pd.DataFrame
    owners: np.ndarray

    @cached_property
    def splits(self) -> list[tuple[Labels, Split]]:
        """Targets share one split, except the speaker or the sentence itself, and those that it would leave untested."""
        kinds = defaultdict(list)
        for column, classes in enumerate(self.labels.classes):
            kinds[self.grouping.identifies(self.labels.values[:, column], self.owners) if classes else None].append(
                column
            )
        parts = []
        for kind, columns in kinds.items():
            shared = self.grouping.split(self.settings.seed, kind).expanded(self.owners)
            trained = set(columns).intersection(
                *(trainable(self.labels, fold) for fold in (*shared.folds, shared.final))
            )
            own = {
                column: split
                for column in columns
                if column not in trained and (split := self._own_split(column, kind))
            }
            parts += [
                ([column for column in columns if column not in own], shared),
                *(([c], split) for c, split in own.items()),
            ]
        return [(self.labels.of(columns), split) for columns, split in parts if columns]

    def _own_split(self, column: int, kind: str | None) -> Split | None:
        """A split of just the utterances that have a value, for a target that few speakers have."""
        known = np.unique(self.owners[np.isfinite(self.labels.values[:, column])])
        if not self.labels.varies[column]:
            return None
        try:
            split = self.grouping.of_rows(known).split(self.settings.seed, kind)
        except InputError:
            return None
        description = f"for {self.labels.names[column]}, which few have: {split.description}"
        return replace(split.expanded(pd.Index(known).get_indexer(self.owners)), description=description)

    def random_baseline(self, width: int) -> LayerInput:
        shape, seed = (len(self.rows), width), [self.settings.seed, 1]
        return baseline(
            "random", digest(shape, seed), lambda: np.random.default_rng(seed).standard_normal(shape, np.float32)
        )

    def shuffled(self, layer: LayerInput) -> LayerInput:
        """Moving the vectors breaks their link to the labels just as moving the labels would."""
        order = np.random.default_rng([self.settings.seed, 2]).permutation(len(self.rows))
        return LayerInput(
            f"{BASELINE}shuffled:{layer.model}", layer.layer, digest(layer.key, order), lambda: layer.load()[order]
        )

    def run(
        self, job: Job, inputs: Sequence[LayerInput], controls: Sequence[str] = (), show_mean: bool = True
    ) -> dict[str, Any]:
        """The fields of `Results`: its tables, and the held-out predictions."""
        models = list(dict.fromkeys(one.model for one in inputs if not one.model.startswith(BASELINE)))
        if "shuffled" in controls:
            inputs = [*inputs, *(self.shuffled(one) for one in inputs if one.model in models)]
        tables, best, parts = [], [], []
        for labels, split in self.splits:
            held_out, bits = probe_layers(job, inputs, labels, split, self.settings, "mdl" in controls)
            board = Scoreboard(labels, split, self.settings.seed)
            if show_mean:
                held_out[f"{BASELINE}mean", "mean"] = board.mean
            if bits:
                bits[f"{BASELINE}mean", "mean"] = description_bits(None, labels, split, self.settings)
            baselines = standard_baselines(held_out)
            for (model, layer), predicted in held_out.items():
                scores = board.scores(predicted, baselines.get("duration"), len(layers_of(model, held_out)))
                tables.append(
                    scores.assign(model=model, layer=layer, description_bits=bits.get((model, layer), np.nan))
                )
            best += [board.best_layers(layers_of(model, held_out), baselines).assign(model=model) for model in models]
            parts.append(Part(labels, split, held_out))
        table = self._arranged(tables, _LEADING)
        best_layers = self._arranged(best, ["model", "target", "family", "layer"])
        return {
            "table": table,
            "best_layers": best_layers,
            "held_out": Predictions(self.rows, self.settings.seed, parts),
        }

    def describe(self, vector_settings: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """For the run record. ``vector_settings`` are those that the vectors and targets depend on."""
        splits = [split for _, split in self.splits]
        groups = self.grouping.groups
        # Runs with the same conditions can be compared row by row, and are merged as one corpus.
        conditions = digest(
            asdict(self.settings), self.rows["id"].tolist(), splits[0].test_rows, splits[0].units, vector_settings
        )
        return {
            "corpus": self.corpus,
            "utterances": self.grouping.count,
            "speakers": None if groups is None or self.grouping.group_name != "speaker" else len(np.unique(groups)),
            "targets": list(self.labels.names),
            **asdict(self.settings),
            "splits": [split.description for split in splits],
            "conditions": conditions,
        }

    def _arranged(self, parts: list[pd.DataFrame], leading: list[str]) -> pd.DataFrame:
        table = pd.concat(parts, ignore_index=True)
        table = table.assign(family=table["target"].map(self.families), probe=self.settings.probe, corpus=self.corpus)
        block = table.groupby(leading[: leading.index("target")], sort=False).ngroup()
        order = np.lexsort((table["target"].map(self.labels.names.index), block))
        return table.iloc[order][leading + [c for c in table if c not in leading]].reset_index(drop=True)


def baseline(name: str, key: str, load: Any) -> LayerInput:
    return LayerInput(BASELINE + name, name, digest(name, key), load)


def duration_baseline(seconds: np.ndarray) -> LayerInput:
    """With its logarithm and inverse, so that a linear probe also finds what follows from length."""
    columns = np.stack([seconds, np.log(seconds), 1 / seconds], 1).astype(np.float32)
    return baseline("duration", digest(columns), lambda: columns)


def layers_of(model: str, held_out: Mapping[tuple[str, str], HeldOutPredictions]) -> dict[str, HeldOutPredictions]:
    return {layer: predicted for (owner, layer), predicted in held_out.items() if owner == model}


def standard_baselines(held_out: Mapping[tuple[str, str], HeldOutPredictions]) -> dict[str, HeldOutPredictions]:
    return {name: held_out[BASELINE + name, name] for name in STANDARD_BASELINES if (BASELINE + name, name) in held_out}
