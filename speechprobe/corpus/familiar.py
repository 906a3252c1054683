"""A predictor remembers the clips that it learned from, so that it is never scored on them."""

from collections.abc import Collection, Iterable

from speechprobe.corpus.recordings import Recordings
from speechprobe.engine.job import Job
from speechprobe.errors import InputError

_DIGITS = 12  # of each clip's digest


def heard_marks(recordings: Recordings, utterances: Iterable[str]) -> str:
    """What a predictor keeps of its training clips."""
    return " ".join(recordings.facts[name]["samples"][:_DIGITS] for name in utterances)


def unheard(job: Job, recordings: Recordings, heard: Collection[str], stage: str) -> Recordings:
    """Without the clips that have one of the marks ``heard``."""
    corpus, marks, kept = recordings.corpus, set(heard), []
    for utterance in corpus:
        if marks.isdisjoint(mark[:_DIGITS] for mark in recordings.marks(utterance)):
            kept.append(utterance.id)
        else:
            job.skip(utterance.id, stage, "a predictor was trained on this clip")
    if not kept:
        raise InputError(
            f"Every clip of {corpus.name} was used in training. Its held-out scores are in the predictor's folder."
        )
    if familiar := len(corpus) - len(kept):
        job.note(f"{familiar} clips of {corpus.name} were used in training, and are left out.")
    return recordings.keeping(job, kept)
