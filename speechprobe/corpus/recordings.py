"""The first step of every command: identify each utterance's audio by content, and set aside what is unusable."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from speechprobe.corpus.audio import Audio
from speechprobe.corpus.records import Corpus, Utterance
from speechprobe.corpus.sources import contents_of
from speechprobe.engine.job import Job
from speechprobe.engine.stage import Stage, Step, result_or_failure
from speechprobe.engine.workers import Needs
from speechprobe.errors import Unusable
from speechprobe.progress import bar, log
from speechprobe.storage.digest import digest
from speechprobe.storage.shards import Entry

LOADER_VERSION = 1  # part of every audio key; raise it when decoding or resampling changes


@dataclass(frozen=True)
class Recordings:
    """A corpus whose audio decodes, with each utterance's content key and `Audio.inspect` facts by id."""

    corpus: Corpus
    keys: Mapping[str, str]
    facts: Mapping[str, Mapping[str, Any]]

    def seconds(self, utterance: str) -> float:
        return self.facts[utterance]["seconds"]

    def marks(self, utterance: Utterance) -> set[str]:
        """Digests by which a clip is recognised: that of its samples, and that of its file."""
        assert utterance.audio.contents is not None
        return {self.facts[utterance.id]["samples"], file_key(utterance.audio.contents.digest, utterance.audio)}

    def stage(self, job: Job, step: Step) -> Stage:
        """The results of a step whose item is an utterance's audio."""
        return Stage(job, step, {utterance.id: utterance.audio for utterance in self.corpus}, self.keys.__getitem__)

    def keeping(self, job: Job, ids: Iterable[str]) -> "Recordings":
        wanted = set(ids)
        return replace(self, corpus=_nonempty(job, self.corpus, [u for u in self.corpus if u.id in wanted]))


def check_audio(job: Job, corpus: Corpus) -> Recordings:
    log.info("%s: %d utterances (%s)", corpus.name, len(corpus), corpus.layout)
    job.announce()
    sources = list(dict.fromkeys(utterance.audio.source for utterance in corpus))
    contents = {}
    pool = ThreadPoolExecutor(max(job.workers.jobs, 4))
    try:
        with bar("Reading files", len(sources), delay=2) as progress:
            for source, result in zip(sources, pool.map(partial(result_or_failure, contents_of), sources), strict=True):
                contents[source] = result
                progress.update()
    finally:
        pool.shutdown(cancel_futures=True)
    file_keys, readable = {}, {}
    for utterance in corpus:
        audio = utterance.audio
        content = contents[audio.source]
        if isinstance(content, Unusable):
            job.skip(utterance.id, "audio", str(content))
        else:
            file_keys[utterance.id] = file_key(content.digest, audio)
            readable[utterance.id] = replace(audio, contents=content)
    step = Step("audio", "Checking audio", {"version": 2}, _inspect, Needs(batch=32))
    facts = Stage(job, step, readable, file_keys.__getitem__).records("audio")
    # What FFmpeg decodes is known by its samples, so nothing that came from another decoder's reading is ever served.
    keys = {
        name: digest(found["samples"], found["rate"]) if found["by_ffmpeg"] else file_keys[name]
        for name, found in facts.items()
    }
    job.heard |= {readable[name].identity: found["samples"] for name, found in facts.items()}
    usable = [replace(utterance, audio=readable[utterance.id]) for utterance in corpus if utterance.id in facts]
    return Recordings(_nonempty(job, corpus, usable), keys, facts)


def file_key(content_digest: str, audio: Audio) -> str:
    return digest([LOADER_VERSION, content_digest, audio.start, audio.end, audio.channel])


def _nonempty(job: Job, corpus: Corpus, utterances: list[Utterance]) -> Corpus:
    if not utterances:
        raise job.nothing_left()
    return corpus.having(utterances)


def _inspect(audio: Audio) -> Entry:
    return Entry(audio.inspect())
