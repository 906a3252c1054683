"""What is known of each utterance that matters for a split: its speaker, its sentence, and the user's own split."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats

from speechprobe.errors import InputError

FEWEST_GROUPS = 3  # one each to train, validate and test on
FEWEST_SENTENCES = 4
WIDELY_SHARED = 0.25  # share of utterances whose sentence another speaker also reads
_RARELY_SHARED = 0.05
_FEWEST_SENTENCE_UNITS = 5
# The share of a target's variance that sentences must explain: if that is significant, and whether or not it is.
_SOME_VARIANCE, _MUCH_VARIANCE, _LEVEL = 0.02, 0.3, 0.01


@dataclass(frozen=True)
class Grouping:
    """Integer codes of each utterance's group and sentence, and the user's own masks.

    With ``must_not_cross``, the user named the groups, and a test set that shares any with training is refused.
    """

    count: int
    groups: np.ndarray | None = None
    sentences: np.ndarray | None = None
    test: np.ndarray | None = None
    validation: np.ndarray | None = None
    group_name: str = "speaker"
    split_origin: str = "the given split"
    must_not_cross: bool = False
    remark: str = ""  # added to the description of its folds

    @classmethod
    def of(cls, count: int, groups: Any, sentences: Any, test: Any, validation: Any = None, **names: Any) -> "Grouping":
        """Utterances of unknown group form one group, since they may be one speaker. Unknown sentences all differ."""
        for name, column in {"groups": groups, "sentences": sentences, "test": test, "validation": validation}.items():
            if column is not None and len(column) != count:
                raise InputError(f"{name} has {len(column)} entries for {count} rows.")
        masks = [None if mask is None else np.asarray(mask) for mask in (test, validation)]
        if any(mask is not None and mask.dtype != bool for mask in masks):
            raise InputError("test and validation must be boolean masks with an entry for each row.")
        if masks[0] is not None and (masks[0].all() or not masks[0].any()):
            raise InputError("The split must leave some utterances for testing and some for training.")
        group_codes = None if groups is None else _codes(groups) + 1
        sentence_codes = None if sentences is None else _codes(sentences)
        if sentence_codes is not None:
            sentence_codes = np.where(sentence_codes < 0, count + np.arange(count), sentence_codes)
        return cls(count, group_codes, sentence_codes, masks[0], masks[1], **names)

    def of_rows(self, rows: np.ndarray) -> "Grouping":
        columns = [self.groups, self.sentences, self.test, self.validation]
        groups, sentences, test, validation = (None if column is None else column[rows] for column in columns)
        names = {"group_name": self.group_name, "split_origin": self.split_origin, "remark": self.remark}
        return Grouping.of(len(rows), groups, sentences, test, validation, **names)

    def without_sentences(self) -> "Grouping":
        return replace(self, sentences=None)

    def units(self, rows: np.ndarray | None = None) -> tuple[np.ndarray, str]:
        """What is held out and resampled: groups if there are enough, else repeated sentences, else utterances."""
        rows = np.arange(self.count) if rows is None else rows
        if self.groups is not None and distinct(self.groups[rows]) >= FEWEST_GROUPS:
            return self.groups, self.group_name
        if self.sentences is not None and _FEWEST_SENTENCE_UNITS <= distinct(self.sentences[rows]) < len(rows):
            return self.sentences, "sentence"
        return np.arange(self.count), "utterance"

    def is_crossed(self, units: np.ndarray, rows: np.ndarray) -> bool:
        """Whether so many sentences are said by several units that sentences need folds of their own."""
        return self._shared_share(units, rows) > WIDELY_SHARED

    def apart(self, units: np.ndarray | None, rows: np.ndarray, held: np.ndarray) -> np.ndarray:
        """The rows that share neither a unit nor a sentence with ``held``."""
        if units is not None:
            rows = rows[~np.isin(units[rows], units[held])]
        if self.sentences is not None and not self.has_too_few_sentences:
            rows = rows[~np.isin(self.sentences[rows], self.sentences[held])]
        return rows

    @property
    def has_too_few_sentences(self) -> bool:
        """Sentences are shared, but too few to hold any out."""
        return self.sentences is not None and distinct(self.sentences) < FEWEST_SENTENCES

    @property
    def shares_sentences(self) -> bool:
        """Whether holding sentences out would cost rows that are worth keeping."""
        everything = np.arange(self.count)
        units = self.groups if self.units()[1] == self.group_name and self.test is None else everything
        assert units is not None
        return self._shared_share(units, everything) > _RARELY_SHARED

    def identifies(self, classes: np.ndarray, owners: np.ndarray) -> str | None:
        """Gives "group" or "sentence" if the class target is that very thing, which then cannot be held out."""
        known = ~np.isnan(classes)
        for name, codes in (("group", self.groups), ("sentence", self.sentences)):
            if codes is not None:
                pairs = np.unique(np.stack([classes[known], codes[owners][known]]), axis=1)
                if pairs.shape[1] == len(set(pairs[0])) == len(set(pairs[1])):
                    return name
        return None

    def sentence_predicts(self, values: np.ndarray, is_class: bool, owners: np.ndarray) -> bool:
        """Whether a probe could gain on this target by remembering which sentence was said.

        That is so if utterances of the same sentence are alike in it, either as they are or once each speaker's mean
        is taken away. ``owners`` gives each value's utterance.
        """
        known = np.isfinite(values)
        if self.sentences is None or not known.any():
            return False
        utterances, position = np.unique(owners[known], return_inverse=True)
        if is_class:
            totals = sparse.coo_array((np.ones(known.sum()), (position, values[known].astype(int)))).toarray()
        else:
            totals = np.bincount(position, values[known])[:, None]
        means = pd.DataFrame(totals / np.bincount(position)[:, None])
        views = [means]
        if self.groups is not None:
            views.append(means - means.groupby(self.groups[utterances]).transform("mean"))
        least_variance = 1e-9 * means.var().sum()
        return any(_explains(self.sentences[utterances], view) for view in views if view.var().sum() > least_variance)

    def _shared_share(self, units: np.ndarray, rows: np.ndarray) -> float:
        if self.sentences is None or distinct(self.sentences[rows]) < FEWEST_SENTENCES:
            return 0.0
        readers = pd.Series(units[rows]).groupby(self.sentences[rows]).transform("nunique")
        return float((readers > 1).mean())


def distinct(codes: np.ndarray) -> int:
    return len(np.unique(codes))


def _codes(values: Any) -> np.ndarray:
    return pd.factorize(pd.Series(list(values), dtype=object).map(str, na_action="ignore"), sort=True)[0]


def _explains(sentences: np.ndarray, values: pd.DataFrame) -> bool:
    """A one-way analysis of variance over the sentences that recur. Classes have a column each."""
    recurs = pd.Series(sentences).duplicated(keep=False).to_numpy()
    values, sentences = values[recurs], sentences[recurs]
    rows, kinds = len(values), distinct(sentences)
    if kinds < 2:
        return False
    fitted = values.groupby(sentences).transform("mean")
    between = np.square(fitted - values.mean()).to_numpy().sum() / (kinds - 1)
    within = np.square(values - fitted).to_numpy().sum() / (rows - kinds)
    if between <= within:
        return False
    share = (between - within) / (between + (rows / kinds - 1) * within)  # the intraclass correlation
    if share > _MUCH_VARIANCE:
        return True
    outputs = max(1, values.shape[1] - 1)
    p = stats.f.sf(between / within, (kinds - 1) * outputs, (rows - kinds) * outputs)
    return bool(share > _SOME_VARIANCE and p < _LEVEL)
