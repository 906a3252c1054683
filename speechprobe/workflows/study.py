"""A probing study on arrays: `probe`, and the core that `run` and `select_layer` share with it."""

import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from speechprobe.errors import InputError, unknown
from speechprobe.features.registry import TARGETS
from speechprobe.probing.description_length import description_bits
from speechprobe.probing.labels import Labels
from speechprobe.probing.method import Method, Readout, trainable
from speechprobe.probing.predictions import Part, Predictions
from speechprobe.probing.scoreboard import Scoreboard
from speechprobe.probing.splits import Design, Split
from speechprobe.report.results import BASELINE, Results
from speechprobe.storage.digest import digest
from speechprobe.workflows.job import Job, as_list
from speechprobe.workflows.outcomes import Embeddings
from speechprobe.workflows.provenance import library_versions
from speechprobe.workflows.readouts import LayerInput, read_layers
from speechprobe.workflows.target_plan import COLUMN_FAMILY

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
_TELLING_WIDTH = 16


@dataclass(frozen=True)
class Study:
    """``rows`` describes the rows of ``labels``, and ``owners`` gives each its utterance's position in ``design``."""

    corpus: str
    labels: Labels
    families: Mapping[str, str]
    design: Design
    method: Method
    rows: pd.DataFrame
    owners: np.ndarray

    @cached_property
    def splits(self) -> list[tuple[Labels, Split]]:
        """Targets share one split, except the speaker or the sentence itself, and those that it would leave untested."""
        kinds = defaultdict(list)
        for column, classes in enumerate(self.labels.classes):
            kinds[self.design.identifies(self.labels.values[:, column], self.owners) if classes else None].append(
                column
            )
        parts = []
        for kind, columns in kinds.items():
            shared = self.design.split(self.method.seed, kind).expanded(self.owners)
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
            split = self.design.of_rows(known).split(self.method.seed, kind)
        except InputError:
            return None
        description = f"for {self.labels.names[column]}, which few have: {split.description}"
        return replace(split.expanded(pd.Index(known).get_indexer(self.owners)), description=description)

    def random_baseline(self, width: int) -> LayerInput:
        shape, seed = (len(self.rows), width), [self.method.seed, 1]
        return baseline(
            "random", digest(shape, seed), lambda: np.random.default_rng(seed).standard_normal(shape, np.float32)
        )

    def shuffled(self, layer: LayerInput) -> LayerInput:
        """Moving the vectors breaks their link to the labels just as moving the labels would."""
        order = np.random.default_rng([self.method.seed, 2]).permutation(len(self.rows))
        return LayerInput(
            f"{BASELINE}shuffled:{layer.model}", layer.layer, digest(layer.key, order), lambda: layer.load()[order]
        )

    def carry_out(
        self,
        job: Job,
        inputs: Sequence[LayerInput],
        about: Mapping[str, Any],
        controls: Sequence[str] = (),
        show_mean: bool = True,
    ) -> Results:
        models = list(dict.fromkeys(one.model for one in inputs if not one.model.startswith(BASELINE)))
        if "shuffled" in controls:
            inputs = [*inputs, *(self.shuffled(one) for one in inputs if one.model in models)]
        tables, best, parts = [], [], []
        for labels, split in self.splits:
            readouts, bits = read_layers(job, inputs, labels, split, self.method, "mdl" in controls)
            board = Scoreboard(labels, split, self.method.seed)
            if show_mean:
                readouts[f"{BASELINE}mean", "mean"] = board.mean
            if bits:
                bits[f"{BASELINE}mean", "mean"] = description_bits(None, labels, split, self.method)
            baselines = standard_baselines(readouts)
            for (model, layer), readout in readouts.items():
                scores = board.scores(readout, baselines.get("duration"), len(layers_of(model, readouts)))
                tables.append(
                    scores.assign(model=model, layer=layer, description_bits=bits.get((model, layer), np.nan))
                )
            best += [board.best_layers(layers_of(model, readouts), baselines).assign(model=model) for model in models]
            parts.append(Part(labels, split, readouts))
        table = self._arranged(tables, _LEADING)
        best_layers = self._arranged(best, ["model", "target", "family", "layer"])
        return Results(
            [self.describe(job, about)],
            table,
            best_layers,
            skipped=job.skipped,
            held_out=Predictions(self.rows, self.method.seed, parts),
        )

    def describe(self, job: Job, about: Mapping[str, Any]) -> dict[str, Any]:
        splits = [split for _, split in self.splits]
        groups = self.design.groups
        # Runs with the same conditions can be compared row by row, and are merged as one corpus.
        conditions = digest(
            asdict(self.method), self.rows["id"].tolist(), splits[0].test_rows, splits[0].units, about.get("settings")
        )
        return {
            **about,
            "corpus": self.corpus,
            "utterances": self.design.count,
            "speakers": None if groups is None or self.design.group_name != "speaker" else len(np.unique(groups)),
            "targets": list(self.labels.names),
            **asdict(self.method),
            "splits": [split.description for split in splits],
            "conditions": conditions,
            "notes": job.notes,
            "versions": library_versions(),
        }

    def _arranged(self, parts: list[pd.DataFrame], leading: list[str]) -> pd.DataFrame:
        table = pd.concat(parts, ignore_index=True)
        table = table.assign(family=table["target"].map(self.families), probe=self.method.probe, corpus=self.corpus)
        block = table.groupby(leading[: leading.index("target")], sort=False).ngroup()
        order = np.lexsort((table["target"].map(self.labels.names.index), block))
        return table.iloc[order][leading + [c for c in table if c not in leading]].reset_index(drop=True)


