"""Training, validation and test rows, with speakers and shared sentences kept apart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold

from speechprobe.errors import InputError, plural

FEWEST_GROUPS = 3  # one each to train, validate and test on
FEWEST_UTTERANCES = 10
FOLDS, CROSSED_FOLDS = 5, 4
_MANY_GROUPS, _MANY_UTTERANCES = 100, 2000  # with both, one fifth of the data is test set enough
_WIDELY_SHARED = 0.25  # share of utterances whose sentence another speaker also reads


class Fold(NamedTuple):
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class Split:
    """Intervals resample ``units``, and ``sentences`` as well where those are crossed with them.

    ``final`` trains a predictor for use: on as much as it can, but never on a test set that the user named.
    """

    folds: Sequence[Fold]
    units: np.ndarray
    sentences: np.ndarray | None
    description: str
    final: Fold

    @property
    def test_rows(self) -> np.ndarray:
        return np.concatenate([fold.test for fold in self.folds])

    @property
    def test_folds(self) -> np.ndarray:
        """The fold of each of `test_rows`."""
        return np.repeat(np.arange(len(self.folds)), [len(fold.test) for fold in self.folds])

    def expanded(self, owners: np.ndarray) -> "Split":
        """The same split for rows, such as phones, that each belong to the utterance ``owners[row]``, or to none if -1."""
        *folds, final = (
            Fold(*(np.flatnonzero(np.isin(owners, part)) for part in f)) for f in (*self.folds, self.final)
        )
        return Split(
            folds,
            self.units[owners],
            None if self.sentences is None else self.sentences[owners],
            self.description,
            final,
        )


@dataclass(frozen=True)
class Grouping:
    """What is known of each utterance: integer codes of its group and sentence, and the user's own masks."""

    count: int
    groups: np.ndarray | None = None
    sentences: np.ndarray | None = None
    test: np.ndarray | None = None
    validation: np.ndarray | None = None
    group_name: str = "speaker"
    split_origin: str = "the given split"

    @classmethod
    def of(
        cls,
        count: int,
        groups: Any,
        sentences: Any,
        test: Any,
        validation: Any = None,
        group_name: str = "speaker",
        split_origin: str = "the given split",
    ) -> "Grouping":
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
        return cls(count, group_codes, sentence_codes, masks[0], masks[1], group_name, split_origin)

    def identifies(self, classes: np.ndarray, owners: np.ndarray) -> str | None:
        """ "group" or "sentence" if the class target is that very thing, which then cannot be held out."""
        known = ~np.isnan(classes)
        for name, codes in (("group", self.groups), ("sentence", self.sentences)):
            if codes is not None:
                pairs = np.unique(np.stack([classes[known], codes[owners][known]]), axis=1)
                if pairs.shape[1] == len(set(pairs[0])) == len(set(pairs[1])):
                    return name
        return None

    @property
    def has_too_few_sentences(self) -> bool:
        """Sentences are shared, but too few to hold any out."""
        return self.sentences is not None and _distinct(self.sentences) < CROSSED_FOLDS

    def of_rows(self, rows: np.ndarray) -> "Grouping":
        groups, sentences, test, validation = (
            None if column is None else column[rows]
            for column in (self.groups, self.sentences, self.test, self.validation)
        )
        return Grouping.of(len(rows), groups, sentences, test, validation, self.group_name, self.split_origin)

    def units(self) -> np.ndarray:
        """What an interval over all the rows resamples."""
        return _units(self, np.arange(self.count))[0]

    def split(self, seed: int, target_is: str | None = None) -> Split:
        if self.count < FEWEST_UTTERANCES:
            raise InputError(
                f"Probing needs at least {FEWEST_UTTERANCES} usable utterances, and there are {self.count}."
            )
        if target_is == "sentence":
            return replace(self, sentences=None).split(seed)
        if target_is == "group":
            return _within_groups(self, seed)
        return _by_user(self, seed) if self.test is not None else _by_folds(self, seed)


def _codes(values: Any) -> np.ndarray:
    return pd.factorize(pd.Series(list(values), dtype=object).map(str, na_action="ignore"), sort=True)[0]


