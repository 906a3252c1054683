"""Writing results with their tables, figures and page; `make_report` and `load_results`."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from speechprobe.errors import InputError
from speechprobe.progress import bar
from speechprobe.report import style
from speechprobe.report.figures import all_figures
from speechprobe.report.page import probing_page
from speechprobe.report.results import FILES, Results, merge
from speechprobe.report.sheet import file_names, write_sheets
from speechprobe.report.tabled import Tabled
from speechprobe.report.tables import all_tables
from speechprobe.storage.output import OutputFolder
from speechprobe.workflows.job import PathLike
from speechprobe.workflows.workers import Needs, Workers

_ALWAYS = ("run.json", "report.html", "skipped.csv", "tables/all.tex")
_TOP_FILES = {
    "run": ("results.csv", "best_layers.csv", "targets.csv", "predictions.parquet"),
    "select": ("layers.csv", "predictions.parquet", "predictor.json", "predictor.safetensors"),
    "compare": ("similarity.csv",),
    "report": tuple(FILES.values()),
}


def open_output(out: PathLike | None, job: str, files: Iterable[str] = ()) -> OutputFolder | None:
    """The folder, checked before any long work."""
    if out is None:
        return None
    folder = OutputFolder(out)
    folder.check([*_ALWAYS, *_TOP_FILES.get(job, ()), *files], job)
    return folder


def write_results(results: Results, target: Path, workers: Workers) -> None:
    results.save_data(target)
    if results.held_out is not None and not isinstance(results.held_out, Path):
        results.held_out.write(target / "predictions.parquet")
    write_sheets(all_tables(results), target / "tables")
    (target / "report.html").write_text(probing_page(results), "utf-8")
    write_figures(list(all_figures(replace(results, held_out=None))), target / "figures", workers)


def write_tabled(results: Tabled, target: Path, workers: Workers) -> None:
    results.save_data(target)
    write_sheets(results.tables(), target / "tables")
    (target / "report.html").write_text(results.html(), "utf-8")
    write_figures(list(results.figures()), target / "figures", workers)


def write_figures(figures: Sequence[tuple[str, Callable[..., Any]]], folder: Path, workers: Workers) -> None:
    """Each as PDF and PNG, two columns wide and, with ``_1col`` in its name, one."""
    folder.mkdir(exist_ok=True)
    names = file_names([name for name, _ in figures])
    drawings = [
        (draw, width, folder.absolute() / f"{name}{ending}")
        for (_, draw), name in zip(figures, names, strict=True)
        for width, ending in (("two", ""), ("one", "_1col"))
    ]
    with bar("Drawing figures", len(drawings)) as progress:
        for _ in workers.map(style.draw_and_save, drawings, len(drawings), Needs(worth_a_process=12, local=True)):
            progress.update()


def load_results(*folders: PathLike) -> Results:
    """Read folders written by `run`, `select_layer`, `compare` or `make_report`, merged if there are several."""
    if not folders:
        raise InputError("Name at least one folder of results.")
    return merge(
        [Results.load(Path(folder)) for folder in folders], [Path(folder).absolute().name for folder in folders]
    )


def make_report(
    runs: PathLike | Results | Sequence[PathLike | Results], out: PathLike, *, jobs: int | None = None
) -> Results:
    """Merge results and write their tables, figures and report.html. No model or probe runs."""
    given = [runs] if isinstance(runs, str | os.PathLike | Results) else list(runs)
    if any(not isinstance(run, Results) and Path(run).resolve() == Path(out).resolve() for run in given):
        raise InputError(f"{out} is one of the runs to read. Choose another --out.")
    parts = [run if isinstance(run, Results) else load_results(run) for run in given]
    names = [f"run {n}" if isinstance(run, Results) else Path(run).absolute().name for n, run in enumerate(given, 1)]
    results = replace(merge(parts, names), held_out=None)
    folder = OutputFolder(out)
    folder.check([*_ALWAYS, *_TOP_FILES["report"]], "report")
    with closing(Workers(jobs)) as workers, folder.publishing("report") as target:
        write_results(results, target, workers)
    return results
