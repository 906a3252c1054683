"""Files on disk as the readers see them."""

import gzip
import os
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from speechprobe.corpus.audio import AUDIO_SUFFIXES, ORIGINAL_SUFFIXES
from speechprobe.corpus.records import LONGEST_TRANSCRIPT, MOST_UTTERANCES, SplitName, too_long, too_many
from speechprobe.errors import InputError

LARGEST_TEXT_FILE = 2 << 30
SPLIT_NAMES: dict[str, SplitName] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "development"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_DENIALS = {"no", "non", "not", "never", "without", "except", "exclude", "excluded", "unused"}


@dataclass(frozen=True)
class Folder:
    """A corpus's folder, listed once for all the layouts that look at it."""

    root: Path
    allow_commands: bool = False
    tiers: Sequence[str] = ()  # of TextGrids, that hold labels

    @cached_property
    def files(self) -> list[Path]:
        """Every file below, without hidden ones such as macOS's ``._`` files."""
        found, seen = [], set()
        for parent, folders, names in os.walk(self.root, followlinks=True):
            real = os.path.realpath(parent)
            folders[:] = [] if real in seen else sorted(f for f in folders if f[0] != "." and f != "__MACOSX")
            if real not in seen:
                found += [Path(parent, name) for name in sorted(names) if name[0] != "."]
            seen.add(real)
        return found

    @cached_property
    def audio(self) -> list[Path]:
        """Without a video or other original that has been converted beside it."""
        found = [file for file in self.files if file.suffix.lower() in AUDIO_SUFFIXES]
        if not any(file.suffix.lower() in ORIGINAL_SUFFIXES for file in found):
            return found
        converted = {file.with_suffix("") for file in found if file.suffix.lower() not in ORIGINAL_SUFFIXES}
        return [f for f in found if f.suffix.lower() not in ORIGINAL_SUFFIXES or f.with_suffix("") not in converted]

    @cached_property
    def _by_lower_case(self) -> dict[str, Path]:
        return {str(file).lower(): file for file in self.files}

    def named(self, pattern: str) -> list[Path]:
        """The files whose names match a regular expression, in any letter case."""
        matches = re.compile(pattern, re.IGNORECASE).fullmatch
        return [file for file in self.files if matches(file.name)]

    def existing(self, *candidates: Path) -> Path | None:
        """The first of ``candidates`` that exists in any letter case."""
        return next(filter(None, (self._by_lower_case.get(str(path).lower()) for path in candidates)), None)

    def split_of(self, path: Path) -> SplitName | None:
        """The split that ``path``'s own name or its folders' name, below the root."""
        return split_named_in(reversed(path.relative_to(self.root).parts))


def split_named_in(names: Iterable[str]) -> SplitName | None:
    """By the first name that holds one split's word and does not deny it, as ``not_test`` does."""
    for name in names:
        words = re.split(r"[-._ +/0-9]+", name.lower())
        splits = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
        if splits and _DENIALS.isdisjoint(words) and (len(splits) == 1 or "test" not in splits):
            return next(SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES)
    return None


def read_text(path: Path) -> str:
    """Also of a gzipped file."""
    opener: Any = gzip.open if path.suffix == ".gz" else open
    try:
        if path.suffix == ".gz" or path.stat().st_size > MOST_UTTERANCES:
            with opener(path, "rb") as file:
                _check_size(file, path)
        with opener(path, "rt", encoding="utf-8-sig") as file:
            return file.read()
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: CSV UTF-8).") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def _check_size(file: IO[bytes], path: Path) -> None:
    """Counted in passing, so that a file past the limits is never held in memory."""
    size, lines = 0, 0
    stored_size = path.stat().st_size
    is_json_array = ".json" in path.suffixes  # whose rows may take many lines each
    while block := file.read(1 << 24):
        size, lines = size + len(block), lines + block.count(b"\n")
        if max(size, stored_size) > LARGEST_TEXT_FILE:
            raise InputError(f"{path} holds more than {LARGEST_TEXT_FILE >> 30} GB, the limit. Divide it.")
        if lines > MOST_UTTERANCES + (path.suffix.lower() in (".csv", ".tsv")) and not is_json_array:
            raise too_many(path)


def read_lines(path: Path) -> Iterator[str]:
    return filter(None, (line.strip() for line in read_text(path).split("\n")))


def read_transcript(path: Path | None) -> str | None:
    """Nothing for a file of times and labels, as HTK and Audacity write, unless it has one whole sentence."""
    if path is None:
        return None
    if os.path.isfile(path) and path.stat().st_size > 4 * LONGEST_TRANSCRIPT:
        raise too_long(str(path))
    lines = [line.split() for line in read_lines(path)]
    if lines and all(_is_timed(line, is_alone=len(lines) == 1) for line in lines):
        lines = [lines[0][2:]] if len(lines) == 1 else []
    return " ".join(word for line in lines for word in line) or None


def _is_timed(line: list[str], is_alone: bool) -> bool:
    """A single line that starts with two small numbers is more likely someone counting."""
    if len(line) < 3 or not all(re.fullmatch(r"\d+(\.\d+)?", time) for time in line[:2]):
        return False
    return float(line[0]) <= float(line[1]) and (not is_alone or len(line[1]) > 4)


def read_pairs(path: Path | None) -> dict[str, str]:
    """Lines of an id, white space and a value. A missing file is empty."""
    pairs: dict[str, str] = {}
    for line in read_lines(path) if path and path.is_file() else ():
        key, value = [*line.split(maxsplit=1), ""][:2]
        if key in pairs:
            raise InputError(f"{path} has a duplicate id: {key}.")
        pairs[key] = value
    return pairs


def locate(written: str, bases: Sequence[Path]) -> Path:
    """A path as a manifest wrote it, under the first of ``bases`` where it exists."""
    spellings = [written.strip(), written.strip().replace("\\", "/")]
    if not written.isascii():  # macOS and Linux compose accents differently
        spellings += [unicodedata.normalize(form, spellings[1]) for form in ("NFC", "NFD")]
    candidates = [base / os.path.expanduser(spelling) for base in bases for spelling in dict.fromkeys(spellings)]
    return candidates[0] if len(candidates) == 1 else next(filter(os.path.exists, candidates), candidates[0])


def recipe_bases(folder: Path) -> list[Path]:
    """Toolkits write paths relative to where their recipe ran, which is usually a few folders up."""
    return [folder, *folder.absolute().parents[:3], Path.cwd()]


def default_ids(paths: Sequence[Path]) -> list[str]:
    """Each file's stem, with its folders where stems collide, and its suffix where even those do."""
    distinct = list(dict.fromkeys(paths))
    ids = {path: path.stem for path in distinct}
    for keep_suffix in (False, True):
        uses = Counter(ids.values())
        colliding = [path for path in distinct if uses[ids[path]] > 1]
        if colliding:
            top = os.path.commonpath([os.path.abspath(path.parent) for path in distinct])
            for path in colliding:
                ids[path] = Path(os.path.relpath(path if keep_suffix else path.with_suffix(""), top)).as_posix()
    return [ids[path] for path in paths]
