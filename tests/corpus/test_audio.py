import numpy as np
import pytest
import soxr

from speechprobe.corpus.audio import Audio
from speechprobe.errors import Unusable
from tests.builders import voice, write_audio


@pytest.mark.parametrize(
    ("name", "rate", "options"),
    [
        *(
            (f"{depth}.wav", 44100, {"subtype": depth})
            for depth in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")
        ),
        ("a.wav", 8000, {"subtype": "ULAW"}),
        ("a.flac", 96000, {}),
        ("a.mp3", 22050, {}),
        ("a.ogg", 32000, {}),
        ("a.opus", 48000, {"format": "OGG", "subtype": "OPUS"}),
        ("a.sph", 16000, {"format": "NIST"}),
    ],
)
def test_every_format_gives_the_same_sound(tmp_path, name, rate, options):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 220 * np.arange(rate) / rate)

    samples = Audio(
        write_audio(tmp_path / name, np.stack([1.5 * tone(rate), 0.5 * tone(rate)], 1), rate, **options)
    ).load(16000)
    assert (samples.dtype, samples.shape) == (np.float32, (16000,))
    assert np.abs(samples - tone(16000))[800:-800].max() < 0.06


def test_reading_in_blocks_equals_reading_at_once(tmp_path, monkeypatch):
    channels = np.stack([voice(2, 100 + 30 * n, 44100) for n in range(6)], 1)
    monkeypatch.setattr("speechprobe.corpus.audio._BLOCK_FRAMES", 5000)
    found = Audio(write_audio(tmp_path / "a.wav", channels, 44100, subtype="FLOAT"), 0.5, 1.5).load(16000)
    assert np.allclose(found, soxr.resample(channels[22050:66150].mean(1), 44100, 16000), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "spoil", "reason"),
    [
        ("a.wav", lambda path: path.write_bytes(b""), "empty"),
        ("a.wav", lambda path: write_audio(path, np.zeros(0)), "empty"),
        ("a.wav", lambda path: write_audio(path, np.full(999, 0.1)), "silent"),
        ("a.wav", lambda path: write_audio(path, np.full(999, np.nan), subtype="FLOAT"), "NaN"),
        ("a.wav", lambda path: path.write_bytes(b"text" * 99), "corrupt"),
        ("a.wav", lambda path: path.write_bytes(path.read_bytes()[:5000]), "cut short"),
        ("a.flac", lambda path: path.write_bytes(path.read_bytes()[:5000]), "corrupt"),
        *(
            (f"a.{kind}", lambda path: path.write_bytes(path.read_bytes()[:2500]), "cut short")
            for kind in ("aiff", "nist", "mp3")
        ),
        ("a.wav", lambda path: path.unlink(), "not found"),
        ("a.wav", lambda path: path.write_bytes(b"\0\0\0\x20ftypM4A " * 9), "ffmpeg"),
        (
            "a.wav",
            lambda path: path.write_bytes(b"NIST_1A\n 1024\nsample_coding -s26 pcm,embedded-shorten-v2.00"),
            "sph2pipe",
        ),
        ("a.wav", lambda path: write_audio(path, voice(1), rate=1), "too long"),
    ],
)
def test_unusable_audio_gives_its_reason(tmp_path, name, spoil, reason):
    spoil(write_audio(tmp_path / name, voice(1)))
    with pytest.raises(Unusable, match=reason):
        Audio(tmp_path / name).inspect()


def test_a_segment_past_the_end_is_refused(tmp_path):
    with pytest.raises(Unusable, match="past the file's end"):
        Audio(write_audio(tmp_path / "a.wav", voice(1)), 0.5, 3).inspect()
