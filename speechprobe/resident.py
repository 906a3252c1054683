"""The one model that a process keeps loaded on each device, which its threads share."""

import gc
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Model = TypeVar("Model")
_lock = threading.RLock()
_loaded: dict[str, tuple[Hashable, Any]] = {}


def resident(key: Hashable, device: str, load: Callable[[], Model]) -> Model:
    """The model that ``key`` stands for. Any other on that device is dropped before it is loaded."""
    with _lock:
        if device in _loaded and _loaded[device][0] != key:
            del _loaded[device]
            gc.collect()  # hooks tie a model into cycles, which would keep it in memory beside the next
        if device not in _loaded:
            _loaded[device] = key, load()
        return _loaded[device][1]


def release() -> None:
    with _lock:
        if _loaded:
            _loaded.clear()
            gc.collect()
