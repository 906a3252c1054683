"""The one model that a process keeps loaded, which its threads share."""

import gc
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Model = TypeVar("Model")
_lock = threading.RLock()
_loaded: dict[Hashable, Any] = {}


def resident(key: Hashable, load: Callable[[], Model]) -> Model:
    """The model that ``key`` stands for. Any other is dropped before it is loaded."""
    with _lock:
        if key not in _loaded:
            release()
            _loaded[key] = load()
        return _loaded[key]


def release() -> None:
    with _lock:
        if _loaded:
            _loaded.clear()
            gc.collect()  # hooks tie a model into cycles, which would keep it in memory beside the next
