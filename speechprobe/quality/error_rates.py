"""Word and character errors, after a normalisation that suits the language."""

import functools
import json
import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

import langcodes

from speechprobe.corpus.alignment.dictionary import why_not_english
from speechprobe.corpus.alignment.markup import with_labels_as_words, without_markup
from speechprobe.corpus.alignment.words import spoken_words
from speechprobe.errors import Unusable
from speechprobe.quality.numerals import spelled_like

_UNSPACED = {"zh", "yue", "ja", "th", "lo", "my", "km", "bo"}
_DOTLESS_I = {"tr", "az"}
_WHISPERS_CODES = {"nb": "no", "fil": "tl", "filipino": "tl", "jv": "jw", "cmn": "zh"}
_OPTIONAL_MARKS = re.compile("[\u064b-\u065f\u0670\u0640\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7]")  # vowels
_STRESS_MARKS = {"ru", "uk", "be", "bg"}
_SERBIAN_IN_LATIN = dict(
    zip(
        "абвгдђежзијклљмнњопрстћуфхцчџш",
        "a b v g d đ e ž z i j k l lj m n nj o p r s t ć u f h c č dž š".split(),
        strict=True,
    )
)
# Letters that writers of the language exchange freely.
_SAME_LETTERS: dict[str, dict[int, Any]] = {
    "ru": str.maketrans("ё", "е"),
    "ar": str.maketrans("أإآٱى", "ااااي"),
    "fa": str.maketrans("يىك\u200c", "ییک "),
    "ur": str.maketrans("يك", "یک"),
    "ro": str.maketrans("şţ", "șț"),
    "fr": str.maketrans({"œ": "oe", "æ": "ae"}),
    "sr": str.maketrans(_SERBIAN_IN_LATIN),
}
# Whisper's rules for English would read these as other numbers than their spoken forms.
_READ_ALOUD = re.compile(
    r"\b\d\d?:\d\d\b|(?<![\d/])\d\d?/\d\d?(?![\d/])|\b\d[\d.,]{0,20} ?(mi|km|kg|cm|ft|lbs?|oz|mph)\b"
)


def language_code(language: str | None, text: str) -> str:
    """Whisper's code for a tag or name such as ``tr-TR`` or ``Turkish``. English needs no declaring."""
    if not why_not_english(language, text):
        return "en"
    if not language:
        raise Unusable("the text does not look English; give its language with --language or a language column")
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    name = language.strip().lower()
    code = TO_LANGUAGE_CODE.get(name) or re.split(r"[-_ ]", name)[0]
    if code not in (*TO_LANGUAGE_CODE.values(), *_WHISPERS_CODES) and langcodes.tag_is_valid(code):
        code = langcodes.standardize_tag(code, macro=True)
    return _WHISPERS_CODES.get(code, code)


def normalised(text: str, language: str, spellings: Path | None = None, beside: str = "") -> str:
    """The words alone, written in one way. ``beside`` is the text that it will be compared with.

    English follows Whisper's rules. Its rules for other languages drop vowel marks that matter and split Turkish İ.
    """
    text = without_markup(text)
    if language == "en":
        text = re.sub(r"[()]", " ", text)  # Whisper's rules would drop the words between
        for hours, minutes in re.findall(r"\b(\d\d?):(\d\d)\b", beside):  # a time may be written with a dot
            text = re.sub(rf"\b{hours}\.{minutes}\b", f"{hours}:{minutes}", text)
        text = _READ_ALOUD.sub(lambda match: " ".join(spoken_words(match[0])), text)
        text = re.sub(r"(?i)\b([ap])\.m\b\.?| o'clock\b", lambda match: f"{match[1]}m" if match[1] else "", text)
        words = _english(spellings)(text).split()
        return " ".join(word for word in words if any(map(str.isalnum, word)))  # its rules leave a dot of an ellipsis
    clean = functools.partial(_cleaned, language=language)
    return clean(spelled_like(text, clean(without_markup(beside)), language, clean))


def count_errors(
    unit: str, text: str, transcript: str, language: str, spellings: Path | None = None
) -> tuple[int, int]:
    """The edits that turn the text into the transcript, and the text's length, in "wer" words or "cer" characters."""
    import jiwer

    if unit == "wer" and language in _UNSPACED:
        raise Unusable(f"{language} is written without spaces, so it has a CER and no WER")
    process = jiwer.process_words if unit == "wer" else jiwer.process_characters
    counts = []
    for reading in (str, with_labels_as_words):  # a label may be mark-up or may have been read aloud
        wanted = normalised(reading(text), language, spellings, beside=transcript)
        heard = normalised(reading(transcript), language, spellings, beside=text if language == "en" else wanted)
        if wanted:
            edits = process(wanted, heard)
            wrong = edits.substitutions + edits.deletions
            counts.append((wrong + edits.insertions, wrong + edits.hits))
    if not counts:
        raise Unusable("the text has no words")
    return min(counts, key=lambda count: count[0])


def _cleaned(text: str, language: str) -> str:
    if language in _DOTLESS_I:
        text = text.replace("I", "ı").replace("İ", "i")
    if language in ("zh", "yue"):
        text = _simplified()(text)
    text = unicodedata.normalize("NFKC", text.casefold()).translate(_SAME_LETTERS.get(language, {}))
    text = _OPTIONAL_MARKS.sub("", text).replace("'", "")
    if language in _STRESS_MARKS:
        text = text.replace("\N{COMBINING ACUTE ACCENT}", "")
    kinds = ((character, unicodedata.category(character)) for character in text)
    words = "".join(" " if kind[0] in "PS" else character for character, kind in kinds if kind != "Cf").split()
    return ("" if language in _UNSPACED else " ").join(words)


@functools.cache
def _english(spellings: Path | None) -> Callable[[str], str]:
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    normaliser = EnglishTextNormalizer(json.loads(spellings.read_bytes()) if spellings else {})
    return functools.lru_cache(256)(normaliser)  # one text is set against many transcripts


@functools.cache
def _simplified() -> Callable[[str], str]:
    from opencc import OpenCC

    return OpenCC("t2s").convert
