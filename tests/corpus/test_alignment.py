import numpy as np
import pandas as pd
import parselmouth
import pytest
import textgrid as independent
from hypothesis import given
from hypothesis import strategies as st
from parselmouth.praat import call
from praatio import textgrid

import speechprobe
from speechprobe.corpus.alignment.aligner import align_text
from speechprobe.corpus.alignment.dictionary import pronunciations, why_not_english
from speechprobe.corpus.alignment.textgrids import read_alignment
from speechprobe.corpus.alignment.words import spoken_words
from speechprobe.errors import Unusable
from tests.builders import voice, write_audio, write_grid, write_text

WORDS = [(0.1, 0.4, "say"), (0.6, 0.9, "no")]
PHONES = [(0.1, 0.2, "S"), (0.2, 0.4, "EY1"), (0.6, 0.7, "N"), (0.7, 0.9, "OW1")]


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("Mr. O’Neil paid $3.50, didn't he?", "mister o'neil paid three dollars fifty didn't he"),
        ("In 1984, 21st of 1,200", "in nineteen eighty four twenty first of one thousand two hundred"),
        ("3.14% & the 1960s at 7:05", "three point one four percent and the nineteen sixties at seven oh five"),
        ("<noise> café [uh] well-known 007", "cafe uh well known zero zero seven"),
    ],
)
def test_transcripts_are_spelled_out(written, said):
    assert spoken_words(written) == said.split()


def test_unknown_words_get_a_pronunciation_with_stress():
    assert pronunciations("woodcutterish")[0][:5] == ["W", "UH1", "D", "K", "AH0"]


@pytest.mark.parametrize(
    ("language", "text", "english"),
    [
        ("en-GB", "Zzyzx qwerty Brobdingnag", True),
        ("de", "the cat", False),
        (None, "Tchaikovsky wrote about Brobdingnag yesterday", True),
        (None, "Die Katze schläft gerne neben dem warmen Ofen", False),
        (None, "Le petit chien traverse toujours cette rivière", False),
        (None, "真っ昼間なのに", False),
    ],
)
def test_other_languages_are_recognised(language, text, english):
    assert (why_not_english(language, text) is None) == english


def test_word_boundaries_agree_with_the_reference_and_praat_opens_the_files(data, tmp_path, cli):
    assert cli("align", data / "LJSpeech-1.1", "--out", tmp_path)[0] == 0
    errors = []
    for theirs in (data / "LJSpeech-1.1/TextGrid").iterdir():
        ours = independent.TextGrid.fromFile(tmp_path / theirs.name)
        assert ours.getNames() == ["words", "phones"]
        assert call(parselmouth.read(str(tmp_path / theirs.name)), "Get number of tiers") == 2
        found = [word for word in ours[0] if word.mark]
        for word, expected in zip(found, read_alignment(theirs)[0].words, strict=True):
            errors += [word.minTime - expected.start, word.maxTime - expected.end]
    assert 0.92 <= np.mean(np.abs(errors) <= 0.05) < 1


def test_an_alignment_does_not_depend_on_the_one_before(data):
    first, second = ((u.audio.load(16000), u.text) for u in speechprobe.read_corpus(data / "speechocean762", limit=2))
    alone = align_text(*first)
    align_text(*second)
    assert align_text(*first) == alone


def test_long_audio_is_aligned_in_pieces(data):
    clips = [(u.audio.load(16000), u.text) for u in list(speechprobe.read_corpus(data / "LJSpeech-1.1"))[:8]]
    whole = align_text(np.concatenate([samples for samples, _ in clips]), " ".join(text for _, text in clips))
    offset = sum(len(samples) for samples, _ in clips[:-1]) / 16000
    last = align_text(*clips[-1]).words
    assert offset > 40
    assert [word.start - offset for word in whole.words[-3:]] == pytest.approx([w.start for w in last[-3:]], abs=0.05)


def test_a_transcript_that_is_not_the_audios_gives_no_numbers(data):
    utterances = list(speechprobe.read_corpus(data / "LibriSpeech", limit=6))
    texts = [utterances[0].text, *(u.text for u in utterances[2:]), " ".join(utterances[5].text.split()[:4])]
    table = speechprobe.compute_features(pd.DataFrame({"path": [u.audio.source for u in utterances], "text": texts}))
    assert table["mean_pitch"].notna().all()
    for target in ("speaking_rate", "vowel_percentage", "total_nouns"):
        assert table[target].notna().tolist() == [True] + [False] * 5
    assert {skip["id"] for skip in table.attrs["skipped"] if skip["stage"] == "align"} == set(table["id"][1:])


def test_the_sample_textgrids_are_read_or_refused_with_a_reason(data):
    read, refused = {}, {}
    for path in (data / "textgrids").rglob("*.TextGrid"):
        try:
            read[path.stem] = read_alignment(path)[0]
        except Unusable as error:
            refused[path.stem] = str(error)
    assert [word.label for word in read["mary"].words] == ["mary", "rolled", "the", "barrel"]
    assert read["mary_longfile"].words == read["mary"].words  # UTF-16 and the long form, beside a point tier
    assert read["long_format"].words == read["short_format"].words
    assert read["textgrid_acoustic_corpus"].phones
    assert read["textgrid_mfa_michael"].phones
    assert read["bobby_phones_elan"].phones
    assert "no tier named words or phones" in refused["textgrid_vietnamese"]
    assert all(name in reason for name, reason in refused.items())


