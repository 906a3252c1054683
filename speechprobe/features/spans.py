"""Targets of single phones and words, for probing with ``--pooling phone`` or ``word``."""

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
from speechprobe.features.target import Family


def _phone(span: Interval) -> str:
    return to_arpabet(span.label) if span.label.isupper() and is_arpabet([span.label]) else without_stress(span.label)


def _stress(span: Interval) -> str | None:
    return ("stressed" if has_primary_stress(span.label) else "unstressed") if marks_stress(span.label) else None


def _frequency(span: Interval) -> float | None:
    from wordfreq import zipf_frequency

    return None if span.label == UNKNOWN else zipf_frequency(span.label, "en") or None


def _syllables(span: Interval) -> int | None:
    return None if span.label == UNKNOWN else syllable_count(span.label)


PHONE = Family("phone", 1, "span", Interval)
PHONE.add("phone", "class", "the phone, without stress", _phone)
PHONE.add("phone_kind", "class", "vowel or consonant", lambda span: "vowel" if is_vowel(span.label) else "consonant")
PHONE.add("phone_stress", "class", "whether a vowel's label has primary stress", _stress)
PHONE.add("phone_duration", "s", "length of the phone", lambda span: span.seconds)

WORD = Family("word", 1, "span", Interval)
WORD.add("word_duration", "s", "length of the word", lambda span: span.seconds)
WORD.add("word_syllables", "count", "syllables, by the English dictionary", _syllables)
WORD.add("word_frequency", "Zipf", "log10 of the word's uses in a billion English words", _frequency)
ONLY_IN_ENGLISH = ("word_syllables", "word_frequency")
