"""python -m benchmarks DATA [NAME...], where DATA holds LibriSpeech/. Each runs in a process of its own."""

import importlib
import logging
import os
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import psutil

BENCHMARKS = {
    "extraction": "extraction.transformers_loop",
    "rivals": "extraction.rivals",
    "codecs": "extraction.codecs",
    "families": "extraction.families",
    "half-hour": "extraction.whole_process",
    "fast": "extraction.fast_errors",
    "float16": "extraction.float16_errors",
    "gpu": "gpu.everything",
    "long-file": "extraction.long_file",
    "acoustic": "targets.acoustic",
    "aligner": "targets.aligner",
    "probes": "probes.mlp",
    "ridge": "probes.ridge",
    "scale": "probes.scale",
    "hard-probes": "probes.hard",
    "frames": "frames.pitch",
    "units": "frames.units",
    "abx": "frames.abx",
    "ten-hours": "frames.ten_hours",
    "serving": "serving.one_clip",
    "serving-memory": "serving.memory",
    "lens": "interventions.lens",
    "erase": "interventions.erase",
    "mos": "mos.frozen",
    "mos-default": "mos.default",
    "strength-classes": "strength.classes",
    "strength-numbers": "strength.numbers",
    "strength-mos": "strength.mos",
    "verdicts": "verdicts.simulate",
    "evaluation": "evaluation.panel",
    "whole-run": "whole_run.cold",
    "second-run": "whole_run.warm",
}


def processor():
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    found = [re.search(rf"{field}\s*: (.*)", info) for field in ("model name", "cpu family")]
    return ", family ".join(match[1] for match in found if match) or platform.processor()


if __name__ == "__main__":
    if len(sys.argv) < 2 or set(sys.argv[2:]) - {*BENCHMARKS, "--here"}:
        sys.exit(f"{__doc__} Names: {', '.join(BENCHMARKS)}")
    data, names = Path(sys.argv[1]), sys.argv[2:]
    if names[:1] == ["--here"]:
        logging.getLogger("speechprobe").setLevel(logging.ERROR)
        if names[1] != "gpu":
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the baselines run on the CPU
        module, function = BENCHMARKS[names[1]].split(".")
        getattr(importlib.import_module(f"benchmarks.{module}"), function)(data)
    else:
        print(f"{processor()}; {psutil.cpu_count(logical=False)} cores; torch {version('torch')}", flush=True)
        runs = [
            subprocess.run([sys.executable, "-m", "benchmarks", data, "--here", name]) for name in names or BENCHMARKS
        ]
        sys.exit(max(run.returncode for run in runs))
