"""What is on offer."""

from importlib.metadata import entry_points

import pandas as pd

from speechprobe.extract.catalogue import PLUGIN_GROUP, SHORT_NAMES
from speechprobe.features.registry import TARGETS
from speechprobe.quality.metrics.catalogue import METRICS, PANELS
from speechprobe.quality.metrics.scorer import readiness
from speechprobe.storage.cache import cache_root
from speechprobe.workflows.job import PathLike, weights_folder


def list_models() -> pd.DataFrame:
    """The short names. ``checked_with`` says whether the published weights have been run, or only the architecture."""
    rows = [
        (name, known.repository, known.family, "real weights" if known.real_weights else "random weights", known.note)
        for name, known in SHORT_NAMES.items()
    ]
    rows += [(plugin.name, plugin.value, "plug-in", "", "") for plugin in entry_points(group=PLUGIN_GROUP)]
    return pd.DataFrame(rows, columns=["name", "source", "family", "checked_with", "note"])


def list_targets() -> pd.DataFrame:
    rows = [(target.name, target.family, target.unit, target.description) for target in TARGETS.values()]
    return pd.DataFrame(rows, columns=["name", "family", "unit", "definition"])


def list_metrics(weights: PathLike | None = None, cache: PathLike | None = None) -> pd.DataFrame:
    """A row for each column. ``checked_with`` says whether the published weights have been run, or only the code."""
    rows = [
        (
            metric.name,
            column.name,
            "near natural" if column.better == "natural" else column.better,
            column.range,
            " ".join(panel for panel, names in PANELS.items() if metric.name in names),
            metric.licence + " (non-commercial)" * (not metric.commercial),
            "its source" if not metric.real_weights else "real weights" if metric.weights else "its definition",
            readiness(metric, weights_folder(weights), cache_root(cache)),
        )
        for metric in METRICS.values()
        for column in metric.columns
    ]
    return pd.DataFrame(
        rows, columns=["name", "column", "better", "range", "panels", "licence", "checked_with", "ready"]
    )
