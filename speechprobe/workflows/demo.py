"""`demo`: the main job with no corpus of your own."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from speechprobe.corpus.reading import read_corpus
from speechprobe.engine.job import PathLike, Resources
from speechprobe.report.probing.results import Results
from speechprobe.workflows.run import run
from speechprobe.workflows.synthesize import synthesize

SENTENCES = Path(__file__).with_name("demo_sentences.txt")
MODELS = ("facebook/wav2vec2-base-960h", "google-bert/bert-base-uncased")


def demo(out: PathLike = "speechprobe-demo", *, overwrite: bool = False, **resources: Unpack[Resources]) -> Results:
    """Speak the bundled sentences, and probe wav2vec2 and BERT on that synthetic speech.

    Parameters
    ----------
    out : path
        The folder for the results. The speech goes into its ``speech`` subfolder.
    overwrite : bool
        Replace the results of another study in ``out``.
    **resources
        ``cache``, ``jobs``, ``device``, ``ray`` and ``weights``, which say where the work runs. ``overwrite=True`` replaces the
        results of another study.

    Returns
    -------
    Results
        As from `run`.

    Examples
    --------
    >>> speechprobe.demo("my-demo").families
    ['acoustic', 'fluency', 'pronunciation', 'text']
    """
    corpus = read_corpus(synthesize(SENTENCES, Path(out, "speech"), overwrite=overwrite))
    return run(replace(corpus, name="synthetic speech"), list(MODELS), out, overwrite=overwrite, **resources)
