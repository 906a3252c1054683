"""Writing results to their folder, with their tables, figures and page. A figure is drawn only if it has changed."""

import functools
import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from speechprobe.engine.job import Job
from speechprobe.engine.stage import Stage, Step
from speechprobe.engine.workers import Needs
from speechprobe.report.base import Picture, Report, drawn, write_record
from speechprobe.report.page import Links, render
from speechprobe.report.plots import Width
from speechprobe.report.sheet import file_names, write_sheets
from speechprobe.storage.digest import digest, file_digest
from speechprobe.storage.shards import Entry

_ENDINGS: dict[Width, str] = {"two": "", "one": "_1col"}


def write_report(results: Report, target: Path, home: Path, job: Job, merging: dict[str, Any] | None = None) -> None:
    """Into ``target``, from where it will move to ``home``. ``merging`` is the record of a `report` command."""
    results.save_data(target)
    record = results.run if len(results.runs) == 1 else {"runs": results.runs}
    methods = write_record(record | ({"report": merging} if merging else {}), target)
    pictures = results.pictures()
    sections = results.sections(pictures)
    on_the_page = [sheet for section in sections for sheet in section.sheets]
    sheets = {(sheet.name, sheet.caption): sheet for sheet in (*results.tables(), *on_the_page)}
    tables = write_sheets(list(sheets.values()), target / "tables")
    figures = dict(zip(pictures, file_names(list(pictures)), strict=True))
    links = Links(dict(zip(sheets, tables, strict=True)), figures, home)
    (target / "report.html").write_text(render(results.TITLE, sections, results.runs, links, methods.plain()), "utf-8")
    write_figures({figures[name]: picture for name, picture in pictures.items()}, target / "figures", job)


def write_figures(pictures: Mapping[str, Picture], folder: Path, job: Job) -> None:
    """Each as PDF and PNG, two columns wide and, with ``_1col`` in its name, one."""
    folder.mkdir(exist_ok=True)
    items = {
        name + ending: (picture, width) for name, picture in pictures.items() for width, ending in _ENDINGS.items()
    }
    recipe = {"code": _code_digest(), "matplotlib": version("matplotlib")}
    step = Step("figures", "Drawing figures", recipe, _draw, Needs(worth_a_process=12, local=True))
    stage = Stage(job, step, items, lambda name: digest(json.dumps(items[name], default=_as_plain)))
    for suffix in ("png", "pdf"):
        for name, contents in zip(items, stage.arrays(items, suffix), strict=True):
            (folder / f"{name}.{suffix}").write_bytes(contents.tobytes())


def _draw(item: tuple[Picture, Width]) -> Entry:
    from speechprobe.report.style import as_files

    files = as_files(drawn(*item))
    return Entry(arrays={suffix: np.frombuffer(data, np.uint8)[:, None] for suffix, data in files.items()})


@functools.cache
def _code_digest() -> str:
    """Of all the code that draws, so that no change to it can leave an old figure in use."""
    return digest([file_digest(file) for file in sorted(Path(__file__).parent.rglob("*.py"))])


def _as_plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return value.to_csv()
    if isinstance(value, functools.partial):
        return [value.func.__module__, value.func.__name__, value.args]
    if is_dataclass(value):
        return [getattr(value, part.name) for part in fields(value)]
    return value.item()  # one of NumPy's numbers
