"""For k-means and erasers, which are fitted once: the speakers that they are fitted to, and the others."""

from typing import NamedTuple

import numpy as np

from speechprobe.corpus.recordings import Recordings
from speechprobe.corpus.splitting import without_copies
from speechprobe.engine.job import Job
from speechprobe.errors import SpeechprobeError
from speechprobe.extract.step import Vectors
from speechprobe.probing.splits import Splitter
from speechprobe.workflows.dataset import grouping_of

_SHORTEST_SECONDS = 0.2  # every family takes a clip of this length


class Halves(NamedTuple):
    """``groups`` has the code of what each tested utterance is resampled with."""

    whole: Recordings
    fitted: Recordings
    tested: Recordings
    groups: np.ndarray
    description: str


def halves(job: Job, recordings: Recordings, group: str | None, seed: int, what: str) -> Halves:
    """The corpus's own split, or else half of its speakers for each side. ``what`` is the thing that is fitted."""
    short = {name for name in recordings.corpus.ids if recordings.seconds(name) < _SHORTEST_SECONDS}
    for name in sorted(short):
        job.skip(name, "split", f"too short: under {_SHORTEST_SECONDS} s")
    whole = without_copies(job, recordings.keeping(job, set(recordings.corpus.ids) - short))
    job.settle_on(whole.corpus.ids)
    grouping, ids = grouping_of(whole.corpus, group, hold_out_sentences=False), np.array(whole.corpus.ids)
    split = Splitter(seed, folds=2).split(grouping)
    fold, description = split.folds[0], split.description
    groups, resampled = grouping.units(fold.test)
    if grouping.test is None:
        is_by_group = grouping.units()[1] == grouping.group_name
        others = f"from other {grouping.group_name}s" if is_by_group else "others, whose speakers may be the same"
        description = (
            f"{what} fitted to {len(fold.train)} utterances and tested on {len(fold.test)} {others}; intervals "
            f"resample {resampled}s"
        )
    fitted, tested = (whole.keeping(job, ids[rows]) for rows in (fold.train, fold.test))
    return Halves(whole, fitted, tested, groups[fold.test], description)


def of_all(vectors: Vectors, recordings: Recordings, job: Job) -> Vectors:
    """The split is already made, so an utterance that fails now cannot simply be left out."""
    if len(vectors.ids) < len(recordings.corpus):
        last = job.skipped.iloc[-1]
        raise SpeechprobeError(f"Could not extract {last['id']}: {last['reason']}.")
    return vectors