def baseline(name: str, key: str, load: Any) -> LayerInput:
    return LayerInput(BASELINE + name, name, digest(name, key), load)


def duration_baseline(seconds: np.ndarray) -> LayerInput:
    """With its logarithm and inverse, so that a linear probe also finds what follows from length."""
    columns = np.stack([seconds, np.log(seconds), 1 / seconds], 1).astype(np.float32)
    return baseline("duration", digest(columns), lambda: columns)


def layers_of(model: str, readouts: Mapping[tuple[str, str], Readout]) -> dict[str, Readout]:
    return {layer: readout for (owner, layer), readout in readouts.items() if owner == model}


def standard_baselines(readouts: Mapping[tuple[str, str], Readout]) -> dict[str, Readout]:
    return {name: readouts[BASELINE + name, name] for name in STANDARD_BASELINES if (BASELINE + name, name) in readouts}


def check_controls(controls: str | Sequence[str] | None, known: Sequence[str] = CONTROLS) -> list[str]:
    for name in set(as_list(controls)) - set(known):
        raise unknown("control", name, known)
    return as_list(controls)


def probe(
    layers: Mapping[str, np.ndarray],
    targets: pd.DataFrame,
    *,
    groups: Any = None,
    test: Any = None,
    probe: str = "mlp",
    controls: bool | Sequence[str] = True,
    seed: int = 0,
    sentences: Any = None,
    durations: Any = None,
    protocol: str = "default",
    seeds: int = 1,
    model: str | None = None,
    jobs: int | None = None,
    device: str | None = None,
) -> Results:
    """Probe (rows, width) arrays for each column of ``targets``, whose rows are in the same order.

    ``groups`` (speakers) and ``sentences`` are kept from crossing splits; without ``sentences``, rows with identical
    vectors count as one sentence. ``test`` is a boolean mask; without it, folds are used. ``controls`` turns the
    baselines on or off, or lists further ones: "shuffled", "mdl". The duration baseline takes ``durations`` in
    seconds, or else a ``total_duration`` target. Nothing is cached.
    """
    method = Method(probe, protocol, seed, seeds)
    extra = [] if isinstance(controls, bool) else check_controls(controls, CONTROLS[1:])
    if not isinstance(layers, Mapping) or not layers:
        raise InputError("layers must map at least one layer name to a (rows, width) array.")
    frame = pd.DataFrame(targets)
    frame = frame.set_index("id") if "id" in frame else frame
    if isinstance(layers, Embeddings) and frame.index.name == "id" and list(frame.index) != list(layers.ids):
        raise InputError(
            "The targets' ids differ from the embeddings'. Use targets.set_index('id').loc[embeddings.ids]."
        )
    labels, first = Labels.from_frame(frame), np.asarray(next(iter(layers.values())))
    width = first.shape[1] if first.ndim == 2 else 1
    if sentences is None and width >= _TELLING_WIDTH and len(first) == len(frame):
        rows = [digest(row) for row in first]
        sentences = rows if len(set(rows)) < len(rows) and len(set(rows)) != _count_distinct(groups) else None
    design = Design.of(len(frame), groups, sentences, test)
    families = {name: TARGETS[name].family if name in TARGETS else COLUMN_FAMILY for name in labels.names}
    study = Study(
        "arrays", labels, families, design, method, pd.DataFrame({"id": frame.index.astype(str)}), np.arange(len(frame))
    )
    name = model or getattr(layers, "model", "embeddings")
    inputs = [
        LayerInput(name, str(layer), digest(number), partial(layers.__getitem__, layer))
        for number, layer in enumerate(layers)
    ]
    if controls is not False:
        inputs.append(study.random_baseline(width))
        seconds = np.asarray(frame.get("total_duration", np.nan) if durations is None else durations, float)
        if seconds.shape == (len(frame),) and (seconds > 0).all():
            inputs.append(duration_baseline(seconds))
        elif durations is not None:
            raise InputError("durations needs a positive number of seconds for each row.")
    with tempfile.TemporaryDirectory() as scratch, Job(scratch, jobs, device) as job:
        return study.carry_out(
            job, inputs, {"command": "probe", "models": [{"name": name}]}, extra, controls is not False
        )


def _count_distinct(values: Any) -> int:
    return 0 if values is None else len(set(np.asarray(values, object).tolist()))
