import io
import os
import shutil

import av
import numpy as np
import pytest
import soundfile
import soxr

import speechprobe
from speechprobe.corpus import decoders
from speechprobe.corpus.audio import Audio
from speechprobe.errors import Unusable
from speechprobe.extract.extraction import Extraction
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
    assert samples.dtype == np.float32
    assert samples.shape == pytest.approx((16000,), abs=64 if name == "a.ogg" else 0)  # FFmpeg ends Vorbis 4 ms early
    assert np.abs(samples - tone(16000)[: len(samples)])[800:-800].max() < 0.06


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
        ("a.wav", lambda path: path.write_bytes(b"\0\0\0\x20ftypM4A " * 9), "corrupt"),
        ("a.wav", lambda path: path.write_bytes(path.read_bytes() * 2), "only part of the file"),
        ("a.wav", lambda path: write_audio(path, voice(1) * 32768, subtype="FLOAT"), "floats must lie within"),
        ("a.wav", lambda path: write_audio(path, np.stack([voice(1), 1e-3 * voice(1, 99) - voice(1)], 1)), "cancel"),
        (
            "a.wav",
            lambda path: path.write_text(f"ffconcat version 1.0\nfile {write_audio(path.with_name('b.wav')).name}"),
            "corrupt",
        ),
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


def test_an_unknown_codec_is_given_as_the_reason(tmp_path):
    true = write_audio(tmp_path / "a.wav", voice(1), subtype="PCM_16").read_bytes()
    (tmp_path / "a.wav").write_bytes(true[:20] + b"\x28\0" + true[22:])  # the format tag of LRC
    with pytest.raises(Unusable, match="codec is not supported"):
        Audio(tmp_path / "a.wav").inspect()


def test_a_segment_past_the_end_is_refused(tmp_path):
    with pytest.raises(Unusable, match="past the file's end"):
        Audio(write_audio(tmp_path / "a.wav", voice(1)), 0.5, 3).inspect()


def encode(path, samples, codec, rate=48000, **options):
    with av.open(str(path), "w", options=options) as media:
        track = media.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        media.mux([*track.encode(frame), *track.encode(None)])
    return path


def as_mp3(samples):
    soundfile.write(file := io.BytesIO(), samples, 22050, format="MP3")
    return file.getvalue()


@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.mp4", "aac"), ("a.webm", "libopus")])
def test_other_containers_are_found_and_read_whole(tmp_path, name, codec):
    encode(tmp_path / name, voice(3, 200, 48000), codec, **({"movflags": "faststart"} if codec == "aac" else {}))
    (row,) = speechprobe.compute_features(tmp_path, "total_duration,mean_pitch").itertuples()
    assert (row.total_duration, row.mean_pitch) == (pytest.approx(3, abs=0.05), pytest.approx(200, abs=10))
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) // 2])
    with pytest.raises(Unusable, match="corrupt"):
        Audio(tmp_path / name).inspect()
    write_audio(tmp_path / "a.wav")
    assert [utterance.audio.source.name for utterance in speechprobe.read_corpus(tmp_path)] == ["a.wav"]


@pytest.mark.parametrize("form", ["joined", "joined with tags", "without its header frame"])
def test_an_mp3_is_read_to_its_end(tmp_path, form):
    samples = np.concatenate([voice(3, rate=22050), np.zeros(22050), voice(2, 220, 22050)])
    whole, tag = as_mp3(samples), b"ID3\4\0\0\0\0\0\x20" + bytes(32)
    parts = as_mp3(samples[:66150]), as_mp3(samples[66150:])
    contents = {"joined": b"".join(parts), "joined with tags": tag + tag.join(parts)}
    (tmp_path / "a.mp3").write_bytes(contents.get(form) or whole[whole.index(whole[:2], 100) :])
    assert Audio(tmp_path / "a.mp3").inspect()["seconds"] == pytest.approx(6, abs=0.15)


def test_a_tag_that_is_not_utf8_does_not_matter(tmp_path):
    plain = as_mp3(voice(2, rate=22050))
    title = b"\3" + "Müller".encode("cp1252")  # the first byte claims UTF-8
    frame = b"TIT2" + len(title).to_bytes(4) + bytes(2) + title
    (tmp_path / "plain.mp3").write_bytes(plain)
    (tmp_path / "tagged.mp3").write_bytes(b"ID3\4\0\0" + len(frame).to_bytes(4) + frame + plain)
    assert np.array_equal(Audio(tmp_path / "tagged.mp3").load(16000), Audio(tmp_path / "plain.mp3").load(16000))


@pytest.mark.parametrize("size", [0, 2_000_000_000, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_streamed_wav_is_read_whole(tmp_path, size):
    true = write_audio(tmp_path / "a.wav", voice(2), subtype="PCM_16").read_bytes()
    total = min(size + 36, 0xFFFFFFFF).to_bytes(4, "little")
    (tmp_path / "b.wav").write_bytes(true[:4] + total + true[8:40] + size.to_bytes(4, "little") + true[44:])
    assert np.array_equal(Audio(tmp_path / "a.wav").load(16000), Audio(tmp_path / "b.wav").load(16000))


def test_segments_of_compressed_audio_are_exact_and_it_is_decoded_once(tmp_path, monkeypatch):
    (path := tmp_path / "a.mp3").write_bytes(as_mp3(voice(5, rate=22050)))
    whole, decode, calls = Audio(path).load(22050), decoders._decode, []
    monkeypatch.setattr(decoders, "_decode", lambda *arguments: calls.append(decode(*arguments)))
    for start in (3, 1, 2):
        assert np.array_equal(Audio(path, start, start + 1).load(22050), whole[22050 * start : 22050 * (start + 1)])
    assert len(calls) == 1


def test_a_file_that_is_swapped_during_the_work_never_gets_the_others_vector(tmp_path, model, monkeypatch):
    path, other = write_audio(tmp_path / "c/a.wav", voice(1, 100)), write_audio(tmp_path / "b.wav", voice(1, 250))
    right, original = speechprobe.embed(path, model, cache=tmp_path / "apart")["layer1"], path.read_bytes()
    together = Extraction.together

    def swapping(self, items):
        shutil.copyfile(other, path)
        return together(self, items)

    with monkeypatch.context() as patch:
        patch.setattr(Extraction, "together", swapping)
        with pytest.raises(speechprobe.InputError, match="changed while"):
            speechprobe.embed(path, model, cache=tmp_path / "cache")
    path.write_bytes(original)
    assert np.array_equal(speechprobe.embed(path, model, cache=tmp_path / "cache")["layer1"], right)


def test_a_file_name_that_is_not_utf_8(tmp_path, cli):
    os.makedirs(folder := os.fsencode(tmp_path) + b"/J\xf6rg")
    os.rename(write_audio(tmp_path / "a.wav"), folder + b"/caf\xe9.wav")
    assert cli("features", os.fsdecode(folder), "--targets", "total_duration", "--out", tmp_path / "f.csv")[0] == 0
    assert (tmp_path / "f.csv").read_text() == "id,total_duration\ncaf\\xe9,0.4\n"
