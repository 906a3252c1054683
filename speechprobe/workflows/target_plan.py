"""From the names in ``--targets`` to built-in targets and the corpus's own columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from speechprobe.corpus.labels import label_kind, read_label
from speechprobe.corpus.records import Corpus
from speechprobe.errors import InputError, listed, unknown
from speechprobe.features.registry import FAMILIES, SPAN_FAMILIES, TARGETS, UTTERANCE_FAMILIES
from speechprobe.quality.metrics.catalogue import METRICS
from speechprobe.workflows.job import Job
from speechprobe.workflows.panel import columns_named

COLUMN_FAMILY, METRIC_FAMILY = "label", "quality"


@dataclass
class TargetPlan:
    """``families`` maps every target's name to its family, in the order asked for."""

    families: dict[str, str] = field(default_factory=dict)
    columns: dict[str, pd.Series] = field(default_factory=dict)
    metrics: list[str] = field(default_factory=list)

    def of_family(self, family: str) -> list[str]:
        return [name for name, own in self.families.items() if own == family]

    def drop_family(self, family: str) -> None:
        self.families = {name: own for name, own in self.families.items() if own != family}


def plan_targets(job: Job, corpus: Corpus, names: Sequence[str], unit: str = "utterance") -> TargetPlan:
    """A name is a column, a target or a family. ``column:NAME`` and ``family:NAME`` settle a clash."""
    plan = TargetPlan()
    for written in names or ["all"]:
        prefix, _, rest = written.partition(":")
        only, name = (prefix, rest) if prefix in ("column", "family") and rest else (None, written)
        # "text" is always a column as well as a family, but a transcript is no label.
        is_column = only == "column" or (not only and name != "text" and corpus.find_column(label_kind(name)[0]))
        families = [] if only == "column" else _families_named(name, unit)
        if is_column:
            column = read_label(corpus, name)
            plan.columns[str(column.name)] = column
        for family in families:
            plan.families |= dict.fromkeys(FAMILIES[family].targets, family)
        if not is_column and name in TARGETS:
            plan.families[name] = TARGETS[name].family
        elif not is_column and not only and (scores := columns_named(name)):
            plan.metrics.append(name)
            plan.families |= dict.fromkeys((score.name for score in scores), METRIC_FAMILY)
        elif not is_column and not families:
            columns = f"the corpus's columns ({listed(corpus.columns, 20) or 'none'})"
            advice = f"Choose from `speechprobe list targets`, {listed(UTTERANCE_FAMILIES)}, the metrics, or {columns}."
            raise unknown("target", name, [*TARGETS, *FAMILIES, *METRICS, *corpus.columns], advice)
        if is_column and families:
            job.note(f"{name!r} is a column and a family; both are used. Write column:{name} or family:{name} for one.")
    plan.families |= dict.fromkeys(plan.columns, COLUMN_FAMILY)
    for name, family in plan.families.items():
        if family in SPAN_FAMILIES and family != unit:
            raise InputError(f"The target {name} belongs to single {family}s: add --pooling {family}.")
    return plan


def _families_named(name: str, unit: str) -> list[str]:
    if name == "all":
        return [unit] if unit in SPAN_FAMILIES else list(UTTERANCE_FAMILIES)
    return [name] if name in FAMILIES and name not in TARGETS else []
