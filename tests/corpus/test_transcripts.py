"""Transcripts and TextGrids as corpora really write them."""

import gzip
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from parselmouth.praat import call

import speechprobe
from speechprobe import InputError
from speechprobe.corpus.alignment import textgrids
from speechprobe.corpus.alignment.confidence import least_confidences
from speechprobe.corpus.alignment.words import spoken_words
from tests.builders import voice, write_audio, write_grid, write_text


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("SPEAKER: we left", "we left"),
        ("Speaker 2: We left. MARY: When?", "we left when"),
        ("HE SAID: GO", "he said go"),
        ("00:04 we left", "we left"),
        ("10:30 is late", "ten thirty is late"),
        ("we (coughs) left (as agreed)", "we left as agreed"),
        (
            "*PAR:\t<we went> [//] &-um we &=laughs (.) left (be)cause . \x151_2\x15 %mor: v|go",
            "we went um we left cause",
        ),
        ("don`t don´t donʼt do n't it 's", "don't don't don't don't it's"),
        ("20 mi. and 1 ft", "twenty miles and one foot"),
        ("2/3 of $5 million, 24/7", "two thirds of five million dollars twenty four seven"),
        ("a <cutoff-ferry> b [unintelligible] c xxx [noise] (( ))", "a <unk> b <unk> c <unk> <unk>"),
    ],
)
def test_the_words_that_were_spoken(written, spoken):
    assert " ".join(spoken_words(written, with_unknown=True)) == spoken


def evenly(labels, step=0.5):
    return [(step * n, step * (n + 1), label) for n, label in enumerate(labels.split())]


def features(folder, targets, language=None, **tiers):
    write_audio(folder / "a.wav", voice(4))
    write_grid(folder / "a.TextGrid", 4, **tiers)
    return speechprobe.compute_features(folder, targets, language=language)


@pytest.mark.parametrize("fillers", [("um", "uh"), ("umm", "uhh"), ("ah", "eh"), ("hm", "mmm"), ("<uh>", "[erm]")])
def test_fillers_however_they_are_spelled(tmp_path, fillers):
    table = features(tmp_path, "filled_pause_rate,speaking_rate", words=evenly("we {} err the {} way".format(*fillers)))
    assert table.iloc[0, 1:].tolist() == pytest.approx([2 / 3, 4 / 3])


@pytest.mark.parametrize(("mark", "silences"), [("fe-", 0), ("<cutoff-ferry>", 0), ("spn", 0), ("[noise]", 1)])
def test_a_mark_that_stands_for_speech_is_no_pause(tmp_path, mark, silences):
    assert features(tmp_path, "general_silence", words=evenly(f"we took {mark} home"))["general_silence"][0] == silences


def test_no_stress_distance_is_measured_across_a_word_without_phones(tmp_path):
    table = features(
        tmp_path, "stress_distance_mean", words=evenly("awe owe <unk> eye"), phones=evenly("AO1 OW1 spn AY1")
    )
    assert table["stress_distance_mean"][0] == 0.5


@pytest.mark.parametrize(
    "tiers",
    [
        {"ORT-MAU": evenly("le vent", 1), "KAN-MAU": evenly("l@ vA~", 1), "MAU": evenly("l @ v A~")},
        {"words": evenly("nv3 lv3", 1), "phones": evenly("n v3 l v3")},
        {"words": evenly("zhong wen", 1), "phones": evenly("zh ong w en")},
    ],
)
def test_other_phone_sets_keep_the_targets_that_need_only_words(tmp_path, tiers):
    table = features(tmp_path, "speaking_rate,vowel_percentage", "fr", **tiers)
    assert (table["speaking_rate"].item(), table["vowel_percentage"].isna().item()) == (1, True)
    assert "neither ARPAbet nor IPA" in table.attrs["skipped"][0]["reason"]


def test_sentences_in_a_tier_named_words_are_a_transcript(tmp_path):
    write_audio(tmp_path / "a.wav", voice(4))
    write_grid(tmp_path / "a.TextGrid", 4, words=[(0, 2, "we took the ferry"), (2, 4, "it was late")], tone=evenly("H"))
    found = [(u.text, u.speaker, u.alignment) for u in speechprobe.read_corpus(tmp_path)]
    assert found == [("we took the ferry", None, None), ("it was late", None, None)]


