"""Figures of saved results. Each function gives a Matplotlib figure, one or two columns wide, to restyle or save."""

from collections.abc import Sequence
from typing import Literal

import pandas as pd
from matplotlib.figure import Figure

from speechprobe.errors import InputError, check_known
from speechprobe.report.drawing import draw
from speechprobe.report.plots import Width
from speechprobe.report.probing import plots
from speechprobe.report.probing.data import Curve, ProbingTables
from speechprobe.report.probing.selection import by_layer

__all__ = ["convolutions", "curves", "heat_map", "losses", "offsets", "overview", "selection", "similarity"]


def curves(
    results: ProbingTables,
    targets: str | Sequence[str] | None = None,
    *,
    width: Width = "two",
    metric: Literal["score", "mse"] = "score",
) -> Figure:
    """A panel for each target: every model's score by layer, with its interval and the baselines.

    Parameters
    ----------
    results : Results
        From `run` or `load_results`.
    targets : str or list, optional
        Targets or families. By default all.
    width : {"one", "two"}
        Columns of a two-column paper: 3.3 or 6.9 inches.
    metric : {"score", "mse"}
        What the vertical axis shows for numbers.

    Returns
    -------
    Figure
        To restyle or save.

    Examples
    --------
    >>> results = speechprobe.run("ratings.csv", "wav2vec2", targets="mean_pitch,mos", layers="conv2..conv4")
    >>> speechprobe.figures.curves(results, "mean_pitch", width="one").savefig("pitch.pdf")
    """
    results = results.only(targets=targets)
    return draw(plots.curves(results, list(results.table.get("target", pd.Series()).unique()), metric), width)


def overview(results: ProbingTables, *, width: Width = "two") -> Figure:
    """Models and corpora overlaid: a panel for each family, with the mean score of its targets by layer.

    Parameters
    ----------
    results : Results
        From `run` or `load_results`.
    width : {"one", "two"}
        Columns of a two-column paper: 3.3 or 6.9 inches.

    Returns
    -------
    Figure
        To restyle or save.

    Examples
    --------
    >>> results = speechprobe.run("ratings.csv", "wav2vec2", targets="mean_pitch,mos", layers="conv2..conv4")
    >>> speechprobe.figures.overview(results).savefig("overview.pdf")
    """
    return draw(plots.family_means(results), width)


def convolutions(results: ProbingTables, *, width: Width = "two") -> Figure:
    """`overview` for the convolutions and their projection alone.

    Parameters
    ----------
    results : Results
        From `run` or `load_results`.
    width : {"one", "two"}
        Columns of a two-column paper: 3.3 or 6.9 inches.

    Returns
    -------
    Figure
        To restyle or save.

    Examples
    --------
    >>> results = speechprobe.run("ratings.csv", "wav2vec2", targets="mean_pitch,mos", layers="conv2..conv4")
    >>> speechprobe.figures.convolutions(results).savefig("convolutions.pdf")
    """
    return draw(plots.family_means(results, only_convolutions=True), width)


def losses(results: ProbingTables, model: str | None = None, *, width: Width = "two") -> Figure:
    """The probing paper's Figure 4, for one model: a panel for each family and a line for each target's loss.

    Parameters
    ----------
    results : Results
        From `run` or `load_results`.
    model : str, optional
        By default the first.
    width : {"one", "two"}
        Columns of a two-column paper: 3.3 or 6.9 inches.

    Returns
    -------
    Figure
        To restyle or save.

    Examples
    --------
    >>> results = speechprobe.run("ratings.csv", "wav2vec2", targets="mean_pitch,mos", layers="conv2..conv4")
    >>> speechprobe.figures.losses(results, "wav2vec2").savefig("losses.pdf")
    """
    if not (shown := plots.losses(results, _only_curve(results, model))).panels:
        raise InputError("These results hold no numeric targets, and classes have no squared error.")
    return draw(shown, width)


def heat_map(results: ProbingTables, model: str | None = None, *, width: Width = "two") -> Figure:
    """One model's score for each target and layer. A dot marks the layer chosen on validation data.

    Parameters
    ----------
    results : Results
        From `run` or `load_results`.
    model : str, optional
        By default the first.
    width : {"one", "two"}
        Columns of a two-column paper: 3.3 or 6.9 inches.

    Returns
    -------
    Figure
        To restyle or save.

    Examples
    --------
    >>> results = speechprobe.run("ratings.csv", "wav2vec2", targets="mean_pitch,mos", layers="conv2..conv4")
    >>> speechprobe.figures.heat_map(results).savefig("heat-map.pdf")
    """
    curve = _only_curve(results, model)
    return draw(plots.heat_map(results, curve, list(curve.best.index)), width)


def similarity(results: ProbingTables, metric: Literal["cka", "pwcca"] = "cka", *, width: Width = "two") -> Figure:
    """A map of how alike the layers are, for each pair of models.

    Parameters
    ----------
    results : Results
        From `compare`.
    metric : {"cka", "pwcca"}
        PWCCA is weighted by the layer on the vertical axis.
    width : {"one", "two"}
        Columns of a two-column paper: 3.3 or 6.9 inches.

    Returns
    -------
    Figure
        To restyle or save.

    Examples
    --------
    >>> results = speechprobe.compare("ratings.csv", "wav2vec2", layers="conv*")
    >>> speechprobe.figures.similarity(results, "cka").savefig("cka.pdf")
    """
    return draw(plots.similarity(results, metric), width)


def selection(results: ProbingTables, *, width: Width = "two") -> Figure:
    """For each label: the score by layer, beside the weighted sum's and the baselines'.

    Parameters
    ----------
    results : Results
        From `select_layer`.
    width : {"one", "two"}
        Columns of a two-column paper: 3.3 or 6.9 inches.

    Returns
    -------
    Figure
        To restyle or save.

    Examples
    --------
    >>> results = speechprobe.select_layer("ratings.csv", "wav2vec2", "register", layers="conv2,conv3")
    >>> speechprobe.figures.selection(results).savefig("selection.pdf")
    """
    if results.layers.empty:
        raise InputError("These results hold no layer ranking; `select` gives one.")
    return draw(by_layer(results), width)


def offsets(results: ProbingTables, target: str = "phone", *, width: Width = "two") -> Figure:
    """How well a phone is read from each layer at each distance from its onset.

    Parameters
    ----------
    results : Results
        From `run` with ``offsets``.
    target : str
        One of the study's targets.
    width : {"one", "two"}
        Columns of a two-column paper: 3.3 or 6.9 inches.

    Returns
    -------
    Figure
        To restyle or save.

    Examples
    --------
    >>> results = speechprobe.run("ratings.csv", "wav2vec2", offsets="-40:40", layers="conv7", alignments="grids")
    >>> speechprobe.figures.offsets(results).savefig("offsets.pdf")
    """
    if results.offsets.empty:
        raise InputError("These results hold no offsets; `run --offsets` gives them.")
    check_known("target", [target], results.offsets["target"].unique())
    return draw(plots.offsets(results, target), width)


def _only_curve(results: ProbingTables, model: str | None) -> Curve:
    if not results.curves:
        raise InputError("These results hold no probe scores; `run` gives them.")
    return results.only(models=None if model is None else [model]).curves[0]