def _by_folds(grouping: Grouping, seed: int) -> Split:
    everything = np.arange(grouping.count)
    units, unit_name = _units(grouping, everything)
    crossed = _is_crossed(grouping, units, everything)
    many = _distinct(units) >= _MANY_GROUPS and grouping.count >= _MANY_UTTERANCES
    if crossed:
        assert grouping.sentences is not None
        parts = (
            _parts(units, everything, CROSSED_FOLDS, seed),
            _parts(grouping.sentences, everything, CROSSED_FOLDS, seed),
        )
        tests = [np.intersect1d(*pair) for pair in (zip(*parts, strict=True) if many else product(*parts))]
    else:
        tests = _parts(units, everything, FOLDS, seed)[: 1 if many else None]
    folds = []
    for number, test in enumerate(filter(len, tests)):
        rest = _apart(grouping, units, everything, test)
        # Each fold validates on the next one's test rows, so that all speakers have a say in the choice of layer.
        following = np.intersect1d(rest, tests[(number + 1) % len(tests)])
        train = _apart(grouping, units, rest, following)
        if crossed or not len(following) or not len(train):
            folds.append(_with_validation(grouping, units, rest, test, crossed, seed + number))
        else:
            folds.append(Fold(train, following, test))
    held_out = f"{unit_name}s and sentences" if crossed else f"{unit_name}s"
    description = f"{plural(len(folds), 'fold')}, holding out {held_out}"
    if unit_name != grouping.group_name:
        description += f" (too few {grouping.group_name}s to hold any out, so scores may not carry over to new ones)"
    final = Fold(_apart(grouping, units, everything, folds[0].test), folds[0].test, everything[:0])
    return _checked(Split(folds, units, grouping.sentences if crossed else None, description, final))


def _by_user(grouping: Grouping, seed: int) -> Split:
    assert grouping.test is not None
    given_validation = (
        np.zeros(grouping.count, bool) if grouping.validation is None else grouping.validation & ~grouping.test
    )
    test, rest = np.flatnonzero(grouping.test), np.flatnonzero(~grouping.test)
    test_units, unit_name = _units(grouping, test)
    # Validation imitates the test: new speakers if it has new speakers.
    same_speakers = grouping.groups is not None and np.isin(grouping.groups[test], grouping.groups[rest]).mean() > 0.5
    units = _units(replace(grouping, groups=None) if same_speakers else grouping, rest)[0]
    sentences = grouping.sentences
    crossed = sentences is not None and np.isin(sentences[rest], sentences[test]).mean() > _WIDELY_SHARED
    if sentences is not None and crossed and _distinct(sentences[test]) < CROSSED_FOLDS:
        crossed, grouping = False, replace(grouping, sentences=None)
    folds = []
    for number, part in enumerate(
        _parts(sentences, test, CROSSED_FOLDS, seed) if crossed and sentences is not None else [test]
    ):
        available = _apart(grouping, None, rest, part)
        validation = available[given_validation[available]]
        train = _apart(grouping, None, available[~given_validation[available]], validation)
        if len(validation) and len(train) >= len(available) / 4:
            folds.append(Fold(train, validation, part))
        else:
            folds.append(
                _with_validation(
                    grouping, units, available, part, _is_crossed(grouping, units, available), seed + number
                )
            )
    origin = f"{grouping.split_origin}, with shared sentences held out in turn" if crossed else grouping.split_origin
    description = f"{origin}; intervals resample {unit_name}s"
    return _checked(
        Split(folds, test_units, sentences if crossed and test_units is not sentences else None, description, folds[0])
    )


