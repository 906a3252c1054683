"""The far side of `Isolated`: python serve.py ADAPTER.py DEVICE FILES. A line of JSON asks, and another answers."""

import json
import os
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def main(adapter: str, device: str, files: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the makers' code prints
    scorers: list[Callable[..., Any]] = []

    def answer(work: Callable[..., Any], *arguments: Any) -> None:
        try:
            reply = {"value": np.asarray(work(*arguments)).tolist()}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), file=answers, flush=True)

    paths = {name: Path(path) for name, path in json.loads(files).items()}
    answer(lambda: scorers.append(runpy.run_path(adapter)["load"](paths, device)))
    for line in sys.stdin:
        answer(scorers[0], *(np.load(part["array"]) if isinstance(part, dict) else part for part in json.loads(line)))


if __name__ == "__main__":
    main(*sys.argv[1:])
