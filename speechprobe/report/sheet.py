"""A table for people to read, as LaTeX, Markdown, HTML and CSV. Users' text stays text in each."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from speechprobe.storage.sheets import write_csv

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
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}
# pdfLaTeX stops at a letter that its fonts lack, so there such a letter is shown by its code. LuaLaTeX gets the letter.
_BEYOND_LATIN = re.compile(
    "[^\x20-\x7e\xa1-\xff\u0100-\u0125\u0128-\u0137\u0139-\u013e\u0141-\u0148\u014a-\u0165\u0168-\u017e]"
)
_LATEX_FALLBACK = (
    r"\providecommand{\spchar}[1]{\ifdefined\Uchar\Uchar\string" '"' r"#1 \else\textlangle U+#1\textrangle\fi}"
)


class Cell(NamedTuple):
    text: str
    bold: bool = False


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
        """Needs the booktabs and graphicx packages. A table that is too wide is scaled to the line."""

        def line(cells: Iterable[Cell]) -> str:
            return " & ".join(rf"\textbf{{{_latex(text)}}}" if bold else _latex(text) for text, bold in cells) + r" \\"

        columns = "l" * self.labels + "r" * (len(self.header) - self.labels)
        lines = [
            r"\begin{table*}\centering",
            rf"\caption{{{_latex(self.caption)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}\toprule",
            line(map(Cell, self.header)) + r"\midrule",
            *map(line, self.rows),
            r"\bottomrule\end{tabular}}",
            r"\end{table*}",
        ]
        text = "\n".join(lines) + "\n"
        return f"{_LATEX_FALLBACK}\n{text}" if r"\spchar" in text else text

    def markdown(self) -> str:
        def line(cells: Iterable[Cell]) -> str:
            return (
                "| " + " | ".join(f"**{_markdown(text)}**" if bold else _markdown(text) for text, bold in cells) + " |"
            )

        rule = "|" + "---|" * self.labels + "--:|" * (len(self.header) - self.labels)
        return (
            "\n".join([_markdown(self.caption), "", line(map(Cell, self.header)), rule, *map(line, self.rows)]) + "\n"
        )

    def _repr_markdown_(self) -> str:
        return self.markdown()


def write_sheets(sheets: Sequence[Sheet], folder: Path) -> None:
    """Each in three forms, and ``all.tex``, a document that holds them all."""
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


def _latex(text: str) -> str:
    def escaped(character: str) -> str:
        return _LATEX.get(character) or _BEYOND_LATIN.sub(lambda match: rf"\spchar{{{ord(match[0]):04X}}}", character)

    return re.sub(r"([-,'])(?=\1)", r"\1{}", "".join(map(escaped, " ".join(text.split()))))  # no ligatures


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*<>|&$~#]|\](?=[(\[])|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))
