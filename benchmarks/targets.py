"""Acoustic targets on one core; and how well the aligner tells a right transcript from a wrong one."""

import time
from dataclasses import replace

import numpy as np

import speechprobe
from benchmarks.harness import compare, measure, with_empty_cache
from speechprobe.corpus.alignment.textgrids import read_alignment
from tests import reference


def _on_processor(measuring):
    """Praat runs threads of its own, so a core's worth of work is processor time."""
    start = time.process_time()
    return measuring()._replace(seconds=time.process_time() - start)


def acoustic(data):
    corpus = speechprobe.read_corpus(data / "LibriSpeech", limit=40)
    (
        speechprobe.compute_features(corpus.sample(1), "acoustic"),
        reference.acoustic_targets(corpus.utterances[0].audio.load(16000)),
    )
    baseline = _on_processor(lambda: measure(lambda: [reference.acoustic_targets(u.audio.load(16000)) for u in corpus]))
    ours = _on_processor(
        lambda: with_empty_cache(lambda cache: speechprobe.compute_features(corpus, "acoustic", cache=cache, jobs=1))
    )
    compare("acoustic targets, processor time", baseline, ours)


def aligner(data):
    found, errors = speechprobe.align(data / "LJSpeech-1.1"), []
    for utterance in speechprobe.read_corpus(data / "LJSpeech-1.1"):
        for ours, theirs in zip(found[utterance.id].words, read_alignment(utterance.alignment)[0].words, strict=True):
            errors += [ours.start - theirs.start, ours.end - theirs.end]
    print(f"LJSpeech: {np.mean(np.abs(errors).round(6) <= 0.05):.1%} of {len(errors)} word boundaries within 50 ms")
    for name in ("LibriSpeech", "speechocean762"):
        corpus = speechprobe.read_corpus(data / name)
        some = corpus.sample(60).utterances
        swapped = [replace(u, text=other.text) for u, other in zip(some, np.roll(some, 7), strict=True)]
        accepted = len(speechprobe.align(corpus.having([*swapped, replace(some[0], id="right")]))) - 1
        print(
            f"{name}: {len(speechprobe.align(corpus))} of {len(corpus)} right and {accepted} of 60 wrong transcripts accepted"
        )
