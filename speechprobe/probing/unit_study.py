"""A study of units: the layers' k-means and scores, through the cache, and the verdict on which layer to tokenise."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from speechprobe.engine.job import Job
from speechprobe.engine.stage import OnDemand, Stage, Step
from speechprobe.engine.workers import Needs
from speechprobe.probing.names import BASELINE
from speechprobe.probing.units import Tokens, UnitScorer, fit_centroids, joint_counts, pnmi
from speechprobe.probing.verdict import Candidate, PairedTest
from speechprobe.storage.digest import digest
from speechprobe.storage.shards import Entry

MFCC_MODEL = f"{BASELINE}mfcc"
_NEEDS = Needs(at_once=4, local=True)  # a task holds up to 400 MB of frames twice
_LEADING = """
    model layer kind clusters pnmi pnmi_low pnmi_high pnmi_shuffled phone_purity cluster_purity abx_within abx_across
    abx_units_within abx_units_across bitrate bitrate_merged
""".split()


class Fit(NamedTuple):
    """``pnmi`` is that of the frames that the centroids were fitted to, by which the layer is chosen."""

    centroids: np.ndarray
    pnmi: float


class UnitStudy:
    """``question`` stands for all that the scorer holds. ``groups`` has each test utterance's speaker, as a code."""

    def __init__(self, job: Job, scorer: UnitScorer, question: str, groups: np.ndarray, clusters: int, seed: int):
        self._job, self._scorer, self._question, self._clusters, self._seed = job, scorer, question, clusters, seed
        self._test = PairedTest([groups], scorer.moments.astype(float), seed=seed)
        self._rows: list[dict[str, Any]] = []
        self._candidates: dict[str, dict[str, Candidate]] = {}

    def fit(self, frames: Mapping[str, np.ndarray], key: str, phones: np.ndarray) -> dict[str, Fit]:
        """``key`` stands for each layer's ``frames``, and ``phones`` has the code of each frame's phone."""
        recipe = {"version": 1, "clusters": self._clusters, "seed": self._seed}
        step = Step("centroids", "Clustering", recipe, partial(_fit, self._clusters, self._seed, phones), _NEEDS)
        with _one_thread_each():
            items = OnDemand(list(frames), lambda layer: (layer, frames[layer]))
            stage = Stage(self._job, step, items, lambda layer: digest(key, layer, phones))
        # Layers differ in width, so the cache holds each one's centroids as a column.
        centroids = (column.reshape(self._clusters, -1) for column in stage.arrays(frames, "centroids"))
        return {layer: Fit(found, stage.record(layer)) for layer, found in zip(frames, centroids, strict=True)}

    def score(self, model: str, fits: Mapping[str, Fit], key: str, tokens_of: Callable[[str], Tokens]) -> None:
        """Score a model's layers on the test utterances. ``key`` stands for what ``tokens_of`` gives."""
        step = Step(
            "units", f"Scoring {model}", {"version": 1, "seed": self._seed}, partial(_score, self._scorer), _NEEDS
        )
        with _one_thread_each():
            stage = Stage(self._job, step, OnDemand(list(fits), tokens_of), partial(digest, self._question, key))
        self._candidates[model], codebooks = {}, []
        for (layer, fit), losses in zip(fits.items(), stage.arrays(fits, "losses"), strict=True):
            own, *of_codes = stage.record(layer)
            kind = "baseline" if model == MFCC_MODEL else "layer"
            self._rows.append(
                {
                    "model": model,
                    "layer": layer,
                    "kind": kind,
                    "clusters": self._clusters,
                    "training_pnmi": fit.pnmi,
                    **own,
                }
            )
            self._candidates[model][layer] = Candidate(losses[:, 0], own["pnmi"])
            codebooks += [
                {"model": model, "layer": f"codebook{n}", "kind": "codebook", **row}
                for n, row in enumerate(of_codes, 1)
            ]
        self._rows += codebooks

    def table(self) -> pd.DataFrame:
        """With each model's ``chosen`` layer, those ``tied`` with it, and whether it clearly ``beats_mfcc``."""
        table = pd.DataFrame(self._rows).assign(chosen=False, tied=False, beats_mfcc=False)
        for model, rows in table[table["kind"] == "layer"].groupby("model"):
            best, layers = rows["training_pnmi"].idxmax(), self._candidates[model]
            tied, matched_by = self._test.verdict(layers, layers[rows.at[best, "layer"]], self._candidates[MFCC_MODEL])
            table.loc[rows.index, "tied"] = rows["layer"].isin(tied) & (rows.index != best)
            table.loc[best, ["chosen", "beats_mfcc"]] = True, not matched_by
        first = table[table["chosen"]].iloc[0]
        shuffled = {name: first[f"{name}_shuffled"] for name in ("pnmi", "phone_purity", "cluster_purity")}
        names = {"model": f"{BASELINE}shuffled", "layer": "shuffled", "kind": "baseline", "clusters": self._clusters}
        last = pd.DataFrame([names | shuffled | dict.fromkeys(("chosen", "tied", "beats_mfcc"), False)])
        table = pd.concat([table, last], ignore_index=True).drop(
            columns=["phone_purity_shuffled", "cluster_purity_shuffled"]
        )
        return table[_LEADING + [column for column in table if column not in _LEADING]]


@contextmanager
def _one_thread_each() -> Iterator[None]:
    """Layers run side by side, and their results must not depend on the number of cores."""
    with threadpool_limits(1, "blas"):
        yield


def _fit(clusters: int, seed: int, phones: np.ndarray, item: tuple[str, np.ndarray]) -> Entry:
    with threadpool_limits(1, "openmp"):  # this limit is each thread's own
        centroids, units = fit_centroids(*item, clusters, seed)
    return Entry(float(pnmi(joint_counts(phones, units))), {"centroids": centroids.reshape(-1, 1)})


def _score(scorer: UnitScorer, tokens: Tokens) -> Entry:
    rows, losses = scorer.scores(tokens)
    return Entry(rows, {"losses": losses[:, :1]})
