"""WER and CER count only real errors."""

import pytest

from speechprobe.corpus.texts import read_texts
from speechprobe.quality.error_rates import count_errors, language_code
from tests.builders import write_text


@pytest.mark.parametrize(
    ("language", "text", "transcript"),
    [
        ("en", "we met (as agreed) there (laughs)", "We met, as agreed, there."),
        ("en", "at 10:30 a.m.", "at ten thirty AM"),
        ("en", "at 10:30", "at 10.30"),
        ("en", "WARNING: it is hot", "Warning, it is hot."),
        ("en", "ANNA: it is hot", "It is hot."),
        ("en", "09:30 is early", "9:30 is early"),
        ("en", "2/3 of it", "two thirds of it"),
        ("de", "1.000 Straßen", "tausend Strassen"),
        ("de", "im Jahr 1984", "im Jahr neunzehnhundertvierundachtzig"),
        ("de", "drei Komma fünf Grad", "3,5 Grad"),
        ("fr", "10 000 œufs", "10000 oeufs"),
        ("zh", "這是2024年的105臺電腦", "这是二零二四年的一百零五台电脑"),
        ("ar", "كَتَبَ أحمد", "كتب احمد"),
        ("ru", "ёлка сто́ит", "елка стоит"),
        ("sr", "добар дан", "dobar dan"),
        ("am", "1999 123456789", "1999 123456789"),
    ],
)
def test_other_ways_to_write_the_same_words_are_no_errors(language, text, transcript):
    unit = "cer" if language == "zh" else "wer"
    assert count_errors(unit, text, transcript, language)[0] == count_errors(unit, transcript, text, language)[0] == 0


@pytest.mark.parametrize(
    ("language", "text", "transcript", "errors"),
    [
        ("en", "we met (as agreed) there", "we met there", (2, 5)),
        ("en", "at 10:30", "at ten forty", (1, 2)),
        ("de", "1.000 Euro", "hundert Euro", (1, 2)),
        ("ru", "мой дом", "мои дом", (1, 2)),
        ("hi", "काम", "कम", (1, 1)),
    ],
)
def test_real_errors_still_count(language, text, transcript, errors):
    assert count_errors("wer", text, transcript, language) == errors


def test_standard_language_codes_become_whispers():
    tags = {"nb": "no", "nb-NO": "no", "fil": "tl", "Filipino": "tl", "jv": "jw", "tgl": "tl", "deu": "de"}
    assert {tag: language_code(tag, "") for tag in tags} == tags


@pytest.mark.parametrize(
    "lines",
    [
        "audio_file|text|speaker_name\na.wav|we left|p1\n",
        "a|we left|p1\n",
        "a|p1|we left",
        "Title\na|we left|p1|\n||\n",
    ],
)
def test_the_speaker_is_not_taken_for_the_text(tmp_path, lines):
    assert read_texts(write_text(tmp_path / "t.csv", lines)) == {"a": "we left"}