@given(
    lengths=st.lists(st.integers(1, 50), min_size=1, max_size=8),
    silence=st.sampled_from(["", "sil", "SIL", "sp", "<eps>", "<sil>", "pau", "[noise]", "#"]),
    form=st.sampled_from(["long_textgrid", "short_textgrid"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    names=st.sampled_from([("words", "phones"), ("Word", "Phone"), ("Ann B - words", "Ann B - phones")]),
    phone=st.sampled_from([("AE1", "AE1"), ("ae", "AE"), ("AE1_I", "AE1"), ("æ", "æ"), ("AH0, AE*, s", "AE")]),
)
def test_a_textgrid_reads_the_same_however_it_was_saved(
    tmp_path_factory, lengths, silence, form, encoding, newline, names, phone
):
    ends = np.cumsum([0, *lengths]).tolist()
    spans = [(start / 100, end / 100) for start, end in zip(ends, ends[1:], strict=False)]  # noqa: RUF007
    path, seconds = tmp_path_factory.mktemp("grid") / "a.TextGrid", ends[-1] / 100
    grid = textgrid.Textgrid(0, seconds)
    grid.addTier(textgrid.PointTier("tones", [(0.005, "H*")], 0, seconds))
    for name, label in zip(names, ("Café", phone[0]), strict=True):
        entries = [(*span, silence if number % 2 else label) for number, span in enumerate(spans)]
        grid.addTier(textgrid.IntervalTier(name, entries, 0, seconds))
    grid.save(str(path), form, True)
    write_text(path, path.read_text("utf-8").replace("\n", newline), encoding)
    alignment, _, end = read_alignment(path)
    assert end == seconds
    assert alignment.words == [(*span, "café") for span in spans[::2]]
    assert alignment.phones == [(*span, phone[1]) for span in spans[::2]]


def test_l2_arctic_errors_are_read_as_what_was_said(tmp_path):
    labels = ["DH,D,s", "AH0", "T,sil,d", "sil,AH,a", "R,err,s", "sp"]
    grid = write_grid(tmp_path / "a.TextGrid", 6, phones=[(n, n + 1, label) for n, label in enumerate(labels)])
    assert read_alignment(grid)[0].phones == [(0, 1, "D"), (1, 3, "AH0"), (3, 4, "AH"), (4, 5, "R")]


def test_the_speaker_chooses_among_speakers_tiers(tmp_path):
    grid = write_grid(tmp_path / "a.TextGrid", 1, **{"ann - words": WORDS[:1], "bob - words": WORDS[1:]})
    assert read_alignment(grid, "bob")[0].words == WORDS[1:]
    with pytest.raises(Unusable, match="tiers for ann, bob"):
        read_alignment(grid)


def test_textgrids_that_do_not_fit_are_reported_and_aligners_are_not_mixed(tmp_path):
    for name in ("good", "long", "other", "none", "sampa", "broken"):
        write_audio(tmp_path / f"audio/{name}.wav", voice(1))
        write_text(tmp_path / f"audio/{name}.lab", "Entirely different." if name == "other" else "Say no.")
        if name != "none":
            phones = [(0.1, 0.2, "@"), (0.2, 0.4, "{")] if name == "sampa" else PHONES
            write_grid(tmp_path / f"grids/x/{name}.TextGrid", 3 if name == "long" else 1, words=WORDS, phones=phones)
    write_text(tmp_path / "grids/x/broken.TextGrid", "not a grid")
    table = speechprobe.compute_features(tmp_path / "audio", "speaking_rate", alignments=tmp_path / "grids")
    assert table.dropna().to_dict("records") == [{"id": name, "speaking_rate": 2.5} for name in ("good", "sampa")]
    reasons = {skip["id"]: skip["reason"] for skip in table.attrs["skipped"]}
    assert "lasts 3.00 s and the audio 1.00 s" in reasons["long"]
    assert "does not fit the transcript" in reasons["other"]
    assert "must not be mixed" in reasons["none"]
    assert "broken.TextGrid" in reasons["broken"]


def test_a_recordings_textgrid_is_cut_to_each_segment(tmp_path):
    write_audio(tmp_path / "talk.wav", voice(1))
    write_grid(tmp_path / "talk.TextGrid", 1, words=[(0.1, 0.3, "say"), (0.5, 1.0, "no")])
    write_text(tmp_path / "m.csv", "path,start,end\ntalk.wav,0,0.45\ntalk.wav,0.45,1\n")
    assert speechprobe.compute_features(tmp_path / "m.csv", "speaking_rate")["speaking_rate"].tolist() == pytest.approx(
        [5, 2]
    )


def test_another_speakers_alignment_is_never_used(tmp_path):
    for name in ("a", "b", "c"):
        write_audio(tmp_path / f"{name}.wav", voice(1))
    write_text(tmp_path / "m.csv", "path,speaker,language\na.wav,ann,-\nb.wav,bob,\nc.wav,bob,\n")
    write_grid(tmp_path / "grids/ann/a.TextGrid", 1, words=WORDS)
    write_grid(tmp_path / "grids/ann/b.TextGrid", 1, words=WORDS)
    write_grid(tmp_path / "grids/c.TextGrid", 1, **{"ann - words": WORDS})
    table = speechprobe.compute_features(tmp_path / "m.csv", "speaking_rate", alignments=tmp_path / "grids")
    assert table.dropna()["id"].tolist() == ["a"]


def test_without_a_transcript_the_textgrids_words_tell_the_language(tmp_path):
    write_audio(tmp_path / "a.wav", voice(6))
    write_grid(
        tmp_path / "a.TextGrid",
        6,
        words=[(n, n + 1, w) for n, w in enumerate("er ist um sieben gekommen gestern".split())],
    )
    table = speechprobe.compute_features(write_text(tmp_path / "m.csv", "path\na.wav\n"), "fluency")
    assert (table["speaking_rate"].item(), table["filled_pause_rate"].count()) == (1, 0)
