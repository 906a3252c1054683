"""What is on offer."""

from importlib.metadata import entry_points

import pandas as pd

from speechprobe.extract.catalogue import PLUGIN_GROUP, SHORT_NAMES
from speechprobe.features.registry import TARGETS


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
