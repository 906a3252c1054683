"""Error rates of several transcripts of the same utterances, with intervals and paired tests."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from speechprobe.corpus.records import Corpus
from speechprobe.engine.job import Job
from speechprobe.errors import InputError, Unusable
from speechprobe.probing.intervals import Resampler, difference_test, interval
from speechprobe.probing.names import BOUNDS
from speechprobe.probing.verdict import Candidate, PairedTest
from speechprobe.quality.error_rates import count_errors, language_code, normalised

UNITS = ("wer", "cer")


def languages_of(job: Job, corpus: Corpus, advice: str = "") -> dict[str, str]:
    """The language of each utterance whose transcript can be scored. The others are skipped."""
    if not any(utterance.text for utterance in corpus):
        raise InputError(f"{corpus.name} has no transcripts to count errors against. {advice}".strip())
    languages = {}
    for utterance in corpus:
        try:
            language = language_code(utterance.language, utterance.text) if utterance.text else None
            if language is None or not normalised(utterance.text or "", language):
                raise Unusable("no transcript")
            languages[utterance.id] = language
        except Unusable as error:
            job.skip(utterance.id, "text", str(error))
    return languages


class ErrorRates:
    """``transcripts`` has, for each name, one for every utterance. ``groups`` are the codes that intervals resample."""

    def __init__(
        self,
        corpus: Corpus,
        languages: Mapping[str, str],
        transcripts: Mapping[str, Sequence[str]],
        groups: np.ndarray,
        seed: int,
        spellings: Path | None = None,
    ):
        self._corpus, self._transcripts, self._groups, self._seed = corpus, transcripts, groups, seed
        self._resampler, self._units = Resampler(groups, seed=seed), np.array([len(np.unique(groups))])
        # By name, (utterances, units, errors and length).
        self._counts = {name: np.zeros((len(corpus), 2, 2)) for name in transcripts}
        for row, utterance in enumerate(corpus):
            for name, texts in transcripts.items():
                self._counts[name][row] = _counted(utterance.text or "", texts[row], languages[utterance.id], spellings)

    def draws(self, names: Sequence[str], unit: str = "wer") -> np.ndarray:
        """Total errors over total length, as they are and on each resample; the mean of that over several names."""
        counts = np.sum([self._counts[name][:, UNITS.index(unit)] for name in names], 0)
        errors, lengths = self._resampler.draws(self._resampler.cells(counts)).T
        with np.errstate(all="ignore"):
            return (errors / lengths)[:, None]

    def bounded(self, column: str, names: Sequence[str], unit: str = "wer") -> dict[str, float]:
        with np.errstate(all="ignore"):
            bounds = interval(self.draws(names, unit), self._units)[:, 0].clip(min=0)
        return {column + end: float(bound) for end, bound in zip(BOUNDS, bounds, strict=True)}

    def difference(self, column: str, names: Sequence[str], against: Sequence[str], unit: str) -> dict[str, float]:
        test = difference_test(self.draws(names, unit) - self.draws(against, unit), self._units)
        return {column + end: float(values[0]) for end, values in zip((*BOUNDS, "_p"), test.values(), strict=True)}

    @property
    def main_unit(self) -> str:
        """Words, unless the language is written without spaces."""
        return "wer" if next(iter(self._counts.values()))[:, 0, 1].any() else "cer"

    def tied(self) -> list[str]:
        """The names that may have the least error."""
        counts = {name: own[:, UNITS.index(self.main_unit)] for name, own in self._counts.items()}
        lengths = next(iter(counts.values()))[:, 1]
        with np.errstate(all="ignore"):
            candidates = {name: Candidate(own[:, 0] / own[:, 1], -own[:, 0].sum()) for name, own in counts.items()}
        return PairedTest([self._groups], lengths, by_ratio=False, seed=self._seed).verdict(candidates).tied

    def by_clip(self, column: str) -> pd.DataFrame:
        """A row for each name, in that ``column``, and each utterance."""
        tables, texts = [], {"id": self._corpus.ids, "text": self._corpus.column("text")}
        for name, counts in self._counts.items():
            with np.errstate(all="ignore"):
                rates = dict(zip(UNITS, (counts[:, :, 0] / counts[:, :, 1]).T, strict=True))
            tables.append(pd.DataFrame({column: name, **texts, "transcript": self._transcripts[name], **rates}))
        return pd.concat(tables, ignore_index=True)


def _counted(text: str, transcript: str, language: str, spellings: Path | None) -> list[tuple[int, int]]:
    counts = []
    for unit in UNITS:
        try:
            counts.append(count_errors(unit, text, transcript, language, spellings))
        except Unusable:  # a language without spaces has no words to count
            counts.append((0, 0))
    return counts
