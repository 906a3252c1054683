"""From the names in ``--metrics`` to metrics that are known to load, and whose inputs the corpus has."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from speechprobe.corpus.labels import read_label
from speechprobe.corpus.records import Corpus
from speechprobe.engine.job import Job, PathLike
from speechprobe.engine.stage import cached_fact
from speechprobe.errors import InputError, listed, unknown
from speechprobe.extract.checkpoint import find_model
from speechprobe.quality.metrics.catalogue import METRICS, MOS_PREFIX, NATURALNESS, PANELS, metric_named
from speechprobe.quality.metrics.definition import Column, Metric, Weights
from speechprobe.quality.metrics.scorer import Scorer
from speechprobe.quality.metrics.weights import weights_folder
from speechprobe.resident import release

if TYPE_CHECKING:
    from speechprobe.quality.mos.saved import SavedPredictor

_RESERVED = """
    id system sentence speaker language text seconds failure transcript elapsed unit clips failures natural
""".split()
_RESERVED_ENDS = ("_low", "_high", "_n", "_beats_natural")


@dataclass
class Panel:
    """``columns`` are those to show, in order. ``given`` holds scores made elsewhere, and the elapsed times."""

    columns: dict[str, Column] = field(default_factory=dict)
    scorers: dict[str, Scorer] = field(default_factory=dict)
    predictors: dict[str, "SavedPredictor"] = field(default_factory=dict)
    given: dict[str, pd.Series] = field(default_factory=dict)

    def of_kind(self, kind: str) -> list[Scorer]:
        return [scorer for scorer in self.scorers.values() if scorer.metric.kind == kind]

    def followed(self, named: Sequence[str]) -> list[str]:
        """The metrics that score long clips in chunks: by default each similarity, and one naturalness metric."""
        similarity = [scorer.metric.name for scorer in self.of_kind("voice")]
        naturalness = [name for name in NATURALNESS if name in self.scorers]
        unable = [name for name in named if name not in (*similarity, *naturalness, "none")]
        if unable:
            raise InputError(
                f"--drift takes none, or similarity and naturalness metrics that are in --metrics; not {unable[0]!r}."
            )
        return list(named) or similarity + naturalness[:1]

    def provenance(self) -> dict[str, object]:
        described = {
            name: scorer.identity()
            | {"weights": [_shown(weights) for weights in scorer.metric.weights], "licence": scorer.metric.licence}
            for name, scorer in self.scorers.items()
        }
        return described | {name: saved.about for name, saved in self.predictors.items()}


def columns_named(name: str) -> list[Column]:
    """Those of a metric, one column of it, or a MOS predictor's. Any other name has none."""
    if name.startswith(MOS_PREFIX) and Path(name.removeprefix(MOS_PREFIX)).expanduser().is_dir():
        return [Column(f"mos_{Path(name.removeprefix(MOS_PREFIX)).expanduser().resolve().name}", range="its ratings'")]
    metric = metric_named(name)
    return [column for column in metric.columns if name in (metric.name, column.name)] if metric else []


def open_panel(
    job: Job,
    corpus: Corpus,
    names: Sequence[str],
    *,
    has_voices: bool,
    has_natural: bool = False,
    asr: PathLike | None = None,
) -> Panel:
    """``has_voices`` says that there are voices to match, and ``has_natural`` that there is natural speech.

    A metric without its input is an error if it was named, and is left out with a note if its panel was.
    """
    panel, wanted = Panel(), dict[str, Metric]()
    for written in names or ["default"]:
        for name in PANELS.get(written, [written]):
            metric, columns = metric_named(name), columns_named(name)
            if metric and (lack := _lacking(metric, corpus, has_voices, has_natural)):
                if written not in PANELS:
                    raise InputError(f"The metric {name} needs {lack}.")
                job.note(f"No {name}: it needs {lack}.")
                continue
            if metric:
                wanted[metric.name] = _with_recogniser(metric, asr) if asr and metric.kind == "transcript" else metric
            elif columns:
                _add_predictor(panel, columns[0].name, name.removeprefix(MOS_PREFIX))
            else:
                columns = [_add_given(panel, corpus, name)]
            panel.columns |= {column.name: column for column in columns}
    if wanted.pop("rtf", None):
        panel.given["elapsed"] = read_label(corpus, "elapsed:number")
        if (negative := panel.given["elapsed"] < 0).any():
            raise InputError(f"elapsed is negative for {listed(negative[negative].index)}.")
    panel.scorers = {
        name: Scorer.find(metric, weights_folder(job.weights), job.cache) for name, metric in wanted.items()
    }
    for scorer in panel.scorers.values():
        _check_loading(job, scorer)
        if not scorer.metric.commercial:
            job.note(f"The weights of {scorer.metric.name} are {scorer.metric.licence}: not for commercial use.")
    return panel


def _lacking(metric: Metric, corpus: Corpus, has_voices: bool, has_natural: bool) -> str | None:
    if metric.kind == "transcript" and not any(utterance.text for utterance in corpus):
        return "the texts, in a text column, .txt files or --texts"
    if metric.kind == "timing" and not corpus.find_column("elapsed"):
        return "a column of elapsed seconds"
    if metric.kind == "voice" and not has_voices:
        return "a speaker prompt or the natural recordings"
    if metric.kind == "set" and not has_natural:
        return "natural speech, and `speechprobe evaluate`"
    return None


def _with_recogniser(metric: Metric, asr: PathLike) -> Metric:
    found = find_model(asr)
    if found.family != "whisper" or found.path is None:
        raise InputError(f"--asr takes a Whisper model, and {found.name} is not one.")
    files = dict.fromkeys(
        file.name for file in sorted(found.path.iterdir()) if file.suffix in (".json", ".safetensors", ".bin")
    )
    if "tokenizer.json" not in files and not ("vocab.json" in files and (found.path / "merges.txt").exists()):
        raise InputError(f"{found.name} has no tokenizer. Copy tokenizer.json into it from the Whisper it began as.")
    return replace(metric, weights=(Weights(found.name, f"folder:{found.path}", files),))


def _add_predictor(panel: Panel, column: str, folder: str) -> None:
    from speechprobe.quality.mos.saved import SavedPredictor

    saved = SavedPredictor(Path(folder).expanduser())
    if panel.predictors.setdefault(column, saved).folder != saved.folder:
        raise InputError(f"Two MOS predictors' folders would both give the column {column}. Rename one.")


def _add_given(panel: Panel, corpus: Corpus, written: str) -> Column:
    name = written.removeprefix("column:")
    lower = name.endswith(":lower")
    if not (found := corpus.find_column(name.removesuffix(":lower"))):
        advice = f"Choose from `speechprobe list metrics`, the panels {listed(PANELS)}, {MOS_PREFIX}DIR, or a column of scores."
        raise unknown("metric", written, [*METRICS, *PANELS, *corpus.columns], advice)
    name = f"column_{found}" if metric_named(found) or found in _RESERVED or found.endswith(_RESERVED_ENDS) else found
    panel.given[name] = read_label(corpus, f"{found}:number")
    return Column(name, "lower" if lower else "higher", "")


def _shown(weights: Weights) -> str:
    return weights.name if weights.source.startswith("folder:") else weights.source


def _check_loading(job: Job, scorer: Scorer) -> None:
    """Once for each set of weights and packages."""

    def load_once() -> None:
        scorer.loaded(job.device)
        release()

    cached_fact(job, "Metrics that load", scorer.key, load_once)
