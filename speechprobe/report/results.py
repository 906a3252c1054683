"""`Results`: what ``run``, ``select`` and ``compare`` find, in memory and in their folders."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from speechprobe.errors import InputError, Skip, first_line, unknown
from speechprobe.storage.atomic import write_json
from speechprobe.storage.output import OutputFolder
from speechprobe.storage.sheets import read_csv, write_csv

if TYPE_CHECKING:
    from speechprobe.probing.predictions import Predictions

FORMAT_VERSION = 1
BASELINE = "baseline:"
FILES = {
    "table": "results.csv",
    "best_layers": "best_layers.csv",
    "layers": "layers.csv",
    "similarity": "similarity.csv",
    "skipped": "skipped.csv",
}
_HUB_OWNER = re.compile(r"^[\w.-]+/(?=[\w.@-]+$)")
_TEXT_COLUMNS = """
    corpus model layer target family probe flag metric tied_layers best_baseline id stage reason kind
    model_a layer_a model_b layer_b
""".split()


class Series(NamedTuple):
    """One model's rows on one corpus: a line in a figure."""

    label: str
    corpus: str
    model: str
    rows: pd.DataFrame
    best: pd.DataFrame


@dataclass(frozen=True, eq=False)
class Results:
    """Each table is the file of docs/formats.md: ``table`` is results.csv. ``runs`` holds each run's run.json."""

    runs: Sequence[dict[str, Any]]
    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    best_layers: pd.DataFrame = field(default_factory=pd.DataFrame)
    layers: pd.DataFrame = field(default_factory=pd.DataFrame)
    similarity: pd.DataFrame = field(default_factory=pd.DataFrame)
    skipped: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=list(Skip._fields)))
    held_out: "Predictions | Path | None" = None

    @property
    def predictions(self) -> pd.DataFrame:
        """Every held-out prediction, as in predictions.parquet."""
        if self.held_out is None:
            raise InputError("These results hold no predictions.")
        return pd.read_parquet(self.held_out) if isinstance(self.held_out, Path) else self.held_out.frame()

    @property
    def families(self) -> list[str]:
        return list(dict.fromkeys(self.table.get("family", ())))

    def series(self) -> Iterator[Series]:
        if self.table.empty:
            return
        rows = self.table[~self.table["model"].str.startswith(BASELINE)]
        varying = [column for column in ("corpus", "model") if rows[column].nunique() > 1] or ["model"]
        for (corpus, model), own in rows.groupby(["corpus", "model"], sort=False):
            best = self.best_layers[(self.best_layers["corpus"] == corpus) & (self.best_layers["model"] == model)]
            names = {"corpus": corpus, "model": self.short_name(model)}
            yield Series(", ".join(names[column] for column in varying), corpus, model, own, best.set_index("target"))

    def short_name(self, model: str) -> str:
        """A hub id without its owner, where that still tells the models apart."""
        names = {entry["name"] for run in self.runs for entry in run.get("models", [])}
        shortened = [_HUB_OWNER.sub("", name) for name in (model, *names - {model})]
        return shortened[0] if shortened.count(shortened[0]) == 1 else model

    def only(self, models: Sequence[str] | None = None, targets: Sequence[str] | None = None) -> "Results":
        """The same results for some models, and some targets or families."""
        table, best = self.table, self.best_layers
        for what, names, columns in (("model", models, ["model"]), ("target", targets, ["target", "family"])):
            if names is not None:
                wanted = [names] if isinstance(names, str) else list(names)
                known = pd.unique(table[columns].to_numpy().ravel())
                for name in set(wanted) - set(known):
                    raise unknown(what, name, known)
                baselines = table["model"].str.startswith(BASELINE) & (what == "model")
                table, best = (
                    table[table[columns].isin(wanted).any(axis=1) | baselines],
                    best[best[columns].isin(wanted).any(axis=1)],
                )
        return replace(self, table=table, best_layers=best)

    def save_data(self, folder: Path) -> None:
        for name, file in FILES.items():
            if name == "skipped" or not getattr(self, name).empty:
                write_csv(getattr(self, name), folder / file, digits=8)
        described = self.runs[0] if len(self.runs) == 1 else {"runs": self.runs}
        write_json(folder / "run.json", {"format": FORMAT_VERSION, **described})

    @classmethod
    def load(cls, folder: Path) -> "Results":
        OutputFolder(folder)  # finishes a move that was cut short
        try:
            described = json.loads((folder / "run.json").read_bytes())
            present = {name: folder / file for name, file in FILES.items() if (folder / file).exists()}
            tables = {name: read_csv(path, _TEXT_COLUMNS) for name, path in present.items()}
        except (OSError, ValueError) as error:
            raise InputError(
                f"{folder} is not a folder written by run, select or compare: {first_line(error)}"
            ) from error
        if described.pop("format", None) != FORMAT_VERSION:
            raise InputError(f"{folder} was written in a format that this speechprobe does not know. Upgrade it.")
        if tables.keys() <= {"skipped"} or described.get("command", "").startswith("mos"):
            raise InputError(f"{folder} holds no results of run, select or compare.")
        tables = {name: table.fillna(dict.fromkeys(_TEXT_COLUMNS, "")) for name, table in tables.items()}
        predictions = folder / "predictions.parquet"
        return cls(described.get("runs", [described]), held_out=predictions if predictions.exists() else None, **tables)

    def __repr__(self) -> str:
        from speechprobe.report.findings import summary

        return summary(self)

    def _repr_html_(self) -> str:
        from speechprobe.report.page import notebook_view

        return notebook_view(self)


