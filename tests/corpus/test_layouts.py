"""Each layout, built as its publisher describes it, and on the real samples where there are any."""

import gzip
import io
import json

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest
import soundfile

import speechprobe
from speechprobe import InputError, read_corpus
from speechprobe.corpus.alignment.textgrids import read_alignment
from tests.builders import voice, write_audio, write_grid, write_text


def described(corpus):
    for utterance in corpus:
        assert len(utterance.audio.load(16000))
    return corpus.layout, sorted((u.id, u.speaker, u.text, u.split) for u in corpus)


@pytest.mark.parametrize(
    ("path", "layout", "utterances", "speakers"),
    [
        ("LibriSpeech", "LibriSpeech", 320, 20),
        ("LibriSpeech/train-clean-5/19", "LibriSpeech", 16, 1),
        ("LJSpeech-1.1", "LJSpeech", 12, 1),
        ("speechocean762", "Kaldi", 240, 24),
        ("speechocean762/train", "Kaldi", 240, 24),
        ("speechocean762/scores.csv", "manifest", 240, 24),
        ("codec_mushra", "manifest", 128, None),
        ("formats/mp3_with_lab", "audio folder", 4, 1),
    ],
)
def test_real_corpora(data, path, layout, utterances, speakers):
    corpus = read_corpus(data / path)
    assert (corpus.layout, len(corpus)) == (layout, utterances)
    assert speakers is None or (len({u.speaker for u in corpus}) == speakers and all(u.text for u in corpus))
    assert all(utterance.audio.inspect()["seconds"] > 0.5 for utterance in corpus.sample(4))


def test_real_samples_of_form(data):
    common_voice = read_corpus(data / "formats/common_voice.tsv").utterances[0]
    assert (common_voice.id, common_voice.language) == ("common_voice_en_20005954", "en")
    assert common_voice.text.startswith("The applicants are invited")
    cut = read_corpus(data / "formats/lhotse").utterances[0]
    assert (cut.id, cut.text, cut.audio.end) == ("LJ002-0020", "IN EIGHTEEN THIRTEEN", pytest.approx(1.5396, abs=1e-3))
    with pytest.raises(InputError, match="--allow-commands"):
        read_corpus(data / "formats/kaldi_segments")
    assert [u.audio.end for u in read_corpus(data / "formats/kaldi_segments", allow_commands=True)][:2] == [
        10.885,
        4.65,
    ]


def test_librispeech_and_libritts(tmp_path):
    for part, name in (("train-clean-100", "19-198-0000"), ("dev-other", "7-1-0003"), ("test-clean", "61-70-0001")):
        home = tmp_path / "LibriSpeech" / part / name[:-5].replace("-", "/")
        write_audio(home / f"{name}.flac")
        write_text(home / f"{name[:-5]}.trans.txt", f"{name} SOME WORDS\n")
    write_text(tmp_path / "LibriSpeech/SPEAKERS.TXT", "; ID | SEX\n19 | F | train-clean-100 | 25.1 | |A|B\n")
    corpus = read_corpus(tmp_path / "LibriSpeech")
    expected = [("19-198-0000", "19", "train"), ("61-70-0001", "61", "test"), ("7-1-0003", "7", "validation")]
    assert described(corpus) == ("LibriSpeech", [(i, s, "SOME WORDS", split) for i, s, split in expected])
    assert set(corpus.column("gender")) == {"F", None}
    stem = tmp_path / "LibriTTS/dev-clean/84/121/84_121_000007_000001"
    write_audio(stem.with_suffix(".wav"), rate=24000)
    write_text(stem.with_suffix(".normalized.txt"), "Two men.")
    write_text(stem.with_suffix(".original.txt"), "2 men.")
    assert described(read_corpus(tmp_path / "LibriTTS")) == ("LibriTTS", [(stem.name, "84", "Two men.", "validation")])


def test_ljspeech_takes_the_spelled_out_text_and_keeps_quotes(tmp_path):
    write_audio(tmp_path / "lj/wavs/A-1.wav")
    write_text(tmp_path / "lj/metadata.csv", 'A-1|"In 1455|"In fourteen fifty-five\n')
    assert described(read_corpus(tmp_path / "lj")) == ("LJSpeech", [("A-1", "lj", '"In fourteen fifty-five', None)])


