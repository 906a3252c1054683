"""A phone's place, manner, voicing, height, backness, rounding and tone, from the IPA chart. Nothing is guessed."""

import functools
import re
import unicodedata
from typing import NamedTuple

from speechprobe.corpus.alignment.phones import without_stress

# For each manner and place, the voiceless symbols, a slash, and the voiced ones.
_CHART = {
    "plosive": "bilabial p/b; alveolar t/d; retroflex ʈ/ɖ; palatal c/ɟ; velar k/ɡ; uvular q/ɢ; pharyngeal ʡ/; glottal ʔ/",
    "nasal": "bilabial /m; labiodental /ɱ; alveolar /n; retroflex /ɳ; alveolo-palatal /ȵ; palatal /ɲ; velar /ŋ; uvular /ɴ",
    "trill": "bilabial /ʙ; alveolar /r; uvular /ʀ; pharyngeal ʜ/ʢ",
    "tap": "labiodental /ⱱ; alveolar /ɾɺ; retroflex /ɽ",
    "fricative": "bilabial ɸ/β; labiodental f/v; dental θ/ð; alveolar sɬ/zɮ; postalveolar ʃ/ʒ; retroflex ʂ/ʐ; "
    "alveolo-palatal ɕ/ʑ; palatal ç/ʝ; velar x/ɣ; labial-velar ʍ/; uvular χ/ʁ; pharyngeal ħ/ʕ; glottal h/ɦ",
    "approximant": "labiodental /ʋ; alveolar /ɹ; retroflex /ɻ; palatal /jɥ; velar /ɰ; labial-velar /w",
    "lateral approximant": "alveolar /lɫ; retroflex /ɭ; palatal /ʎ; velar /ʟ",
    "implosive": "bilabial /ɓ; alveolar /ɗ; retroflex /ᶑ; palatal /ʄ; velar /ɠ; uvular /ʛ",
    "click": "bilabial ʘ/; dental ǀ/; alveolar ǃǁ/; palatal ǂ/",
}
# For each height and backness, the unrounded symbols, a slash, and the rounded ones.
_VOWEL_CHART = {
    "high": "front iɪ/yʏ; central ɨᵻ/ʉᵿ; back ɯ/uʊ",
    "mid": "front eɛ/øœ; central ɘəɜɚɝ/ɵɞ; back ɤʌ/oɔ",
    "low": "front æa/ɶ; central ɐ/; back ɑ/ɒ",
}
_ARPABET = dict(
    pair.split("=")
    for pair in """
    AA=ɑ AE=æ AH=ə AO=ɔ AW=aʊ AY=aɪ EH=ɛ ER=ɝ EY=eɪ IH=ɪ IY=i OW=oʊ OY=ɔɪ UH=ʊ UW=u AX=ə AX-H=ə AXR=ɚ IX=ɨ UX=ʉ
    B=b CH=tʃ D=d DH=ð F=f G=ɡ HH=h JH=dʒ K=k L=l M=m N=n NG=ŋ P=p R=ɹ S=s SH=ʃ T=t TH=θ V=v W=w Y=j Z=z ZH=ʒ
    EL=l EM=m EN=n ENG=ŋ DX=ɾ NX=ɾ HV=ɦ Q=ʔ WH=ʍ
    """.split()
)
_LIGATURES = str.maketrans({"ʧ": "tʃ", "ʤ": "dʒ", "ʦ": "ts", "ʣ": "dz", "ʨ": "tɕ", "ʥ": "dʑ", "g": "ɡ"})
_TONE_ACCENTS = {
    "\u030b": "extra high",
    "\u0301": "high",
    "\u0304": "mid",
    "\u0300": "low",
    "\u030f": "extra low",
    "\u030c": "rising",
    "\u0302": "falling",
    "\u1dc4": "high rising",
    "\u1dc5": "low rising",
    "\u1dc8": "rising-falling",
    "\u1dc9": "falling-rising",
}
_TONE_LETTERS = re.compile("[˥˦˧˨˩⁰¹²³⁴⁵⁶⁷⁸⁹0-9]+")
_VOICELESS, _VOICED, _DENTAL, _LOWERED, _CENTRALISED = "\u0325\u030a", "\u032c", "\u032a", "\u031e", "\u0308"


