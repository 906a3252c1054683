"""DNSMOS P.835 and P.808: the mean over windows of 9.01 s, a second apart.

Microsoft's script finds a window's end in floating point, and so drops windows 7 to 23. Here all are scored.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx.utils import Extractor
from speechmos.dnsmos import DNSMOS

from speechprobe.progress import stop_if_asked
from speechprobe.quality.metrics.adapters.onnx_models import runner

_SECOND, _WINDOW = 16000, 144160
_FRAMES_A_SECOND, _SECONDS = 100, 9
_REACH = 4  # frames that the first four convolutions see on either side; their pooling then halves time
_CUTS = ("input_1", "adjusted_input6", "mos_estimator_logpow/conv2d_3/Relu:0_pooling0", "Identity:0")


class _Signal:
    """The P.835 model, cut in three. The middle part does 97% of the work and is local, so windows can share it."""

    def __init__(self, file: Path):
        whole = Extractor(onnx.shape_inference.infer_shapes(onnx.load(file)))
        parts = [whole.extract_model([start], [end]) for start, end in pairwise(_CUTS)]
        middle = parts[1].graph
        del middle.value_info[:]
        for end in (*middle.input, *middle.output):
            end.type.tensor_type.shape.dim[2].dim_param = end.name
        self.spectrum, self.local, self.rest = (runner(part.SerializeToString()) for part in parts)

    def windows(self, samples: np.ndarray, count: int) -> Iterator[np.ndarray]:
        padded = np.pad(samples, (0, _WINDOW))
        starts = range(0, (count + _SECONDS - 1) * _SECOND, _SECONDS * _SECOND)
        frames = np.concatenate([self.spectrum(padded[start : start + _WINDOW]) for start in starts], 1)
        edge = _REACH // 2

        @functools.lru_cache(_SECONDS)
        def second(number: int) -> np.ndarray:
            start = number * _FRAMES_A_SECOND
            states = self.local(frames[:, max(0, start - _REACH) : start + _FRAMES_A_SECOND + _REACH])
            return states[:, edge if number else 0 :][:, : _FRAMES_A_SECOND // 2]

        for number in range(count):
            stop_if_asked()
            window = frames[:, number * _FRAMES_A_SECOND : (number + _SECONDS) * _FRAMES_A_SECOND]
            states = np.concatenate([second(number + later) for later in range(_SECONDS)], 1)
            # Beyond a window's ends the model sees zeros, not the clip.
            states[:, :edge] = self.local(window[:, : 2 * _REACH])[:, :edge]
            states[:, -edge:] = self.local(window[:, -2 * _REACH :])[:, -edge:]
            yield self.rest(states)


def load(files: Mapping[str, Path], device: str) -> Callable[[np.ndarray, int], list[float]]:
    signal, overall = _Signal(files["sig_bak_ovr.onnx"]), runner(files["model_v8.onnx"])
    makers = DNSMOS.__new__(DNSMOS)  # for its features and calibration, without a second copy of the models

    def score(samples: np.ndarray, rate: int) -> list[float]:
        while len(samples) < _WINDOW:
            samples = np.tile(samples, 2)
        count = max(1, len(samples) // _SECOND - _SECONDS)
        sig, bak, ovrl = makers.get_polyfit_val(*np.transpose(list(signal.windows(samples, count))), False)
        windows = (samples[number * _SECOND :][: _SECONDS * _SECOND] for number in range(count))
        return [ovrl.mean(), sig.mean(), bak.mean(), np.mean([overall(makers.audio_melspec(w)) for w in windows])]

    return score
