"""Files on disk as the readers see them."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from speechprobe.corpus.audio import AUDIO_SUFFIXES
from speechprobe.corpus.records import SplitName
from speechprobe.errors import InputError

LARGEST_TEXT_FILE = 2 << 30
SPLIT_NAMES: dict[str, SplitName] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "development"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}


@dataclass(frozen=True)
class Folder:
    """A corpus's folder, listed once for all the layouts that look at it."""

    root: Path
    allow_commands: bool = False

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
        return [file for file in self.files if file.suffix.lower() in AUDIO_SUFFIXES]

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
    words = (word for name in names for word in re.split(r"[-._ 0-9]+", name.lower()))
    return next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None)


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > LARGEST_TEXT_FILE:
            raise InputError(f"{path} is larger than {LARGEST_TEXT_FILE >> 30} GB, the limit. Divide it.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: CSV UTF-8).") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_lines(path: Path) -> Iterator[str]:
    return filter(None, (line.strip() for line in read_text(path).split("\n")))


def read_transcript(path: Path | None) -> str | None:
    return " ".join(read_text(path).split()) or None if path else None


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
