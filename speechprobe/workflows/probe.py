"""`probe`: a study of vectors that were made elsewhere."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd

from speechprobe.corpus.labels import check_missing_codes
from speechprobe.corpus.sources import as_array
from speechprobe.engine.job import Resources
from speechprobe.errors import InputError, check_known
from speechprobe.extract.embeddings import Embeddings
from speechprobe.features.registry import UTTERANCE_FAMILIES
from speechprobe.probing.contrasts import check_subgroups
from speechprobe.probing.grouping import Grouping
from speechprobe.probing.labels import Labels
from speechprobe.probing.probes import ProbeSettings
from speechprobe.probing.step import LayerInput
from speechprobe.probing.study import Study
from speechprobe.report.probing.results import Results
from speechprobe.storage.digest import digest
from speechprobe.workflows.arguments import as_list
from speechprobe.workflows.request import Request
from speechprobe.workflows.rows import Rows
from speechprobe.workflows.targets import COLUMN_FAMILY

_FAMILY_OF = {target: name for name, family in UTTERANCE_FAMILIES.items() for target in family.targets}
_TELLING_WIDTH = 16  # narrower vectors may be equal by chance


def probe(
    layers: Mapping[str, np.ndarray],
    targets: pd.DataFrame,
    *,
    groups: Any = None,
    test: Any = None,
    folds: int | str | None = None,
    by: Any = None,
    probe: str = "mlp",
    controls: bool | Sequence[str] = True,
    seed: int = 0,
    sentences: Any = None,
    durations: Any = None,
    protocol: str = "default",
    seeds: int = 1,
    model: str | None = None,
    **options: Unpack[Resources],
) -> Results:
    """Probe your own vectors for each column of a table.

    Parameters
    ----------
    layers : dict or Embeddings
        A (rows, width) array for each layer name.
    targets : DataFrame
        A column for each target. Its rows are in the vectors' order, or are matched by id with `Embeddings`. Text,
        categories and booleans are classes.
    groups : sequence, optional
        Each row's speaker. Groups do not cross splits. Here and below, a Series or dict is matched by its keys.
    test : boolean sequence, optional
        Marks the test rows. Without it, folds are used.
    folds : int or "loso", optional
        The number of folds, or "loso" to leave one speaker out. By default the corpus's size decides.
    by : sequence, optional
        Each row's subgroup, such as sex or first language. Scores are also given for each subgroup.
    probe : {"mlp", "ridge", "deep"}
        The kind of probe.
    protocol : {"default", "paper"}
        "paper" follows the probing paper's training.
    seeds : int
        How many times each probe is trained.
    controls : bool or list
        Turns the baselines on or off, or lists further ones: "shuffled", "mdl".
    seed : int
        For samples, splits and probes.
    sentences : sequence, optional
        Each row's sentence. Without it, rows with identical vectors count as one sentence.
    durations : sequence, optional
        Each row's seconds, for the duration baseline. By default a ``total_duration`` target serves.
    model : str, optional
        The name under which the layers are reported.
    **options
        ``cache``, ``jobs``, ``device``, ``ray`` and ``weights``. Nothing is cached unless ``cache`` is given.

    Returns
    -------
    Results
        As from `run`.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> noise, signal = np.random.default_rng(0).normal(size=(2, 200, 8))
    >>> targets = pd.DataFrame({"rate": signal[:, 0]})
    >>> results = speechprobe.probe({"early": noise, "late": signal}, targets, groups=np.arange(200) % 10)
    >>> results.best_layers["layer"].item()
    'late'
    """
    request = Request("probe", locals(), Resources)
    settings = ProbeSettings(probe, protocol, seed, seeds, folds)
    if folds is not None and test is not None:
        raise InputError("Give folds or test, not both.")
    extra = [] if isinstance(controls, bool) else as_list(controls)
    check_known("control", extra, ["shuffled", "mdl"])
    if not isinstance(layers, Mapping) or not layers:
        raise InputError("layers must map at least one layer name to a (rows, width) array.")
    matched = Rows(targets, layers.ids if isinstance(layers, Embeddings) else None)
    given = {"groups": groups, "sentences": sentences, "test": test, "durations": durations, "by": by}
    columns = {name: matched.column(name, values) for name, values in given.items()}
    first = as_array(next(iter(layers.values())))
    width, originals = first.shape[1] if first.ndim == 2 else 1, np.arange(len(matched.targets))
    if width >= _TELLING_WIDTH and len(first) == len(originals):
        if sentences is None:
            columns["sentences"] = _repeated_rows(first, columns["groups"])
        else:
            originals = _first_copies(first, columns)
    all_ids, frame = matched.targets.index.astype(str), matched.targets.iloc[originals]
    groups, sentences, test, durations, by = (None if c is None else c.iloc[originals] for c in columns.values())
    labels = Labels.from_frame(frame)
    for column, target in enumerate(labels.names):
        if target not in _FAMILY_OF and not labels.classes[column]:
            check_missing_codes(labels.values[:, column], target, [f"row {name}" for name in frame.index])
    grouping = replace(Grouping.of(len(frame), groups, sentences, test), must_not_cross=True)
    families = {name: _FAMILY_OF.get(name, COLUMN_FAMILY) for name in labels.names}
    rows = pd.DataFrame({"id": all_ids[originals]})
    seconds = _seconds(frame, durations) if controls is not False else None
    subgroups = pd.DataFrame()
    if by is not None:
        subgroups = pd.DataFrame({by.name or "subgroup": list(by)}).astype("str")
        check_subgroups(subgroups.iloc[:, 0])
    study = Study("arrays", labels, families, grouping, settings, rows, np.arange(len(frame)), seconds, subgroups)

    def load(layer: str) -> np.ndarray:
        vectors = as_array(layers[layer])
        return vectors[originals] if len(originals) < len(vectors) == len(all_ids) else vectors

    name, inputs = model or getattr(layers, "model", "embeddings"), []
    for number, layer in enumerate(layers):
        key = digest(load(layer) if options.get("cache") else number)
        inputs.append(LayerInput(name, str(layer), key, partial(load, layer)))
    if controls is not False:
        inputs += study.baselines(width)
    with tempfile.TemporaryDirectory() as scratch, request.job(default_cache=scratch) as job:
        for copy in np.delete(all_ids, originals):
            job.skip(copy, "split", "its vector is a copy of another row's")
        tables = study.run(job, inputs, extra, show_mean=controls is not False)
        baselines = ["mean", "random", *([] if seconds is None else ["duration"])] if controls is not False else []
        about = {
            "models": [{"name": name, "layers": list(map(str, layers))}],
            "baselines": baselines,
            "controls": extra,
        }
        return Results([request.record(job, **about, **study.describe())], skipped=job.skipped, **tables)


def _seconds(targets: pd.DataFrame, durations: Any) -> np.ndarray | None:
    seconds = np.asarray(targets.get("total_duration", np.nan) if durations is None else durations, float)
    if seconds.shape == (len(targets),) and (seconds > 0).all():
        return seconds
    if durations is not None:
        raise InputError("durations needs a positive number of seconds for each row.")
    return None


def _repeated_rows(vectors: np.ndarray, groups: pd.Series | None) -> pd.Series | None:
    """A name for each distinct vector, if some recur and they are not simply one for each group."""
    names = pd.Series([digest(row) for row in vectors])
    return None if names.nunique() in (len(names), 0 if groups is None else groups.nunique()) else names


def _first_copies(vectors: np.ndarray, columns: Mapping[str, pd.Series | None]) -> np.ndarray:
    """The rows that remain when copies are left out. A test copy is the one that stays."""
    names, sentences, test = _repeated_rows(vectors, columns["groups"]), columns["sentences"], columns["test"]
    assert sentences is not None
    is_text_model = names is not None and names.nunique() == sentences.nunique() == len(
        {*zip(names, sentences, strict=True)}
    )
    if names is None or is_text_model:
        return np.arange(len(vectors))
    tested_first = names if test is None else names.iloc[np.argsort(~test.to_numpy(bool), kind="stable")]
    return np.sort(tested_first.drop_duplicates().index)