def test_common_voice_and_a_lone_quote(tmp_path):
    header = "client_id\tpath\tsentence\tup_votes\tlocale\n"
    rows = {"train": 'x\ta.mp3\t"Stop, he said\t2\ten\nx\tb\tNA\t1\ten\n', "test": 'y\tc.mp3\t"A ""b"" c"\t0\ten\n'}
    for name, text in (rows | {"validated": "".join(rows.values())}).items():
        write_text(tmp_path / f"en/{name}.tsv", header + text)
    for name in "abc":
        write_audio(tmp_path / f"en/clips/{name}.mp3", rate=48000)
    expected = [("a", "x", '"Stop, he said', "train"), ("b", "x", "NA", "train"), ("c", "y", 'A "b" c', "test")]
    assert described(read_corpus(tmp_path)) == ("Common Voice", expected)


def test_the_two_arctics(tmp_path):
    for speaker in ("ASI", "NJS"):
        home = tmp_path / "l2" / speaker
        write_audio(home / "wav/arctic_a0001.wav", rate=44100)
        write_text(home / "transcript/arctic_a0001.txt", "Author of it")
        write_grid(home / "textgrid/arctic_a0001.TextGrid", 0.4, words=[(0, 0.4, "author")])
    write_audio(tmp_path / "l2/suitcase_corpus/wav/njs.wav")
    corpus = read_corpus(tmp_path / "l2")
    assert described(corpus) == ("L2-ARCTIC", [(f"{s}/arctic_a0001", s, "Author of it", None) for s in ("ASI", "NJS")])
    assert (corpus.column("first_language"), corpus.column("gender")) == (["Hindi", "Spanish"], ["M", "F"])
    assert all(utterance.alignment.parts[-3] == utterance.speaker for utterance in corpus)
    write_audio(tmp_path / "cmu/cmu_us_slt_arctic/wav/arctic_a0001.wav")
    write_text(tmp_path / "cmu/cmu_us_slt_arctic/etc/txt.done.data", '( arctic_a0001 "Author, etc." )\n')
    assert described(read_corpus(tmp_path / "cmu")) == (
        "CMU ARCTIC",
        [("slt/arctic_a0001", "slt", "Author, etc.", None)],
    )


@pytest.mark.parametrize(
    "files", [["wav48/p225/p225_001.wav"], [f"wav48_silence_trimmed/p225/p225_001_mic{n}.flac" for n in (1, 2)]]
)
def test_vctk(tmp_path, files):
    for file in files:
        write_audio(tmp_path / file, rate=48000)
    write_text(tmp_path / "txt/p225/p225_001.txt", "Please call.\n")
    write_text(
        tmp_path / "speaker-info.txt", "ID  AGE  GENDER  ACCENTS  REGION\n225  23  F    English    Southern  England\n"
    )
    corpus = read_corpus(tmp_path)
    assert described(corpus) == ("VCTK", [("p225_001", "p225", "Please call.", None)])
    assert corpus.column("accent") == ["English"]


@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_timit_with_its_phone_labels(tmp_path, case):
    files = {
        "txt": "0 6400 Dark suit.\n",
        "wrd": "800 3200 dark\n3200 5600 suit\n",
        "phn": "0 800 h#\n800 1200 dcl\n1200 1600 d\n1600 3200 aa\n3200 4000 s\n4000 4800 ux\n4800 5600 tcl\n5600 6400 h#\n",
    }
    write_audio(tmp_path / case("test/dr1/fabc0/sa1.wav"), format="NIST")
    for suffix, text in files.items():
        write_text(tmp_path / case(f"test/dr1/fabc0/sa1.{suffix}"), text)
    corpus = read_corpus(tmp_path)
    assert described(corpus) == ("TIMIT", [("FABC0/SA1", "FABC0", "Dark suit.", "test")])
    phones = read_alignment(corpus.utterances[0].alignment)[0].phones
    assert [phone.label for phone in phones] == ["D", "AA", "S", "UX", "T"]
    assert speechprobe.compute_features(corpus, "vowel_percentage")["vowel_percentage"].item() == pytest.approx(50)


def test_voxceleb(tmp_path):
    names = ["id10001/a-_b/00001", "id10270/xyz/00001"]
    for name in names:
        write_audio(tmp_path / f"wav/{name}.wav")
    header = "VoxCeleb1 ID\tVGGFace1 ID\tGender\tNationality\tSet\n"
    write_text(tmp_path / "vox1_meta.csv", header + "id10001\tA\tm\tIreland\tdev\nid10270\tB\tf\tUSA\ttest\n")
    assert described(read_corpus(tmp_path)) == (
        "VoxCeleb",
        [(names[0], "id10001", None, "train"), (names[1], "id10270", None, "test")],
    )
    write_text(tmp_path / "iden_split.txt", f"3 {names[0]}.wav\n2 {names[1]}.wav\n")
    assert read_corpus(tmp_path).column("split") == ["test", "validation"]


