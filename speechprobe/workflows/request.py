"""What a command was asked to do: its arguments, read in one way and recorded whole."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from speechprobe.corpus.annotations import tier_names
from speechprobe.corpus.in_memory import is_dataset
from speechprobe.corpus.reading import CorpusLike, read_corpus
from speechprobe.corpus.records import Corpus
from speechprobe.corpus.splitting import tested_part
from speechprobe.engine.job import Job, PathLike, Resources
from speechprobe.engine.record import run_record
from speechprobe.errors import InputError
from speechprobe.extract.checkpoint import Checkpoint
from speechprobe.features.settings import Thresholds
from speechprobe.progress import log
from speechprobe.report.base import RECORD_FILES, REPORT_FILES, Report
from speechprobe.report.publishing import write_report
from speechprobe.storage.digest import digest
from speechprobe.storage.output import Claim, OutputFile, OutputFolder
from speechprobe.storage.sheets import write_csv
from speechprobe.workflows.arguments import as_list, display_names
from speechprobe.workflows.inputs import INPUTS, Earlier, contents_digest, inputs_table

# The arguments that are paths, and of those the ones whose contents are recorded as a whole.
SMALL_INPUTS = "alignments lexicon spans texts prompt predictor sentences".split()
PATHS = [*SMALL_INPUTS, *"corpus corpora test natural predictors runs out export".split()]
_NOT_THE_STUDY = {"out", "export", "overwrite", "shard", "allow_commands", "names", *Resources.__annotations__}
# A study that only adds to one of these lists loses nothing of the earlier one. Each has its default.
_GROWING = {
    "models": [],
    "model": [],
    "controls": [],
    "by": [],
    "runs": [],
    "corpora": [],
    "targets": ["all"],
    "metrics": ["default"],
}
repeated: ContextVar[Earlier | None] = ContextVar("repeated", default=None)  # set by `rerun` for the command it calls


class ReadingOptions(Resources, total=False):
    """The keywords of `read_corpus` that every command with a corpus takes, beside the resources."""

    speakers: str | list[str] | None
    language: str | None
    allow_commands: bool
    sample_rate: int | None
    overwrite: bool
    names: Mapping[str, str] | Sequence[str] | None


class Options(ReadingOptions, total=False):
    """With a limit on the number of utterances. `evaluate` limits sentences instead."""

    limit: int | None


class TargetOptions(Options, total=False):
    """With the fields of `Thresholds`."""

    pitch_floor: float
    pitch_ceiling: float
    silence: float
    long_silence: float
    formant_ceiling: float


class Request:
    """``arguments`` is the command function's ``locals()`` on entry, and ``known`` the type of its ``**options``."""

    def __init__(self, command: str, arguments: Mapping[str, Any], known: type = Options):
        self.command, self._arguments = command, dict(arguments)
        self._options = self._arguments.pop("options", {})
        self._facts: dict[str, Any] = {}
        self._corpora: list[Corpus] = []
        self._earlier = repeated.get()
        unexpected = [name for name in self._options if name not in known.__annotations__]
        if unexpected:
            raise TypeError(f"{command} got an unexpected keyword argument {unexpected[0]!r}")
        self.names = display_names(self._options.get("names"))

    def get(self, name: str) -> Any:
        """An argument, or None if the command has no such one."""
        return self._arguments.get(name, self._options.get(name))

    def job(self, default_cache: str | None = None) -> Job:
        resources = self._given(*Resources.__annotations__)
        resources["cache"] = resources.get("cache") or default_cache
        job = Job(**resources)
        if self._earlier:
            job.must_use = self._earlier.used
            job.notes += self._earlier.notes
        return job

    def read(self, source: CorpusLike, **how: Any) -> Corpus:
        """``how`` holds further keywords of `read_corpus`."""
        options = self._given("limit", "speakers", "language", "allow_commands", "sample_rate") | how
        options.setdefault("tiers", tier_names(as_list(self.get("targets") or self.get("label"))))
        if self._earlier and len(self._earlier.inputs):
            options.pop("limit", None)
            whole = read_corpus(source, **options)
            corpus = self._earlier.same_utterances(len(self._corpora), whole)
        else:
            corpus = read_corpus(source, seed=self._arguments["seed"], **options)
        self._corpora.append(corpus)
        return corpus

    def read_test(self, **how: Any) -> Corpus | None:
        """The test corpus, or its test split if it has splits. It has its own limit and keeps all its speakers."""
        source, limit = self.get("test"), self.get("test_limit")
        if source is not None:
            tested = tested_part(self.read(source, limit=None, speakers=None, **how))
            self._facts["test_corpus"] = tested.name
            return tested if limit is None else tested.sample(limit, self._arguments["seed"])
        if limit is not None:
            raise InputError("--test-limit needs --test.")
        return None

    def thresholds(self) -> Thresholds:
        given = self.get("thresholds") or Thresholds()
        thresholds = Thresholds(**given) if isinstance(given, Mapping) else given  # a run record holds a dict
        return replace(thresholds, **self._given(*(field.name for field in fields(Thresholds))))

    def record(self, job: Job | None, **facts: Any) -> dict[str, Any]:
        """The run record. Its ``request`` can be passed to the same function again."""
        arguments = self._arguments | self._options
        request = {name: _as_json(value, is_path=name in PATHS) for name, value in arguments.items()}
        paths = {name: path for name in SMALL_INPUTS if isinstance(path := request.get(name), str)}
        of_inputs = {
            "working_folder": os.getcwd(),
            "contents": {name: contents_digest(path) for name, path in paths.items()},
            "audio": digest(sorted(job.heard.values())) if job else None,
            "layouts": [corpus.layout for corpus in self._corpora],
            "names": self.names,
        }
        record = run_record(self.command, request, job, of_inputs | self._facts | facts)
        if self._earlier:
            record["changes"] = self._earlier.changes(self._inputs(job), record)
            for change in record["changes"]:
                job.note(change) if job else log.warning("Note: %s", change)
        return record

    @contextmanager
    def publishing(self, folder: OutputFolder, job: Job) -> Iterator[Path]:
        """An empty folder to fill, which then takes the place of any earlier results."""
        with folder.publishing() as target:
            if self._corpora:
                write_csv(self._inputs(job), target / INPUTS)
            yield target

    def publish(self, results: Report, folder: OutputFolder | None, job: Job, *more: Callable[[Path], None]) -> None:
        """Write the results with their report, if there is a folder. Each of ``more`` adds its own files."""
        if folder:
            with self.publishing(folder, job) as target:
                for write in more:
                    write(target)
                write_report(results, target, folder.path, job)

    def output_folder(
        self, out: PathLike | None, files: Iterable[str], with_report: bool = True
    ) -> OutputFolder | None:
        """The folder, checked before any long work for the ``files`` that the command will write."""
        if out is None:
            return None
        folder = OutputFolder(out, self._claim())
        folder.check([*files, INPUTS, *RECORD_FILES, *(REPORT_FILES if with_report else ())])
        return folder

    def output_file(self, out: PathLike | None) -> OutputFile | None:
        """The file, checked before any long work."""
        if out is not None and self._arguments.get("shard"):
            raise InputError("A shard only fills the cache. Write the file in a last call without --shard.")
        return None if out is None else OutputFile(out, self._claim())

    def finish_table(
        self, table: pd.DataFrame, job: Job, file: OutputFile | None, digits: int | None = None
    ) -> pd.DataFrame:
        """For a command whose result is one table: attach the record and what was skipped, and write it if asked."""
        table.attrs |= {"skipped": job.skipped.to_dict("records"), "run": self.record(job)}
        if file:
            with file.publishing() as target:
                write_csv(table, target, digits)
        return table

    def _inputs(self, job: Job | None) -> pd.DataFrame:
        return inputs_table(self._corpora, job) if job else pd.DataFrame()

    def _claim(self) -> Claim:
        arguments, study = self._arguments | self._options, {}
        for name in arguments.keys() - _NOT_THE_STUDY:
            values = [arguments[name]]
            if name in _GROWING:
                values = _members(arguments[name], is_path=name in PATHS) or _GROWING[name]
            study[name] = [_identity(value, is_path=name in PATHS) for value in values]
        return Claim(self.command, study, bool(arguments.get("overwrite")))

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: self._options[name] for name in names if name in self._options}


