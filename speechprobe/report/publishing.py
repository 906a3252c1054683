"""Writing results to their folder, with their tables, figures and page."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from speechprobe.engine.workers import Needs, Workers
from speechprobe.progress import bar
from speechprobe.report import style
from speechprobe.report.base import Report
from speechprobe.report.sheet import file_names, write_sheets

REPORT_FILES = ("run.json", "report.html", "skipped.csv", "tables/all.tex")


def write_report(results: Report, target: Path, workers: Workers) -> None:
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
