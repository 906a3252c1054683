"""How often the verdicts and intervals are right, in simulated studies whose truth is known.

Every study is cross-validated with the real probes. Speakers differ in their vectors, in their targets, in how noisy
they are and in how many utterances they have. The truth is how each fold's probes score on 4,000 new utterances.
"""

from dataclasses import dataclass, field

import loky
import numpy as np
import pandas as pd
import torch
from sklearn.metrics import r2_score

from speechprobe.probing.grouping import Grouping
from speechprobe.probing.labels import Labels
from speechprobe.probing.probes import ProbeSettings
from speechprobe.probing.scoreboard import Scoreboard

WIDTH = 12
NOISE = {"best": 1.0, "twin": 1.0, "near": 1.05, "close": 1.1, "fair": 1.3, "poor": 3.0, "bad": 6.0}  # by layer
PLAINLY_WORSE = ("poor", "bad", "wild")


@dataclass(frozen=True)
class KeepingProbes(ProbeSettings):
    """Keeps what it fits, so that the same probes can be scored on new speakers."""

    kept: list = field(default_factory=list)

    def fit_all(self, folds, *arguments):
        fits = list(super().fit_all(folds, *arguments))
        self.kept.extend([fitted for fold, fitted in fits if fold == number] for number in range(len(folds)))
        return iter(fits)


def draw(random, speakers, each=12):
    """Layers, labels and speakers. The layer "twin" is exactly as good as "best", and serves as a baseline."""
    owner = np.repeat(np.arange(speakers), random.integers(each // 2, 3 * each // 2 + 1, speakers))
    rows, loudness = len(owner), random.lognormal(0, 0.3, speakers)[owner, None]

    def by_speaker(*shape):
        return random.normal(size=(speakers, *shape))[owner]

    cause = 0.5 * by_speaker() + random.normal(size=rows)
    direction = np.where(np.arange(WIDTH) % 2, 0.5, -0.5)
    shared = random.normal(size=(rows, WIDTH))
    layers = {}
    for name, noise in NOISE.items():
        disturbance = 0.6 * shared + 0.6 * random.normal(size=(rows, WIDTH)) + 0.5 * by_speaker(WIDTH)
        layers[name] = np.outer(cause, direction) + noise * loudness * disturbance
    layers["wild"] = layers["poor"] * np.exp(1.5 * by_speaker(1))
    value = cause + 0.2 * by_speaker() + random.normal(0, 0.4, rows)
    targets = {
        "number": value,
        "random number": by_speaker() + 0.3 * random.normal(size=rows),
        "class": value > 0,
        "random class": (random.permutation(speakers) % 2 == 0)[owner],
    }
    tensors = {name: torch.tensor(layer, dtype=torch.float32) for name, layer in layers.items()}
    return tensors, Labels.from_frame(pd.DataFrame(targets)), owner


def true_scores(probes_by_fold, vectors, labels):
    """Each fold's R² and accuracy on new speakers."""
    value, sign = labels.values[:, 0], labels.values[:, 2]
    return [
        (r2_score(value, numbers.predict(vectors)[:, 0]), np.mean(classes.predict(vectors)[:, 0] == sign))
        for numbers, classes, *_ in probes_by_fold
    ]


def study(speakers, seed, fresh, probe):
    """What went right and wrong in one study."""
    layers, labels, owner = draw(np.random.default_rng([speakers, seed]), speakers)
    split = ProbeSettings(seed=seed).splitter().split(Grouping.of(len(owner), owner, None, None))
    held_out, truth = {}, {}
    for name, layer in layers.items():
        settings = KeepingProbes(probe, seed=seed)
        held_out[name] = settings.cross_validate(layer, labels, split)
        truth[name] = np.array(true_scores(settings.kept, fresh[0][name], fresh[1]))
    twin, board = held_out.pop("twin"), Scoreboard(labels, split, seed)
    alone, beside_twin = (board.best_layers(held_out, rivals).set_index("target") for rivals in ({}, {"twin": twin}))
    outcome, names = {}, list(held_out)
    for column, target in enumerate(("number", "class")):
        row = alone.loc[target]
        if row["layer"]:  # a study too weak to name a layer makes no claim
            tied = {row["layer"], *row["tied_layers"].split(";")}
            outcome[f"{target}: the best layer is tied"] = max(names, key=lambda n: truth[n][:, column].mean()) in tied
            outcome[f"{target}: plainly worse layers dropped"] = np.mean([name not in tied for name in PLAINLY_WORSE])
        outcome[f"{target}: beats guessing"] = row["beats_baselines"]
        choices = np.argmin([held_out[name].validation[0, :, labels.names.index(target)] for name in names], 0)
        of_procedure = np.mean([truth[names[choice]][fold, column] for fold, choice in enumerate(choices)])
        outcome[f"{target}: the interval covers"] = row["score_low"] <= of_procedure <= row["score_high"]
        outcome[f"{target}: false alarm, equal baseline"] = beside_twin.at[target, "beats_baselines"]
        outcome[f"{target}: false alarm, random label"] = alone.at[f"random {target}", "beats_baselines"]
    return outcome | {"class: accuracy on the random label": alone.at["random class", "score"]}


def rates(speakers, studies, probe="ridge"):
    fresh = draw(np.random.default_rng(0), 2000, each=2)
    return pd.DataFrame([study(speakers, seed, fresh, probe) for seed in range(studies)]).astype(float).mean()


def simulate(data):
    sizes = (8, 16, 40, 100)
    with loky.ProcessPoolExecutor(env={"OMP_NUM_THREADS": "1"}) as pool:
        print(pd.DataFrame(dict(zip(sizes, pool.map(rates, sizes, [100] * 4), strict=True))).round(3).to_string())