@pytest.mark.parametrize(("turns", "pitches"), [([(0, 2), (0, 2)], [240, 110]), ([(1, 2), (0, 1)], [110, 240])])
def test_each_speaker_of_a_dialogue_gets_their_own_channel(tmp_path, turns, pitches):
    channels = np.stack([voice(2, 240), voice(2, 110)], 1)
    if turns[0] != turns[1]:  # the first tier's speaker is on the second channel
        channels[16000:, 0] *= 0.01
        channels[:16000, 1] *= 0.01
    write_audio(tmp_path / "a.wav", channels)
    write_grid(tmp_path / "a.TextGrid", 2, A=[(*turns[0], "good morning")], B=[(*turns[1], "hello there")])
    corpus = speechprobe.read_corpus(tmp_path)
    found = speechprobe.compute_features(corpus, "mean_pitch")["mean_pitch"].set_axis(corpus.column("speaker"))
    assert found[["A", "B"]].tolist() == pytest.approx(pitches, abs=12)


@pytest.mark.parametrize("form", ["text", "short text", "binary", "chronological text"])
def test_every_form_that_praat_saves(tmp_path, form):
    grid = call("Create TextGrid", -0.2, 1, "words", "")
    for time in (4.5e-05, 0.5):
        call(grid, "Insert boundary", 1, time)
    for number, word in enumerate(["so", "très", "bon"], 1):
        call(grid, "Set interval text", 1, number, word)
    call(grid, f"Save as {form} file", str(tmp_path / "a.TextGrid"))
    words = textgrids.read_alignment(tmp_path / "a.TextGrid")[0].words
    assert words == [(-0.2, 4.5e-05, "so"), (4.5e-05, 0.5, "très"), (0.5, 1, "bon")]


def test_a_phone_is_one_phone_however_it_was_typed(tmp_path):
    write_grid(tmp_path / "a.TextGrid", 2, phones=evenly("\u1ebd e\u0303 g \u0261"))
    assert len({phone.label for phone in textgrids.read_alignment(tmp_path / "a.TextGrid")[0].phones}) == 2


def test_a_recordings_textgrid_is_read_once_for_all_its_segments(tmp_path, monkeypatch):
    write_audio(tmp_path / "a.wav", voice(4))
    write_grid(tmp_path / "a.TextGrid", 4, words=evenly("a b c d e f g h"))
    read, calls = textgrids.read_grid, []
    monkeypatch.setattr(textgrids, "read_grid", lambda path: calls.append(path) or read(path))
    write_text(tmp_path / "m.csv", "path,start,end\n" + "".join(f"a.wav,{n},{n + 1}\n" for n in range(4)))
    assert speechprobe.compute_features(tmp_path / "m.csv", "speaking_rate")["speaking_rate"].tolist() == [2] * 4
    assert len(calls) == 1


def test_spans_that_cannot_be_given_are_counted(tmp_path, model):
    for name, tiers in {"a": {"phones": evenly("a b")}, "b": {}}.items():
        write_audio(tmp_path / f"{name}.wav", voice(1, seed=len(tiers)))
        write_grid(tmp_path / f"{name}.TextGrid", 1, words=evenly("ab", 1), **tiers)
    skipped = speechprobe.embed(tmp_path, model, pooling="phone").skipped
    assert skipped[["id", "reason"]].to_numpy().tolist() == [["b", "its alignment has no phones"]]


def test_a_file_of_times_is_no_transcript(tmp_path):
    write_audio(tmp_path / "a.wav")
    write_text(tmp_path / "a.lab", "0 2000000 sil\n2000000 5000000 hh\n")
    write_text(tmp_path / "a.txt", "1 2 3 go")
    assert speechprobe.read_corpus(tmp_path).column("text") == ["1 2 3 go"]


def test_a_poor_speaker_is_not_thinned_out_but_a_wrong_transcript_is_caught():
    clips = {"good": [-12, -13, -14, -35], "poor": [-30, -35, -38, -45], "shifted": [-35, -36, -40, np.nan]}
    table = pd.DataFrame(clips).melt()
    accepted = table["value"] >= least_confidences(table["value"], table["variable"])
    assert accepted.groupby(table["variable"]).sum().to_dict() == {"good": 3, "poor": 4, "shifted": 0}


