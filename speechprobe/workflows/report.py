"""`load_results` and `make_report`: saved results, read back, merged and drawn again."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from speechprobe.engine.job import Job, PathLike
from speechprobe.errors import InputError
from speechprobe.report.base import Report, read_record
from speechprobe.report.erasure import ErasureResults
from speechprobe.report.evaluation.results import Evaluation
from speechprobe.report.lens import LensResults
from speechprobe.report.mos import MosResults
from speechprobe.report.probing.results import Results, merge
from speechprobe.report.publishing import write_report
from speechprobe.report.scoring import ScoreResults
from speechprobe.report.units import UnitResults
from speechprobe.workflows.arguments import display_names
from speechprobe.workflows.request import Request

_CLASSES: dict[str, type[Report]] = {
    "evaluate": Evaluation,
    "mos train": MosResults,
    "mos score": MosResults,
    "lens": LensResults,
    "erase": ErasureResults,
    "units": UnitResults,
    "score": ScoreResults,
}


def load_results(*folders: PathLike) -> Any:
    """Read the results that a command wrote.

    Parameters
    ----------
    *folders : path
        One folder from any command. Several from `run`, `select_layer`, `compare` or `make_report` are merged.

    Returns
    -------
    Results, MosResults or Evaluation
        What the command itself returned.

    Examples
    --------
    >>> _ = speechprobe.run("ratings.csv", "wav2vec2", "study", targets="mos", layers="conv2")
    >>> speechprobe.load_results("study").run["request"]["targets"]
    'mos'
    """
    return _merged(folders)


def make_report(
    runs: PathLike | Report | Sequence[PathLike | Report],
    out: PathLike,
    *,
    names: Mapping[str, str] | Sequence[str] | None = None,
    cache: PathLike | None = None,
    jobs: int | None = None,
    overwrite: bool = False,
) -> Any:
    """Merge results, and write their tables, figures and report.html. No model or probe runs.

    Parameters
    ----------
    runs : path, results, or a list of them
        What `load_results` takes, or what it gives.
    out : path
        The folder to write.
    names : dict, optional
        What to call models, targets and corpora in figures and tables, such as ``{"wav2vec2": "wav2vec 2.0"}``.
    cache : path, optional
        The cache's folder, which keeps figures that need not be drawn again.
    jobs : int, optional
        How many cores draw the figures. By default all.
    overwrite : bool
        Replace the results of another study in ``out``.

    Returns
    -------
    Results, MosResults or Evaluation
        The merged results.

    Examples
    --------
    >>> first = speechprobe.run("ratings.csv", "wav2vec2", targets="mos", layers="conv2")
    >>> second = speechprobe.run("ratings.csv", "wav2vec2", targets="register", layers="conv2")
    >>> speechprobe.make_report([first, second], "merged").best_layers["target"].tolist()
    ['mos', 'register']
    """
    request = Request("report", locals())
    given = [runs] if isinstance(runs, str | os.PathLike | Report) else list(runs)
    if any(not isinstance(run, Report) and Path(run).resolve() == Path(out).resolve() for run in given):
        raise InputError(f"{out} is one of the runs to read. Choose another --out.")
    results = _merged(given)
    if isinstance(results, Results):
        results = replace(results, held_out=None)
    folder = request.output_folder(out, results.files().values())
    assert folder is not None
    results = results.named(display_names(names))
    with Job(cache, jobs) as job, folder.publishing() as target:
        write_report(results, target, folder.path, job, request.record(None))
    return results


def _merged(runs: Sequence[PathLike | Report]) -> Report:
    if not runs:
        raise InputError("Name at least one folder of results.")
    parts: list[Any] = []
    names = []
    for number, run in enumerate(runs, 1):
        if isinstance(run, Report):
            parts.append(run)
            names.append(f"run {number}")
        else:
            command = read_record(Path(run)).get("command", "")
            parts.append(_CLASSES.get(command, Results).load(Path(run)))
            names.append(Path(run).absolute().name)
    if len(parts) > 1 and not all(isinstance(part, Results) for part in parts):
        raise InputError("Only the results of run, select and compare can be merged. Give any other folder alone.")
    return merge(parts, names)
