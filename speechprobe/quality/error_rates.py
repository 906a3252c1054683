"""Word and character errors, after a normalisation that suits the language."""

import functools
import json
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import langcodes
from num2words import num2words

from speechprobe.corpus.alignment.dictionary import why_not_english
from speechprobe.errors import Unusable

_UNSPACED = {"zh", "yue", "ja", "th", "lo", "my", "km", "bo"}
_DOTLESS_I = {"tr", "az"}
_TURKISH_NUMERAL = re.compile(
    "sıfır|bir|iki|üç|dört|beş|altı|yedi|sekiz|dokuz|on|yirmi|otuz|kırk|elli|altmış|yetmiş|seksen|doksan|"
    "yüz|bin|milyon|milyar|trilyon"
)
_APOSTROPHES = dict.fromkeys(map(ord, "'’ʼ"))


def language_code(language: str | None, text: str) -> str:
    """Whisper's code for a tag or name such as ``tr-TR`` or ``Turkish``. English needs no declaring."""
    if not why_not_english(language, text):
        return "en"
    if not language:
        raise Unusable("the text does not look English; give its language with --language or a language column")
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    name = language.strip().lower()
    if name not in TO_LANGUAGE_CODE and (code := re.split(r"[-_ ]", name)[0]) not in TO_LANGUAGE_CODE.values():
        return langcodes.standardize_tag(code, macro=True) if langcodes.tag_is_valid(code) else code
    return TO_LANGUAGE_CODE.get(name) or code


def normalised(text: str, language: str, spellings: Path | None = None) -> str:
    """English follows Whisper's rules. Its rules for other languages drop vowel marks and split Turkish İ, so not those."""
    text = unicodedata.normalize("NFKC", text)
    if language == "en":
        words = _english(spellings)(text.replace("’", "'")).split()
        return " ".join(word for word in words if any(map(str.isalnum, word)))  # its rules leave a dot of an ellipsis
    if language in _DOTLESS_I:
        text = text.replace("I", "ı").replace("İ", "i")
    text = re.sub(r"\d+", lambda digits: _spelled(digits[0], language), text.lower().translate(_APOSTROPHES))
    words = "".join(" " if unicodedata.category(character)[0] in "PS" else character for character in text).split()
    return ("" if language in _UNSPACED else " ").join(words)


def count_errors(
    unit: str, text: str, transcript: str, language: str, spellings: Path | None = None
) -> tuple[int, int]:
    """The edits that turn the text into the transcript, and the text's length, in "wer" words or "cer" characters."""
    import jiwer

    if unit == "wer" and language in _UNSPACED:
        raise Unusable(f"{language} is written without spaces, so it has a CER and no WER")
    wanted, heard = (normalised(one, language, spellings) for one in (text, transcript))
    if not wanted:
        raise Unusable("the text has no words")
    edits = (jiwer.process_words if unit == "wer" else jiwer.process_characters)(wanted, heard)
    return edits.substitutions + edits.deletions + edits.insertions, edits.hits + edits.substitutions + edits.deletions


@functools.cache
def _english(spellings: Path | None) -> Callable[[str], str]:
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    return EnglishTextNormalizer(json.loads(spellings.read_bytes()) if spellings else {})


def _spelled(digits: str, language: str) -> str:
    with suppress(NotImplementedError, OverflowError):
        if language == "tr" and len(digits) < 16:  # num2words joins Turkish numerals, which speakers and Whisper part
            return " ".join(_TURKISH_NUMERAL.findall(num2words(int(digits), lang=language)))
        return num2words(int(digits), lang=language)
    return digits
