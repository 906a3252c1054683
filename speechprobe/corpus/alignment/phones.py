"""Phone labels: ARPAbet, TIMIT's wider set, and IPA."""

import re
import unicodedata
from collections.abc import Iterable

VOWELS = frozenset("AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW".split())
CONSONANTS = frozenset("B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH".split())
_WIDER_VOWELS = {"AX": "AH", "AX-H": "AH", "IX": "IH", "AXR": "ER", "UX": "UW", "EL": "AH", "EM": "AH", "EN": "AH"}
_WIDER_SET = _WIDER_VOWELS | {"ENG": "AH", "DX": "T", "NX": "N", "HV": "HH", "Q": "T", "WH": "W"}
_IPA_TO_ARPABET = dict(
    pair.split("=")
    for pair in """
    aɪ=AY aj=AY aʊ=AW aw=AW eɪ=EY ej=EY oʊ=OW ow=OW əʊ=OW əw=OW ɔɪ=OY ɔj=OY tʃ=CH dʒ=JH ʧ=CH ʤ=JH
    a=AA ɑ=AA ɒ=AA æ=AE ʌ=AH ə=AH ɐ=AH ɔ=AO o=AO ɛ=EH e=EY ɜ=ER ɝ=ER ɚ=ER ɪ=IH ᵻ=IH ɨ=IH i=IY ʊ=UH u=UW ʉ=UW
    y=UW ʏ=UH ø=ER œ=ER ɶ=AA ɘ=AH ɵ=AH ɞ=AH ɤ=AH ɯ=UW ᵿ=UH
    b=B d=D ð=DH f=F ɡ=G g=G ɟ=G h=HH ɦ=HH ç=HH k=K c=K x=K l=L ɫ=L ʎ=L ɬ=L m=M ɱ=M n=N ɲ=N ŋ=NG p=P ɹ=R r=R ɻ=R
    s=S ʃ=SH t=T ʈ=T ɖ=D ɾ=T ʔ=T θ=TH v=V ʋ=V w=W ʍ=W j=Y z=Z ʒ=ZH
    """.split()
)
_PRIMARY, _SECONDARY, _SYLLABIC = "ˈ", "ˌ", "\u0329"
_IPA_SYMBOL = re.compile("|".join([*sorted(_IPA_TO_ARPABET, key=len, reverse=True), _PRIMARY, _SECONDARY, _SYLLABIC]))


def without_stress(label: str) -> str:
    return re.sub(f"[{_PRIMARY}{_SECONDARY}]|(?<=[A-Z])[012]$", "", label)


def is_arpabet(labels: Iterable[str]) -> bool:
    """Judged on a whole tier, since one label such as ``y`` can belong to either alphabet."""
    bare = [without_stress(label.upper()) for label in labels]
    strangers = [label for label in bare if label not in VOWELS and label not in CONSONANTS and label not in _WIDER_SET]
    # A hand-corrected tier may hold a few clusters such as PT, but a lone vowel letter or a symbol is another alphabet.
    return len(strangers) <= len(bare) / 10 and all(re.fullmatch("[B-DF-HJ-NP-TV-Z]+", label) for label in strangers)


def is_ipa(labels: Iterable[str]) -> bool:
    """SAMPA, with its capitals and signs, is not. Nor is a romanisation such as pinyin, with its digraphs and rhymes."""
    return not any(map(_is_foreign_to_ipa, set(labels)))


def plain_ipa(label: str) -> str:
    """One spelling for each phone, however it was typed."""
    return unicodedata.normalize("NFC", label.replace("g", "ɡ"))


def _is_foreign_to_ipa(label: str) -> bool:
    if re.search(r"[A-Z@{}&:\\]|^\d", label):
        return True
    is_digraph = re.fullmatch(r"([sczt]h|ng|[aeiouv]+(n|ng))\d?", label)
    has_tone_on_consonant = re.fullmatch(r"[b-df-hj-lp-tvwxz]+\d", label)
    return bool(is_digraph or has_tone_on_consonant)


def to_arpabet(label: str) -> str:
    """The nearest of the 39 phones, without stress; an empty string for a consonant that English lacks."""
    bare = without_stress(label)
    if bare.isupper():
        return _WIDER_SET.get(bare, bare)
    phones = [without_stress(phone) for phone in ipa_to_arpabet(label)]
    return next((phone for phone in phones if phone in VOWELS), phones[0] if phones else "")


def is_vowel(label: str) -> bool:
    """Whether the phone is a syllable's nucleus. Syllabic consonants are."""
    return to_arpabet(label) in VOWELS


def marks_stress(label: str) -> bool:
    return without_stress(label) != label


def has_primary_stress(label: str) -> bool:
    return _PRIMARY in label or (label.isupper() and label.endswith("1"))


def ipa_to_arpabet(ipa: str) -> list[str]:
    """An IPA string as ARPAbet, with a stress digit on each vowel."""
    phones: list[str] = []
    stress = "0"
    for symbol in _IPA_SYMBOL.findall(unicodedata.normalize("NFD", ipa).replace("\u0361", "")):
        if symbol in (_PRIMARY, _SECONDARY):
            stress = "1" if symbol == _PRIMARY else "2"
        elif symbol == _SYLLABIC:
            phones.insert(-1, "AH0")
        elif (phone := _IPA_TO_ARPABET[symbol]) in VOWELS:
            phones.append(phone + stress)
            stress = "0"
        elif not (phone == "R" and phones and phones[-1].startswith("ER")):
            phones.append(phone)
    return phones
