"""From a command's arguments to the corpus that it works on: its splits, and what its rows are."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from speechprobe.corpus.annotations import TIER, SpanTable
from speechprobe.corpus.records import Corpus
from speechprobe.corpus.spans import SpannedCorpus, Spanning
from speechprobe.corpus.speakers import INDEPENDENT, with_known_groups
from speechprobe.corpus.splitting import assign_splits
from speechprobe.engine.job import Job
from speechprobe.errors import InputError
from speechprobe.extract.extraction import Pooling
from speechprobe.workflows.arguments import shard_of
from speechprobe.workflows.request import Request

_OFFSET_STEP, _USUAL_OFFSETS, _MOST_OFFSETS = 20, 16, 101


def holds_phones_out(corpus: Corpus, group: str | None) -> bool:
    return group == "phone" and not corpus.find_column("phone")


def utterance_group(corpus: Corpus, group: str | None) -> str | None:
    """What ``--group`` means for whole utterances. Where phones are held out, utterances are not divided at all."""
    return INDEPENDENT if holds_phones_out(corpus, group) else group


def divided(request: Request, job: Job, corpus: Corpus) -> Corpus:
    """With the splits that were asked for, and with a group for each utterance."""
    group, test, holdout = request.get("group"), request.read_test(), request.get("holdout")
    by_phone = holds_phones_out(corpus, group)
    if by_phone and (test is not None or holdout is not None):
        raise InputError("--group phone tests every phone in turn, so it cannot go with --test or --holdout.")
    corpus = assign_splits(
        job, corpus, test, holdout, request.get("seed"), by_phone or request.get("folds") is not None
    )
    return with_known_groups(job, corpus, utterance_group(corpus, group))


def open_speech(
    request: Request, job: Job, corpus: Corpus, pooling: Pooling, targets: Sequence[str] = (), **as_saved: Any
) -> tuple[SpannedCorpus, Pooling]:
    """The corpus with its rows, and the pooling that gives those. Tiers, spans and offsets each imply rows of their own.

    ``as_saved`` may give a predictor's ``min_confidence`` and ``frames``, in place of the arguments.
    """
    table = None if request.get("spans") is None else SpanTable(request.get("spans"))
    labels = [name for name in targets if name.startswith(TIER) or (table and table.has(name))]
    if table and not targets:
        labels = table.columns
    offsets = offsets_in(request.get("offsets"))
    if pooling.unit == "utterance" and (offsets or labels or table):
        pooling = replace(pooling, unit="phone" if offsets else "span")
    if offsets and pooling not in (Pooling("phone"), Pooling("frame")):
        raise InputError(f"--offsets reads single frames around phones, so it cannot go with --pooling {pooling.name}.")
    if request.get("frames") is not None and pooling.unit != "frame" and not offsets:
        raise InputError("--frames needs --pooling frame or --offsets.")
    by_phone = holds_phones_out(corpus, request.get("group"))
    if by_phone and pooling.unit not in ("phone", "frame"):
        raise InputError("--group phone needs --pooling phone or --pooling frame.")
    spanning = Spanning(
        pooling.unit,
        request.get("seed"),
        as_saved.get("frames", request.get("frames")),
        labels,
        table,
        offsets,
        by_phone,
    )
    source, part = request.get("alignments"), shard_of(corpus, request.get("shard"))
    if pooling.unit == "span" and not labels and not table:
        raise InputError("The predictor reads spans of your own. Give their times with --spans.")
    confidence = as_saved.get("min_confidence", request.get("min_confidence"))
    return SpannedCorpus(job, corpus, source, confidence, spanning, part), pooling


def offsets_in(written: str | Sequence[float] | None) -> list[float]:
    """In seconds, from FROM:TO or FROM:TO:STEP. Whole numbers are milliseconds, and those with a decimal point seconds."""
    if written is None:
        return []
    text = written if isinstance(written, str) else ":".join(map(str, written))
    advice = f"--offsets takes FROM:TO or FROM:TO:STEP in milliseconds, such as -200:300, not {text!r}."
    if not re.fullmatch(r"(:[+-]?(\d+\.?\d*|\.\d+)){2,3}", f":{text}"):
        raise InputError(advice)
    numbers = list(map(float, text.split(":")))
    are_seconds = "." in text and max(map(abs, numbers)) < _OFFSET_STEP
    first, last, *given_step = (round(number * 1000 if are_seconds else number) for number in numbers)
    (step,) = given_step or [_OFFSET_STEP * max(1, math.ceil((last - first) / _OFFSET_STEP / (_USUAL_OFFSETS - 1)))]
    if step < 1 or not step <= last - first < step * _MOST_OFFSETS:
        raise InputError(
            f"{advice} That must give from 2 to {_MOST_OFFSETS} offsets. The default step is {_OFFSET_STEP} ms or more."
        )
    return [offset / 1000 for offset in range(first, last + 1, step)]
