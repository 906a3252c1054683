"""Timing, peak memory and printing."""

import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import Any, NamedTuple

import psutil


class Measured(NamedTuple):
    seconds: float
    gigabytes: float
    value: Any


def measure(work):
    """Wall time, and the peak resident memory of this process with its children."""
    process, peak, done = psutil.Process(), [0], threading.Event()

    def watch():
        while not done.wait(0.2 if peak[0] else 0):
            with suppress(psutil.Error):
                peak[0] = max(peak[0], sum(p.memory_info().rss for p in (process, *process.children(recursive=True))))

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    value = work()
    seconds = time.perf_counter() - start
    done.set()
    return Measured(seconds, peak[0] / 1e9, value)


def python(*arguments):
    """A whole process, with its start-up."""
    return measure(lambda: subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, check=True))


def command(*arguments):
    return python("-m", "speechprobe", *arguments)


def with_empty_cache(work):
    with tempfile.TemporaryDirectory() as cache:
        return measure(lambda: work(cache))


def compare(name, baseline, ours, remark=""):
    times = f"{baseline.seconds:7.2f} s -> {ours.seconds:6.2f} s = {baseline.seconds / ours.seconds:5.2f}x"
    print(f"{name:44}{times}  peak {ours.gigabytes:.1f} GB  {remark}", flush=True)
