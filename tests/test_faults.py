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
from hypothesis import given
from hypothesis import strategies as st

import speechprobe
from speechprobe import InputError
from speechprobe.corpus.audio import Audio
from speechprobe.storage.cache import Store
from speechprobe.storage.output import OutputFolder
from speechprobe.storage.shards import DamagedShard, Entry, read_tensors, write_shard
from speechprobe.workflows.extraction import Extraction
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


@given(position=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7), cut=st.booleans())
def test_any_flipped_bit_or_truncation_is_detected(tmp_path_factory, position, bit, cut):
    entries = {"a": Entry({"x": 1}, {"v": np.ones((2, 3), np.float32)}), "b": Entry(failure="why")}
    shard = write_shard(tmp_path_factory.mktemp("shard"), entries)
    content = bytearray(shard.read_bytes())
    content[int(position * len(content))] ^= 1 << bit
    shard.write_bytes(content[: int(position * len(content))] if cut else content)
    with pytest.raises(DamagedShard):
        read_tensors(shard)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:-900] + bytes(99) + data[-801:],
        lambda data: data[:40000] + b"\x55" + data[40001:],
    ],
)
def test_a_damaged_cache_is_recomputed(manifest, model, tmp_path, spoil):
    clean = dict(speechprobe.embed(manifest, model, cache=tmp_path))
    for shard in tmp_path.rglob("*.safetensors"):
        shard.write_bytes(spoil(shard.read_bytes()))
    assert_same(speechprobe.embed(manifest, model, cache=tmp_path), clean)


def test_cache_list_verify_and_remove(manifest, model, tmp_path, cli):
    speechprobe.embed(manifest, model, cache=tmp_path)
    assert speechprobe.cache_list(tmp_path).set_index("step").at["Extracting small-wav2vec2", "entries"] == 48
    shard = next(tmp_path.glob("v1/vectors-*/*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:-1])
    foreign = write_text(shard.with_name("notes.txt"), "mine")
    assert "\n1 of " in cli("cache", "verify", "--cache", tmp_path)[1]
    assert cli("cache", "remove", "nothing", "--cache", tmp_path)[0] == 2
    assert cli("cache", "remove", "all", "--cache", tmp_path)[0] == 0
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [foreign]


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
    assert (status, errors) == (1, "speechprobe: [Errno 28] No space left on device\n")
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


def publish(folder, files):
    with OutputFolder(folder).publishing("run") as target:
        for name, text in files.items():
            if text is None:
                raise KeyboardInterrupt
            write_text(target / name, text)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".speechprobe" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_results_are_replaced_only_by_a_complete_set_and_other_files_stay(tmp_path):
    publish(tmp_path, {"a.csv": "1", "figures/old.png": "1", "figures/kept.png": "1"})
    mine = {"figures/mine.png": "mine", "figures/kept.png": "edited"}
    for name, text in mine.items():
        write_text(tmp_path / name, text)
    with pytest.raises(KeyboardInterrupt):
        publish(tmp_path, {"a.csv": "2", "b.csv": None})
    for name in mine:
        with pytest.raises(InputError, match=f"did not write, or that were edited since: {name}"):
            publish(tmp_path, {"a.csv": "2", name: "2"})
    assert contents(tmp_path) == {"a.csv": "1", "figures/old.png": "1"} | mine
    publish(tmp_path, {"a.csv": "3"})
    assert contents(tmp_path) == {"a.csv": "3"} | mine


def test_a_move_that_was_cut_short_is_finished_by_the_next_reader(tmp_path, monkeypatch):
    publish(tmp_path, {"a": "1", "b": "1"})
    move = Path.replace

    def die_at_b(path, target):
        if target.name == "b":
            raise KeyboardInterrupt
        return move(path, target)

    with monkeypatch.context() as dying:
        dying.setattr(Path, "replace", die_at_b)
        with pytest.raises(KeyboardInterrupt):
            publish(tmp_path, {"a": "2", "b": "2"})
    OutputFolder(tmp_path)
    assert contents(tmp_path) == {"a": "2", "b": "2"}


def test_what_format_1_stored_still_opens(tmp_path):
    """The sample was written once and is never regenerated: a later format must read it, or migrate it."""
    sample = shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "sample")
    store = Store.open(sample / "cache", "vectors", {"sample": 1})
    assert store.verify() == []
    assert (store.record("first"), store.failure("second")) == ({"seconds": 1.5}, "too short")
    assert store.read(["first"], "layer0")[0].tolist() == [[0, 1, 2], [3, 4, 5]]
    results = speechprobe.make_report([sample / "run", sample / "select"], tmp_path / "report")
    assert results.table["layer"].tolist() == ["conv2", "random", "duration", "log-mel", "mean"]
    assert results.layers.loc[results.layers["saved"], "layer"].item() == "conv2"
    assert len(speechprobe.load_results(sample / "run").predictions) == 5 * 20
    clips, model = speechprobe.read_corpus([voice(1, 110), voice(1, 250)], sample_rate=16000), sample / "model"
    assert speechprobe.predict(sample / "select", clips, model=model)["register"].tolist() == ["low", "high"]
    rated = speechprobe.predict_mos(sample / "mos", clips, models=[model])
    assert rated["mos"].tolist() == pytest.approx([109.125, 240.601], abs=0.05)


def test_a_passing_read_error_is_not_remembered(tmp_path, monkeypatch):
    file, load = write_audio(tmp_path / "audio/a.wav", voice(0.5, 133)), Audio.load
    write_audio(tmp_path / "audio/b.wav")
    with monkeypatch.context() as flaky:
        flaky.setattr(
            Audio, "load", lambda self, rate: load(Audio(tmp_path / "gone") if self.source == file else self, rate)
        )
        assert speechprobe.compute_features(file.parent, "mean_pitch", cache=tmp_path)["mean_pitch"].count() == 1
    assert speechprobe.compute_features(file.parent, "mean_pitch", cache=tmp_path)["mean_pitch"].count() == 2


@pytest.mark.parametrize("name", ["metadata.csv", "a.wav"])
def test_an_output_file_never_replaces_a_file_of_the_corpus(tmp_path, name):
    write_audio(tmp_path / "a.wav")
    write_text(tmp_path / "metadata.csv", "id,file_name,mos\nx,a.wav,3\n")
    for _ in range(2):
        speechprobe.compute_features(tmp_path, "total_duration", out=tmp_path / "ours.csv")
    with pytest.raises(InputError, match="corpus itself"):
        speechprobe.compute_features(tmp_path, "total_duration", out=tmp_path / name)
