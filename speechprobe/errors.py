"""The exceptions, the wording that their messages share, and the record of something left out."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple


class SpeechprobeError(Exception):
    """Root of every error that speechprobe raises on purpose."""


class InputError(SpeechprobeError, ValueError):
    """Bad usage or input. The command line prints it as one line and exits with status 2."""


class Unusable(InputError):
    """One utterance cannot be used. Workflows record the reason and go on."""

    lasting = True  # the same input would fail again, so the reason can be cached


class UnusableNow(Unusable):
    """A failure that may not recur, such as a read error, and so is never cached."""

    lasting = False


class Skip(NamedTuple):
    """A row of ``skipped.csv``."""

    id: str
    stage: str
    reason: str


def listed(items: Iterable[object], most: int = 8) -> str:
    """Name the first offenders and count the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def unknown(what: str, name: str, known: Iterable[str], advice: str = "") -> InputError:
    """The error for a name that is not among ``known``, with the nearest one if there is any."""
    names = list(known)
    near = difflib.get_close_matches(name, names, n=1)
    guess = f" Did you mean {near[0]!r}?" if near else ""
    return InputError(f"Unknown {what} {name!r}.{guess} {advice or f'Choose from: {listed(names, 40)}.'}")


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch raises a RuntimeError for that, which is of a class of its own only on CUDA."""
    words = f"{type(error).__name__} {error}" if isinstance(error, RuntimeError) else ""
    return isinstance(error, MemoryError) or any(
        sign in words for sign in ("OutOfMemoryError", "out of memory", "can't allocate memory")
    )


def check_known(what: str, names: Iterable[str], known: Iterable[str]) -> None:
    """Raise `unknown` for the first of ``names`` that is not among ``known``."""
    choices = list(known)
    strangers = [name for name in names if name not in choices]
    if strangers:
        raise unknown(what, strangers[0], choices)


def printable(name: str) -> str:
    """A file name that is not UTF-8, with its other bytes as escapes, so that it can be written in tables."""
    return name if name.isascii() else name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def plural(count: int, noun: str) -> str:
    """Such as "1 fold" or "5 folds"."""
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
