"""Log-mel spectrograms, for Mockingjay's front end and for the log-mel baseline."""

import torch
from torch import Tensor, nn
from torch.nn import functional

RATE = 16000
_FRAMES_AT_ONCE = 8192


class LogMel(nn.Module):
    """Natural log of power in HTK mel bands from 0 to 8 kHz. Frames are centred, with reflection at the ends."""

    filters: Tensor
    taper: Tensor

    def __init__(self, bands: int = 80, fft: int = 400, window: int = 400, hop: int = 160):
        super().__init__()
        self.fft, self.hop = fft, hop
        top = 2595 * torch.log10(torch.tensor(1 + RATE / 2 / 700))
        edges = 700 * (10 ** (torch.linspace(0, top, bands + 2) / 2595) - 1)
        distances = edges - torch.linspace(0, RATE / 2, fft // 2 + 1)[:, None]
        rising, falling = -distances[:, :-2] / edges.diff()[:-1], distances[:, 2:] / edges.diff()[1:]
        self.register_buffer("filters", torch.minimum(rising, falling).clamp(min=0), persistent=False)
        margin = (fft - window) // 2
        taper = functional.pad(torch.hann_window(window), (margin, fft - window - margin))
        self.register_buffer("taper", taper, persistent=False)

    def forward(self, waveform: Tensor) -> Tensor:
        """From (1, samples) to (1, frames, bands)."""
        frames = functional.pad(waveform, (self.fft // 2,) * 2, "reflect")[0].unfold(0, self.fft, self.hop)
        power = (torch.fft.rfft(block * self.taper).abs().square() for block in frames.split(_FRAMES_AT_ONCE))
        return (torch.cat([block @ self.filters for block in power]) + 1e-10).log()[None]
