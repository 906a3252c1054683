"""`demo`: the main job with no corpus of your own."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from speechprobe.corpus.reading import read_corpus
from speechprobe.report.results import Results
from speechprobe.workflows.job import PathLike, Resources
from speechprobe.workflows.publishing import open_output
from speechprobe.workflows.running import run
from speechprobe.workflows.synthesis import synthesize

SENTENCES = Path(__file__).with_name("demo_sentences.txt")
MODELS = ("facebook/wav2vec2-base-960h", "google-bert/bert-base-uncased")


def demo(out: PathLike = "speechprobe-demo", **resources: Unpack[Resources]) -> Results:
    """Speak the bundled sentences into ``out/speech``, and probe wav2vec2 and BERT on that synthetic speech."""
    open_output(out, "run")
    corpus = read_corpus(synthesize(SENTENCES, Path(out, "speech")))
    return run(replace(corpus, name="synthetic speech"), list(MODELS), out, **resources)
