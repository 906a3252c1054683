"""Numerals in languages other than English, spelled as the other text of a comparison has them."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal

from num2words import num2words

_LONGEST = 12  # digits. Longer numbers are codes, and some keep num2words busy for minutes
_UNRELIABLE = {"am"}  # num2words fails or never returns for Amharic
_NUMERAL = re.compile(
    r"(?<![\d.,])(\d{1,3}(?:([.,' ])\d{3})(?:\2\d{3})*(?!\d))|(?P<decimal>\d{1,9}[.,]\d\d?(?![\d]|[.,]\d))|\d+"
)
_ONE = {"de": "eine?", "nl": "één|een", "tr": "bir", "id": "satu", "zh": "一", "ko": "일", "sv": "ett", "no": "e[nt]t?"}
_TURKISH = re.compile(
    "sıfır|bir|iki|üç|dört|beş|altı|yedi|sekiz|dokuz|on|yirmi|otuz|kırk|elli|altmış|yetmiş|seksen|doksan|"
    "yüz|bin|milyon|milyar|trilyon"
)
_CHINESE_DIGITS, _CHINESE_PLACES = "零一二三四五六七八九", ("", "十", "百", "千")


def spelled_like(text: str, other: str, language: str, clean: Callable[[str], str]) -> str:
    """A numeral has several right readings. It gets the one that ``other`` has, in that spacing, or else the usual one.

    ``other`` has been through ``clean`` already.
    """

    def spell(match: re.Match[str]) -> str:
        digits = match[0].replace(",", ".") if match["decimal"] else re.sub(r"\D", "", match[0])
        readings = [clean(reading) for reading in _readings(digits, language)]
        for reading in readings:
            pattern = " ?".join(map(re.escape, reading.replace(" ", "")))
            if found := re.search(rf"(?<!\S){pattern}(?!\S)" if " " in other else pattern, other):
                return f" {found[0]} "
        return f" {next(iter(readings), digits)} "

    return _NUMERAL.sub(spell, text)


def _readings(digits: str, language: str) -> Iterator[str]:
    if len(digits) > _LONGEST or language in _UNRELIABLE:
        return
    if "." in digits:
        yield from _decimal_readings(digits, language)
        return
    value = int(digits)
    if language in ("zh", "yue"):
        usual = re.sub("^一十", "十", _in_chinese(value))
        yield from (usual, re.sub("^二(?=[百千万亿]|$)", "两", usual), "".join(_CHINESE_DIGITS[int(d)] for d in digits))
        return
    for form in ("cardinal", "year", "ordinal"):
        try:
            words = num2words(value, lang=language, to=form)
        except Exception:  # each language's code fails in its own way
            continue
        # num2words joins Turkish numerals, which speakers and Whisper part.
        yield " ".join(_TURKISH.findall(words)) if language == "tr" and form == "cardinal" else words
        if value >= 100 and language in _ONE:  # "tausend" is as right as "eintausend"
            yield re.sub(rf"^({_ONE[language]}) ?", "", words)


def _decimal_readings(number: str, language: str) -> Iterator[str]:
    """With the word for the decimal sign, or as two numbers, as in a price or a time."""
    whole, _, decimals = number.partition(".")
    first, second = (next(_readings(part, language), part) for part in (whole, decimals))
    if language in ("zh", "yue"):
        yield first + "点" + "".join(_CHINESE_DIGITS[int(digit)] for digit in decimals)
    with suppress(Exception):
        yield num2words(Decimal(number), lang=language)
    yield f"{first} {second}"


def _in_chinese(value: int) -> str:
    """num2words has no Chinese."""
    if value < 10:
        return _CHINESE_DIGITS[value]
    units = [(10**8, "亿"), (10**4, "万"), *((10**power, _CHINESE_PLACES[power]) for power in (3, 2, 1))]
    size, name = next(unit for unit in units if value >= unit[0])
    count, rest = divmod(value, size)
    if not rest:
        return _in_chinese(count) + name
    return _in_chinese(count) + name + ("零" if rest < size // 10 else "") + _in_chinese(rest)
