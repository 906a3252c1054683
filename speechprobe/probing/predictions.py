"""Held-out predictions as one long table, built a layer at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet

from speechprobe.probing.folds import Split
from speechprobe.probing.labels import Labels
from speechprobe.probing.probes import HeldOutPredictions


class Part(NamedTuple):
    """The targets that share a split, and their held_out by model and layer."""

    labels: Labels
    split: Split
    held_out: Mapping[tuple[str, str], HeldOutPredictions]


@dataclass(frozen=True)
class Predictions:
    """``rows`` describes each row that was probed: its ``id``, and for a span its ``start`` and ``end``."""

    rows: pd.DataFrame
    first_seed: int
    parts: Sequence[Part] = field(default_factory=list)

    def frame(self) -> pd.DataFrame:
        return pyarrow.concat_tables(self._tables()).to_pandas()

    def write(self, path: Path) -> None:
        tables = self._tables()
        first = next(tables)
        with pyarrow.parquet.ParquetWriter(path, first.schema, compression="zstd") as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)

    def _tables(self) -> Iterator[pyarrow.Table]:
        described = pyarrow.Table.from_pandas(self.rows, preserve_index=False).replace_schema_metadata()
        class_names = dict.fromkeys(name for part in self.parts for name, _, _ in _probability_places(part.labels))
        for labels, split, held_out in self.parts:
            truth, targets = labels.values[split.test_rows], pyarrow.array(labels.names)
            classes = pyarrow.array([name for names in labels.classes for name in names], pyarrow.string())
            first_class = np.cumsum([0, *map(len, labels.classes)])
            for (model, layer), predicted in held_out.items():
                seed, row, target = np.nonzero(np.isfinite(predicted.predictions) & np.isfinite(truth))
                is_class = labels.is_class[target]
                columns = dict(zip(described.column_names, described.take(split.test_rows[row]).columns, strict=True))
                columns |= {"fold": split.test_folds[row], "seed": self.first_seed + seed}
                columns |= {
                    "model": pyarrow.repeat(model, len(row)),
                    "layer": pyarrow.repeat(layer, len(row)),
                    "target": targets.take(target),
                }
                for name, values in (
                    ("value", truth[row, target]),
                    ("predicted", predicted.predictions[seed, row, target]),
                ):
                    columns[name] = pyarrow.array(values, mask=is_class)
                    codes = first_class[target] + np.where(is_class, values, 0).astype(int)
                    columns[f"{name}_class"] = classes.take(pyarrow.array(codes, mask=~is_class))
                if any(part.labels.is_class.any() for part in self.parts):
                    columns["probability"] = pyarrow.array(predicted.confidence[seed, row, target], mask=~is_class)
                probabilities = {name: np.full(len(row), np.nan, np.float32) for name in class_names}
                for name, column, place in _probability_places(labels):
                    its = target == column
                    probabilities[name][its] = predicted.probabilities[seed[its], row[its], place]
                for name, values in probabilities.items():
                    columns[f"probability_{name}"] = pyarrow.array(values, from_pandas=True)
                yield pyarrow.table(columns)


def _probability_places(labels: Labels) -> Iterator[tuple[str, int, int]]:
    """Each class that has probabilities: its name, its target, and its column among them."""
    for column, places in enumerate(labels.probability_columns):
        for number, place in enumerate(range(places.start, places.stop)):
            yield labels.classes[column][number], column, place
