import statistics

import numpy as np
import pandas as pd
import pytest

import speechprobe
from speechprobe.corpus.alignment.intervals import Alignment, Interval
from speechprobe.features.fluency import FLUENCY, Delivery
from speechprobe.features.pronunciation import PRONUNCIATION, Rhythm
from speechprobe.features.settings import Thresholds
from speechprobe.features.syllables import find_syllables
from tests import reference
from tests.builders import voice, write_audio, write_grid, write_text


def spoken(*tokens):
    """An alignment from pauses in seconds and words, each ``(word, "PHONE:hundredths ...")``."""
    words, phones, now = [], [], 0.0
    for token in tokens:
        start = now
        if isinstance(token, float):
            now += token
            continue
        for label, _, length in (phone.partition(":") for phone in token[1].split()):
            phones.append(Interval(now, now := now + int(length or 10) / 100, label))
        words.append(Interval(start, now, token[0]))
    return Alignment(words, phones)


def npvi(*pairs):
    return 100 * statistics.mean(abs(a - b) / ((a + b) / 2) for a, b in pairs)


def test_there_are_48_utterance_targets():
    counts = speechprobe.list_targets()["family"].value_counts()
    assert counts[["acoustic", "fluency", "pronunciation", "text"]].tolist() == [9, 12, 14, 13]


def assert_acoustics_match(corpus):
    table = speechprobe.compute_features(corpus, "acoustic").set_index("id")
    for utterance in corpus:
        expected = reference.acoustic_targets(utterance.audio.load(16000))
        assert table.loc[utterance.id].to_dict() == pytest.approx(expected, rel=1e-6)


def test_acoustic_targets_match_pyaudioanalysis_and_praat():
    with_silence = np.concatenate([np.zeros(3000, np.float32), voice(1.3, 220) + 0.05])
    assert_acoustics_match(speechprobe.read_corpus([voice(4.01), with_silence], sample_rate=16000))


def test_acoustic_targets_match_on_real_speech(data):
    assert_acoustics_match(speechprobe.read_corpus(data / "LJSpeech-1.1", limit=3))


def test_noise_has_no_pitch_rather_than_zero_and_the_pitch_range_is_a_setting():
    corpus = speechprobe.read_corpus([np.random.default_rng(0).normal(0, 0.1, 8000), voice(2, 60)], sample_rate=16000)
    noise, low = speechprobe.compute_features(corpus, "acoustic", thresholds=Thresholds(pitch_floor=50)).to_dict(
        "records"
    )
    assert np.isnan([noise["mean_pitch"], noise["local_jitter"], noise["local_shimmer"]]).all()
    assert low["mean_pitch"] == pytest.approx(60, abs=1.5)


def test_fluency_as_worked_out_on_paper():
    alignment = spoken(
        1.0,
        ("the", "DH AH0"),
        0.145,  # not more than the threshold
        ("um", "AH1 M"),
        0.2,
        ("the", "DH AH0"),
        ("banana", "B AH0 N AE1 N AH0"),
        0.6,
        ("fell", "F EH1 L"),
        ("banana", "B AH0 N AE1 N AH0"),
        0.4,
        ("fell", "F EH1 L"),
        2.0,
    )
    response = 2.4 + 0.145 + 0.2 + 0.6 + 0.4
    assert FLUENCY.compute(Delivery(alignment, Thresholds())) == pytest.approx(
        {
            "filled_pause_rate": 1 / response,
            "general_silence": 3,
            "mean_silence": 0.4,
            "silence_abs_deviation": 0.4 / 3,
            "silence_rate_1": 3 / 6,
            "silence_rate_2": 3 / response,
            "speaking_rate": 6 / response,
            "articulation_rate": 6 / (response - 1.2 - 0.2),
            "long_pause_freq": 1 / 6,
            "avg_syllables_in_words": 2,
            "word_syll2": 2,
            "repetition_freq": 2 / 6,  # "the (um) the" and "banana fell banana fell"
        }
    )


@pytest.mark.parametrize(("text", "repeats"), [("a a a", 2), ("a a a a", 3), ("a b a b a b", 2), ("a b c a b c", 0)])
def test_each_repeat_counts_once(text, repeats):
    delivery = Delivery(spoken(*((word, "AH1") for word in text.split())), Thresholds())
    assert delivery.repetition_rate() == repeats / len(text.split())


RHYTHMS = {
    "stressed ARPAbet": ["DH:4 IY1:6", "EH1:10 K:5 S:7 T:4 R:4 AH0:8", "K:9 AE1:15 T:6 S:10", "S:12 L:6 IY1:20 P:8"],
    "plain ARPAbet": ["DH:4 IY:6", "EH:10 K:5 S:7 T:4 R:4 AH:8", "K:9 AE:15 T:6 S:10", "S:12 L:6 IY:20 P:8"],
    "IPA": ["ð:4 iː:6", "ɛ:10 k:5 s:7 t:4 ɹ:4 ə:8", "kʰ:9 æ:15 t:6 s:10", "s:12 l:6 iː:20 p:8"],
    "stressed IPA": ["ð:4 i:6", "ˈɛ:10 k:5 s:7 t:4 ɹ:4 ə:8", "ˈk:9 æ:15 t:6 s:10", "s:12 l:6 ˈiː:20 p:8"],
}


