"""Listening tests as corpora."""

import pytest

import speechprobe
from tests.builders import write_audio, write_text


def test_ratings_by_listener_are_averaged(tmp_path):
    manifest = write_text(tmp_path / "m.csv", "path,listener,Score\na.wav,x,1\nb.wav,x,5\na.wav,y,4\na.wav,z,\n")
    corpus = speechprobe.read_corpus(manifest, average="score")
    assert (corpus.ids, corpus.column("score")) == (["a", "b"], ["2.5", "5.0"])


@pytest.mark.parametrize(
    ("audio", "lists", "header", "name", "system"),
    [
        ("main/DATA/wav", "main/DATA/sets/{}_mos_list.txt", "", "sys64e2f-utt{}", "sys64e2f"),
        ("ood/DATA/wav", "ood/DATA/sets/{}_mos_list.txt", "", "sys0f1a2-utt{}", "sys0f1a2"),
        ("audios", "training_files/split1/clean/{}_mos_list.txt", "utteranceId,mean\n", "novel_2007_{}_015", "015"),
    ],
)
def test_bvcc_bc2019_and_somos(tmp_path, audio, lists, header, name, system):
    for part in ("train", "valid" if header else "val", "test"):
        write_audio(tmp_path / audio / f"{name.format(part)}.wav")
        write_text(tmp_path / lists.format(part), f"{header}{name.format(part)}.wav,3.125\n")
        if header:
            write_text(tmp_path / lists.format(part).replace("clean", "full"), f"{header}{name.format(part)}.wav,1\n")
    corpus = speechprobe.read_corpus(tmp_path)
    assert sorted(corpus.column("split")) == ["test", "train", "validation"]
    assert {(u.labels["mos"], u.labels["system"], u.audio.source.exists()) for u in corpus} == {("3.125", system, True)}
