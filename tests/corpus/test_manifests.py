import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechprobe import InputError, read_corpus
from speechprobe.corpus.labels import read_label
from speechprobe.storage.sheets import read_csv, write_csv
from tests.builders import write_audio, write_text

CELLS = st.sampled_from(["NA", "0001", "null", "a, b; c", 'say "hi"', "é|ü", "=1+1", "1e3", "it's"])


@given(
    rows=st.lists(st.tuples(CELLS, CELLS, st.integers(-999, 999)), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    header=st.sampled_from([str, str.upper, lambda name: f" {name.title()} "]),
    above=st.sampled_from([[], [["Audio", "spring"]], [["Title", "", "", ""], []]]),
    blank=st.sampled_from([[], [[]], [[""] * 4]]),
    slash=st.sampled_from("/\\"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_a_manifest_reads_the_same_however_it_was_saved(
    tmp_path_factory, rows, delimiter, newline, encoding, header, above, blank, slash, quoting
):
    folder = tmp_path_factory.mktemp("manifest")
    lines = [*above, list(map(header, ["path", "speaker", "text", "score"]))]
    for number, (speaker, text, score) in enumerate(rows):
        write_text(folder / f"my clips/é{number}.wav", "")
        lines += [
            [
                f"my clips{slash}é{number}.wav",
                speaker,
                text,
                str(score / 100).replace(".", "," if delimiter == ";" else "."),
            ],
            *blank,
        ]
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=newline, quoting=quoting).writerows(lines)
    corpus = read_corpus(write_text(folder / "list.csv", text.getvalue(), encoding))
    assert [(u.id, u.speaker, u.text) for u in corpus] == [
        (f"é{n}", speaker, text) for n, (speaker, text, _) in enumerate(rows)
    ]
    assert all(utterance.audio.source.exists() for utterance in corpus)
    assert read_label(corpus, "score").tolist() == [score / 100 for *_, score in rows]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,path\nx,a.wav\nx,b.wav\ny,c.wav\ny,d.wav\n", "2 duplicate id.*x, y"),
        ("file,text\na.wav,hi\n", "needs a header with the column 'path'"),
        ("path,text\n", "no utterances"),
        ("path,text\na.wav,hello, world\n", "line 2: 3 cells under a header of 2"),
        ('path,text\na.wav,"open\nb.wav,next\n', "line 2: a quote does not close"),
        ('path,text\na.wav,"open\nb.wav,closed"\n', "line 2: a quote does not close"),
        ("path,Text,text\na.wav,a,b\n", "more than one column named text"),
        ("path,text\n,hi\n", "line 2: the row has no path"),
        ("path,start,end\na.wav,2,1\n", "line 2: a segment needs"),
        ("path,start\na.wav,0:01\n", "line 2: start = '0:01' is not a plain number"),
        ("path,split\na.wav,tarin\n", "line 2: split is 'tarin'"),
    ],
)
def test_a_faulty_manifest_names_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_corpus(write_text(tmp_path / "m.csv", text))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused_rather_than_guessed(tmp_path, encoding):
    with pytest.raises(InputError, match="not UTF-8"):
        read_corpus(write_text(tmp_path / "m.csv", "path,text\na.wav,café\n", encoding))


def test_limits_are_refused_quickly(tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("w") as file:
        file.truncate(3 << 30)
    with pytest.raises(InputError, match="more than 2 GB"):
        read_corpus(tmp_path / "huge.csv")
    monkeypatch.setattr("speechprobe.corpus.records.MOST_UTTERANCES", 2)
    with pytest.raises(InputError, match="the limit"):
        read_corpus(["a.wav", "b.wav", "c.wav"])


def test_json_lines_and_accents_composed_the_other_way(tmp_path):
    write_audio(tmp_path / "e\u0301.wav")
    (utterance,) = read_corpus(
        write_text(tmp_path / "m.jsonl", '\n{"path": "\u00e9.wav", "speaker": "007", "age": 31}\n')
    )
    assert (utterance.audio.source.exists(), utterance.speaker, utterance.labels) == (True, "007", {"age": "31"})
    with pytest.raises(InputError, match="line 2: not valid JSON"):
        read_corpus(write_text(tmp_path / "m.jsonl", '{"path": "a.wav"}\n{"path": \n'))


def column(*cells, name="y"):
    return read_label(read_corpus(pd.DataFrame({"path": [f"{n}.wav" for n in range(len(cells))], "y": cells})), name)


def test_a_column_is_numbers_or_classes():
    assert np.array_equal(column("1", "NA", "2.5", ""), [1, np.nan, 2.5, np.nan], equal_nan=True)
    assert column("sad", "NA", "none").isna().tolist() == [False, True, False]
    assert column("1,250", "2,5").tolist() == [1.25, 2.5]
    for labels in (column("007", "12"), column("NA", "EU", name="y:class"), column("1", "2", name="y:class")):
        assert (labels.dtype, labels.notna().all()) == ("category", True)


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["1,250", "980"], "decimals or thousands"), (["1", "2", "3o"], "'3o'"), (["5%", "7%"], "'5%'")],
)
def test_an_unclear_number_is_not_guessed(cells, message):
    with pytest.raises(InputError, match=message):
        column(*cells)


def test_text_stays_text_in_spreadsheets_and_reads_back(tmp_path):
    table = pd.DataFrame({"=name": ["=1+1", "-x", "@a", "'+b", "NA", "0001"], "value": [-1.5] * 6})
    write_csv(table, tmp_path / "t.csv")
    rows = list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))
    assert not any(name[0] in "=+-@" for name, _ in rows)
    assert rows[1][1] == "-1.5"
    assert read_csv(tmp_path / "t.csv", ["'=name"]).equals(table)
