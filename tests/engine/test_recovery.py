"""Kills, full disks, damage and edits: nothing finished is lost, and nothing stale is served."""

import errno
import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import safetensors.torch

import speechprobe
from speechprobe.corpus.audio import Audio
from speechprobe.extract.extraction import Extraction
from tests.builders import voice, write_audio, write_text
from tests.conftest import start_cli


def assert_same(found, expected):
    assert all(np.array_equal(found[layer], expected[layer]) for layer in expected)


@pytest.fixture
def extracted(monkeypatch):
    """The items that reach a model."""
    items, extract = [], Extraction.alone
    monkeypatch.setattr(Extraction, "alone", lambda *arguments: items.append(arguments[-1]) or extract(*arguments))
    return items


def test_edited_audio_and_new_weights_are_never_served_stale(model, tmp_path, extracted):
    own = shutil.copytree(model, tmp_path / "model")
    files = [write_audio(tmp_path / f"audio/{n}.wav", voice(0.5, 100 + n)) for n in range(3)]
    first = dict(speechprobe.embed(tmp_path / "audio", own))
    before = files[0].stat()
    write_audio(files[0], voice(0.5, 222))
    os.utime(files[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    files[2].rename(tmp_path / "audio/renamed.wav")
    extracted.clear()
    second = dict(speechprobe.embed(tmp_path / "audio", own))
    assert len(extracted) == 1
    assert (first["layer2"] == second["layer2"]).all(1).tolist() == [False, True, True]
    weights = safetensors.torch.load((own / "model.safetensors").read_bytes())
    weights["wav2vec2.encoder.layers.1.final_layer_norm.bias"] += 1
    safetensors.torch.save_file(weights, own / "model.safetensors", {"format": "pt"})
    assert np.allclose(speechprobe.embed(tmp_path / "audio", own)["layer2"], second["layer2"] + 1, atol=1e-5)


@pytest.mark.slow
def test_a_changed_transcript_is_never_served_stale(checkpoint, tmp_path):
    write_audio(tmp_path / "a.wav")
    found = []
    for text in ("The dog barked.", "The dog chased the cat."):
        write_text(tmp_path / "a.txt", text)
        nouns = speechprobe.compute_features(tmp_path, "total_nouns")["total_nouns"].item()
        found.append((nouns, speechprobe.embed(tmp_path, checkpoint("bert"))["layer2"]))
    assert [nouns for nouns, _ in found] == [1, 2]
    assert not np.allclose(found[0][1], found[1][1])


def test_a_full_disk_ends_the_run_cleanly_and_loses_nothing_finished(
    manifest, model, tmp_path, cli, monkeypatch, extracted
):
    half = speechprobe.read_corpus(manifest, limit=24)
    speechprobe.embed(half, model, cache=tmp_path)
    write = Path.write_bytes

    def write_half(path, data):
        write(path, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full:
        full.setattr(Path, "write_bytes", write_half)
        status, _, errors = cli("extract", manifest, "--model", model, "--cache", tmp_path, "--quiet")
    assert (status, errors.count("\n")) == (1, 1)
    assert errors.startswith(f"speechprobe: [Errno 28] No space left on device: '{tmp_path}")
    assert not list(tmp_path.rglob("*.partial"))
    extracted.clear()
    resumed = speechprobe.embed(manifest, model, cache=tmp_path)
    assert len(extracted) == 24
    assert_same(resumed, speechprobe.embed(manifest, model))


@pytest.fixture(scope="module")
def long_job(tmp_path_factory):
    """Enough segments of one recording to keep the workers busy for several seconds."""
    folder = tmp_path_factory.mktemp("long")
    write_audio(folder / "a.wav", voice(30))
    pd.DataFrame({"path": "a.wav", "start": np.arange(120) / 100}).to_csv(folder / "m.csv", index=False)
    return folder / "m.csv"


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.slow
def test_a_stopped_run_leaves_no_orphans_and_resumes_to_the_same_result(long_job, tmp_path, stop):
    arguments = (
        "features",
        long_job,
        "--targets",
        "acoustic",
        "--out",
        tmp_path / "f.csv",
        "--cache",
        tmp_path,
        "--jobs",
        2,
    )
    process = start_cli(
        *arguments, start_new_session=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
    )
    while not list(tmp_path.glob("v1/targets-*/*.safetensors")):
        assert process.poll() is None
        time.sleep(0.02)
    children = psutil.Process(process.pid).children(recursive=True)
    (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
    errors = process.communicate(timeout=60)[1]  # ends only once every worker has closed the pipes
    assert children
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, 3)[1])
    assert process.returncode == (130 if stop == signal.SIGINT else -stop)
    assert "Traceback" not in errors
    assert not (tmp_path / "f.csv").exists()
    assert 0 < speechprobe.cache_list(tmp_path).set_index("step").at["Acoustic targets", "entries"] < 120
    assert speechprobe.compute_features(long_job, "acoustic", cache=tmp_path).equals(
        speechprobe.compute_features(long_job, "acoustic")
    )


@pytest.mark.slow
def test_two_jobs_share_one_cache(manifest, model, tmp_path):
    jobs = [
        start_cli("extract", manifest, "--model", model, "--cache", tmp_path, "--export", tmp_path / f"{n}.npz")
        for n in (1, 2)
    ]
    for number, job in enumerate(jobs, 1):
        job.communicate()
        assert job.returncode == 0
        assert_same(np.load(tmp_path / f"{number}.npz"), speechprobe.embed(manifest, model))
    assert speechprobe.cache_verify(tmp_path)["damaged"].sum() == 0


def test_a_passing_read_error_is_not_remembered(tmp_path, monkeypatch):
    file, load = write_audio(tmp_path / "audio/a.wav", voice(0.5, 133)), Audio.load
    write_audio(tmp_path / "audio/b.wav")
    with monkeypatch.context() as flaky:
        flaky.setattr(
            Audio, "load", lambda self, rate: load(Audio(tmp_path / "gone") if self.source == file else self, rate)
        )
        assert speechprobe.compute_features(file.parent, "mean_pitch", cache=tmp_path)["mean_pitch"].count() == 1
    assert speechprobe.compute_features(file.parent, "mean_pitch", cache=tmp_path)["mean_pitch"].count() == 2
