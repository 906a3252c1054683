"""`Embeddings`: what `embed` gives back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import pandas as pd

from speechprobe.extract.layers import Layer
from speechprobe.storage.atomic import replacing


@dataclass(frozen=True, eq=False)
class Embeddings(Mapping[str, np.ndarray]):
    """A float32 (rows, width) array for each layer name, read from the cache when it is asked for.

    ``ids`` names each row's utterance. With phone or word pooling, ``spans`` gives its start, end and label.
    ``run`` is the run record.
    """

    model: str
    ids: Sequence[str]
    layers: Sequence[Layer]
    vectors: Mapping[str, np.ndarray]
    skipped: pd.DataFrame
    spans: pd.DataFrame | None = None
    run: Mapping[str, Any] | None = None

    def __getitem__(self, layer: str) -> np.ndarray:
        return self.vectors[layer]

    def __iter__(self) -> Iterator[str]:
        return iter(self.vectors)

    def __len__(self) -> int:
        return len(self.vectors)

    def __repr__(self) -> str:
        return f"<Embeddings of {self.model}: {len(self.ids)} rows; layers {', '.join(self)}>"

    def export(self, path: Path) -> None:
        """Write an .npz file that loads without pickle, one layer in memory at a time."""
        names = {"ids": np.array(self.ids, str)}
        if self.spans is not None:
            names |= {
                f"span_{c}": self.spans[c].to_numpy(str if c == "label" else float) for c in ("start", "end", "label")
            }
        with replacing(path) as temporary, ZipFile(temporary, "w") as archive:
            for arrays in (names, self):
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, array, allow_pickle=False)
