import pytest

from speechprobe.corpus.alignment.phones import CONSONANTS, VOWELS
from speechprobe.features.phonology import features_of, tone_of
from speechprobe.features.spans import bare_phone


@pytest.mark.parametrize(
    ("labels", "features"),
    [
        ("P p pʰ pː pp p̚ ˈp", "bilabial plosive voiceless"),
        ("G g ɡ ɡʷ", "velar plosive voiced"),
        ("CH tʃ t͡ʃ t͜ʃ ʧ tʃʰ", "postalveolar affricate voiceless"),
        ("t̪ t̪ʲ", "dental plosive voiceless"),
        ("ç c\u0327", "palatal fricative voiceless"),
        ("r̝̊ r̥", "alveolar trill voiceless"),
        ("β̞", "bilabial approximant voiced"),
        ("k͡p", "labial-velar plosive voiceless"),
        ("ⁿd D", "alveolar plosive voiced"),
        ("ʔ Q", "glottal plosive voiceless"),
        ("IY1 i iː ĩ í i˥˩ ɪ", "high front unrounded"),
        ("UW0 u ʊ", "high back rounded"),
        ("AH0 ə ɚ ER1", "mid central unrounded"),
        ("AY1 aɪ a͡ɪ aj æ a35", "low front unrounded"),
        ("ä ɐ", "low central unrounded"),
        ("ø œ", "mid front rounded"),
    ],
)
def test_each_spelling_of_a_phone_has_the_charts_features(labels, features):
    assert {" ".join(filter(None, features_of(label))) for label in labels.split()} == {features}


def test_all_of_arpabet_is_known():
    assert all(features_of(vowel).height for vowel in VOWELS)
    assert all(features_of(consonant).place for consonant in CONSONANTS)


@pytest.mark.parametrize("label", ["PT", "st", "ks", "an", "☃", "ː", "ɿ", "spn"])
def test_what_is_not_one_phone_of_the_chart_is_not_guessed(label):
    assert features_of(label) is None


def test_tones_are_read_from_accents_letters_and_numbers_but_not_from_stress():
    labels = ["á", "ǎ", "a˥˩", "a35", "a²¹⁴", "ã", "AA1", "ˈa"]
    assert list(map(tone_of, labels)) == ["high", "rising", "˥˩", "35", "²¹⁴", None, None, None]
    assert list(map(bare_phone, labels)) == [*"aaaaaã", "AA", "a"]
