"""Targets of single phones and words, for probing with ``--pooling phone``, ``frame`` or ``word``."""

from functools import partial

from speechprobe.corpus.alignment.dictionary import syllable_count
from speechprobe.corpus.alignment.intervals import Interval
from speechprobe.corpus.alignment.markup import UNKNOWN
from speechprobe.corpus.alignment.phones import (
    has_primary_stress,
    is_arpabet,
    is_vowel,
    marks_stress,
    to_arpabet,
    without_stress,
)
from speechprobe.features.phonology import Features, features_of, tone_of, without_tone
from speechprobe.features.target import Family


def _phone(span: Interval) -> str:
    return to_arpabet(span.label) if span.label.isupper() and is_arpabet([span.label]) else without_stress(span.label)


def bare_phone(label: str) -> str:
    """Without stress or tone: what `units` counts as one phone, and what ``--group phone`` holds out."""
    return without_tone(_phone(Interval(0, 0, label))) or label


def _kind(span: Interval) -> str | None:
    if features_of(span.label) is None:
        return None
    return "vowel" if is_vowel(span.label) else "consonant"


def _feature(name: str, span: Interval) -> str | None:
    return getattr(features_of(span.label), name, None)


def _stress(span: Interval) -> str | None:
    return ("stressed" if has_primary_stress(span.label) else "unstressed") if marks_stress(span.label) else None


def _frequency(span: Interval) -> float | None:
    from wordfreq import zipf_frequency

    return None if span.label == UNKNOWN else zipf_frequency(span.label, "en") or None


def _syllables(span: Interval) -> int | None:
    return None if span.label == UNKNOWN else syllable_count(span.label)


PHONE = Family("phone", 1, "span", Interval)
PHONE.add("phone", "class", "the phone, without stress", _phone)
PHONE.add("phone_kind", "class", "vowel or consonant", _kind)
PHONE.add("phone_stress", "class", "whether a vowel's label has primary stress", _stress)
PHONE.add("phone_duration", "s", "length of the phone", lambda span: span.seconds)
PHONE.add("place", "class", "a consonant's place of articulation", partial(_feature, "place"))
PHONE.add("manner", "class", "a consonant's manner of articulation", partial(_feature, "manner"))
PHONE.add("voicing", "class", "whether a consonant is voiced, by its symbol", partial(_feature, "voicing"))
PHONE.add("height", "class", "a vowel's height: high, mid or low", partial(_feature, "height"))
PHONE.add("backness", "class", "a vowel's backness: front, central or back", partial(_feature, "backness"))
PHONE.add("rounding", "class", "whether a vowel is rounded", partial(_feature, "rounding"))
PHONE.add("tone", "class", "the tone that the phone's label marks", lambda span: tone_of(span.label))
FROM_THE_CHART = ("phone_kind", *Features._fields)

WORD = Family("word", 1, "span", Interval)
WORD.add("word_duration", "s", "length of the word", lambda span: span.seconds)
WORD.add("word_syllables", "count", "syllables, by the English dictionary", _syllables)
WORD.add("word_frequency", "Zipf", "log10 of the word's uses in a billion English words", _frequency)
ONLY_IN_ENGLISH = ("word_syllables", "word_frequency")
