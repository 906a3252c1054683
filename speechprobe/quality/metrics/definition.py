"""What a metric is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

Better = Literal["higher", "lower", "natural"]  # "natural": the nearer to natural speech, the better


class Column(NamedTuple):
    name: str
    better: Better = "higher"
    range: str = "1 to 5"


class Weights(NamedTuple):
    """Files from one place, each with its SHA-256 where that is known. ``name`` is their folder under ``--weights``.

    ``source`` is ``package:NAME/FOLDER``, ``hub:REPOSITORY@REVISION``, ``folder:PATH`` or the start of a URL.
    """

    name: str
    source: str
    files: Mapping[str, str | None]


@dataclass(frozen=True)
class Metric:
    """``kind`` says what the adapter gives: a clip's scores, its voice's vector, its transcript, or a set's score.

    It hears audio at ``rate``, or else at the file's own, in equal parts of at most ``longest`` seconds. It imports
    ``packages`` from our environment, or has one of its own with the ``environment`` requirements. Raise ``version``
    when its results change: it is part of the cache key.
    """

    name: str
    columns: tuple[Column, ...]
    adapter: str
    licence: str
    kind: Literal["scores", "voice", "transcript", "set", "timing"] = "scores"
    rate: int | None = 16000
    longest: float | None = None
    packages: tuple[str, ...] = ()
    environment: tuple[str, ...] = ()
    weights: tuple[Weights, ...] = ()
    real_weights: bool = False
    version: int = 1

    @property
    def commercial(self) -> bool:
        return "BY-NC" not in self.licence
