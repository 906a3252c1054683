"""methods.md: what a command really did, from its run record, in words that are fit for a paper."""

from collections.abc import Sequence
from typing import Any

from speechprobe.report.methods import analyses, probing, quality
from speechprobe.report.methods.shared import Record, software
from speechprobe.report.prose import Methods

_WRITERS = {
    "run": probing.run,
    "probe": probing.run,
    "select": probing.select,
    "score": probing.score,
    "export": probing.export,
    "compare": analyses.compare,
    "units": analyses.units,
    "lens": analyses.lens,
    "erase": analyses.erase,
    "align": analyses.align,
    "synthesize": analyses.synthesize,
    "evaluate": quality.evaluate,
    "mos train": quality.mos_train,
    "mos score": quality.mos_score,
}


def methods_of(records: Sequence[dict[str, Any]]) -> Methods:
    """A paragraph for each run. Of a record from version 0.1, which held less, only what is certain is said."""
    methods = Methods()
    for record in records:
        methods.begin()
        if "request" in record:
            _WRITERS[record["command"]](methods, Record(record))
        else:
            methods.say(
                f"This `{record['command']}` study was recorded by a version that kept too little to describe it"
            )
        software(methods, Record(record))
    return methods
