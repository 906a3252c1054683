"""Every built-in target, by name."""

from speechprobe.features.acoustic import ACOUSTIC
from speechprobe.features.fluency import FLUENCY
from speechprobe.features.frames import FRAME
from speechprobe.features.pronunciation import PRONUNCIATION
from speechprobe.features.spans import PHONE, WORD
from speechprobe.features.text import TEXT

UTTERANCE_FAMILIES = {family.name: family for family in (ACOUSTIC, FLUENCY, PRONUNCIATION, TEXT)}
SPAN_FAMILIES = {family.name: family for family in (FRAME, PHONE, WORD)}
FAMILIES = UTTERANCE_FAMILIES | SPAN_FAMILIES
TARGETS = {name: target for family in FAMILIES.values() for name, target in family.targets.items()}
# The families whose targets a row of each kind can have. Utterances' targets suit any row.
FAMILIES_OF_UNIT = {"frame": ("frame", "phone"), "phone": ("phone",), "word": ("word",)}
