"""Dividing utterances into folds, with speakers and shared sentences kept apart. docs/probing.md has the rules."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from sklearn.model_selection import GroupKFold

from speechprobe.errors import InputError, plural
from speechprobe.probing.folds import Fold, Holdout, Split
from speechprobe.probing.grouping import FEWEST_SENTENCES, WIDELY_SHARED, Grouping, distinct

FEWEST_UTTERANCES = 10
LEAVE_ONE_OUT = "loso"
_FEW_GROUPS = 12  # up to this many are left out one at a time
_FOLDS, _FEWER_FOLDS, _CROSSED_PARTS = 10, 5, 4
_ENOUGH_TO_VALIDATE = 1500  # with more rows, one validation set judges a setting as well as ten do
_MANY_ROWS = 5000  # with more, five folds learn as much as ten
_MANY_GROUPS, _MANY_UTTERANCES = 100, 2000  # with both, one fifth of the data is test set enough


@dataclass(frozen=True)
class Splitter:
    """``folds`` is a number, "loso", or None to let the corpus's size decide, up to ``most_folds``.

    With ``validation_set``, as in the probing paper, each fold sets rows aside for validation and never learns from
    them. ``rows_each`` is the mean number of rows, such as phones, that an utterance stands for.
    """

    seed: int = 0
    folds: int | str | None = None
    validation_set: bool = False
    rows_each: float = 1.0
    most_folds: int | None = None

    def split(self, grouping: Grouping, target_is: str | None = None) -> Split:
        """``target_is`` is "group" or "sentence" if the target is that very thing."""
        if grouping.count < FEWEST_UTTERANCES:
            raise InputError(
                f"Probing needs at least {FEWEST_UTTERANCES} usable utterances, and there are {grouping.count}."
            )
        if target_is == "sentence":
            grouping = grouping.without_sentences()
        if target_is == "group":
            split = self._within_groups(grouping)
        elif grouping.test is not None:
            split = self._by_user(grouping)
        else:
            split = self._by_folds(grouping)
        if any(len(fold.stopping.train) < 2 or not len(fold.stopping.validation) for fold in split.folds):
            raise InputError(f"There are too few utterances for training, validation and test ({split.description}).")
        return split

    def _by_folds(self, grouping: Grouping) -> Split:
        everything = np.arange(grouping.count)
        units, unit_name = grouping.units()
        crossed = grouping.is_crossed(units, everything)
        tests = self._test_sets(grouping, crossed)
        folds = []
        for number, test in enumerate(filter(len, tests)):
            rest = grouping.apart(units, everything, test)
            holdout = None
            if self.validation_set and not crossed:
                # Each fold validates on the next one's test rows, so that all speakers have a say in the choice of layer.
                following = np.intersect1d(rest, tests[(number + 1) % len(tests)])
                holdout = Holdout(grouping.apart(units, rest, following), following)
            usable = holdout if holdout and all(map(len, holdout)) else None
            folds.append(self._fold(grouping, units, rest, test, crossed, number, usable))
        held_out = f"{unit_name}s and sentences" if crossed else f"{unit_name}s"
        description = f"{plural(len(folds), 'fold')}, holding out {held_out}"
        if len(folds) == distinct(units) and not crossed and not self.validation_set:
            description = f"{len(folds)} folds, leaving one {unit_name} out"
        description += grouping.remark
        if grouping.groups is None:
            description += " (rows were split without regard to speakers, so any speaker may be in training and test)"
        elif unit_name != grouping.group_name:
            description += (
                f" (too few {grouping.group_name}s to hold any out, so scores may not carry over to new ones)"
            )
        holdout = None
        if self.validation_set:
            holdout = Holdout(grouping.apart(units, everything, folds[0].test), folds[0].test)
        final = self._fold(grouping, units, everything, everything[:0], crossed, len(folds), holdout)
        return Split(folds, units, grouping.sentences if crossed else None, description, final)

    def _test_sets(self, grouping: Grouping, crossed: bool) -> list[np.ndarray]:
        everything = np.arange(grouping.count)
        units, unit_name = grouping.units()
        is_large = self.folds is None and _is_large(units)
        count = self._fold_count(distinct(units), grouping.count, unit_name == grouping.group_name)
        if not crossed:
            tests = _parts(units, everything, count, self.seed)
            return tests[:1] if is_large else tests
        assert grouping.sentences is not None
        sentence_parts = _CROSSED_PARTS if self.validation_set or is_large else _FEWER_FOLDS
        if self.folds is None and (self.validation_set or is_large):
            count = _CROSSED_PARTS
        by_unit = _parts(units, everything, count, self.seed)
        by_sentence = _parts(grouping.sentences, everything, sentence_parts, self.seed)
        pairs = zip(by_unit, by_sentence, strict=True) if is_large else product(by_unit, by_sentence)
        return [np.intersect1d(*pair) for pair in pairs]

    def _fold_count(self, units: int, utterances: int, units_are_groups: bool) -> int:
        if self.folds == LEAVE_ONE_OUT:
            if not units_are_groups:
                raise InputError("--folds loso needs at least 3 speakers. Give a number of folds instead.")
            return units
        if self.folds is not None:
            if int(self.folds) > units:
                raise InputError(f"--folds {self.folds} is more than the {units} that can be held out. Give fewer.")
            return int(self.folds)
        if self.validation_set:
            return _FEWER_FOLDS
        if self.most_folds:
            return min(units, self.most_folds)
        if units_are_groups and units <= _FEW_GROUPS:
            return units
        is_large = units >= _MANY_GROUPS and utterances >= _MANY_UTTERANCES
        return _FEWER_FOLDS if is_large or utterances * self.rows_each > _MANY_ROWS else _FOLDS

    def _by_user(self, grouping: Grouping) -> Split:
        assert grouping.test is not None
        test, rest = np.flatnonzero(grouping.test), np.flatnonzero(~grouping.test)
        test_units, unit_name = grouping.units(test)
        # Validation imitates the test: new speakers if it has new speakers.
        groups, sentences = grouping.groups, grouping.sentences
        same_speakers = groups is not None and np.isin(groups[test], groups[rest]).mean() > 0.5
        units, _ = (replace(grouping, groups=None) if same_speakers else grouping).units(rest)
        crossed = sentences is not None and np.isin(sentences[rest], sentences[test]).mean() > WIDELY_SHARED
        tests = [test]
        if sentences is not None and crossed:
            if distinct(sentences[test]) < FEWEST_SENTENCES:
                crossed, grouping = False, grouping.without_sentences()
            else:
                tests = _parts(sentences, test, _CROSSED_PARTS, self.seed)

        def fold_of(rows: np.ndarray, tested: np.ndarray, number: int) -> Fold:
            holdout = _given_holdout(grouping, rows)
            return self._fold(grouping, units, rows, tested, grouping.is_crossed(units, rows), number, holdout)

        folds = [fold_of(grouping.apart(None, rest, part), part, number) for number, part in enumerate(tests)]
        origin = f"{grouping.split_origin}, testing {plural(len(test), 'utterance')}{_crossing(grouping, rest, test)}"
        if crossed:
            origin += ", with shared sentences held out in turn"
        final = fold_of(rest, test[:0], 0) if crossed and not self.validation_set else folds[0]
        crossed_sentences = sentences if crossed and test_units is not sentences else None
        return Split(folds, test_units, crossed_sentences, f"{origin}; intervals resample {unit_name}s", final)

    def _within_groups(self, grouping: Grouping) -> Split:
        """To recognise a speaker, a probe must have heard them: each group is dealt out over the folds."""
        groups, is_test = grouping.groups, grouping.test
        assert groups is not None
        order = np.lexsort((np.random.default_rng(self.seed).random(grouping.count), groups))
        untested = order if is_test is None else order[~is_test[order]]
        if is_test is not None and np.isin(groups[is_test], groups[~is_test]).all():
            given = None if grouping.validation is None else grouping.validation[untested]
            fold = self._dealt_fold(untested, np.flatnonzero(is_test), given)
            return Split([fold], grouping.units()[0], None, grouping.split_origin, fold)
        count = self.folds if isinstance(self.folds, int) else self._fold_count(grouping.count, grouping.count, False)
        part = np.empty(grouping.count, int)
        part[order] = np.arange(grouping.count) % count
        folds = []
        for number in range(count):
            rest = order[part[order] != number]
            following = part[rest] == (number + 1) % count if self.validation_set else None
            folds.append(self._dealt_fold(rest, np.flatnonzero(part == number), following))
        description = f"{count} folds of utterances within each {grouping.group_name}, which is the target"
        if is_test is not None:
            description += " (the given test set has new ones, so it is set aside)"
        final = self._dealt_fold(untested, order[:0], part[untested] == 0 if self.validation_set else None)
        return Split(folds, grouping.units()[0], None, description, final)

    def _dealt_fold(self, rows: np.ndarray, test: np.ndarray, is_validation: np.ndarray | None) -> Fold:
        """``rows`` are in order of their group, so that dealing them out gives each part its share of every group."""
        turns = np.arange(len(rows)) % _FEWER_FOLDS
        masks = [turns == turn for turn in range(min(_FEWER_FOLDS, len(rows)))]
        if is_validation is not None and is_validation.any():
            masks = [is_validation]
        inner = [Holdout(np.sort(rows[~mask]), np.sort(rows[mask])) for mask in masks]
        if self.validation_set:
            return Fold.with_validation_set(*inner[0], test)
        return Fold(np.sort(rows), test, inner[0], inner[:1] if self._validates_once(rows) else inner)

    def _fold(
        self,
        grouping: Grouping,
        units: np.ndarray,
        rows: np.ndarray,
        test: np.ndarray,
        crossed: bool,
        number: int,
        holdout: Holdout | None = None,
    ) -> Fold:
        """A fold that may learn from ``rows``. Without a ``holdout``, they are divided as the test rows were."""
        seed = self.seed + number
        if holdout is None:
            share = _FOLDS if _is_large(units[rows]) else _FEWER_FOLDS
            candidates = _holdouts(grouping, units, rows, crossed, share, seed)
            holdout = next(candidates, Holdout(rows[:0], rows[:0]))
            if not self.validation_set and not self._validates_once(rows):
                inner = [holdout, *candidates] if crossed else _holdouts(grouping, units, rows, False, _FOLDS, seed)
                return Fold(rows, test, holdout, list(inner))
        if self.validation_set:
            return Fold.with_validation_set(*holdout, test)
        return Fold(rows, test, holdout, [holdout])

    def _validates_once(self, rows: np.ndarray) -> bool:
        return len(rows) * self.rows_each > _ENOUGH_TO_VALIDATE


def _crossing(grouping: Grouping, rest: np.ndarray, test: np.ndarray) -> str:
    """The warning for a given test set whose groups are also trained on."""
    groups, name = grouping.groups, grouping.group_name
    if groups is None:
        return " (no speakers are named, so any may be in training and test)"
    crossing = len(np.intersect1d(groups[test], groups[rest]))
    if crossing and grouping.must_not_cross:
        raise InputError(
            f"{name.capitalize()}s must not cross splits, but {crossing} of the {distinct(groups[test])} in the test set "
            f"are also in training ({grouping.split_origin}). Give folds in place of that split, or another split."
        )
    if crossing:
        return (
            f" ({name}s cross the split: {crossing} of the {distinct(groups[test])} tested are also trained on, "
            f"so scores may not carry over to new ones)"
        )
    return ""


def _is_large(units: np.ndarray) -> bool:
    return distinct(units) >= _MANY_GROUPS and len(units) >= _MANY_UTTERANCES


def _parts(codes: np.ndarray, rows: np.ndarray, count: int, seed: int) -> list[np.ndarray]:
    """Up to ``count`` parts of the rows, with each code in just one."""
    if distinct(codes[rows]) < 2:
        return [rows]
    folds = GroupKFold(min(count, distinct(codes[rows])), shuffle=True, random_state=seed % 2**32)
    return [rows[part] for _, part in folds.split(rows, groups=codes[rows])]


def _holdouts(
    grouping: Grouping, units: np.ndarray, rows: np.ndarray, crossed: bool, count: int, seed: int
) -> Iterator[Holdout]:
    """Holdouts that between them validate each row once."""
    parts = _parts(units, rows, _CROSSED_PARTS if crossed else count, seed)
    if crossed:
        assert grouping.sentences is not None
        by_sentence = _parts(grouping.sentences, rows, _CROSSED_PARTS, seed)
        parts = [np.intersect1d(*pair) for pair in product(parts, by_sentence)]
    for validation in filter(len, parts):
        train = grouping.apart(units, rows, validation)
        if len(train):
            yield Holdout(train, validation)


def _given_holdout(grouping: Grouping, rows: np.ndarray) -> Holdout | None:
    """The user's validation set, if it leaves enough rows with other sentences to train on."""
    if grouping.validation is None:
        return None
    is_validation = grouping.validation[rows]
    validation = rows[is_validation]
    train = grouping.apart(None, rows[~is_validation], validation)
    return Holdout(train, validation) if len(validation) and len(train) >= len(rows) / 4 else None
