"""Transcripts without what corpora write beside the speech: turn labels, times, events and CHAT's codes."""

import re
import unicodedata

UNKNOWN = "<unk>"  # stands for speech whose words were not written down
_APOSTROPHES = str.maketrans(dict.fromkeys("’‘ʼʻ`´′‛＇", "'"))
_FILLER = re.compile(r"u+h+m*|u+m+|e+h+m*|e+r|e+r+m+|a+h+m*|h+m+|mm+")
_UNKNOWN_SPEECH = re.compile(
    r"unk|unknown|oov|spn|spoken_noise|bracketed|xxx?|yyy|\?+|unintelligible|inaudible|indistinct|unclear|foreign|"
    r"(cutoff|hes|hesitation|error|ext|exclude|unintelligible|inaudible)\b.*|\w+-"
)
_EVENT = re.compile(
    r"(laugh|giggl|chuckl|cough|sneez|sniff|sigh|gasp|groan|grunt|yawn|sob|breath|inhal|exhal|whisper|smack|swallow|"
    r"clear|clap|cheer|click|beep|paus|hesitat)(e|es|ed|s|ing|ter|ion)?|throat|applause|music|noises?|silence|"
    r"crosstalk|static|crying|cries|(slam|ring|bark|knock)(s|ing)"
)
_EVENT_WORDS = 3  # round brackets with more hold speech

_ROLES = r"(?i:speaker|spk|interviewer|interviewee|participant|investigator|examiner|moderator)[ _]?\w{0,3}"
_CLOCK = r"\d{1,2}:\d\d(?::\d\d)?(?:[.,]\d+)?"
_NOT_SPOKEN = re.compile(
    rf"""
    \x15[^\x15]*\x15                              # CHAT's times
    | (?<!\S) %[a-z]{{3}}:\s [^*]*                # its tiers of analysis, up to the next turn
    | (?<!\S) \*\w{{2,8}}: (?=\s)                 # its turn labels
    | (?<!\S) (&=\S+ | 0[a-z]+ | \+[<^",+/.!?]+)  # its events, omitted words and links
    | (?<=[^\W\d]) @[a-z]{{1,2}}(:\w+)? (?![\w.]) # its marks of special forms
    | (?<!\S) {_CLOCK} \s* --> \s* {_CLOCK}       # subtitles' times
    | (?<!\S) {_ROLES}: (?=\s)
    """,
    re.VERBOSE,
)
# "10:30" may be the first word, but no one writes a spoken time as 00:04 or with seconds.
_LEADING_TIME = re.compile(
    r"^\s*(0\d?:\d\d(:\d\d)?|\d\d?:\d\d:\d\d|\d\d?:\d\d(?=[.,]\d))([.,]\d+)?\s+(?![aApP]\.?[mM]\b)"
)
_NAME_IN_CAPITALS = re.compile(r"(?:^|(?<=[.?!]\s))\s*[A-Z][A-Z0-9_.]{0,20}(?: [A-Z0-9]{1,20})?:\s")
_RETRACED = re.compile(r"<([^<>]*)>(?=\s*\[[/<>?!=*:])")  # CHAT's <we went> [//] was spoken
_BRACKETED = re.compile(r"<([^<>]*)>|\[([^\[\]]*)\]|\{([^{}]*)\}")
_IN_PARENTHESES = re.compile(r"\(+([^()]*)\)+")
_DETACHED_CLITIC = re.compile(r"(?i)(?<=[a-z]) (?=('(s|t|re|ve|ll|d|m)|n't)(?![\w']))")


def is_filler(word: str) -> bool:
    return bool(_FILLER.fullmatch(word))


def is_unknown_speech(mark: str) -> bool:
    """Whether a mark, without its brackets, stands for something spoken, such as a cut-off word."""
    return bool(_UNKNOWN_SPEECH.fullmatch(mark.strip().lower()))


def with_plain_apostrophes(text: str) -> str:
    return unicodedata.normalize("NFKC", text.translate(_APOSTROPHES))


def with_labels_as_words(text: str) -> str:
    """The other reading of what looks like a turn label or a leading time, as in "WARNING: hot" and "09:30 sharp"."""
    return ", " + _NAME_IN_CAPITALS.sub(lambda label: label[0].replace(":", ","), text)


def without_markup(text: str, unknown: str = " ") -> str:
    """What was spoken. Speech that was marked but not written down becomes ``unknown``."""
    # Until the end a null character stands for that, since ``unknown`` may itself look like mark-up.

    def spoken_part(mark: str) -> str:
        if is_filler(mark.lower()):
            return f" {mark} "
        return "\0" if is_unknown_speech(mark) and not mark.startswith("?") else " "

    def of_parentheses(match: re.Match[str]) -> str:
        words = re.findall(r"[^\W\d_]+", match[1].lower())
        if not words and match[0].startswith("(("):
            return "\0"
        is_pause = re.fullmatch(r"\.+|\d+\.\d*", match[1].strip())
        is_event = len(words) <= _EVENT_WORDS and any(map(_EVENT.fullmatch, words))
        return spoken_part(match[1]) if is_pause or is_event or is_unknown_speech(match[1]) else match[0]

    plain = _LEADING_TIME.sub("", _NOT_SPOKEN.sub(" ", with_plain_apostrophes(text)))
    plain = _BRACKETED.sub(lambda match: spoken_part(match[0][1:-1]), _RETRACED.sub(r"\1", plain))
    if not plain.isupper():
        plain = _NAME_IN_CAPITALS.sub(" ", plain)
    plain = re.sub(r"(?<!\S)(xxx|yyy)(?!\w)", "\0", plain)
    plain = re.sub(r"(?<!\S)&[-+~]?(?=[a-z]+(?![\w;]))", "", plain)  # CHAT's &-um and &+fr were spoken
    plain = re.sub(r"(?<=[a-z])\([a-z]+\)|\([a-z]+\)(?=[a-z])", "", plain)  # and (be)cause was said without "be"
    plain = _IN_PARENTHESES.sub(of_parentheses, plain).replace("\0", f" {unknown} ")
    return _DETACHED_CLITIC.sub("", " ".join(plain.split()))