def _as_json(value: Any, is_path: bool) -> Any:
    """Paths become absolute. What exists only in memory, such as arrays or a module, is named by its type."""
    if isinstance(value, os.PathLike) or (is_path and isinstance(value, str)):
        is_a_name = isinstance(value, str) and not os.path.exists(os.path.expanduser(value))
        return value if is_a_name else os.path.abspath(os.path.expanduser(value))
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Corpus) and value.source:
        return {"source": str(value.source), "readings": list(value.readings), "name": value.name}
    if isinstance(value, Checkpoint) and value.spec:
        return value.name if value.revision else value.spec
    if isinstance(value, Thresholds):
        return asdict(value)
    if (
        isinstance(value, Mapping)
        and all(isinstance(key, str) for key in value)
        and all(isinstance(item, int | float | str) for item in value.values())
    ):
        return dict(value)
    if isinstance(value, list | tuple):
        return [_as_json(item, is_path) for item in value]
    return {"in_memory": type(value).__name__}


def _members(value: Any, is_path: bool) -> list[Any]:
    given = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [part for item in given for part in (as_list(item) if isinstance(item, str) and not is_path else [item])]


def _identity(value: Any, is_path: bool) -> str:
    """What tells this argument from another, also if it exists only in memory."""
    described = _as_json(value, is_path)
    if isinstance(value, list | tuple):
        return digest([_identity(item, is_path) for item in value])
    if not isinstance(described, dict) or "in_memory" not in described:
        return json.dumps(described, sort_keys=True)
    if isinstance(value, Corpus):
        return digest([(utterance.id, dict(utterance.labels)) for utterance in value])
    if isinstance(value, pd.DataFrame):
        return digest(value.to_csv())
    if is_dataset(value):
        return digest(
            repr(value),
            [getattr(part, "_fingerprint", "") for part in (value.values() if isinstance(value, Mapping) else [value])],
        )
    if isinstance(value, Mapping):
        return digest(list(map(str, value)))
    if isinstance(value, np.ndarray):
        return digest(value.tobytes())
    return digest(described, str(getattr(value, "name", "")), getattr(value, "runs", None))