class Features(NamedTuple):
    """Consonants have the first three, and vowels the next three. The others are None."""

    place: str | None = None
    manner: str | None = None
    voicing: str | None = None
    height: str | None = None
    backness: str | None = None
    rounding: str | None = None


def _cells(chart: dict[str, str], sides: tuple[str, str]) -> list[tuple[str, str, str, str]]:
    cells = ((row, *cell.split()) for row, line in chart.items() for cell in line.split(";"))
    return [
        (symbol, row, column, side)
        for row, column, pair in cells
        for side, symbols in zip(sides, pair.split("/"), strict=True)
        for symbol in symbols
    ]


_SYMBOLS = {
    symbol: Features(place, manner, voicing)
    for symbol, manner, place, voicing in _cells(_CHART, ("voiceless", "voiced"))
} | {symbol: Features(None, None, None, *rest) for symbol, *rest in _cells(_VOWEL_CHART, ("unrounded", "rounded"))}


@functools.cache
def features_of(label: str) -> Features | None:
    """None for a label that is not one phone of the chart. A diphthong has the features of its first vowel."""
    bare = without_stress(label)
    ipa = _ARPABET.get(bare, "?") if bare.isupper() else without_tone(bare).translate(_LIGATURES)
    letters = unicodedata.normalize("NFD", ipa).replace("c\u0327", "ç")
    symbols = [letter for letter in letters if letter in _SYMBOLS or not _is_diacritic(letter)]
    if not symbols or any(symbol not in _SYMBOLS for symbol in symbols):
        return None
    first, *others = (_SYMBOLS[symbol] for symbol in symbols)
    if first.height:
        is_glide = all(other.height or other.manner == "approximant" for other in others)
        is_central = letters[letters.index(symbols[0]) + 1 :].startswith(_CENTRALISED)
        return (first._replace(backness="central") if is_central else first) if is_glide else None
    consonant = _joined(first, others[0]) if len(others) == 1 else None if others else first
    return consonant and _with_diacritics(consonant, letters)


@functools.cache
def tone_of(label: str) -> str | None:
    """Tone letters or numbers as they are written, or an accent's name. ARPAbet's digits are stress, not tone."""
    if without_stress(label).isupper():
        return None
    accents = [_TONE_ACCENTS[letter] for letter in unicodedata.normalize("NFD", label) if letter in _TONE_ACCENTS]
    return "".join(_TONE_LETTERS.findall(label)) or " + ".join(dict.fromkeys(accents)) or None


def without_tone(label: str) -> str:
    letters = unicodedata.normalize("NFD", _TONE_LETTERS.sub("", label))
    return unicodedata.normalize("NFC", "".join(letter for letter in letters if letter not in _TONE_ACCENTS))


def _is_diacritic(letter: str) -> bool:
    """Marks of length, aspiration, nasality and the like, ties, and the dot between syllables."""
    return unicodedata.category(letter) in ("Mn", "Lm", "Sk") or letter in ".‿"


def _joined(first: Features, second: Features) -> Features | None:
    """Two consonants that are one phone: a long one, an affricate, or a labial-velar such as k͡p."""
    if first == second:
        return first
    coronal = ("dental", "alveolar", "postalveolar", "retroflex", "alveolo-palatal")
    places = {first.place, second.place}
    is_homorganic = len(places) == 1 or places <= set(coronal) or places == {"bilabial", "labiodental"}
    if (first.manner, second.manner) == ("plosive", "fricative") and is_homorganic:
        return second._replace(manner="affricate")
    if first.manner == second.manner and (first.place, second.place) == ("velar", "bilabial"):
        return first._replace(place="labial-velar")
    return None


def _with_diacritics(consonant: Features, letters: str) -> Features:
    if _VOICED in letters or any(ring in letters for ring in _VOICELESS):
        consonant = consonant._replace(voicing="voiced" if _VOICED in letters else "voiceless")
    if _DENTAL in letters:
        consonant = consonant._replace(place="labiodental" if consonant.place == "bilabial" else "dental")
    if _LOWERED in letters and consonant.manner == "fricative":
        consonant = consonant._replace(manner="approximant")
    return consonant