def merge(parts: Sequence[Results], names: Sequence[str]) -> Results:
    """Runs share a corpus name if their conditions and every result that both have agree. Others add their folder's."""
    if len(parts) == 1:
        return parts[0]
    claims: dict[tuple[str, str], dict[Any, Any]] = {}
    tables: dict[str, list[pd.DataFrame]] = {name: [] for name in FILES}
    runs = []
    for part, folder_name in zip(parts, names, strict=True):
        renamed = {}
        for run in part.runs:
            label, attempt = run["corpus"], 0
            own = _claims(part, run)
            while any(claims.get((run["command"], label), {}).get(key, value) != value for key, value in own.items()):
                attempt += 1
                label = f"{run['corpus']} ({folder_name}{f' {attempt}' if attempt > 1 else ''})"
            claims.setdefault((run["command"], label), {}).update(own)
            renamed[run["corpus"]] = label
            runs.append(run | {"corpus": label})
        for name, collected in tables.items():
            table = getattr(part, name)
            collected.append(table.assign(corpus=table["corpus"].map(renamed)) if "corpus" in table else table)
    identities = ("corpus", "model", "layer", "target", "model_a", "layer_a", "model_b", "layer_b", *Skip._fields)
    joined = {name: pd.concat(collected, ignore_index=True) for name, collected in tables.items()}
    distinct = {
        name: t.drop_duplicates([c for c in identities if c in t]) if len(t) else t for name, t in joined.items()
    }
    return Results(runs, **distinct)


def _claims(part: Results, run: dict[str, Any]) -> dict[Any, Any]:
    """What a run says of each model and target. Of the baselines, only those of the labels and audio alone count."""
    claims: dict[Any, Any] = {"conditions": run["conditions"]}
    tables = {
        "model target": [part.layers, part.table if part.table.empty else with_scores(part.table)],
        "model_a model_b": [part.similarity],
    }
    for keys, table in ((keys.split(), table) for keys, own in tables.items() for table in own if len(table)):
        for key, rows in table[table["corpus"] == run["corpus"]].groupby(keys):
            if key[0] != f"{BASELINE}random":
                claims[key] = [f"{value:.4f}" for value in rows["score" if "score" in rows else "cka"]]
    return claims


def with_scores(rows: pd.DataFrame) -> pd.DataFrame:
    """``score`` and its bounds: R² for numbers and accuracy for classes."""
    return rows.assign(
        **{f"score{end}": rows[f"r2{end}"].fillna(rows[f"accuracy{end}"]) for end in ("", "_low", "_high")}
    )


def layer_order(sequences: Sequence[Sequence[str]]) -> list[str]:
    """One axis for several models: shared names coincide, and each model keeps its order where it can."""
    order: list[str] = []
    for names in sequences:
        shared = [order.index(name) for name in names if name in order]
        position = shared[0] if shared else len(order)
        for name in dict.fromkeys(names):
            if name not in order:
                order.insert(position, name)
            position = order.index(name) + 1
    return order
