"""Output never replaces what is the user's."""

import errno
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import speechprobe
from speechprobe import InputError
from speechprobe.storage.output import Claim, OutputFolder
from tests.builders import write_audio, write_text


def publish(folder, files):
    with OutputFolder(folder, Claim("run")).publishing() as target:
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


@pytest.mark.parametrize("name", ["metadata.csv", "a.wav"])
def test_an_output_file_never_replaces_a_file_of_the_corpus(tmp_path, name):
    write_audio(tmp_path / "a.wav")
    write_text(tmp_path / "metadata.csv", "id,file_name,mos\nx,a.wav,3\n")
    for _ in range(2):
        speechprobe.compute_features(tmp_path, "total_duration", out=tmp_path / "ours.csv")
    with pytest.raises(InputError, match="did not write it"):
        speechprobe.compute_features(tmp_path, "total_duration", out=tmp_path / name)


def test_a_file_is_replaced_only_if_it_is_ours_unchanged_and_of_the_same_study(tmp_path, manifest):
    out = tmp_path / "f.csv"
    speechprobe.compute_features(manifest, "total_duration", out=out)
    speechprobe.compute_features(manifest, "total_duration,height", out=out)  # holds all that the first had
    with pytest.raises(InputError, match="another study, which differs in: limit, targets"):
        speechprobe.compute_features(manifest, "height", out=out, limit=5)
    assert pd.read_csv(out).shape == (48, 3)
    speechprobe.compute_features(manifest, "height", out=out, limit=5, overwrite=True)
    assert pd.read_csv(out).shape == (5, 2)
    out.write_text(edited := out.read_text() + "mine,1\n")
    with pytest.raises(InputError, match="edited since"):
        speechprobe.compute_features(manifest, "height", out=out, limit=5, overwrite=True)
    assert out.read_text() == edited


def test_studies_of_tables_in_memory_are_told_apart(tmp_path):
    first, second = (pd.DataFrame({"path": [write_audio(tmp_path / f"{name}.wav")]}) for name in "ab")
    speechprobe.compute_features(first, "total_duration", out=tmp_path / "f.csv")
    with pytest.raises(InputError, match="differs in: corpus"):
        speechprobe.compute_features(second, "total_duration", out=tmp_path / "f.csv")


@pytest.mark.slow
def test_another_models_results_are_replaced_only_when_asked(tmp_path, manifest, checkpoint, cli):
    def run(model, *more):
        arguments = "--targets", "height", "--probe", "ridge", "--layers", "layer1", "--out", tmp_path, *more
        status, _, errors = cli("run", manifest, "--model", checkpoint(model), *arguments)
        return status, errors, pd.read_csv(tmp_path / "best_layers.csv")["model"].tolist()

    assert run("wav2vec2")[0] == 0
    status, errors, models = run("wavlm")
    assert (status, "differs in: models" in errors, models) == (2, True, ["small-wav2vec2"])
    assert run("wavlm", "--overwrite")[2] == ["small-wavlm"]


def test_an_option_that_takes_one_value_is_not_taken_twice(cli):
    status, _, errors = cli("erase", "c", "--model", "a", "--model", "b", "--label", "l", "--out", "o")
    assert (status, "--model takes one value" in errors) == (2, True)


def test_ids_are_the_same_in_tables_and_arrays(tmp_path, model):
    write_audio(tmp_path / "c/-0DLPzs.wav")
    speechprobe.compute_features(tmp_path / "c", "total_duration", out=tmp_path / "f.csv")
    speechprobe.embed(tmp_path / "c", model, export=tmp_path / "v.npz")
    assert pd.read_csv(tmp_path / "f.csv")["id"].tolist() == np.load(tmp_path / "v.npz")["ids"].tolist() == ["-0DLPzs"]


def fail_with(number):
    def fail(*arguments):
        raise OSError(number, os.strerror(number))

    return fail


def test_a_file_system_without_locks_is_written_to(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", fail_with(errno.ENOLCK))
    publish(tmp_path, {"a": "1"})
    assert contents(tmp_path) == {"a": "1"}


def test_a_full_disk_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", fail_with(errno.ENOSPC))
    with pytest.raises(OSError, match=f"No space left on device: '{tmp_path}'"):
        publish(tmp_path, {"a": "1"})