def test_kaldi_segments_and_commands(tmp_path):
    recording, trace = write_audio(tmp_path / "audio/long one.wav", voice(2)), tmp_path / "ran"
    files = {"wav.scp": "r audio/long one.wav", "segments": "u1 r 0 0.5\nu2 r 0.5 -1", "text": "u1 NA\nu2 two words"}
    for name, text in (files | {"utt2spk": "u1 01\nu2 01", "spk2gender": "01 f"}).items():
        write_text(tmp_path / "data/dev" / name, text + "\n")
    corpus = read_corpus(tmp_path / "data")
    assert described(corpus) == ("Kaldi", [("u1", "01", "NA", "validation"), ("u2", "01", "two words", "validation")])
    assert corpus.column("gender") == ["f", "f"]
    write_text(tmp_path / "data/dev/wav.scp", f"r touch '{trace}'; cat '{recording}' |\n")
    with pytest.raises(InputError, match="shell commands"):
        speechprobe.compute_features(tmp_path / "data", "total_duration")
    assert not trace.exists()
    allowed = read_corpus(tmp_path / "data", allow_commands=True)
    assert speechprobe.compute_features(allowed, "total_duration")["total_duration"].tolist() == [0.5, 1.5]


def test_lhotse_cuts_and_supervisions(tmp_path):
    channels = np.stack([voice(2, 120), voice(2, 240)], 1)
    source = {
        "type": "file",
        "channels": [0, 1],
        "source": str(write_audio(tmp_path / "r.wav", channels, subtype="FLOAT")),
    }
    recording = {"id": "r", "sources": [source], "duration": 2.0}
    span = {"id": "s", "recording_id": "r", "start": 0.5, "duration": 0.25, "channel": 1, "text": "hi", "speaker": 7}
    cut = {"id": "c", "type": "MonoCut", "start": 1.0, "duration": 1.0, "supervisions": [span], "recording": recording}
    for name, entry in {"a/x_recordings_test": recording, "a/x_supervisions_test": span, "b/cuts_test": cut}.items():
        write_text(tmp_path / f"{name}.jsonl.gz", "").write_bytes(gzip.compress(json.dumps(entry).encode()))
    for folder, start in (("a", 8000), ("b", 24000)):
        corpus = read_corpus(tmp_path / folder)
        assert described(corpus) == ("Lhotse", [("s", "7", "hi", "test")])
        assert np.array_equal(corpus.utterances[0].audio.load(16000), channels[start : start + 4000, 1])
    for change, message in (
        ({"transforms": [{"name": "Speed"}]}, "transformed"),
        ({"sources": [source | {"type": "command"}]}, "commands"),
    ):
        with pytest.raises(InputError, match=message):
            read_corpus(write_text(tmp_path / "c.json", json.dumps([cut | {"recording": recording | change}])))


def test_nemo(tmp_path):
    write_audio(tmp_path / "a.wav", voice(2))
    for split, offset in (("train", 0.25), ("test", 1)):
        entry = {"audio_filepath": "a.wav", "offset": offset, "duration": 0.5, "text": "hi", "speaker": 3}
        write_text(tmp_path / f"{split}_manifest.json", json.dumps(entry) + "\n")
    corpus = read_corpus(tmp_path)
    assert described(corpus) == ("manifest", [("a_0.250", "3", "hi", "train"), ("a_1.000", "3", "hi", "test")])
    assert {len(utterance.audio.load(16000)) for utterance in corpus} == {8000}


def test_hugging_face_audio_folders(tmp_path):
    for split in ("train", "test"):
        write_audio(tmp_path / f"listed/{split}/0.wav")
        write_text(tmp_path / f"listed/{split}/metadata.csv", "file_name,transcription,speaker_id\n0.wav,hi,s\n")
        write_audio(tmp_path / f"classes/{split}/{split}_cat/0.wav")
    expected = [(f"{split}/0", "s", "hi", split) for split in ("test", "train")]
    assert described(read_corpus(tmp_path / "listed")) == ("Hugging Face audio folder", expected)
    by_class = read_corpus(tmp_path / "classes")
    assert (by_class.column("label"), by_class.column("split")) == (["test_cat", "train_cat"], ["test", "train"])


