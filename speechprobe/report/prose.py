"""Paragraphs with citations, as plain text, Markdown and LaTeX."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files

from speechprobe.report.sheet import LATEX_FALLBACK, as_latex, as_markdown


class Cited(tuple[str, ...]):
    """A citation of works in references.bib, each by the last part of its key, such as "hubert"."""


Piece = str | Cited


def cite(*works: str) -> Cited:
    """Works that the bibliography lacks are not cited."""
    return Cited(work for work in works if work in _bibliography())


def enumerated(items: Iterable[Sequence[Piece] | str]) -> list[Piece]:
    """Such as "a, b and c"."""
    parts = [[item] if isinstance(item, str) else list(item) for item in items]
    pieces: list[Piece] = []
    for number, part in enumerate(parts):
        pieces += [*([" and " if number == len(parts) - 1 else ", "] if number else []), *part]
    return pieces


class Methods:
    def __init__(self) -> None:
        self._paragraphs: list[list[Piece]] = []

    def begin(self) -> None:
        self._paragraphs.append([])

    def say(self, *pieces: Piece) -> None:
        """Add a sentence, which gets its full stop here."""
        self._paragraphs[-1] += [*pieces, ". "]

    def plain(self) -> str:
        return self._written(str, lambda keys: "")

    def markdown(self) -> str:
        """Citations are in Pandoc's form."""
        return (
            self._written(lambda text: as_markdown(text).replace("@", r"\@"), lambda keys: f" [@{'; @'.join(keys)}]")
            + "\n"
        )

    def latex(self) -> str:
        text = self._written(as_latex, lambda keys: rf"~\cite{{{','.join(keys)}}}") + "\n"
        return f"{LATEX_FALLBACK}\n{text}" if r"\spchar" in text else text

    def bibliography(self) -> str:
        cited = (
            work for paragraph in self._paragraphs for piece in paragraph if isinstance(piece, Cited) for work in piece
        )
        return "\n".join(_bibliography()[work][1] + "\n" for work in dict.fromkeys(cited))

    def _written(self, escaped: Callable[[str], str], citation: Callable[[list[str]], str]) -> str:
        def written(piece: Piece) -> str:
            if isinstance(piece, Cited):
                return citation([_bibliography()[work][0] for work in piece]) if piece else ""
            # Escaping strips the spaces at either end.
            return " " * piece.startswith(" ") + escaped(piece.strip()) + " " * (piece.endswith(" ") and piece != " ")

        return "\n\n".join(dict.fromkeys("".join(map(written, paragraph)).strip() for paragraph in self._paragraphs))


@functools.cache
def _bibliography() -> dict[str, tuple[str, str]]:
    """Each work's key and entry. A key is its first author's name, its year, and the name that `cite` takes."""
    text = files("speechprobe.report").joinpath("templates", "references.bib").read_text("utf-8")
    return {
        match[2]: (match[1], match[0]) for match in re.finditer(r"^@\w+\{([a-z]+\d{4}(\w+)),.*?^\}", text, re.M | re.S)
    }
