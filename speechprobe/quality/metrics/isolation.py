"""An adapter in a process and an environment of its own, which uv sets up on first use."""

import json
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from speechprobe.errors import SpeechprobeError

RESOLVED_ON = "2026-12-31"  # later releases are not used, so that a score does not depend on the day of installation
_PYTHON = "3.11"  # the one release that all the makers' pins allow


class Isolated:
    """Called like the adapter's own function. If its process dies, that call fails and the next starts another."""

    def __init__(self, adapter: Path, requirements: Sequence[str], files: Mapping[str, Path], device: str):
        import uv

        self._command = [
            *(uv.find_uv_bin(), "run", "--isolated", "--no-project", "--python", _PYTHON),
            f"--exclude-newer={RESOLVED_ON}",
            *(f"--with={requirement}" for requirement in ("numpy", *requirements)),
            *("python", "-I", str(Path(__file__).with_name("serve.py")), str(adapter), device),
            json.dumps({name: str(path.absolute()) for name, path in files.items()}),
        ]
        self._scratch = tempfile.TemporaryDirectory(prefix="speechprobe-")
        self._log = Path(self._scratch.name, "log")
        self._lock = threading.Lock()
        self._start()

    def __call__(self, *arguments: Any) -> Any:
        with self._lock:
            if self._process.poll() is not None:
                self._start()
            print(
                json.dumps([self._sendable(*pair) for pair in enumerate(arguments)]),
                file=self._process.stdin,
                flush=True,
            )
            return self._answer()

    def _start(self) -> None:
        with self._log.open("w") as log:
            self._process: Any = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                cwd=self._scratch.name,
            )
        weakref.finalize(self, _stop, self._process)
        self._answer()

    def _sendable(self, position: int, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        np.save(path := Path(self._scratch.name, f"{position}.npy"), value)
        return {"array": str(path)}

    def _answer(self) -> Any:
        if not (line := self._process.stdout.readline()):
            status = self._process.wait()
            last_words = " ".join(self._log.read_text("utf-8", "replace").splitlines()[-4:])[-260:]
            raise SpeechprobeError(f"its process ended with status {status}: {last_words}")
        answer = json.loads(line)
        if "error" in answer:
            raise SpeechprobeError(answer["error"])
        return answer["value"]


def _stop(process: subprocess.Popen) -> None:
    process.terminate()
    with suppress(OSError):
        process.communicate()
