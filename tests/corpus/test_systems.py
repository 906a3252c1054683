"""Systems' outputs as people lay them out. No audio is decoded, so the files are empty."""

import pytest

import speechprobe
from speechprobe import InputError
from speechprobe.corpus.systems import read_systems
from tests.builders import write_text


def files(root, names):
    for name in names.split():
        write_text(root / (name if "." in name else f"{name}.wav"), "")
    return root


def read(source, average=None, **options):
    return read_systems(speechprobe.read_corpus(source, by_system=True, average=average), **options)


def manifest(root, text, **options):
    return read(write_text(root / "m.csv", "\n".join(text.split())), **options)


def said(systems):
    return systems.table().groupby("system")["sentence"].agg(list).to_dict()


@pytest.mark.parametrize(
    ("names", "missing", "odd"),
    [
        ("A/1 A/2 A/3 B/wavs/1 B/wavs/2", [("B", "3")], []),
        ("A/1 A/2 A/3 B/1 B/2 other/voice", [("B", "3")], ["other"]),
        ("A/x/1 A/y/1 B/y/1", [("B", "x/1")], []),
        ("A/1 A/2 B/1 B/2 gt/1 gt/2 gt/3", [], []),
        ("A/1 A/2 gt/1 gt/2 gt/3", [("A", "3")], []),
        ("A/1 gt/1 gt/2 gt/3", [], []),
        ("A/1 A/2 B/1 gt/7 gt/8", [("B", "2")], ["gt"]),
    ],
)
def test_gaps_are_found_and_none_is_invented(names, missing, odd, tmp_path):
    found = read(files(tmp_path, names))
    assert (found.missing, found.odd) == (missing, odd)


def test_a_metadata_file_in_one_folder_hides_no_other(tmp_path):
    write_text(
        files(tmp_path, "A/LJ1 B/LJ1 natural/wavs/LJ1 prompts/voice") / "natural/metadata.csv", "LJ1|No. 1|Number one"
    )
    write_text(tmp_path / "A/metadata.csv", "file_name,text\nLJ1.wav,Number one")
    found = read(tmp_path, prompt=tmp_path / "prompts/voice.wav")
    assert (said(found), found.natural) == ({name: ["LJ1"] for name in ("A", "B", "natural")}, "natural")
    assert found.table()["text"].tolist() == ["Number one"] * 3


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("path,system,sentence A/0,A,x A/1,A,x A/2,A,y B/0,B,y B/1,B,x", {"A": list("xxy"), "B": list("yx")}),
        ("path,system,text A/0,A,one A/1,A,two B/0,B,two B/1,B,one", {"A": ["one", "two"], "B": ["two", "one"]}),
        ("path,system,text A/0,A,a A/1,A,b B/0,B,a B/retry,B,b", {"A": ["a", "b"], "B": ["a", "b"]}),
        ("id,system,path 01,A,x 02,A,y 02,B,z 01,B,w", {"A": ["01", "02"], "B": ["02", "01"]}),
        (
            "path,system,start,end A/r,A,0,1 A/r,A,1,2 B/r,B,1,2 B/r,B,0,1",
            {"A": ["r_0.000", "r_1.000"], "B": ["r_1.000", "r_0.000"]},
        ),
    ],
)
def test_a_manifests_rows_are_paired_by_what_they_say(rows, expected, tmp_path):
    found = manifest(tmp_path, rows)
    assert (said(found), found.missing, found.odd) == (expected, [], [])


def test_one_row_that_repeats_its_reference_does_not_make_a_system_natural(tmp_path):
    found = manifest(tmp_path, "path,system,reference n/0,A,n/0 A/1,A,n/1 A/2,A,n/2")
    assert (found.natural, said(found)["natural"]) == ("natural", ["0", "1", "2"])


def test_listeners_rows_are_averaged(tmp_path):
    found = manifest(tmp_path, "path,system,mos A/0,A,1 A/0,A,2 B/0,B,5", average="mos")
    assert found.corpus.column("mos") == ["1.5", "5"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", '\ufeffID;Text\r\ns1.wav;"One, two"\r\n'),
        ("t.csv", 'path,text\nwavs\\s1.wav,"One, two"'),
        ("t.tsv", "sentence\ttext\ns1\tOne, two"),
        ("metadata.csv", "s1|1, 2|One, two"),
        ("text", "s1 One, two\n"),
        ("t/s1.txt", "One, two"),
    ],
)
def test_texts_and_natural_recordings_from_elsewhere(name, content, tmp_path):
    write_text(
        files(tmp_path, "outputs/ours/wavs/s1 outputs/ours/wavs/s2 recorded/s1.flac recorded/s2.flac") / name, content
    )
    found = read(tmp_path / "outputs", natural=tmp_path / "recorded", texts=tmp_path / name.partition("/")[0])
    assert found.table().dropna(subset="text")[["system", "text"]].to_numpy().tolist() == [
        ["ours", "One, two"],
        ["natural", "One, two"],
    ]


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ("A/1.wav A/1.flac B/1", {}, "more than one format: A/1"),
        ("gt/1 clean/1 A/1", {}, "Any of clean, gt"),
        ("A/1", {"texts": "absent.txt"}, "Cannot read absent.txt"),
    ],
)
def test_what_is_unclear_is_refused(names, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(files(tmp_path, names), **options)
