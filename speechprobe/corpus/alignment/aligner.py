"""Forced alignment of English with pocketsphinx and its bundled acoustic model."""

import functools
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from pocketsphinx import Decoder

from speechprobe.corpus.alignment.dictionary import pronunciations, stress_digits
from speechprobe.corpus.alignment.intervals import Alignment, Interval
from speechprobe.corpus.alignment.markup import UNKNOWN
from speechprobe.corpus.alignment.phones import CONSONANTS, VOWELS, without_stress
from speechprobe.corpus.alignment.words import spoken_words
from speechprobe.errors import Unusable

RATE = 16000
LONGEST_SECONDS = 30 * 60
_FRAMES_PER_SECOND = 100
_FRAME = RATE // _FRAMES_PER_SECOND
_PIECE_FRAMES = 40 * _FRAMES_PER_SECOND  # the phone pass needs memory of frames times phones, so long audio is cut
# Speech that was not written down is matched by any run of these words, which are one phone each.
_SINGLE_PHONES = {f"_{phone}": phone for phone in sorted(VOWELS | CONSONANTS)}

_NO_PATH = "will not align: the transcript may not be this audio's, or the audio is too noisy"


def align_text(samples: np.ndarray, text: str) -> Alignment:
    """Align 16 kHz samples. The confidence is the mean acoustic score of a frame; 0 would be a perfect fit."""
    if len(samples) > LONGEST_SECONDS * RATE:
        raise Unusable(f"too long to align: the limit is {LONGEST_SECONDS // 60} minutes; cut it or give a TextGrid")
    words = _merging_unknown([word for word in spoken_words(text, with_unknown=True) if _teach(word)])
    if set(words) <= {UNKNOWN}:
        raise Unusable("the transcript has no words")
    pcm = np.round(samples * (32767 / max(np.abs(samples).max(), 1.0))).astype(np.int16)
    word_tier, phone_tier, score, frames = list[Interval](), [], 0, 0
    for offset, piece in _pieces(pcm, words):
        for word in _phone_pass(piece):
            score += word.score
            frames += word.duration
            if not _is_pause(word.name):
                spelling = _spelling(word.name)
                interval = _interval(offset + word.start, word.duration, spelling)
                if spelling != UNKNOWN:
                    parts = [(phone.name, offset + phone.start, phone.duration) for phone in word]
                    phone_tier += _with_stress(spelling, parts)
                elif word_tier and word_tier[-1].label == UNKNOWN:
                    interval = interval._replace(start=word_tier.pop().start)
                word_tier.append(interval)
    if [word.label for word in word_tier] != words:
        raise Unusable(_NO_PATH)
    return Alignment(word_tier, phone_tier, score / frames)


@functools.cache
def _decoder() -> Decoder:
    # With bestpath, the phone pass fails on a quarter of clean utterances.
    decoder = Decoder(samprate=RATE, lm=None, bestpath=False, loglevel="FATAL")
    for word, phone in _SINGLE_PHONES.items():
        decoder.add_word(word, phone, False)
    return decoder


def _teach(word: str) -> bool:
    """Make sure that the decoder knows the word, if it can be pronounced at all."""
    if word != UNKNOWN and _decoder().lookup_word(word) is None:
        phones = pronunciations(word)[0]
        if not phones:
            return False
        _decoder().add_word(word, " ".join(map(without_stress, phones)), False)
    return True


def _decode(pcm: np.ndarray) -> None:
    decoder = _decoder()
    decoder.start_utt()
    decoder.process_raw(pcm.tobytes(), full_utt=True)
    decoder.end_utt()


def _word_pass(pcm: np.ndarray, words: Sequence[str]) -> list[tuple[int, int]]:
    """Each word's first frame and the frame after its last."""
    decoder = _decoder()
    decoder.reinit_feat()  # or noise estimates carry over from the last utterance
    try:
        _expect(words)
        _decode(pcm)
    except (RuntimeError, IndexError) as error:
        raise Unusable(_NO_PATH) from error
    spans, spellings = list[tuple[int, int]](), list[str]()
    for segment in decoder.seg() or []:
        if not _is_pause(segment.word):
            continues = spellings[-1:] == [UNKNOWN] == [_spelling(segment.word)]
            spans.append((spans.pop()[0] if continues else segment.start_frame, segment.end_frame + 1))
            spellings.append(_spelling(segment.word))
    if _merging_unknown(spellings) != list(words):
        raise Unusable(_NO_PATH)
    return spans


def _expect(words: Sequence[str]) -> None:
    decoder = _decoder()
    if UNKNOWN not in words:
        decoder.set_align_text(" ".join(words))
        return
    steps = []
    for state, word in enumerate(words):
        if word == UNKNOWN:
            steps += [
                (start, state + 1, 1 / len(_SINGLE_PHONES), w) for w in _SINGLE_PHONES for start in (state, state + 1)
            ]
        else:
            steps.append((state, state + 1, 1.0, word))
    decoder.add_fsg("with unknown", decoder.create_fsg("with unknown", 0, len(words), steps))
    decoder.activate_search("with unknown")


def _merging_unknown(words: Sequence[str]) -> list[str]:
    return [word for before, word in pairwise(["", *words]) if not before == word == UNKNOWN]


def _pieces(pcm: np.ndarray, words: Sequence[str], offset: int = 0) -> Iterator[tuple[int, np.ndarray]]:
    """Run the word pass on pieces short enough for the phone pass, cut at the longest pauses."""
    spans = _word_pass(pcm, words)
    if len(pcm) <= _PIECE_FRAMES * _FRAME or len(words) == 1:
        yield offset, pcm
        return
    cuts = [(0, 0), *_cuts(spans, 0, len(words)), (len(words), len(pcm) // _FRAME + 1)]
    for (first_word, start), (next_word, end) in pairwise(cuts):
        yield from _pieces(pcm[start * _FRAME : end * _FRAME], words[first_word:next_word], offset + start)


def _cuts(spans: Sequence[tuple[int, int]], first: int, end: int) -> list[tuple[int, int]]:
    """The word and frame at which each further piece of words ``first`` to ``end`` begins."""
    margin = max(1, (end - first) // 4)
    word = max(range(first + margin, end - margin + 1), key=lambda i: spans[i][0] - spans[i - 1][1])
    halves = [
        _cuts(spans, a, b) if b - a > 1 and spans[b - 1][1] - spans[a][0] > _PIECE_FRAMES * 0.75 else []
        for a, b in ((first, word), (word, end))
    ]
    return [*halves[0], (word, (spans[word - 1][1] + spans[word][0]) // 2), *halves[1]]


def _phone_pass(pcm: np.ndarray) -> Iterator:
    """Refine the word pass that has just run."""
    try:
        _decoder().set_alignment()
        _decode(pcm)
    except RuntimeError as error:
        raise Unusable(_NO_PATH) from error
    yield from _decoder().get_alignment()


def _with_stress(word: str, parts: Sequence[tuple[str, int, int]]) -> list[Interval]:
    names = [name for name, _, _ in parts]
    digits = iter(stress_digits(word, names, sum(name in VOWELS for name in names)))
    return [_interval(start, length, name + (next(digits) if name in VOWELS else "")) for name, start, length in parts]


def _interval(frame: int, frames: int, label: str) -> Interval:
    return Interval(frame / _FRAMES_PER_SECOND, (frame + frames) / _FRAMES_PER_SECOND, label)


def _is_pause(name: str) -> bool:
    return name[0] in "<[("


def _spelling(name: str) -> str:
    return UNKNOWN if name in _SINGLE_PHONES else re.sub(r"\(\d+\)$", "", name)
