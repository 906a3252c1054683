"""The chunks in which a long clip is scored: 2 s long and a second apart, as in Ozkose et al."""

from collections.abc import Iterator

CHUNK_SECONDS, HOP_SECONDS = 2, 1
SHORTEST_SECONDS = 5  # a shorter clip is not scored in chunks


def slices(length: int, rate: int) -> Iterator[slice]:
    """The last one is moved back to end with the clip, since a shorter chunk would score lower and look like drift."""
    size = CHUNK_SECONDS * rate
    for start in [*range(0, length - size, HOP_SECONDS * rate), length - size]:
        yield slice(start, start + size)
