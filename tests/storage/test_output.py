"""Output never replaces what is the user's."""

from pathlib import Path

import pytest

import speechprobe
from speechprobe import InputError
from speechprobe.storage.output import OutputFolder
from tests.builders import write_audio, write_text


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


@pytest.mark.parametrize("name", ["metadata.csv", "a.wav"])
def test_an_output_file_never_replaces_a_file_of_the_corpus(tmp_path, name):
    write_audio(tmp_path / "a.wav")
    write_text(tmp_path / "metadata.csv", "id,file_name,mos\nx,a.wav,3\n")
    for _ in range(2):
        speechprobe.compute_features(tmp_path, "total_duration", out=tmp_path / "ours.csv")
    with pytest.raises(InputError, match="corpus itself"):
        speechprobe.compute_features(tmp_path, "total_duration", out=tmp_path / name)
