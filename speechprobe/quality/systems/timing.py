"""`time_system`: run a TTS or restoration system, and keep its output with the time that it took."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from speechprobe.errors import InputError, first_line
from speechprobe.progress import bar, log


def time_system(
    function: Callable[[Any], tuple[Any, int]], inputs: Mapping[str, Any], name: str = "system"
) -> pd.DataFrame:
    """Run a TTS or restoration system on each input, and keep its output with the time that it took.

    The function is called once beforehand to warm it up. Where a later call raises an error, the output is empty and
    counts as that system's failure.

    Parameters
    ----------
    function : callable
        Takes one input, and returns the samples and their rate.
    inputs : dict
        The inputs by sentence name. An input that is a ``str`` is also the clip's text.
    name : str
        The system's name.

    Returns
    -------
    DataFrame
        A corpus for `evaluate`, with the column ``elapsed``. Join several systems' with ``pandas.concat``.

    Examples
    --------
    >>> import numpy as np
    >>> def hum(text):
    ...     return np.sin(np.arange(16000) / 20), 16000
    >>> outputs = speechprobe.time_system(hum, {"a": "Good morning.", "b": "Good night."}, "hum")
    >>> outputs["id"].tolist()
    ['hum/a', 'hum/b']
    """
    if not inputs:
        raise InputError("Give at least one input.")
    function(next(iter(inputs.values())))
    rows = []
    with bar(f"Running {name}", len(inputs)) as progress:
        for sentence, given in inputs.items():
            start = time.perf_counter()
            try:
                samples, rate = function(given)
                # Copying a tensor waits for its device, so that the time covers all the work.
                samples = np.array(samples.detach().cpu().numpy() if hasattr(samples, "detach") else samples)
            except Exception as error:
                log.warning("%s failed on %s: %s", name, sentence, first_line(error))
                samples, rate = np.zeros(0, np.float32), 16000
            elapsed = time.perf_counter() - start
            text = given if isinstance(given, str) else None
            rows.append((f"{name}/{sentence}", name, str(sentence), text, samples, rate, elapsed))
            progress.update()
    return pd.DataFrame(rows, columns=["id", "system", "sentence", "text", "audio", "sample_rate", "elapsed"])