def test_the_aligner_leaves_room_for_speech_that_was_not_written_down(data):
    utterance = speechprobe.read_corpus(data / "LJSpeech-1.1").utterances[0]
    texts = {"whole": utterance.text, "marked": utterance.text.replace("concerned", "<cutoff-concerned>")}
    corpus = speechprobe.Corpus("c", [replace(utterance, id=name, text=text) for name, text in texts.items()])
    whole, marked = (alignment.words for alignment in speechprobe.align(corpus).values())
    assert [word.label for word in marked] == [word.label.replace("concerned", "<unk>") for word in whole]
    assert np.median([abs(a.start - b.start) for a, b in zip(whole, marked, strict=True)]) < 0.02
    assert max(abs(a.start - b.start) for a, b in zip(whole, marked, strict=True)) < 0.2


def test_input_past_the_limits_is_refused_before_it_is_built(tmp_path, monkeypatch):
    monkeypatch.setattr("speechprobe.corpus.layouts.manifests.from_rows", None)  # never reached
    (tmp_path / "m.csv").write_text("path\n" + "a\n" * 5_000_001)
    (tmp_path / "m.jsonl.gz").write_bytes(gzip.compress(b"{}\n" * 5_000_001, 1))
    for name in ("m.csv", "m.jsonl.gz"):
        with pytest.raises(InputError, match="over 5,000,000 utterances"):
            speechprobe.read_corpus(tmp_path / name)
    with pytest.raises(InputError, match="limit for a transcript"):
        speechprobe.read_corpus(pd.DataFrame({"path": ["a.wav"], "text": ["so " * 400_000]}))


LISTS = {
    "a TTS list": ("wavs/a.wav", "metadata.txt", "wavs/a.wav | we left\n", None),
    "MLS": ("test/audio/7/9/7_9_1.flac", "test/transcripts.txt", "7_9_1\twe left\n", "7"),
    "FLEURS": ("audio/test/a.wav", "test.tsv", "5\ta.wav\twe left\twe left\tw e\t160\tMALE\n", None),
    "Spontaneous Speech": (
        "audios/a.mp3",
        "ss-corpus-en.tsv",
        "client_id\taudio_file\tprompt\ttranscription\tsplit\n7\ta.mp3\tWhy?\twe left\tunassigned\n",
        "7",
    ),
}


@pytest.mark.parametrize(("audio", "listing", "lines", "speaker"), LISTS.values(), ids=LISTS)
def test_lists_of_transcripts(tmp_path, audio, listing, lines, speaker):
    write_audio(tmp_path / audio)
    write_text(tmp_path / listing, lines)
    (utterance,) = speechprobe.read_corpus(tmp_path)
    assert (utterance.audio.source, utterance.text) == (tmp_path / audio, "we left")
    assert speaker in (None, utterance.speaker)
    assert "prompt" not in utterance.labels


def test_parquet_with_arrays_and_ids_that_name_the_sentence(tmp_path):
    audio = [{"path": f"{n}.wav", "array": voice(n), "sampling_rate": 16000} for n in (1, 2)]
    pd.DataFrame({"id": [5, 5], "audio": audio}).to_parquet(tmp_path / "a.parquet")
    table = speechprobe.compute_features(tmp_path / "a.parquet", "total_duration")
    assert table.to_numpy().tolist() == [["1", 1], ["2", 2]]


def test_a_supervision_in_two_of_lhotses_windows_is_one_utterance(tmp_path):
    recording = {"id": "r", "sources": [{"type": "file", "channels": [0], "source": "a.wav"}]}
    cuts = [
        {"id": f"c{start}", "type": "MonoCut", "start": start, "duration": 2, "recording": recording}
        | {"supervisions": [{"id": "s", "start": 1.5 - start, "duration": 1, "channel": 0}]}
        for start in (0, 2)
    ]
    (utterance,) = speechprobe.read_corpus(write_text(tmp_path / "cuts.jsonl", "\n".join(map(json.dumps, cuts))))
    assert (utterance.audio.start, utterance.audio.end) == (1.5, 2.5)
