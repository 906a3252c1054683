"""What is on offer."""

from importlib.metadata import entry_points

import pandas as pd

from speechprobe.engine.job import PathLike
from speechprobe.extract.catalogue import PLUGIN_GROUP, SHORT_NAMES
from speechprobe.features.registry import TARGETS
from speechprobe.quality.metrics.catalogue import METRICS, PANELS
from speechprobe.quality.metrics.definition import Metric
from speechprobe.quality.metrics.scorer import readiness
from speechprobe.quality.metrics.weights import weights_folder
from speechprobe.storage.cache import cache_root


def list_models() -> pd.DataFrame:
    """The models that have short names.

    Returns
    -------
    DataFrame
        ``checked_with`` says whether the published weights have been run, or only the architecture.

    Examples
    --------
    >>> speechprobe.list_models().set_index("name").at["wav2vec2", "source"]
    'facebook/wav2vec2-base-960h'
    """
    rows = [
        (name, known.repository, known.family, "real weights" if known.real_weights else "random weights", known.note)
        for name, known in SHORT_NAMES.items()
    ]
    rows += [(plugin.name, plugin.value, "plug-in", "", "") for plugin in entry_points(group=PLUGIN_GROUP)]
    return pd.DataFrame(rows, columns=["name", "source", "family", "checked_with", "note"])


def list_targets() -> pd.DataFrame:
    """The built-in targets.

    Returns
    -------
    DataFrame
        Each one's ``name``, ``family``, ``unit`` and ``definition``.

    Examples
    --------
    >>> speechprobe.list_targets().set_index("name").at["mean_pitch", "unit"]
    'Hz'
    """
    rows = [(target.name, target.family, target.unit, target.description) for target in TARGETS.values()]
    return pd.DataFrame(rows, columns=["name", "family", "unit", "definition"])


def list_metrics(weights: PathLike | None = None, cache: PathLike | None = None) -> pd.DataFrame:
    """The quality metrics, with a row for each of their columns.

    Parameters
    ----------
    weights : path, optional
        A folder of metrics' weights, which decides what is ``ready``.
    cache : path, optional
        The cache's folder. By default ``SPEECHPROBE_CACHE``, or your user cache folder.

    Returns
    -------
    DataFrame
        ``checked_with`` says whether the published weights have been run, or only the code.

    Examples
    --------
    >>> speechprobe.list_metrics().set_index("column").at["wer", "better"]
    'lower'
    """
    rows = [
        (
            metric.name,
            column.name,
            "near natural" if column.better == "natural" else column.better,
            column.range,
            " ".join(panel for panel, names in PANELS.items() if metric.name in names),
            metric.licence if metric.commercial else f"{metric.licence} (non-commercial)",
            _checked_with(metric),
            readiness(metric, weights_folder(weights), cache_root(cache)),
        )
        for metric in METRICS.values()
        for column in metric.columns
    ]
    return pd.DataFrame(
        rows, columns=["name", "column", "better", "range", "panels", "licence", "checked_with", "ready"]
    )


def _checked_with(metric: Metric) -> str:
    if not metric.real_weights:
        return "its source"
    return "real weights" if metric.weights else "its definition"
