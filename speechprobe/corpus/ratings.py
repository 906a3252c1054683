"""Listeners' ratings of a corpus."""

import pandas as pd

from speechprobe.corpus.labels import check_missing_codes, read_label
from speechprobe.corpus.records import Corpus
from speechprobe.engine.job import Job
from speechprobe.errors import InputError


def read_ratings(corpus: Corpus, label: str) -> pd.Series:
    ratings = read_label(corpus, f"{label}:number")
    check_missing_codes(ratings.to_numpy(), label, [f"{corpus.name}, utterance {name}" for name in corpus.ids])
    return ratings


def rated_part(job: Job, corpus: Corpus, label: str) -> tuple[Corpus, pd.Series]:
    ratings = read_ratings(corpus, label)
    if ratings.isna().all():
        raise InputError(f"{corpus.name} has no ratings in the column {label}.")
    for name in ratings.index[ratings.isna()]:
        job.skip(name, "rating", f"no value of {label}")
    return corpus.having(u for u, known in zip(corpus, ratings.notna(), strict=True) if known), ratings.dropna()
