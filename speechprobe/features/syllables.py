"""Syllables of aligned English words, by maximal onset."""

import functools
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from speechprobe.corpus.alignment.dictionary import stress_digits
from speechprobe.corpus.alignment.intervals import Alignment, Interval
from speechprobe.corpus.alignment.phones import CONSONANTS, has_primary_stress, is_vowel, marks_stress, to_arpabet
from speechprobe.corpus.alignment.words import FUNCTION_WORDS

_CLUSTERS = """
    P-R P-L P-Y B-R B-L B-Y T-R T-W D-R D-W K-R K-L K-W K-Y G-R G-L G-W G-Y F-R F-L F-Y V-Y TH-R TH-W SH-R HH-W HH-Y M-Y
    S-P S-T S-K S-F S-M S-N S-L S-W S-P-R S-P-L S-P-Y S-T-R S-K-R S-K-L S-K-W S-K-Y
"""
_ONSETS = [[phone] for phone in CONSONANTS - {"NG"}] + [cluster.split("-") for cluster in _CLUSTERS.split()]
# NLTK's tokeniser works on letters, so each consonant is given one that has no upper case.
_LETTER = {phone: chr(0x4E00 + number) for number, phone in enumerate(sorted(CONSONANTS))}


class Syllable(NamedTuple):
    start: float
    end: float
    nucleus: Interval
    stressed: bool


def find_syllables(alignment: Alignment) -> list[Syllable]:
    labels_mark_stress = any(marks_stress(phone.label) for phone in alignment.phones)
    return [
        syllable
        for word, phones in zip(alignment.words, alignment.phones_by_word(), strict=True)
        for syllable in _word_syllables(word.label, phones, labels_mark_stress)
    ]


def _word_syllables(word: str, phones: Sequence[Interval], labels_mark_stress: bool) -> list[Syllable]:
    labels = [phone.label for phone in phones]
    nuclei = [position for position, label in enumerate(labels) if is_vowel(label)]
    if not nuclei:
        return []
    firsts = [0] + [after - _onset_length(tuple(labels[before + 1 : after])) for before, after in pairwise(nuclei)]
    spans = list(pairwise([*firsts, len(phones)]))
    if len(nuclei) == 1 and word in FUNCTION_WORDS:
        stressed = [False]
    elif labels_mark_stress:  # IPA may put the mark on the onset
        stressed = [any(map(has_primary_stress, labels[first:end])) for first, end in spans]
    else:
        stressed = [digit == "1" for digit in stress_digits(word, labels, len(nuclei))]
    return [
        Syllable(phones[first].start, phones[end - 1].end, phones[nucleus], stress)
        for (first, end), nucleus, stress in zip(spans, nuclei, stressed, strict=True)
    ]


@functools.cache
def _onset_length(cluster: tuple[str, ...]) -> int:
    """How many of the consonants between two vowels begin the second syllable."""
    letters = "".join(_LETTER.get(to_arpabet(label), _LETTER["T"]) for label in cluster)
    return len(_tokenizer().tokenize(f"a{letters}a")[-1]) - 1 if cluster else 0


@functools.cache
def _tokenizer() -> Any:
    from nltk.tokenize import LegalitySyllableTokenizer

    examples = ["".join(_LETTER[phone] for phone in onset) + "a" for onset in _ONSETS]
    return LegalitySyllableTokenizer(examples, vowels="a", legal_frequency_threshold=0)
