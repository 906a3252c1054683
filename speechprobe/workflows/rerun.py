"""`rerun`: an earlier command again, from its record."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import speechprobe
from speechprobe.corpus.reading import CorpusLike, read_corpus
from speechprobe.engine.job import PathLike, Resources
from speechprobe.errors import InputError, listed
from speechprobe.extract.checkpoint import ModelLike, find_model
from speechprobe.report.base import read_record
from speechprobe.workflows.inputs import Earlier
from speechprobe.workflows.request import PATHS, repeated

FUNCTIONS = {
    "run": "run",
    "select": "select_layer",
    "compare": "compare",
    "units": "units",
    "lens": "lens",
    "erase": "erase",
    "score": "score",
    "export": "export",
    "evaluate": "evaluate",
    "mos train": "train_mos",
    "mos score": "score_mos",
    "align": "align",
    "synthesize": "synthesize",
    "report": "make_report",
}
_MAY_NAME_FILES = ("model", "models", "asr", "voices", "weights", "metrics", "targets")


def rerun(
    folder: PathLike,
    out: PathLike,
    *,
    models: ModelLike | Sequence[ModelLike] = (),
    corpus: CorpusLike | None = None,
    moved: Mapping[str, str] | Sequence[str] = (),
    allow_commands: bool = False,
    overwrite: bool = False,
    **resources: Unpack[Resources],
) -> Any:
    """Repeat the command that wrote a folder, on the same utterances and splits.

    If the audio, labels, weights or libraries are not as they were, the notes and the record say which.

    Parameters
    ----------
    folder : path
        The folder of results to repeat.
    out : path
        The folder for the new results.
    models : str, path, Encoder, or a list of them
        Models to add to the study.
    corpus : path, DataFrame or Corpus, optional
        Where the corpus is now, if it has moved.
    moved : dict, optional
        Any other files or folders that have moved, as ``{old: new}``.
    allow_commands : bool
        Run the shell commands in Kaldi and Lhotse files. The earlier run's permission does not carry over.
    overwrite : bool
        Replace the results of another study in ``out``.
    **resources
        ``cache``, ``jobs``, ``device``, ``ray`` and ``weights``, which say where the work runs.

    Returns
    -------
    object
        What the command's own function returns.

    Examples
    --------
    >>> _ = speechprobe.run("ratings.csv", "wav2vec2", "first", targets="mos", layers="conv2", probe="ridge")
    >>> speechprobe.rerun("first", "again").run["changes"]
    []
    """
    added: list[Any] = list(models) if isinstance(models, list | tuple) else [models]
    record = read_record(Path(folder))
    record = record.get("report", record)
    _check_is_repeatable(record, folder)
    if Path(out).resolve() == Path(folder).resolve():
        raise InputError(f"{out} is the run to repeat. Choose another --out.")
    # Where and how the work runs is this call's to say, and so is the trust in a corpus's shell commands.
    earlier_choices = ("out", "overwrite", "allow_commands", "jobs", "device", "ray")
    request = {name: value for name, value in record["request"].items() if name not in earlier_choices}
    if not os.path.isdir(request.get("cache") or ""):
        request.pop("cache", None)
    places = _Places(record, Path(folder), moved)
    if corpus is not None:
        name = next((name for name in ("corpus", "corpora") if name in request), None)
        if name is None:
            raise InputError(f"`speechprobe {record['command']}` reads no corpus, so --corpus does not apply.")
        request[name] = places.moved_corpus(request[name], corpus)
    given = ["corpus"] if corpus is not None and not isinstance(corpus, str | os.PathLike) else []
    request = {
        name: value if name in given else places.found(name, value, allow_commands) for name, value in request.items()
    }
    _settle_models(request, record, added)
    request |= {"out": out, "overwrite": overwrite} | ({"allow_commands": True} if allow_commands else {})
    token = repeated.set(Earlier(record, Earlier.inputs_in(Path(folder)), bool(added), places.notes))
    try:
        return getattr(speechprobe, FUNCTIONS[record["command"]])(**request | _accepted(record["command"], resources))
    finally:
        repeated.reset(token)


def _check_is_repeatable(record: Mapping[str, Any], folder: PathLike) -> None:
    if "request" not in record or "runs" in record:
        first = record.get("runs", [record])[0]
        models = listed(model["name"] for model in first.get("models", ()))
        known = [f"the command `{first.get('command', 'run')}`", *([f"the models ({models})"] if models else [])]
        raise InputError(
            f"{folder} was written before speechprobe recorded whole requests. Its run.json has {' and '.join(known)}, "
            "but the corpus's path, its reading options such as --limit, and the audio's digests are missing. "
            "Give the command once more by hand; what it computed is still in the cache."
        )
    if record["command"] not in FUNCTIONS:
        raise InputError(f"{folder} holds a study of arrays that were given in Python, which its record does not hold.")


def _accepted(command: str, resources: Mapping[str, Any]) -> dict[str, Any]:
    names = {"synthesize": (), "report": ("jobs", "cache"), "export": ()}.get(command, resources)
    return {name: value for name, value in resources.items() if name in names}


def _settle_models(request: dict[str, Any], record: Mapping[str, Any], added: list[ModelLike]) -> None:
    """Pin each hub model to the revision that the earlier run had, and add the new models."""
    name = "model" if record["command"] == "select" else "models"
    if record["command"] in ("mos score", "score", "export") or name not in request:
        if added:
            raise InputError(f"`speechprobe {record['command']}` has no models to add to.")
        return
    about = {model["name"]: model for model in record.get("models", ())}

    def pinned(model: Any) -> Any:
        then = about.get(model) if isinstance(model, str) else None
        if then and then["revision"] and find_model(model).revision != then["revision"]:
            return replace(find_model(f"{then['source']}@{then['revision']}"), name=model)
        return model

    earlier = request[name] if isinstance(request[name], list) else [request[name]]
    request[name] = [*map(pinned, earlier), *added]


class _Places:
    """Finds the files that a record names, from any working folder and after they have moved."""

    def __init__(self, record: Mapping[str, Any], folder: Path, moved: Mapping[str, str] | Sequence[str]):
        pairs = moved.items() if isinstance(moved, Mapping) else (text.partition("=")[::2] for text in moved)
        self._moves = [(Path(old), Path(new)) for old, new in pairs if new]
        if len(self._moves) < len(moved):
            raise InputError("--moved takes a path as it was and as it is, such as --moved /data/old=/data/new.")
        self._working_folder, self._folder = Path(record.get("working_folder", "")), folder.resolve()
        written_to = record["request"].get("out")
        self._earlier_folder = written_to and self._working_folder / written_to
        self._sources = {model.get("source") for model in record.get("models", ())}
        self.notes: list[str] = []

    def moved_corpus(self, recorded: Any, corpus: CorpusLike) -> Any:
        """What lay beside or inside the corpus, such as its TextGrids, is looked for at its new place too."""
        if not isinstance(corpus, str | os.PathLike):
            return corpus
        if isinstance(recorded, list) and len(recorded) != 1:
            raise InputError("The earlier run read several corpora. Say where each is with --moved OLD=NEW.")
        recorded, new = recorded[0] if isinstance(recorded, list) else recorded, Path(corpus).absolute()
        old = recorded.get("source") if isinstance(recorded, dict) else recorded
        if old:
            self._moves += [(Path(old), new), (Path(old).parent, new.parent)]
        return recorded | {"source": str(new)} if isinstance(recorded, dict) and old else str(new)

    def found(self, name: str, value: Any, allow_commands: bool) -> Any:
        if isinstance(value, list):
            return [self.found(name, item, allow_commands) for item in value]
        if isinstance(value, dict) and "in_memory" in value:
            advice = " Give it again as corpus." if name == "corpus" else ""
            raise InputError(
                f"The earlier run's {name} was a {value['in_memory']} in memory, which is not recorded.{advice}"
            )
        if isinstance(value, dict) and name in PATHS and "readings" in value:
            corpus: Any = self._present(name, value["source"])
            for options in value["readings"] or [{}]:
                corpus = read_corpus(corpus, **options | {"allow_commands": allow_commands})
            return replace(corpus, name=value.get("name", corpus.name))
        if isinstance(value, str) and name in _MAY_NAME_FILES:
            return ",".join(self._if_a_file(name, part) for part in value.split(","))
        return (
            self._present(name, value) if name in PATHS and isinstance(value, str) and os.path.isabs(value) else value
        )

    def _if_a_file(self, name: str, written: str) -> str:
        """A name such as wav2vec2 stays as it is, and a relative path starts from the earlier working folder."""
        prefix = "mos:" if written.startswith("mos:") else ""
        path = os.path.abspath(self._working_folder / os.path.expanduser(written.removeprefix(prefix)))
        if name in ("metrics", "targets"):
            is_file = bool(prefix)
        else:
            is_file = (
                path in self._sources
                or os.path.isabs(written)
                or (not name.startswith("model") and os.path.exists(path))
            )
        return prefix + self._present(name, path) if is_file else written

    def _present(self, name: str, recorded: str) -> str:
        path = Path(recorded)
        candidates = [new / path.relative_to(old) for old, new in self._moves if path.is_relative_to(old)] + [path]
        if self._earlier_folder:  # the results may have moved together with what they were made from
            candidates.append(Path(os.path.normpath(self._folder / os.path.relpath(path, self._earlier_folder))))
        present = next((candidate for candidate in candidates if candidate.exists()), None)
        if present is None:
            option = "--corpus PATH" if name == "corpus" else f"--moved {recorded}=PATH"
            raise InputError(
                f"The earlier run's {name}, {recorded}, is no longer there. Say where it is with {option}."
            )
        if present != path:
            self.notes.append(f"{recorded} is now read from {present}.")
        return str(present)
