"""The command, cold and warm, against the plain ways in sequence."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import speechprobe
from benchmarks.extraction import WAV2VEC2
from benchmarks.harness import command, compare, measure, python
from speechprobe.probing.grouping import Grouping
from speechprobe.probing.names import BASELINE
from speechprobe.probing.splits import Splitter
from speechprobe.workflows.dataset import Dataset
from tests import reference

UTTERANCES = 50


def _run(data, scratch):
    options = "--limit", UTTERANCES, "--model", WAV2VEC2, "--cache", scratch
    return "run", data / "LibriSpeech", *options, "--out", f"{scratch}/out"


def cold(data):
    """The baseline is spared alignment, the other targets, baselines, intervals, figures and start-up."""
    corpus = speechprobe.read_corpus(data / "LibriSpeech", limit=UTTERANCES)
    with tempfile.TemporaryDirectory() as scratch:
        speechprobe.download("spacy", cache=scratch)
        ours = command(*_run(data, scratch))
        targets = pd.read_csv(Path(scratch, "out/targets.csv")).select_dtypes("number")

        def plain():
            states, audio = reference.publisher(WAV2VEC2), [utterance.audio.load(16000) for utterance in corpus]
            vectors = pd.DataFrame([reference.means(states(samples)) for samples in audio])
            list(map(reference.acoustic_targets, audio))
            for fold in Splitter().split(Grouping.of(UTTERANCES, corpus.column("speaker"), None, None)).folds:
                for layer in map(np.stack, vectors.to_numpy().T):
                    for target in targets.loc[:, targets.iloc[fold.stopping.train].nunique() > 1].to_numpy().T:
                        reference.single_probe(layer, target, *fold.stopping, fold.test)

        compare(f"whole run, cold, {UTTERANCES} utterances", measure(plain), ours)
        _share_of_baselines(corpus, scratch, ours.seconds)


def warm(data):
    """The second run, beside the least that any script pays."""
    with tempfile.TemporaryDirectory() as scratch:
        speechprobe.download("spacy", cache=scratch)
        print(f"cold: {command(*(run := _run(data, scratch))).seconds:.0f} s", flush=True)
        importing = python("-c", "import torch; from transformers import Wav2Vec2Model")
        print(f"importing torch and Wav2Vec2Model: {importing.seconds:.2f} s", flush=True)
        for name, arguments in {
            "the same run again": run,
            "with one more target": (*run, "--targets", "all,lufs"),
            "with one more, of classes": (*run, "--targets", "all,lufs,gender"),
            "redrawing": ("report", f"{scratch}/out", "--cache", f"{scratch}/empty", "--out", f"{scratch}/redrawn"),
            "cache list": ("cache", "list", "--cache", scratch),
            "--help": ("--help",),
        }.items():
            print(f"{name}: {command(*arguments).seconds:.2f} s", flush=True)


def _share_of_baselines(corpus, cache, whole):
    """Log-mel extraction, the baselines' probes and all scoring, with everything else already cached."""
    speechprobe.cache_remove("probes,log-mel", cache)
    gather = Dataset.study

    def without_baselines(*arguments):
        found, inputs = gather(*arguments)
        return found, [one for one in inputs if not one.model.startswith(BASELINE)]

    with patch.object(Dataset, "study", without_baselines):
        speechprobe.run(corpus, WAV2VEC2, cache=cache)
    speechprobe.cache_remove("log-mel", cache)
    added = measure(lambda: speechprobe.run(corpus, WAV2VEC2, cache=cache)).seconds
    print(f"baselines and intervals: at most {added:.1f} s, which adds {added / (whole - added):.0%} to the cold run")
