"""Transcripts as the English words that were spoken."""

import re
import unicodedata

from num2words import num2words

FILLERS = frozenset({"uh", "um", "uhm", "er", "erm", "hmm", "mm"})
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
_EVENT = re.compile(r"<[^<>]*>|\[[^\[\]]*\]|\{[^{}]*\}")
_NUMERAL = re.compile(r"([$£€]?)(\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.(\d+)|:(\d\d)\b|(st|nd|rd|th|'?s)\b)?")
_WORD = re.compile(r"[^\W\d_]+(?:'[^\W\d_]+)*")


def without_events(text: str) -> str:
    """``text`` without marks such as ``<noise>`` and ``[laughter]``, and with plain apostrophes."""
    plain = unicodedata.normalize("NFKC", text).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    return " ".join(_EVENT.sub(lambda mark: mark[0][1:-1] if mark[0][1:-1].lower() in FILLERS else " ", plain).split())


def written_words(text: str) -> list[str]:
    """Lower-case words without punctuation or numerals."""
    return _WORD.findall(without_events(text).lower())


def spoken_words(text: str) -> list[str]:
    """Lower-case words with numbers, signs and common abbreviations spelled out, and accents removed."""
    spelled = _NUMERAL.sub(_spell_numeral, without_events(text).lower()).translate(str.maketrans(_SIGNS))
    unaccented = "".join(c for c in unicodedata.normalize("NFD", spelled) if not unicodedata.combining(c))
    return [part for word in _WORD.findall(unaccented) for part in _ABBREVIATIONS.get(word, word).split()]


def _spell_numeral(match: re.Match[str]) -> str:
    currency, digits, decimals, minutes, ending = match.groups()
    value = int(digits.replace(",", "")[:30])
    if len(digits) > 15 or (len(digits) > 1 and digits[0] == "0"):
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
