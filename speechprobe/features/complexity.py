"""Word complexity on the 1-6 scale of Maddela and Xu (2018): their ratings, or an estimate of them."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from speechprobe.corpus.folder import read_text
from speechprobe.corpus.labels import read_numbers
from speechprobe.errors import InputError

LOWEST, HIGHEST = 1.0, 6.0
# Least squares on their lexicon; benchmarks/word_complexity.py derives them and gives the held-out correlation.
WEIGHTS = (3.8308, -0.2866, -0.0441, 0.1031)


def predictors(word: str) -> tuple[float, ...]:
    from wordfreq import zipf_frequency

    frequency = zipf_frequency(word, "en")
    return 1.0, frequency, frequency**2, float(len(word))


def complexity(word: str, lexicon: Mapping[str, float]) -> float:
    if word in lexicon:
        return lexicon[word]
    estimate = sum(weight * value for weight, value in zip(WEIGHTS, predictors(word), strict=True))
    return min(max(estimate, LOWEST), HIGHEST)


def read_lexicon(path: Path) -> dict[str, float]:
    """Lines of a word and its rating, separated by a tab, semicolon or comma. A header is allowed."""
    text = read_text(path)
    delimiter = next((mark for mark in "\t;," if mark in text), " ")
    cells = (line.strip().strip(delimiter).partition(delimiter) for line in text.split("\n"))
    rows = [(n, word.strip().strip('"'), rating.strip().strip('"')) for n, (word, _, rating) in enumerate(cells, 1)]
    first = next((n for n, _, rating in rows if any(map(str.isdigit, rating)) and rating[-1].isdigit()), None)
    if first is None:
        raise InputError(f"{path} is not a lexicon: each line needs a word, a tab and a rating from 1 to 6.")
    rows = [row for row in rows[first - 1 :] if row[1]]
    ratings = read_numbers([rating for _, _, rating in rows], "rating", [f"{path}, line {n}" for n, _, _ in rows])
    outside = np.flatnonzero(~((ratings >= LOWEST) & (ratings <= HIGHEST)))
    if len(outside):
        line, word, _ = rows[outside[0]]
        raise InputError(f"{path}, line {line}: the rating of {word!r} must lie between 1 and 6.")
    entries = [(word, rating) for (_, word, _), rating in zip(rows, ratings.tolist(), strict=True)]
    # Where both "Bill" and "bill" are rated, the common word wins.
    return {word.lower(): rating for word, rating in sorted(entries, key=lambda entry: entry[0].islower())}