def test_hugging_face_parquet(tmp_path):
    def encoded(seconds):
        soundfile.write(file := io.BytesIO(), voice(seconds), 16000, format="FLAC")
        return {"bytes": file.getvalue(), "path": f"{seconds}.flac"}

    features = {"info": {"features": {"mood": {"_type": "ClassLabel", "names": ["calm", "angry"]}}}}
    table = pyarrow.table({"audio": [encoded(s) for s in (1, 2, 3)], "sentence": ["a", "b", "c"], "mood": [1, 0, -1]})
    for split in ("train", "test"):
        with_names = table.replace_schema_metadata({"huggingface": json.dumps(features)})
        pyarrow.parquet.write_table(with_names, tmp_path / f"{split}-00000-of-00001.parquet", row_group_size=2)
    corpus = read_corpus(tmp_path)
    assert (corpus.layout, corpus.column("split")) == ("Parquet", ["test"] * 3 + ["train"] * 3)
    assert (corpus.column("mood")[:3], corpus.column("text")[:3]) == (["angry", "calm", None], ["a", "b", "c"])
    assert speechprobe.compute_features(corpus, "total_duration")["total_duration"].tolist() == [1, 2, 3] * 2


def test_a_plain_folder(tmp_path):
    for name in ("José/take 1.WAV", "ann/take 1.flac", "ann/b.ogg", "ann/talk.wav"):
        write_audio(tmp_path / name, format=name.rpartition(".")[2].upper())
    write_text(tmp_path / "José/take 1.lab", "\ufeffcafé au\r\nlait\r\n")
    write_text(tmp_path / "ann/take 1.TXT", "hello")
    write_text(tmp_path / "ann/._b.ogg", "resource fork")
    write_grid(tmp_path / "ann/b.TextGrid", 0.4, words=[(0, 0.2, "Two"), (0.2, 0.4, "words")])
    write_grid(tmp_path / "ann/talk.TextGrid", 0.4, kim=[(0, 0.2, "my turn")], lee=[(0.2, 0.4, "now mine")])
    assert described(read_corpus(tmp_path))[1] == [
        ("José/take 1", "José", "café au lait", None),
        ("ann/take 1", "ann", "hello", None),
        ("b", "ann", "two words", None),
        ("talk_001", "kim", "my turn", None),
        ("talk_002", "lee", "now mine", None),
    ]


def test_frames_and_arrays_in_memory(tmp_path):
    samples = voice(0.5, rate=8000)
    forms = [samples, (samples * 32767).astype(np.int16), np.stack([samples] * 2), np.stack([samples] * 2, 1)]
    frame = pd.DataFrame(
        {"audio": [*forms, write_audio(tmp_path / "a.wav", samples, 8000)], "speaker": 1, "sample_rate": 8000}
    )
    for utterance in read_corpus(frame):
        assert np.allclose(utterance.audio.load(8000), samples, atol=1e-4)
        assert utterance.speaker == "1"
    with pytest.raises(InputError, match="needs a sample_rate"):
        read_corpus([samples])


def test_a_sample_is_seeded_balanced_and_keeps_each_splits_share():
    speakers = ["big"] * 60 + ["mid"] * 15 + ["small"] * 5 + ["tested"] * 20
    frame = pd.DataFrame(
        {"path": [f"{n}.wav" for n in range(100)], "speaker": speakers, "split": ["train"] * 80 + ["test"] * 20}
    )
    sample = read_corpus(frame, limit=15, seed=1)
    assert pd.Series(sample.column("speaker")).value_counts().to_dict() == {"big": 4, "mid": 4, "small": 4, "tested": 3}
    assert (
        set(sample.ids) == set(read_corpus(frame[::-1], limit=15, seed=1).ids) != set(read_corpus(frame, limit=15).ids)
    )


@pytest.mark.parametrize("line", ["a|ann|Hello there", "a|Hello there|ann"])
def test_a_speaker_column_in_ljspeechs_form_is_the_speaker(tmp_path, line):
    write_audio(tmp_path / "wavs/a.wav")
    write_text(tmp_path / "metadata.csv", line)
    assert described(read_corpus(tmp_path))[1] == [("a", "ann", "Hello there", None)]


def test_split_folders_with_a_suffix_and_side_files_in_another_encoding(tmp_path, caplog):
    for name in ("train-set/dev_patel/a", "test_audio/bo/b"):
        write_audio(tmp_path / f"{name}.wav")
    for name in ("notes.csv", "test_audio/bo/b.txt"):
        write_text(tmp_path / name, "café", "cp1252")
    caplog.set_level("WARNING", "speechprobe")
    assert described(read_corpus(tmp_path))[1] == [("a", "dev_patel", None, "train"), ("b", "bo", None, "test")]
    assert "b.txt is not UTF-8" in caplog.text