def _within_groups(grouping: Grouping, seed: int) -> Split:
    """To recognise a speaker, a probe must have heard them: each group is dealt out over the folds."""
    groups = grouping.groups
    assert groups is not None
    order = np.lexsort((np.random.default_rng(seed).random(grouping.count), groups))
    if grouping.test is not None and np.isin(groups[grouping.test], groups[~grouping.test]).all():
        rest = order[~grouping.test[order]]
        given = grouping.validation[rest] if grouping.validation is not None else np.zeros(len(rest), bool)
        held = given if given.any() else np.arange(len(rest)) % FOLDS == 0
        folds, description = (
            [Fold(np.sort(rest[~held]), np.sort(rest[held]), np.flatnonzero(grouping.test))],
            grouping.split_origin,
        )
        final = folds[0]
    else:
        part = np.empty(grouping.count, int)
        part[order] = np.arange(grouping.count) % FOLDS
        turns = [(part - number) % FOLDS for number in range(FOLDS)]
        folds = [Fold(np.flatnonzero(turn > 1), np.flatnonzero(turn == 1), np.flatnonzero(turn == 0)) for turn in turns]
        description = f"{FOLDS} folds of utterances within each {grouping.group_name}, which is the target"
        usable = np.ones(grouping.count, bool) if grouping.test is None else ~grouping.test
        description += "" if grouping.test is None else " (the given test set has new ones, so it is set aside)"
        final = Fold(np.flatnonzero(usable & (part > 0)), np.flatnonzero(usable & (part == 0)), order[:0])
    return _checked(Split(folds, grouping.units(), None, description, final))


def _units(grouping: Grouping, rows: np.ndarray) -> tuple[np.ndarray, str]:
    """What is held out and resampled: groups if there are enough, else repeated sentences, else utterances."""
    if grouping.groups is not None and _distinct(grouping.groups[rows]) >= FEWEST_GROUPS:
        return grouping.groups, grouping.group_name
    if grouping.sentences is not None and FOLDS <= _distinct(grouping.sentences[rows]) < len(rows):
        return grouping.sentences, "sentence"
    return np.arange(grouping.count), "utterance"


def _is_crossed(grouping: Grouping, units: np.ndarray, rows: np.ndarray) -> bool:
    if grouping.sentences is None or _distinct(grouping.sentences[rows]) < CROSSED_FOLDS:
        return False
    readers = pd.Series(units[rows]).groupby(grouping.sentences[rows]).transform("nunique")
    return bool((readers > 1).mean() > _WIDELY_SHARED)


def _parts(codes: np.ndarray, rows: np.ndarray, count: int, seed: int) -> list[np.ndarray]:
    folds = GroupKFold(min(count, _distinct(codes[rows])), shuffle=True, random_state=seed % 2**32)
    return [rows[part] for _, part in folds.split(rows, groups=codes[rows])]


def _apart(grouping: Grouping, units: np.ndarray | None, rows: np.ndarray, held: np.ndarray) -> np.ndarray:
    """The rows that share neither a unit nor a sentence with ``held``."""
    if units is not None:
        rows = rows[~np.isin(units[rows], units[held])]
    if grouping.sentences is not None and _distinct(grouping.sentences) >= CROSSED_FOLDS:
        rows = rows[~np.isin(grouping.sentences[rows], grouping.sentences[held])]
    return rows


def _with_validation(
    grouping: Grouping, units: np.ndarray, rows: np.ndarray, test: np.ndarray, crossed: bool, seed: int
) -> Fold:
    def candidates() -> Iterator[np.ndarray]:
        share = (
            CROSSED_FOLDS
            if crossed
            else 10
            if _distinct(units[rows]) >= _MANY_GROUPS and len(rows) >= _MANY_UTTERANCES
            else FOLDS
        )
        for part in _parts(units, rows, share, seed) if _distinct(units[rows]) > 1 else []:
            if crossed and grouping.sentences is not None and _distinct(grouping.sentences[rows]) > 1:
                yield from (np.intersect1d(part, other) for other in _parts(grouping.sentences, rows, share, seed))
            else:
                yield part

    for validation in filter(len, candidates()):
        if len(train := _apart(grouping, units, rows, validation)):
            return Fold(train, validation, test)
    return Fold(rows[:0], rows[:0], test)


def _checked(split: Split) -> Split:
    if any(len(fold.train) < 2 or not len(fold.validation) for fold in split.folds):
        raise InputError(f"There are too few utterances for training, validation and test ({split.description}).")
    return split


def _distinct(codes: np.ndarray) -> int:
    return len(np.unique(codes))
