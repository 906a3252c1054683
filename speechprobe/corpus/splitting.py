"""Which of a corpus's utterances are for testing, and what must not cross the split."""

from collections.abc import Sequence
from dataclasses import replace

from speechprobe.corpus.alignment.markup import without_markup
from speechprobe.corpus.recordings import Recordings
from speechprobe.corpus.records import Corpus, Utterance
from speechprobe.engine.job import Job
from speechprobe.errors import InputError


def assign_splits(
    job: Job, corpus: Corpus, test: Corpus | None, holdout: int | None, seed: int, with_folds: bool = False
) -> Corpus:
    """A corpus in which either every utterance has a split, with some for training and some for testing, or none has.

    ``with_folds`` says that the user asked for folds, which then take the place of the corpus's own splits.
    """
    if with_folds:
        if test is not None or holdout is not None:
            raise InputError("--folds tests every utterance in turn, so it cannot go with --test or --holdout.")
        if any(utterance.split == "test" for utterance in corpus):
            job.note("With --folds, the corpus's own splits are set aside.")
        return _without_splits(corpus)
    if test is not None and holdout is not None:
        raise InputError("Give --test or --holdout, not both.")
    if test is not None:
        return replace(_joined(job, corpus, test), split_origin=f"tested on {test.name}")
    if holdout is not None:
        unsplit = _without_splits(corpus)
        held = set(unsplit.sample(holdout, seed).ids)
        divided = corpus.having(replace(u, split="test" if u.id in held else "train") for u in unsplit)
        return replace(divided, split_origin=f"{len(held)} utterances of the same speakers held out")
    present = {utterance.split for utterance in corpus}
    if {"test", None} <= present and "train" not in present:  # a manifest that leaves its training rows blank
        return corpus.having(replace(u, split=u.split or "train") for u in corpus)
    if "train" not in present or not present & {"validation", "test"}:
        return _without_splits(corpus)
    if "test" not in present:
        job.note("The corpus has no test split, so its validation split is the test set.")
        corpus = corpus.having(replace(u, split="test") if u.split == "validation" else u for u in corpus)
    for utterance in corpus:
        if utterance.split is None:
            job.skip(utterance.id, "split", "it belongs to none of the corpus's splits")
    return corpus.having(utterance for utterance in corpus if utterance.split)


def tested_part(corpus: Corpus) -> Corpus:
    """Its test split, or else its validation split, or else all of it."""
    parts = ([u for u in corpus if u.split == split] for split in ("test", "validation"))
    return corpus.having(replace(u, split=None) for u in next(filter(None, parts), corpus.utterances))


def without_copies(job: Job, recordings: Recordings) -> Recordings:
    """The same samples under two ids could be trained on and then tested on. A test copy is the one that stays."""
    originals: dict[str, str] = {}
    for utterance in sorted(recordings.corpus, key=lambda utterance: utterance.split != "test"):
        if (original := originals.setdefault(recordings.facts[utterance.id]["samples"], utterance.id)) != utterance.id:
            job.skip(utterance.id, "split", f"its audio is a copy of {original}")
    return recordings.keeping(job, originals.values())


def sentence_of(utterance: Utterance) -> str | None:
    """The same for transcripts that differ only in case, spacing and punctuation."""
    text = without_markup(utterance.text or utterance.labels.get("sentence") or "")
    return "".join(filter(str.isalnum, text.casefold())) or None


def _without_splits(corpus: Corpus) -> Corpus:
    return corpus.having(replace(u, split=None) if u.split else u for u in corpus)


def _joined(job: Job, corpus: Corpus, test: Corpus) -> Corpus:
    """Test audio that is also in the main corpus is tested only. The main corpus's own test split is not trained on."""
    tested = {utterance.audio for utterance in test}
    has_training = any(utterance.split == "train" for utterance in corpus)
    if any(utterance.split != "test" for utterance in corpus):
        for utterance in corpus:
            if utterance.split == "test" and utterance.audio not in tested:
                job.skip(utterance.id, "split", f"it is in the test split of {corpus.name}, so it is not trained on")
        corpus = corpus.having(utterance for utterance in corpus if utterance.split != "test")
    rest: Sequence[Utterance] = [
        replace(u, split="validation" if has_training and u.split == "validation" else "train")
        for u in corpus
        if u.audio not in tested
    ]
    if not rest:
        raise InputError("The test corpus holds every utterance of the main one, so nothing is left to train on.")
    taken = {utterance.id for utterance in rest}
    return corpus.having(
        [*rest, *(replace(u, split="test", id=f"test/{u.id}" if u.id in taken else u.id) for u in test)]
    )
