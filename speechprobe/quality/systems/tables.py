"""An evaluation's tables, from each clip's values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from speechprobe.probing.names import LEVEL
from speechprobe.quality.agreement import agreement
from speechprobe.quality.metrics.definition import Column
from speechprobe.quality.systems import drift
from speechprobe.quality.systems.comparison import BOUNDS, PairedComparison

ALL_LANGUAGES = "all"
LENGTHS = {"0-50": 50, "51-150": 150, "over 150": np.inf}  # characters of text
_ERROR_RATES = ("wer", "cer")
_SIGNS = {"higher": 1, "lower": -1, "natural": 0}


@dataclass(frozen=True)
class SystemTables:
    """``clips`` has a row by id for each output that there should be, with a value for each of ``columns``.

    ``of_sets`` holds, by system, the values of metrics that score a whole set.
    """

    clips: pd.DataFrame
    columns: Sequence[Column]
    weights: Mapping[str, pd.Series]
    natural: str | None
    seed: int = 0
    of_sets: Mapping[str, Mapping[str, float]] = field(default_factory=dict)

    @cached_property
    def names(self) -> list[str]:
        return list(self.clips["system"].unique())

    @cached_property
    def _of_clips(self) -> list[Column]:
        return [column for column in self.columns if column.name not in self.of_sets]

    def _comparison(self, clips: pd.DataFrame) -> PairedComparison:
        return PairedComparison(clips, self.names, self.seed)

    def _means(self, comparison: PairedComparison, column: Column) -> pd.DataFrame:
        means = comparison.means(self.clips[column.name], self.weights.get(column.name))
        return means.assign(low=means["low"].clip(lower=0)) if column.range.startswith("0 ") else means

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """Each pair of systems on each metric, over all languages and, if there are several, within each."""
        languages = dict(list(self.clips.groupby("language"))) if self.clips["language"].nunique() > 1 else {}
        parts = []
        for language, clips in ({ALL_LANGUAGES: self.clips} | languages).items():
            comparison = self._comparison(clips)
            for column in self._of_clips:
                differences = comparison.differences(self.clips[column.name], self.weights.get(column.name))
                parts.append(differences.assign(metric=column.name, language=language))
        order = ["metric", "language", "system", "against", "difference", "low", "high", "p", "pairs"]
        return pd.concat(parts, ignore_index=True)[order] if parts else pd.DataFrame(columns=order)

    def _leads(self, column: Column, system: str, against: str) -> bool:
        """Whether the test finds ``system`` better."""
        rows = self.comparisons
        rows = rows[(rows["metric"] == column.name) & (rows["language"] == ALL_LANGUAGES) & (rows["p"] < LEVEL)]
        forward, backward = (
            (rows["system"] == a) & (rows["against"] == b) for a, b in ((system, against), (against, system))
        )
        return bool(
            _SIGNS[column.better] * (rows["difference"][forward].sum() - rows["difference"][backward].sum()) > 0
        )

    @cached_property
    def systems(self) -> pd.DataFrame:
        by_system, comparison = self.clips.groupby("system", sort=False), self._comparison(self.clips)
        table = {"natural": pd.Series({name: name == self.natural for name in self.names}), "clips": by_system.size()}
        table["failures"] = by_system["failure"].count()
        for column in self.columns:
            if column.name in self.of_sets:
                table[column.name] = pd.Series(self.of_sets[column.name], dtype=float)
                continue
            means = self._means(comparison, column)
            table |= {column.name + ("" if part == "mean" else f"_{part}"): means[part] for part in means}
            if self.natural and _SIGNS[column.better]:
                table[f"{column.name}_beats_natural"] = pd.Series(
                    {name: self._leads(column, name, self.natural) for name in self.names}
                )
        return pd.DataFrame(table).loc[self.names].rename_axis("system").reset_index()

    @cached_property
    def winners(self) -> pd.DataFrame:
        """Natural speech is the anchor, and does not compete. ``ranked_by`` is the value that decided.

        A metric without a direction has no winner. Nor has one that scores whole sets, since nothing could test it.
        """
        table, rows = self.systems.set_index("system"), []
        for column in self._of_clips:
            rivals = table.loc[~table["natural"], column.name].dropna()
            if len(rivals) < 2 or not _SIGNS[column.better]:
                continue
            merit, tied = self._ranking(column, list(rivals.index))
            values = merit * _SIGNS[column.better]
            winner = merit.idxmax()
            others = ";".join(name for name in tied if name != winner)
            mean, failures = table.loc[winner, [column.name, "failures"]]
            rows.append((column.name, column.better, winner, mean, failures, others, values[winner]))
        return pd.DataFrame(rows, columns=["metric", "better", "system", "value", "failures", "tied_with", "ranked_by"])

    def _ranking(self, column: Column, systems: list[str]) -> tuple[pd.Series, list[str]]:
        """Each system's merit, and those that may be the best. A failed clip counts as the worst clip of any system."""
        losses, failed = -_SIGNS[column.better] * self.clips[column.name], self.clips["failure"].notna()
        worst = max(losses.max(), 1) if column.name in _ERROR_RATES else losses.max()  # silence misses every word
        losses = losses.mask(failed, worst)
        weights = self.weights.get(column.name)
        if weights is not None:  # a failed clip weighs what the other systems' clips of its sentence do
            weights = weights.reindex(self.clips.index)
            weights = weights.fillna(weights.groupby(self.clips["sentence"]).transform("mean")).fillna(weights.mean())
        comparison = self._comparison(self.clips)
        if paired := comparison.ranking(losses, weights, systems):
            return -paired[0], paired[1]
        merit = -comparison.means(losses, weights)["mean"][systems]
        tests = comparison.differences(losses, weights)
        clear = tests[(tests["p"] < LEVEL) & tests[["system", "against"]].eq(merit.idxmax()).any(axis=1)]
        return merit, [name for name in systems if name not in {*clear["system"], *clear["against"]}]

    def lengths(self) -> pd.DataFrame:
        groups = pd.cut(self.clips["text"].str.len(), [0, *LENGTHS.values()], labels=list(LENGTHS))
        parts = []
        for length, clips in self.clips.groupby(groups, observed=True):
            comparison = self._comparison(clips)
            parts += [self._means(comparison, c).assign(length=length, metric=c.name) for c in self._of_clips]
        return _stacked(parts, ["length", "metric", "system"]).query("n > 0")

    def drift(self, chunks: pd.DataFrame) -> pd.DataFrame:
        comparison, parts = self._comparison(self.clips), []
        for metric, rows in chunks.groupby("metric", sort=False):
            table = drift.summarise(rows)
            is_natural = self.clips["system"].reindex(table.index) == self.natural
            sentences = self.clips["sentence"].reindex(table.index)
            # A natural clip has no similarity of its own where it is itself the voice to match, and no system could equal it.
            anchors = table.assign(mean=table["mean"].where(self.clips[metric].reindex(table.index).notna()))[
                is_natural
            ]
            natural = anchors.groupby(sentences).mean().reindex(sentences).set_axis(table.index)[~is_natural]
            table["natural_slope"], table["offset"] = natural["slope"], table["mean"] - natural["mean"]
            parts += [comparison.means(table[name]).assign(metric=metric, statistic=name) for name in table]
        return _stacked(parts, ["metric", "system", "statistic"]).query("n > 0")

    def listeners(self, rating_column: str) -> pd.DataFrame:
        """Each other metric's correlations with the ratings, by utterance and by system."""
        parts = []
        for column in self._of_clips:
            rated = self.clips.dropna(subset=[rating_column, column.name])
            if column.name != rating_column and len(rated) > 2:
                names = rating_column, column.name, "unit", "system"
                truth, values, units, systems = (rated[name].to_numpy() for name in names)
                parts.append(agreement(truth, values[None], units, systems, self.seed).assign(metric=column.name))
        table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=["metric"])
        return table[["metric", *(name for name in table if not name.startswith(("mse", "metric")))]]


def merits(means: pd.Series, column: Column, natural: str | None) -> pd.Series:
    """By system, turned so that more is better."""
    if _SIGNS[column.better]:
        return means * _SIGNS[column.better]
    return -(means - means.get(natural, np.nan)).abs()


def _stacked(parts: Sequence[pd.DataFrame], keys: list[str]) -> pd.DataFrame:
    order = [*keys, *BOUNDS, "n"]
    return pd.concat(parts).rename_axis("system").reset_index()[order] if parts else pd.DataFrame(columns=order)
