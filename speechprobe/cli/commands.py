"""Each command calls its workflow with the parsed options, and prints what came of it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import speechprobe
from speechprobe.errors import InputError, Skip
from speechprobe.report.base import Report, read_record
from speechprobe.report.summary import skipped_line

Options = dict[str, Any]
_SHOWN_SKIPS = 20


def _print_results(results: Any, options: Options) -> None:
    if options.get("shard"):
        print(f"Shard {options['shard']} is cached. Once all are, run the same command without --shard.")
    else:
        print(repr(results) + (f"\nReport: {Path(options['out'], 'report.html')}" if "out" in options else ""))
    print(skipped_line(results.skipped))


def _print_done(message: str, skipped: Any) -> None:
    """For commands that write no skipped.csv."""
    table = pd.DataFrame(skipped, columns=list(Skip._fields))
    for row in table.head(_SHOWN_SKIPS).itertuples():
        print(f"Skipped {row.id} ({row.stage}): {row.reason}")
    print(f"{message}\n{skipped_line(table)}")


def _print_table(table: pd.DataFrame) -> None:
    cells = [list(table.columns), *table.astype(str).fillna("").to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _study(function: str) -> Callable[[Options], None]:
    def command(options: Options) -> None:
        _print_results(getattr(speechprobe, function)(**options), options)

    return command


def _demo(options: Options) -> None:
    options.setdefault("out", "speechprobe-demo")
    print(
        "The demo's speech is synthetic: Piper voices at varied tempo and pitch. Its scores say little of real speech."
    )
    _print_results(speechprobe.demo(**options), options)


def _rerun(options: Options) -> None:
    results = speechprobe.rerun(**options)
    record = read_record(Path(options["out"]))
    print("\n".join(record.get("report", record)["changes"]) or "The inputs are as they were in the earlier run.")
    if isinstance(results, Report):
        _print_results(results, options)
    else:
        print(f"Written to {options['out']}.")


def _export(options: Options) -> None:
    record = speechprobe.export(**options)
    for name, error in record["errors"].items():
        print(f"The {name} form agrees with speechprobe to a relative error of {error:.1e}.")
    print(f"Exported. {Path(options['out'], 'README.md')} shows how to use it.")


def _extract(options: Options) -> None:
    vectors = speechprobe.embed(**options)
    place = f"written to {options['export']}" if "export" in options else "cached"
    _print_done(
        f"{len(vectors.ids)} vectors for each of {len(vectors)} layers of {vectors.model} {place}.", vectors.skipped
    )


def _features(options: Options) -> None:
    if "out" not in options and "shard" not in options:
        raise InputError("features needs --out FILE.csv.")
    table = speechprobe.compute_features(**options)
    place = f"written to {options['out']}" if "out" in options else "cached"
    _print_done(f"{table.shape[1] - 1} targets for {len(table)} utterances {place}.", table.attrs["skipped"])


def _align(options: Options) -> None:
    alignments = speechprobe.align(**options)
    _print_done(f"{len(alignments)} TextGrids written to {options['out']}.", alignments.skipped)


def _predict(function: str) -> Callable[[Options], None]:
    def command(options: Options) -> None:
        table = getattr(speechprobe, function)(**options)
        _print_done(f"{len(table)} rows written to {options['out']}.", table.attrs["skipped"])

    return command


def _list(options: Options) -> None:
    what = options.pop("what")
    _print_table(getattr(speechprobe, f"list_{what}")(**options if what == "metrics" else {}))


def _verify(options: Options) -> None:
    table = speechprobe.cache_verify(**options)
    _print_table(table)
    print(f"{table['damaged'].sum()} of {table['shards'].sum()} shards were damaged; any such are removed.")


COMMANDS: dict[str, Callable[[Options], None]] = {
    "demo": _demo,
    "run": _study("run"),
    "select": _study("select_layer"),
    "compare": _study("compare"),
    "score": _study("score"),
    "export": _export,
    "lens": _study("lens"),
    "erase": _study("erase"),
    "units": _study("units"),
    "tokenize": _predict("tokenize"),
    "rerun": _rerun,
    "predict": _predict("predict"),
    "mos train": _study("train_mos"),
    "mos predict": _predict("predict_mos"),
    "mos score": _study("score_mos"),
    "report": _study("make_report"),
    "extract": _extract,
    "features": _features,
    "align": _align,
    "synthesize": lambda options: print(
        f"Synthetic speech written; its manifest is {speechprobe.synthesize(**options)}"
    ),
    "download": lambda options: print(speechprobe.download(**options)),
    "cache list": lambda options: _print_table(speechprobe.cache_list(**options)),
    "cache verify": _verify,
    "cache remove": lambda options: print(f"Removed {len(speechprobe.cache_remove(**options))} store(s)."),
    "list": _list,
    "evaluate": _study("evaluate"),
}
