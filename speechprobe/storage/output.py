"""An output folder whose results are replaced only by a complete new set, and whose other files are left alone."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from speechprobe.errors import InputError, SpeechprobeError, listed
from speechprobe.storage.atomic import flush_to_disk, write_json
from speechprobe.storage.digest import file_digest

STATE = ".speechprobe"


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

    def __init__(self, path: str | os.PathLike[str]):
        self.path = Path(path)
        self._state = self.path / STATE
        self._ledger, self._building, self._ready = (self._state / n for n in ("files.json", "building", "ready"))
        if self._ready.exists():
            with FileLock(self._state / "lock"):
                self._move_in()

    def check(self, names: Iterable[str], command: str) -> None:
        """Refuse, before the long work, a folder where writing ``names`` would destroy something."""
        check_writable(self.path)
        earlier_command, ours = self._read(self._ledger)
        if earlier_command not in (None, command) and any((self.path / name).exists() for name in ours):
            raise InputError(f"{self.path} holds the results of `speechprobe {earlier_command}`. Choose another --out.")
        in_the_way = [name for name in {*names} if os.path.lexists(self.path / name) and not self._is_ours(name, ours)]
        if in_the_way:
            raise InputError(
                f"{self.path} holds files that speechprobe did not write, or that were edited since: "
                f"{listed(sorted(in_the_way))}. Move them or choose another --out."
            )

    @contextmanager
    def publishing(self, command: str) -> Iterator[Path]:
        """Give an empty folder to fill; its files replace the earlier set when the block succeeds."""
        self._state.mkdir(parents=True, exist_ok=True)
        with FileLock(self._state / "lock"):
            self._move_in()
            shutil.rmtree(self._building, ignore_errors=True)
            self._building.mkdir()
            try:
                yield self._building
                files = {}
                for path in sorted(filter(Path.is_file, self._building.rglob("*"))):
                    flush_to_disk(path)
                    files[path.relative_to(self._building).as_posix()] = file_digest(path)
                self.check(files, command)
                write_json(self._building / STATE, {"job": command, "files": files})
                self._building.rename(self._ready)
            finally:
                shutil.rmtree(self._building, ignore_errors=True)
            self._move_in()

    def _move_in(self) -> None:
        if (self._ready / STATE).exists():
            old, new = self._read(self._ledger)[1], self._read(self._ready / STATE)[1]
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

    @staticmethod
    def _read(ledger: Path) -> tuple[str | None, dict[str, str]]:
        if not ledger.exists():
            return None, {}
        try:
            content = json.loads(ledger.read_bytes())
            return content["job"], content["files"]
        except (ValueError, KeyError) as error:
            raise SpeechprobeError(f"{ledger} is damaged. Choose another --out.") from error