@pytest.mark.parametrize("phones", RHYTHMS.values(), ids=RHYTHMS)
def test_rhythm_as_worked_out_on_paper(phones):
    the, extra, cats, sleep = zip(["the", "extra", "cats", "sleep"], phones, strict=True)
    vowels, consonants = [0.16, 0.08, 0.15, 0.20], [0.04, 0.20, 0.09, 0.16, 0.18, 0.08]
    syllables = [0.10, 0.15, 0.23, 0.40, 0.46]  # the, ek, stra, cats, sleep
    expected = {
        "stressed_syll_percent": 60,
        "stress_distance_syll_mean": 1.5,
        "stress_distance_mean": (1.46 - 0.15) / 2,
        "vowel_percentage": 100 * 59 / 134,
        "consonant_percentage": 100 * 75 / 134,
        "vowel_pvi_norm": npvi((16, 8), (8, 15)),
        "consonant_pvi_norm": npvi((4, 20), (20, 9), (9, 16), (18, 8)),
        "syllable_pvi_norm": npvi((10, 15), (15, 23), (23, 40)),
    }
    for kind, lengths in {"vowel": vowels, "consonant": consonants, "syllable": syllables}.items():
        expected[f"{kind}_duration_sd"] = np.std(lengths, ddof=1)
        expected[f"{kind}_sd_norm"] = np.std(lengths, ddof=1) / np.mean(lengths)
    assert PRONUNCIATION.compute(Rhythm(spoken(the, extra, cats, 0.3, sleep))) == pytest.approx(expected)


@pytest.mark.parametrize(
    "divided",
    ["S IH1 NG . ER0", "AE1 T . L AH0 S", "K R IY0 . EY1 T", "IH0 N . S T R AH1 K T", "TH R UW1", "V L AE1 . D IY0"],
)
def test_syllables_take_the_longest_legal_onset(divided):
    found = find_syllables(spoken(("word", divided.replace(" .", ""))))
    assert [round(10 * (s.end - s.start)) for s in found] == [len(part.split()) for part in divided.split(".")]


def test_undefined_is_missing_never_zero():
    alignment = spoken(("a", "AH0"))
    fluency, rhythm = FLUENCY.compute(Delivery(alignment, Thresholds())), PRONUNCIATION.compute(Rhythm(alignment))
    assert [fluency[name] for name in ("mean_silence", "avg_syllables_in_words", "general_silence")] == [None, None, 0]
    assert [rhythm[name] for name in ("vowel_duration_sd", "vowel_pvi_norm", "stress_distance_mean")] == [None] * 3


def text_targets(texts, **options):
    frame = pd.DataFrame({"audio": [voice(0.2)] * len(texts), "text": texts, "sample_rate": 16000})
    return speechprobe.compute_features(frame, "text", **options).drop(columns="id").to_dict("records")


@pytest.mark.slow
def test_text_targets_of_a_plain_sentence():
    sentence = "She quickly opened the old door, and Mary saw the garden."
    plain, lower, capitals = text_targets([sentence, sentence.lower(), sentence.upper()])
    assert capitals == lower
    assert 11 <= plain.pop("word_complexity") <= 22
    assert plain == {
        "unique_word_count": 5,
        "total_adjectives": 1,
        "total_adverbs": 1,
        "total_nouns": 3,
        "total_verbs": 2,
        "total_pronouns": 1,
        "total_conjunctions": 1,
        "total_determiners": 2,
        "num_subjects": 2,
        "num_objects": 2,
        "tree_depth": 4,
        "tense": "past",
    }


@pytest.mark.slow
def test_tense_is_that_of_the_first_main_clauses_finite_verb():
    texts = ["She has eaten.", "They were running.", "When he left, nobody knows.", "We will go.", "A red door."]
    tenses = [row["tense"] if isinstance(row["tense"], str) else None for row in text_targets(texts)]
    assert tenses == ["present", "past", "present", None, None]


@pytest.mark.slow
def test_a_lexicon_overrules_the_estimate_where_it_has_the_word(tmp_path):
    lexicon = write_text(tmp_path / "words.csv", "word;rating\r\nCat;2,5\r\ndog;6\r\n", "utf-8-sig")
    easy, hard = (row["word_complexity"] for row in text_targets(["house", "perspicacious"]))
    rated = text_targets(["Cat, dog, house, cat."], lexicon=lexicon)
    assert easy + 2 < hard
    assert rated[0]["word_complexity"] == pytest.approx(11 + easy)


def test_without_transcripts_there_are_acoustic_targets_and_a_line_saying_why(cli, tmp_path):
    write_audio(tmp_path / "audio/a.wav")
    status, _, errors = cli("features", tmp_path / "audio", "--out", tmp_path / "f.csv")
    assert status == 0
    assert "No fluency, pronunciation, text targets: the corpus has no transcripts" in errors
    assert pd.read_csv(tmp_path / "f.csv").shape == (1, 10)


def test_another_language_gets_timing_from_its_textgrids_but_nothing_english(tmp_path):
    write_audio(tmp_path / "a.wav", voice(1))
    phones = [(0.1, 0.2, "e"), (0.2, 0.3, "ʁ"), (0.5, 0.6, "ʊ"), (0.6, 0.8, "m")]
    write_grid(tmp_path / "a.TextGrid", 1, words=[(0.1, 0.3, "er"), (0.5, 0.8, "um")], phones=phones)
    (row,) = speechprobe.compute_features(speechprobe.read_corpus(tmp_path, language="de")).to_dict("records")
    assert (row["speaking_rate"], row["vowel_percentage"]) == pytest.approx((2 / 0.7, 40))
    assert np.isnan([row["filled_pause_rate"], row["stressed_syll_percent"], row["avg_syllables_in_words"]]).all()
    assert "total_nouns" not in row
