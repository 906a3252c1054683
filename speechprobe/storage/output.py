"""One rule for every output: only what speechprobe wrote, and the user has not changed, is ever replaced.

Even that is replaced only by the same study or by one that contains it, unless the user asks.
"""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from speechprobe.errors import InputError, SpeechprobeError, listed
from speechprobe.storage.atomic import flush_to_disk, naming_full_disk, replacing, write_json
from speechprobe.storage.digest import file_digest
from speechprobe.storage.locks import lock

STATE = ".speechprobe"
_NOT_GIVEN = ["null"]


@dataclass(frozen=True)
class Claim:
    """Who wants to write. ``study`` has each argument's values, and a study contains another if it has all of those."""

    command: str
    study: Mapping[str, Sequence[str]] = field(default_factory=dict)
    overwrite: bool = False

    def ledger(self, files: Mapping[str, str]) -> dict[str, Any]:
        return {"job": self.command, "study": self.study, "files": files}

    def check_may_replace(self, place: Path, ledger: Mapping[str, Any]) -> None:
        if self.overwrite:
            return
        if ledger["job"] != self.command:
            whose = f"the results of `speechprobe {ledger['job']}`"
        elif "study" not in ledger:
            whose = "the results of an earlier version"
        elif changed := self._differences(ledger["study"]):
            whose = f"the results of another study, which differs in: {listed(changed)}"
        else:
            return
        raise InputError(f"{place} holds {whose}. Write somewhere else, or replace them with --overwrite.")

    def _differences(self, earlier: Mapping[str, Sequence[str]]) -> list[str]:
        return [
            name
            for name in sorted({*earlier, *self.study})
            if not set(earlier.get(name, _NOT_GIVEN)) <= set(self.study.get(name, _NOT_GIVEN))
        ]


def check_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"Cannot write into {folder}: {nearest} is a file, not a folder.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write into {folder}: no permission.")


class OutputFolder:
    """A ledger lists each file we wrote, with its digest. A file that is not in it, or was edited since, is the user's.

    A new set is built aside, marked ready by one rename, and then moved in. If that move is cut short, whoever
    opens the folder next finishes it.
    """

    def __init__(self, path: str | os.PathLike[str], claim: Claim = Claim("")):
        self.path, self._claim = Path(path), claim
        self._state = self.path / STATE
        self._ledger, self._building, self._ready = (self._state / n for n in ("files.json", "building", "ready"))
        if self._ready.exists():
            with lock(self._state / "lock"):
                self._move_in()

    def check(self, names: Iterable[str]) -> None:
        """Refuse, before the long work, a folder where writing ``names`` would destroy something."""
        check_writable(self.path)
        ledger = _read(self._ledger)
        ours = ledger["files"]
        in_the_way = [name for name in {*names} if os.path.lexists(self.path / name) and not self._is_ours(name, ours)]
        if in_the_way:
            raise InputError(
                f"{self.path} holds files that speechprobe did not write, or that were edited since: "
                f"{listed(sorted(in_the_way))}. Move them or choose another --out."
            )
        if any((self.path / name).exists() for name in ours):
            self._claim.check_may_replace(self.path, ledger)

    @contextmanager
    def publishing(self) -> Iterator[Path]:
        """Give an empty folder to fill; its files replace the earlier set when the block succeeds."""
        self._state.mkdir(parents=True, exist_ok=True)
        with naming_full_disk(self.path), lock(self._state / "lock"):
            self._move_in()
            shutil.rmtree(self._building, ignore_errors=True)
            self._building.mkdir()
            try:
                yield self._building
                files = {}
                for path in sorted(filter(Path.is_file, self._building.rglob("*"))):
                    flush_to_disk(path)
                    files[path.relative_to(self._building).as_posix()] = file_digest(path)
                self.check(files)
                write_json(self._building / STATE, self._claim.ledger(files))
                self._building.rename(self._ready)
            finally:
                shutil.rmtree(self._building, ignore_errors=True)
            self._move_in()

    def _move_in(self) -> None:
        if (self._ready / STATE).exists():
            old, new = _read(self._ledger)["files"], _read(self._ready / STATE)["files"]
            for name in old.keys() - new.keys():
                if self._is_ours(name, old):
                    (self.path / name).unlink()
            for name in new:
                if (self._ready / name).exists():
                    (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                    (self._ready / name).replace(self.path / name)
            (self._ready / STATE).replace(self._ledger)
        shutil.rmtree(self._ready, ignore_errors=True)

    def _is_ours(self, name: str, ledger: dict[str, str]) -> bool:
        path = self.path / name
        inside = ".." not in Path(name).parts and not Path(name).is_absolute()
        return inside and name in ledger and path.is_file() and file_digest(path) == ledger[name]


class OutputFile:
    """A single file, whose ledger lies in a hidden folder beside it. Making one checks it, before the long work."""

    def __init__(self, path: str | os.PathLike[str], claim: Claim):
        self.path, self._claim = Path(path), claim
        if self.path.is_dir():
            raise InputError(f"{path} is a folder; name a file to write.")
        self._ledger = self.path.parent / STATE / "written" / self.path.name
        check_writable(self._ledger.parent)
        self._check()

    @contextmanager
    def publishing(self) -> Iterator[Path]:
        """Give a temporary path to write, which takes the file's place when the block succeeds."""
        with replacing(self.path) as temporary:
            yield temporary
            self._check()
            written = file_digest(temporary)
        write_json(self._ledger, self._claim.ledger({"file": written}))

    def _check(self) -> None:
        if not self.path.exists() or (self.path.is_file() and not self.path.stat().st_size):
            return
        ledger = _read(self._ledger)
        if not self.path.is_file() or ledger["files"].get("file") != file_digest(self.path):
            raise InputError(
                f"{self.path} exists, and speechprobe did not write it or it was edited since. "
                "Move it, or name another file to write."
            )
        self._claim.check_may_replace(self.path, ledger)


def _read(ledger: Path) -> dict[str, Any]:
    if not ledger.exists():
        return {"job": None, "files": {}}
    try:
        content = json.loads(ledger.read_bytes())
        return {**content, "job": content["job"], "files": content["files"]}
    except (ValueError, KeyError, TypeError) as error:
        raise SpeechprobeError(f"{ledger} is damaged. Choose another --out.") from error
