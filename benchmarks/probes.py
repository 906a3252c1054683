"""Probes on simulated vectors of width 768: causes seen through a nonlinearity and noise, with speaker effects."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score

import speechprobe
from benchmarks.harness import compare, measure
from speechprobe.probing.grouping import Grouping
from speechprobe.probing.ridge import PENALTIES
from speechprobe.probing.splits import Splitter
from speechprobe.storage.cache import Store
from speechprobe.storage.shards import Entry
from tests import reference


def simulated(rows, targets, layers, speakers):
    random = np.random.default_rng(7)
    groups = np.arange(rows) % speakers
    causes = random.normal(size=(rows, 24)) + 0.5 * random.normal(size=(speakers, 24))[groups]
    vectors = {
        f"layer{n}": (np.tanh(causes @ random.normal(size=(24, 768)) / 5) + random.normal(0, 0.5, (rows, 768))).astype(
            np.float32
        )
        for n in range(layers)
    }
    linear, bent = (causes @ random.normal(size=(24, targets)) / 5 for _ in range(2))
    values = linear + np.linspace(0, 2, targets) * np.abs(bent) + random.normal(0, 0.5, (rows, targets))
    return vectors, values, groups, groups < speakers // 5


def _against(name, probe, baseline, *size):
    layers, values, groups, test = simulated(*size)
    (fold,) = Splitter().split(Grouping.of(len(values), groups, None, test)).folds
    speechprobe.probe({"warm": values[:99]}, pd.DataFrame(values[:99, :1]), probe=probe)
    slow = measure(lambda: [baseline(vectors, values, fold) for vectors in layers.values()])
    fast = measure(
        lambda: speechprobe.probe(layers, pd.DataFrame(values), groups=groups, test=test, probe=probe, controls=False)
    )
    scores = (
        np.mean([r2_score(values[fold.test], predicted) for predicted in slow.value]),
        fast.value.table["r2"].mean(),
    )
    compare(
        f"{name}: {size[0]} rows, {size[1]} targets, {size[2]} layers",
        slow,
        fast,
        "mean R² {:.3f} -> {:.3f}".format(*scores),
    )


def mlp(data):
    def singles(vectors, values, fold):
        return np.stack([reference.single_probe(vectors, target, *fold.stopping, fold.test) for target in values.T], 1)

    for size in ((400, 47, 2, 20), (3000, 16, 2, 50), (28000, 4, 2, 250)):
        _against("MLP", "mlp", singles, *size)


def ridge(data):
    for size in ((400, 47, 8, 20), (28000, 47, 2, 250)):
        _against(
            "ridge",
            "ridge",
            lambda vectors, values, fold: reference.ridge_probes(vectors, values, *fold.stopping, fold.test, PENALTIES),
            *size,
        )


def hard(data):
    """Targets with gaps, and many classes."""
    layers, values, groups, _ = simulated(1000, 500, 1, 20)
    with_gaps = np.where(np.random.default_rng(0).random(values.shape) < 0.02, np.nan, values)
    for probe, count in (("ridge", 500), ("mlp", 32)):
        run = partial(speechprobe.probe, layers, groups=groups, probe=probe, controls=False, folds=5)
        whole, gaps = (measure(partial(run, pd.DataFrame(table[:, :count]))).seconds for table in (values, with_gaps))
        print(f"{probe}, {count} targets, 1000 rows: {whole:.1f} s; with 2% missing {gaps:.1f} s", flush=True)
    layers, values, groups, test = simulated(10_000, 1, 1, 20)
    for count in (10, 100, 1000):
        classes = pd.DataFrame({"class": pd.qcut(values[:, 0], count, labels=False).astype(str)})
        found = measure(partial(speechprobe.probe, layers, classes, groups=groups, test=test, controls=False))
        print(f"mlp, {count} classes, 10000 rows: {found.seconds:.1f} s", flush=True)


def scale(data):
    """LibriSpeech-960's size. The probes run to convergence, which is more than one epoch."""
    widths = {f"layer{n}": 512 if n < 7 else 768 for n in range(21)}
    random = np.random.default_rng(0)
    for rows in (28_100, 281_000):
        with tempfile.TemporaryDirectory() as folder:
            store, keys = Store.open(Path(folder), "vectors", {}), [f"{row:032x}" for row in range(rows)]
            for start in range(0, rows, 500):  # as many as a shard holds in a long extraction on two cores
                block = random.standard_normal((500, 1, 768), np.float32)
                part = keys[start : start + 500]
                store.add(
                    {
                        key: Entry(arrays={name: v[:, :w] for name, w in widths.items()})
                        for key, v in zip(part, block, strict=False)
                    }
                )
            opened = measure(lambda: Store.open(Path(folder), "vectors", {}))
            read = measure(lambda: np.concatenate(opened.value.read(keys, "layer20")))  # noqa: B023
            targets = pd.DataFrame(read.value[:, :8] + random.normal(size=(rows, 8)))
            line = f"{rows} utterances, 21 layers: open {opened.seconds:.2f} s; read a layer {read.seconds:.2f} s"
            for probe in ("ridge", "mlp"):
                options = {"groups": np.arange(rows) // 120, "probe": probe, "controls": False}
                found = measure(lambda: speechprobe.probe({"layer20": read.value}, targets, **options))  # noqa: B023
                line += f"; {probe} {found.seconds:.1f} s, peak {found.gigabytes:.1f} GB"
            print(line, flush=True)
