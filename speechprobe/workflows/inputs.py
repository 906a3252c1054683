"""``inputs.csv``: which utterances a command read and what they held, so that `rerun` can say what has changed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from speechprobe.corpus.records import Corpus, Utterance
from speechprobe.engine.job import Job
from speechprobe.errors import InputError, listed, plural
from speechprobe.storage.digest import digest, file_digest
from speechprobe.storage.sheets import read_csv

INPUTS = "inputs.csv"
_DIGITS = 16
_WHAT_CHANGED = {"audio": "The audio", "cells": "The speaker, text, split or a label", "alignment": "The TextGrid"}


def inputs_table(corpora: Sequence[Corpus], job: Job) -> pd.DataFrame:
    """``corpus`` counts the corpora in the order that they were read. The other columns are digests."""
    rows = [
        (number, u.id, job.heard.get(u.audio.identity, "")[:_DIGITS], _cells_digest(u), _alignment_digest(u))
        for number, corpus in enumerate(corpora)
        for u in corpus
    ]
    table = pd.DataFrame(rows, columns=["corpus", "id", *_WHAT_CHANGED])
    return table.assign(used=table["id"].isin(job.used) if job.used is not None else table["audio"] != "")


def contents_digest(path: str) -> str | None:
    """Of a file, or of the TextGrids, texts and predictors in a folder."""
    with suppress(OSError):
        if Path(path).is_file():
            return file_digest(Path(path))
        files = sorted(file for kind in ("*.TextGrid", "*.txt", "*.safetensors") for file in Path(path).rglob(kind))
        return digest([file_digest(file) for file in files]) if files else None
    return None


@dataclass(frozen=True)
class Earlier:
    """The run that is being repeated. ``inputs`` is empty if it read no corpus or did not record it."""

    record: Mapping[str, Any]
    inputs: pd.DataFrame
    adds_models: bool
    notes: Sequence[str] = ()

    @classmethod
    def inputs_in(cls, folder: Path) -> pd.DataFrame:
        if not (folder / INPUTS).exists():
            return pd.DataFrame()
        return read_csv(folder / INPUTS, ["id", *_WHAT_CHANGED]).fillna("")

    @property
    def used(self) -> list[str] | None:
        """The utterances that an added model must be able to take."""
        return self.inputs.loc[self.inputs["used"], "id"].tolist() if self.adds_models and len(self.inputs) else None

    def same_utterances(self, number: int, corpus: Corpus) -> Corpus:
        """Those that the earlier run read, in its order, whatever the corpus has gained."""
        by_id, wanted = {u.id: u for u in corpus}, self.inputs.loc[self.inputs["corpus"] == number, "id"]
        if not wanted.isin(list(by_id)).any():
            raise InputError(f"{corpus.name} has none of the earlier run's utterances, such as {listed(wanted, 3)}.")
        return corpus.having(by_id[name] for name in wanted if name in by_id)

    def changes(self, inputs: pd.DataFrame, record: Mapping[str, Any]) -> list[str]:
        """A sentence for each thing that is not as it was. ``inputs`` and ``record`` are the new run's."""
        of_utterances = list(self._changed_utterances(inputs)) if len(self.inputs) else []
        if not of_utterances and self.record.get("audio", record["audio"]) != record["audio"]:
            of_utterances = ["Other audio, such as the natural recordings, has changed"]
        changes = [*of_utterances, *self._changed_models(record)]
        changes += [
            f"The contents of {name} ({record['request'][name]}) have changed"
            for name, then in self.record.get("contents", {}).items()
            if record["contents"].get(name, then) != then
        ]
        versions = [
            f"{name} {then} is now {record['versions'][name]}"
            for name, then in self.record.get("versions", {}).items()
            if record["versions"].get(name, then) != then
        ]
        changes += [f"Libraries have changed ({listed(versions, 20)})"] if versions else []
        return [f"{change} since the earlier run, so results may differ." for change in changes]

    def _changed_utterances(self, inputs: pd.DataFrame) -> Iterator[str]:
        both = self.inputs.merge(inputs, "left", ["corpus", "id"], suffixes=("", "_now"))
        gone = both["cells_now"].isna()
        if gone.any():
            yield f"The corpus has lost {plural(gone.sum(), 'utterance')} ({listed(both.loc[gone, 'id'], 5)})"
        for column, what in _WHAT_CHANGED.items():
            if len(names := both.loc[~gone & (both[column] != both[f"{column}_now"]), "id"]):
                yield f"{what} of {plural(len(names), 'utterance')} ({listed(names, 5)}) has changed"

    def _changed_models(self, record: Mapping[str, Any]) -> Iterator[str]:
        for then, now in zip(self.record.get("models", ()), record.get("models", ()), strict=False):
            if then.get("weights") != now.get("weights"):
                yield f"The weights of {now['name']} have changed"
            elif then.get("settings", now.get("settings")) != now.get("settings"):
                yield f"The configuration of {now['name']} has changed"


def _cells_digest(u: Utterance) -> str:
    return digest([u.speaker, u.text, u.split, u.language, dict(u.labels)])[:_DIGITS]


def _alignment_digest(utterance: Utterance) -> str:
    return ((utterance.alignment and contents_digest(str(utterance.alignment))) or "")[:_DIGITS]
