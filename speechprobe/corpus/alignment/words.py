"""Transcripts as the English words that were spoken."""

import re
import unicodedata

from num2words import num2words

from speechprobe.corpus.alignment.markup import UNKNOWN, without_markup

FUNCTION_WORDS = frozenset(
    """
    a an the this that these those some any each every either neither no all both such another
    i me my mine myself we us our ours ourselves you your yours yourself yourselves he him his himself she her hers
    herself it its itself they them their theirs themselves thou thee thy ye who whom whose which what there
    about above across after against along among around at before behind below beneath beside between beyond by down
    during for from in into of off on onto out over per since through till to toward towards under until up upon
    with within without and but or nor so yet as than if though although because unless while when where whether how why
    am is are was were be been being do does did have has had having can could may might must shall should will would
    not i'm i've i'd i'll we're we've we'd we'll you're you've you'd you'll he's he'd he'll she's she'd she'll
    it's it'll they're they've they'd they'll that's there's who's what's 'tis 'em
    """.split()
)
_ABBREVIATIONS = {"mr": "mister", "mrs": "missus", "dr": "doctor", "jr": "junior", "vs": "versus", "etc": "et cetera"}
_SIGNS = {"&": " and ", "%": " percent ", "+": " plus ", "@": " at ", "°": " degrees "}
_CURRENCIES = {"$": "dollar", "£": "pound", "€": "euro"}
_UNITS = {
    "mi": "mile", "km": "kilometer", "cm": "centimeter", "mm": "millimeter", "ft": "foot", "yd": "yard",
    "kg": "kilogram", "mg": "milligram", "lb": "pound", "lbs": "pound", "oz": "ounce", "ml": "milliliter",
    "hr": "hour", "hrs": "hour", "min": "minute", "sec": "second", "mph": "mile per hour",
}  # fmt: skip
_MEASURE = re.compile(rf"(?<![\w.,])(\d[\d.,]{{0,20}}) ?({'|'.join(_UNITS)})\b")
_LARGE_SUM = re.compile(r"([$£€])(\d[\d.,]{0,20} (?:thousand|[mb]illion|trillion))\b")
_FRACTION = re.compile(r"(?<![\d/⁄])(\d\d?)[/⁄](\d\d?)(?![\d/⁄])")
_NUMERAL = re.compile(r"([$£€]?)(\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.(\d+)|:(\d\d)\b|(st|nd|rd|th|'?s)\b)?")
_WORD = re.compile(r"[^\W\d_]+(?:'[^\W\d_]+)*")


def written_words(text: str) -> list[str]:
    """Lower-case words without punctuation or numerals."""
    return _WORD.findall(without_markup(text).lower())


def spoken_words(text: str, with_unknown: bool = False) -> list[str]:
    """Lower-case words with numbers, signs and common abbreviations spelled out, and accents removed.

    ``with_unknown`` keeps `UNKNOWN` in the place of speech that was not written down.
    """
    text = re.sub(r"(?<=\d)(?=[¼½¾⅓⅔])", " and ", text)
    plain = without_markup(text, UNKNOWN if with_unknown else " ").lower()
    plain = _LARGE_SUM.sub(lambda match: f"{match[2]} {_CURRENCIES[match[1]]}s", plain)
    plain = _FRACTION.sub(_spell_fraction, _MEASURE.sub(_spell_unit, plain))
    spelled = _NUMERAL.sub(_spell_numeral, plain).translate(str.maketrans(_SIGNS))
    unaccented = "".join(c for c in unicodedata.normalize("NFD", spelled) if not unicodedata.combining(c))
    words = re.findall(f"{UNKNOWN}|{_WORD.pattern}", unaccented)
    return [part for word in words for part in _ABBREVIATIONS.get(word, word).split()]


def _spell_unit(match: re.Match[str]) -> str:
    unit, *rest = _UNITS[match[2]].split()
    return " ".join([match[1], unit if match[1] == "1" else "feet" if unit == "foot" else unit + "s", *rest])


def _spell_fraction(match: re.Match[str]) -> str:
    """Only for the usual fractions: 9/11 and 24/7 are read as two numbers."""
    above, below = int(match[1]), int(match[2])
    if not 0 < above < below or not (below <= 10 or below in (16, 32)):
        return match[0]
    part = {2: "half", 4: "quarter"}.get(below) or num2words(below, to="ordinal")
    return f" {num2words(above)} {part}{'s' if above > 1 else ''} "


def _spell_numeral(match: re.Match[str]) -> str:
    currency, digits, decimals, minutes, ending = match.groups()
    value = int(digits.replace(",", "")[:30])
    if len(digits) > 15 or (len(digits) > 1 and digits[0] == "0" and not minutes):
        words = _spell_digits(digits.replace(",", ""))
    elif ending in ("st", "nd", "rd", "th"):
        words = num2words(value, to="ordinal")
    else:
        is_year = len(digits) == 4 and 1100 <= value < 2100 and not currency and not decimals
        words = num2words(value, to="year" if is_year else "cardinal").replace(" and ", " ")
    if ending in ("s", "'s"):
        words = re.sub("y$", "ie", words) + "s"
    if minutes and minutes != "00":
        words += f" {'oh' if minutes[0] == '0' else ''} {num2words(int(minutes))}"
    is_cents = currency and decimals and len(decimals) == 2
    if decimals and not is_cents:
        words += f" point {_spell_digits(decimals)}"
    if currency:
        words += f" {_CURRENCIES[currency]}{'' if value == 1 else 's'}"
    if is_cents and int(decimals):
        words += f" {num2words(int(decimals))}"
    return f" {words} "


def _spell_digits(digits: str) -> str:
    return " ".join(num2words(int(digit)) for digit in digits)
