"""The baselines of frame probes and units: MFCCs and log-mel bands, alone and with their neighbouring frames."""

from pathlib import Path

import librosa
import numpy as np
import torch
from torch import Tensor, nn

from speechprobe.extract.encoder import Encoder, Tap

_RATE, _WINDOW, _HOP, _FFT = 16000, 400, 160, 512
_COEFFICIENTS, _LIFTER, _CEPSTRAL_BANDS, _BANDS = 13, 22, 23, 80
# In frames of 10 ms. Without neighbours, every layer would win by its context alone.
_NEIGHBOURS = (-8, -4, -2, 0, 2, 4, 8)


class _Outlets(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mfcc, self.mfcc_context, self.log_mel_context = nn.Identity(), nn.Identity(), nn.Identity()

    def forward(self, features: Tensor) -> None:
        mfcc, log_mel = features.split([3 * _COEFFICIENTS, _BANDS], 2)
        self.mfcc(mfcc)
        frames = torch.arange(features.shape[1])[:, None] + torch.tensor(_NEIGHBOURS)
        frames = frames.clamp(0, features.shape[1] - 1)
        self.mfcc_context(mfcc[:, frames].flatten(2))
        self.log_mel_context(log_mel[:, frames].flatten(2))


class _Spectra(Encoder):
    """HuBERT's MFCCs, which are Kaldi's: 13 coefficients, with first and second deltas. Frame ``i`` is at 5 + 10i ms."""

    tunable = False

    def __init__(self) -> None:
        outlets = _Outlets()
        taps = [Tap(name, module, hop=_HOP, first=_HOP / 2) for name, module in outlets.named_children()]
        super().__init__(outlets, taps, _RATE, _HOP)
        self._filters = [
            librosa.filters.mel(sr=_RATE, n_fft=_FFT, n_mels=bands, fmin=20, htk=True, norm=None)
            for bands in (_CEPSTRAL_BANDS, _BANDS)
        ]

    def prepare(self, samples: np.ndarray) -> Tensor:
        emphasised = librosa.effects.preemphasis(np.pad(samples, (_FFT - _HOP) // 2), coef=0.97)
        power = np.abs(librosa.stft(emphasised, n_fft=_FFT, hop_length=_HOP, win_length=_WINDOW, center=False)) ** 2
        few, many = (np.log(np.maximum(filters @ power, np.finfo(np.float32).eps)) for filters in self._filters)
        # librosa's own lifter counts the coefficients from 1, and Kaldi's from 0.
        lifter = 1 + _LIFTER / 2 * np.sin(np.pi * np.arange(_COEFFICIENTS) / _LIFTER)
        orders = [librosa.feature.mfcc(S=few, n_mfcc=_COEFFICIENTS) * lifter[:, None]]
        for _ in range(2):
            orders.append(librosa.feature.delta(orders[-1], width=5, mode="nearest"))
        return torch.from_numpy(np.concatenate([*orders, many], dtype=np.float32).T)[None]


def load(path: Path | None, pretrained: bool) -> Encoder:
    return _Spectra()
