"""Progress bars, notes for the user, and the signal that stops worker threads."""

import logging
import sys
import threading
from contextvars import ContextVar
from typing import Any

log = logging.getLogger("speechprobe")
stop_signal: ContextVar[threading.Event | None] = ContextVar("stop_signal", default=None)


def bar(label: str, total: int | None, unit: str = "it", **options: Any) -> Any:
    """A bar with the time left. Raising the logger's level above WARNING silences it."""
    from tqdm import tqdm

    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        desc=label,
        total=total,
        unit=unit,
        smoothing=0.05,
        mininterval=0.2 if watched else 30,
        maxinterval=60,
        disable=log.level > logging.WARNING,
        **options,
    )


def stop_if_asked() -> None:
    """Long loops call this, since Ctrl-C reaches only the main thread."""
    signal = stop_signal.get()
    if signal is not None and signal.is_set():
        raise KeyboardInterrupt
