"""The default panel through `evaluate`, against a loop over the files with the makers' packages.

Both sides load their models, and neither follows drift.
"""

import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import numpy as np
import soundfile

import speechprobe
from benchmarks.harness import compare, measure, with_empty_cache
from speechprobe.quality.metrics.step import PanelRunner
from tests import makers

NAMES = ("dnsmos", "distillmos", "audiobox", "resemblyzer", "transcript", "lufs", "sibilance")


def panel(data):
    speech = speechprobe.read_corpus(data / "LibriSpeech", limit=12)
    with tempfile.TemporaryDirectory() as folder:
        for name, clips in (
            ("12 clips of about 13 s", [(u.audio.load(24000), u.text) for u in speech]),
            (
                "24 clips of about 4 s",
                [(u.audio.load(24000), u.text) for u in speechprobe.read_corpus(data / "speechocean762", limit=24)],
            ),
        ):
            files = [Path(folder, f"{name}-{number}.wav") for number in range(len(clips))]
            for file, (samples, text) in zip(files, clips, strict=True):
                soundfile.write(file, samples, 24000)
                file.with_suffix(".txt").write_text(text)
            _side_by_side(name, files)


def _side_by_side(name, files):
    theirs, ours = Counter(), Counter()

    def loop():
        metrics, scores = {name: makers.load(name) for name in NAMES}, []
        for file in files:
            audio, row = soundfile.read(file, dtype="float32"), {}
            for name, metric in metrics.items():
                start = time.perf_counter()
                row[name] = metric(*audio)
                theirs[name] += time.perf_counter() - start
            scores.append(row)
        return scores

    def timed(measure_by):
        def with_timing(runner, scorer):
            start = time.perf_counter()
            measure_by(runner, scorer)
            ours["transcript" if scorer.metric.kind == "transcript" else scorer.metric.name] += (
                time.perf_counter() - start
            )

        return with_timing

    for metric in NAMES:  # imports and compilation, for both sides
        makers.load(metric)(*soundfile.read(files[0], 24000, dtype="float32"))
    baseline = measure(loop)
    with patch.multiple(
        PanelRunner, **{way: timed(getattr(PanelRunner, way)) for way in ("_scores", "_similarity", "_error_rate")}
    ):
        found = with_empty_cache(lambda cache: speechprobe.evaluate(files, prompt=files[0], drift="none", cache=cache))
    table = found.value.utterances
    error = max(
        np.abs(table[column] - [row[name] for row in baseline.value]).max()
        for name, column in (("distillmos",) * 2, ("audiobox", "audiobox_pq"))
    )
    same = sum(table["transcript"] == [row["transcript"] for row in baseline.value])
    compare(f"default panel, {name}", baseline, found, f"worst error {error:.0e}; {same} equal transcripts")
    print("    " + "; ".join(f"{name} {theirs[name]:.1f} -> {ours[name]:.1f} s" for name in NAMES), flush=True)
