"""A probing study on plain arrays: every layer for every target, beside the baselines."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from speechprobe.engine.job import Job
from speechprobe.errors import InputError, listed
from speechprobe.probing import contrasts
from speechprobe.probing.description_length import description_bits
from speechprobe.probing.folds import Split
from speechprobe.probing.grouping import Grouping
from speechprobe.probing.labels import Labels
from speechprobe.probing.names import BASELINE, BEST, STANDARD_BASELINES
from speechprobe.probing.predictions import Part, Predictions
from speechprobe.probing.probes import HeldOutPredictions, ProbeSettings, trainable
from speechprobe.probing.scoreboard import Choice, Scoreboard
from speechprobe.probing.step import LayerInput, LayerName, probe_layers
from speechprobe.storage.digest import digest

CONTROLS = ("untrained", "shuffled", "mdl")
_LEADING = "model layer target family probe mse r2 r2_low r2_high accuracy n_train n_test".split()
_TEXT_FAMILY = "text"


@dataclass(frozen=True)
class Study:
    """``rows`` describes the rows of ``labels``, and ``owners`` gives each its utterance's position in ``grouping``.

    ``seconds`` is each row's length, and ``subgroups`` has a column for each way of dividing the rows' scores.
    """

    corpus: str
    labels: Labels
    families: Mapping[str, str]
    grouping: Grouping
    settings: ProbeSettings
    rows: pd.DataFrame
    owners: np.ndarray
    seconds: np.ndarray | None = None
    subgroups: pd.DataFrame = field(default_factory=pd.DataFrame)

    @cached_property
    def splits(self) -> list[tuple[Labels, Split]]:
        """The targets in groups that share a split. One that its group's split would leave untested gets its own."""
        kinds = defaultdict(list)
        for column, classes in enumerate(self.labels.classes):
            target_is = self.grouping.identifies(self.labels.values[:, column], self.owners) if classes else None
            kinds[target_is, target_is is None and self._holds_sentences_out(column)].append(column)
        parts = []
        for (target_is, holds_sentences), columns in kinds.items():
            grouping = self.grouping if holds_sentences or target_is else self.grouping.without_sentences()
            shared = self._split(grouping, target_is).expanded(self.owners)
            if holds_sentences and self._decides_on_sentences:
                names = listed((self.labels.names[column] for column in columns), 4)
                shared = replace(shared, description=f"for {names}, which the sentence predicts: {shared.description}")
            trained = set(columns).intersection(*(trainable(self.labels, f) for f in (*shared.folds, shared.final)))
            separate = {c: self._split_of_known(grouping, c, target_is) for c in columns if c not in trained}
            together = [column for column in columns if not separate.get(column)]
            parts += [(self.labels.of(together), shared)] if together else []
            parts += [(self.labels.of([column]), split) for column, split in separate.items() if split]
        is_test = None if self.grouping.test is None else self.grouping.test[self.owners]
        return [(replace(labels, is_test=is_test), split) for labels, split in parts]

    def run(
        self, job: Job, inputs: Sequence[LayerInput], controls: Sequence[str] = (), show_mean: bool = True
    ) -> dict[str, Any]:
        """The fields of `Results`: its tables, and the held-out predictions."""
        models = list(dict.fromkeys(one.model for one in inputs if not one.model.startswith(BASELINE)))
        if "shuffled" in controls:
            inputs = [*inputs, *(self._shuffled(one) for one in inputs if one.model in models)]
        pieces: dict[str, list[pd.DataFrame]] = defaultdict(list)
        parts = []
        for labels, split in self.splits:
            held_out, bits = probe_layers(job, inputs, labels, split, self.settings, "mdl" in controls)
            board = self.scoreboard(labels, split)
            if show_mean:
                held_out[f"{BASELINE}mean", "mean"] = board.mean
            if bits:
                bits[f"{BASELINE}mean", "mean"] = description_bits(None, labels, split, self.settings)
            baselines = standard_baselines(held_out)
            for (model, layer), predicted in held_out.items():
                scores = board.table(predicted, baselines.get("duration"), len(layers_of(model, held_out)))
                names = {"model": model, "layer": layer, "description_bits": bits.get((model, layer), np.nan)}
                pieces["table"].append(scores.assign(**names))
            chosen = {}
            for model in models:
                layers = layers_of(model, held_out)
                best = board.best_layers(layers, baselines)
                pieces["best_layers"].append(best.assign(model=model, split=split.description))
                chosen[model] = self.add_contrasts(pieces, board, model, layers)
            pieces["comparisons"] += contrasts.model_comparisons(board, chosen)
            parts.append(Part(labels, split, held_out))
        return self.joined(pieces) | {"held_out": Predictions(self.rows, self.settings.seed, parts)}

    def scoreboard(self, labels: Labels, split: Split) -> Scoreboard:
        return Scoreboard(labels, split, self.settings.seed, self.seconds)

    def add_contrasts(
        self,
        pieces: dict[str, list[pd.DataFrame]],
        board: Scoreboard,
        model: str,
        layers: Mapping[str, HeldOutPredictions],
        choice: Choice | None = None,
    ) -> HeldOutPredictions:
        """Add a model's confusions and subgroup scores, and give its predictions when each fold chooses its layer."""
        names, chosen = choice or board.choose(layers)
        pieces["confusion"] += contrasts.confusions(board, model, layers, names)
        for _, subgroups in self.subgroups.items():
            scores, differences = contrasts.subgroup_scores(board, model, {**layers, BEST: chosen}, subgroups)
            pieces["subgroups"] += scores
            pieces["subgroup_differences"] += differences
        return chosen

    def joined(self, pieces: Mapping[str, list[pd.DataFrame]]) -> dict[str, Any]:
        """Each table in one piece, with its targets in the order that they were asked for."""
        tables = {}
        for name in filter(pieces.get, pieces):
            table = pd.concat(pieces[name], ignore_index=True)
            table = table.assign(
                family=table["target"].map(self.families), probe=self.settings.probe, corpus=self.corpus
            )
            leading = _LEADING if name == "table" else ["model", "target", "family"]
            block = table.groupby(leading[: leading.index("target")], sort=False).ngroup()
            table = table.iloc[np.lexsort((table["target"].map(self.labels.names.index), block))]
            table = table[leading + [column for column in table if column not in leading]].reset_index(drop=True)
            tables[name] = contrasts.corrected(table) if "p" in table else table
        return tables

    def describe(self, vector_settings: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """For the run record. ``vector_settings`` are those that the vectors and targets depend on."""
        grouping = self.grouping
        columns = (grouping.groups, grouping.sentences, grouping.test, grouping.validation)
        # Runs with the same conditions can be compared row by row, and are merged as one corpus.
        conditions = digest(asdict(self.settings), self.rows["id"].tolist(), *columns, vector_settings)
        has_speakers = grouping.groups is not None and grouping.group_name == "speaker"
        return {
            "corpus": self.corpus,
            "utterances": grouping.count,
            "speakers": len(np.unique(grouping.groups)) if has_speakers else None,  # type: ignore[arg-type]
            "rows": len(self.rows),
            "targets": list(self.labels.names),
            "families": {name: self.families[name] for name in self.labels.names},
            "judged_by": dict(zip(self.labels.names, self.labels.metrics.tolist(), strict=True)),
            **asdict(self.settings),
            "splits": [split.description for _, split in self.splits],
            "resampled": grouping.units(None if grouping.test is None else np.flatnonzero(grouping.test))[1],
            "conditions": conditions,
        }

    def baselines(self, width: int) -> list[LayerInput]:
        """Random vectors of this width, and the rows' lengths if they are known."""
        shape, seed = (len(self.rows), width), [self.settings.seed, 1]
        inputs = [
            baseline(
                "random", digest(shape, seed), lambda: np.random.default_rng(seed).standard_normal(shape, np.float32)
            )
        ]
        if self.seconds is not None:
            # With its logarithm and inverse, so that a linear probe also finds what follows from length.
            columns = np.stack([self.seconds, np.log(self.seconds), 1 / self.seconds], 1).astype(np.float32)
            inputs.append(baseline("duration", digest(columns), lambda: columns))
        return inputs

    @cached_property
    def _decides_on_sentences(self) -> bool:
        """Where hardly any sentence recurs, holding sentences out costs nothing, and is done for every target."""
        return not self.settings.is_paper and self.grouping.shares_sentences

    def _holds_sentences_out(self, column: int) -> bool:
        if not self._decides_on_sentences or self.families[self.labels.names[column]] == _TEXT_FAMILY:
            return True
        return self.grouping.sentence_predicts(self.labels.values[:, column], self.labels.is_class[column], self.owners)

    def _split(self, grouping: Grouping, target_is: str | None) -> Split:
        return self.settings.splitter(len(self.rows) / self.grouping.count).split(grouping, target_is)

    def _split_of_known(self, grouping: Grouping, column: int, target_is: str | None) -> Split | None:
        """A split of just the utterances that have a value, for a target that few speakers have."""
        if not self.labels.varies[column]:
            return None
        known = np.unique(self.owners[np.isfinite(self.labels.values[:, column])])
        try:
            split = self._split(grouping.of_rows(known), target_is)
        except InputError:
            return None
        description = f"for {self.labels.names[column]}, which few have: {split.description}"
        return replace(split.expanded(pd.Index(known).get_indexer(self.owners)), description=description)

    def _shuffled(self, layer: LayerInput) -> LayerInput:
        """Moving the vectors breaks their link to the labels just as moving the labels would."""
        order = np.random.default_rng([self.settings.seed, 2]).permutation(len(self.rows))
        return LayerInput(
            f"{BASELINE}shuffled:{layer.model}", layer.layer, digest(layer.key, order), lambda: layer.load()[order]
        )


def baseline(name: str, key: str, load: Callable[[], np.ndarray]) -> LayerInput:
    return LayerInput(BASELINE + name, name, digest(name, key), load)


def layers_of(model: str, held_out: Mapping[LayerName, HeldOutPredictions]) -> dict[str, HeldOutPredictions]:
    return {layer: predicted for (owner, layer), predicted in held_out.items() if owner == model}


def standard_baselines(held_out: Mapping[LayerName, HeldOutPredictions]) -> dict[str, HeldOutPredictions]:
    return {name: held_out[BASELINE + name, name] for name in STANDARD_BASELINES if (BASELINE + name, name) in held_out}
