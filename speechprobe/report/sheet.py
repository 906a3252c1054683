"""A table for people to read, as LaTeX, Markdown, HTML and CSV. Users' text stays text in each."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from speechprobe.storage.sheets import write_csv

_ROWS_A_PAGE, _LETTERS_A_LINE, _FLOATS_AT_ONCE = 36, 150, 8
_LATEX = {mark: "\\" + mark for mark in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\textquotedbl{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "²": r"\textsuperscript{2}",
    "†": r"\dag{}",
    "−": "$-$",
    "‡": r"\ddag{}",
    "×": r"$\times$",
    "–": r"\textendash{}",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}
# pdfLaTeX stops at a letter that its fonts lack, so there such a letter is shown by its code. LuaLaTeX gets the letter.
_BEYOND_LATIN = re.compile(
    "[^\x20-\x7e\xa1-\xff\u0100-\u0125\u0128-\u0137\u0139-\u013e\u0141-\u0148\u014a-\u0165\u0168-\u017e]"
)
LATEX_FALLBACK = (
    r"\providecommand{\spchar}[1]{\ifdefined\Uchar\Uchar\string" '"' r"#1 \else\textlangle U+#1\textrangle\fi}"
)


class Cell(NamedTuple):
    text: str
    bold: bool = False
    audio: tuple[str, float, float] | None = None  # a file, and a start and end in it, for the page to play


@dataclass(frozen=True)
class Sheet:
    """``data`` holds the unrounded values, for the CSV file. The first ``labels`` columns are set flush left."""

    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    data: pd.DataFrame
    labels: int = 1

    def latex(self) -> str:
        """Needs the booktabs and graphicx packages. A table too large for a page is set in several parts."""
        starts = range(0, max(len(self.rows), 1), _ROWS_A_PAGE)
        parts = [
            (self.rows[start : start + _ROWS_A_PAGE], columns) for start in starts for columns in self._column_groups()
        ]
        captions = [
            self.caption,
            *(f"Continued: part {number} of {len(parts)}." for number in range(2, len(parts) + 1)),
        ]
        tables = (self._latex_table(caption, *part) for caption, part in zip(captions, parts, strict=True))
        # LaTeX holds only so many floats that are not yet placed.
        text = ("\\clearpage\n" if len(parts) > _FLOATS_AT_ONCE else "").join(tables)
        return f"{LATEX_FALLBACK}\n{text}" if r"\spchar" in text else text

    def _column_groups(self) -> list[list[int]]:
        """Each group repeats the labels, and has an equal share of the other columns."""
        widths = [2 + max(map(len, [name, *(row[n].text for row in self.rows)])) for n, name in enumerate(self.header)]
        room = max(_LETTERS_A_LINE - sum(widths[: self.labels]), _LETTERS_A_LINE // 2)
        others = range(self.labels, len(self.header))
        size = math.ceil(len(others) / max(1, math.ceil(sum(widths[self.labels :]) / room))) or 1
        return [[*range(self.labels), *others[start : start + size]] for start in range(0, max(len(others), 1), size)]

    def _latex_table(self, caption: str, rows: Sequence[Sequence[Cell]], columns: Sequence[int]) -> str:
        def line(cells: Sequence[Cell]) -> str:
            shown = (cells[column] for column in columns)
            return " & ".join(rf"\textbf{{{as_latex(c.text)}}}" if c.bold else as_latex(c.text) for c in shown) + r" \\"

        lines = [
            r"\begin{table*}\centering\small",
            rf"\caption{{{as_latex(caption)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{'l' * self.labels + 'r' * (len(columns) - self.labels)}}}\toprule",
            line(list(map(Cell, self.header))) + r"\midrule",
            *map(line, rows),
            r"\bottomrule\end{tabular}}",
            r"\end{table*}",
        ]
        return "\n".join(lines) + "\n"

    def markdown(self) -> str:
        def line(cells: Iterable[Cell]) -> str:
            texts = (f"**{as_markdown(c.text)}**" if c.bold and c.text else as_markdown(c.text) for c in cells)
            return "| " + " | ".join(texts) + " |"

        rule = "|" + "---|" * self.labels + "--:|" * (len(self.header) - self.labels)
        return (
            "\n".join([as_markdown(self.caption), "", line(map(Cell, self.header)), rule, *map(line, self.rows)]) + "\n"
        )

    def _repr_markdown_(self) -> str:
        return self.markdown()


def write_sheets(sheets: Sequence[Sheet], folder: Path) -> list[str]:
    """Each in three forms, and ``all.tex``, a document that holds them all. Gives their files' names."""
    names = file_names([sheet.name for sheet in sheets])
    for sheet, name in zip(sheets, names, strict=True):
        write_csv(sheet.data, folder / f"{name}.csv", digits=6)
        (folder / f"{name}.md").write_text(sheet.markdown(), "utf-8")
        (folder / f"{name}.tex").write_text(sheet.latex(), "utf-8")
    if sheets:
        opening = r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{booktabs,graphicx}"
        page = r"\usepackage[landscape,margin=15mm]{geometry}"
        body = "".join(rf"\input{{{name}}}\clearpage" + "\n" for name in names)
        (folder / "all.tex").write_text(f"{opening}\n{page}\n\\begin{{document}}\n{body}\\end{{document}}\n", "utf-8")
    return names


def file_names(names: Sequence[str]) -> list[str]:
    """Distinct names that any file system and LaTeX accept."""
    taken: list[str] = []
    for name in names:
        plain = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:120]
        taken.append(next(n for n in (plain, *(f"{plain}-{k}" for k in range(2, len(names) + 2))) if n not in taken))
    return taken


def number(value: float, decimals: int = 2, signed: bool = False) -> str:
    if pd.isna(value):
        return ""
    return f"{round(value, decimals) + 0.0:{'+' if signed else ''}.{decimals}f}".replace("-", "−")


def bounded(value: float, low: Any, high: Any, *, decimals: int = 2) -> str:
    return number(value, decimals) + ("" if pd.isna(low) else f" [{number(low, decimals)}, {number(high, decimals)}]")


def p_value(p: float, equals: str = "") -> str:
    if pd.isna(p):
        return ""
    return "< 0.001" if p < 0.001 else f"{equals}{p:.3f}"


def as_latex(text: str) -> str:
    def escaped(character: str) -> str:
        return _LATEX.get(character) or _BEYOND_LATIN.sub(lambda match: rf"\spchar{{{ord(match[0]):04X}}}", character)

    return re.sub(r"([-,'])(?=\1)", r"\1{}", "".join(map(escaped, " ".join(text.split()))))  # no ligatures


def as_markdown(text: str) -> str:
    return re.sub(r"[\\`*<>|&$~#]|\](?=[(\[])|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))
