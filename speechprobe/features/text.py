"""Text targets, from spaCy's tags and dependency parses."""

import functools
import importlib.metadata
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from speechprobe.corpus.alignment.markup import without_markup
from speechprobe.corpus.alignment.words import written_words
from speechprobe.errors import SpeechprobeError, Unusable
from speechprobe.features.complexity import complexity
from speechprobe.features.target import Family
from speechprobe.storage.downloads import conda_package

MODEL, MODEL_VERSION = "en_core_web_sm", "3.8.0"
_MODEL_SHA256 = "27649bd0e680285e186c71d8e3e7ac393a6ead2b857b5fb45e391579280e4121"
LONGEST_TEXT = 100_000  # characters, for which spaCy's parser needs about 1 GB
_TENSES = {"VBD": "past", "VBZ": "present", "VBP": "present"}


def find_parser(cache: Path) -> Path:
    """The folder of spaCy's English model: an installed copy, or one fetched on first use."""
    inside = f"{MODEL}/{MODEL}-{MODEL_VERSION}"
    with suppress(importlib.metadata.PackageNotFoundError):
        installed = Path(str(importlib.metadata.distribution(MODEL).locate_file(inside)))
        if installed.is_dir():
            return installed
    try:
        return conda_package(f"spacy-model-{MODEL}", MODEL_VERSION, _MODEL_SHA256, cache) / "site-packages" / inside
    except SpeechprobeError as error:
        advice = f"Install {MODEL} {MODEL_VERSION} (`python -m spacy download {MODEL}`), or leave out the text targets."
        raise SpeechprobeError(f"{error}. {advice}") from error


@functools.cache
def _parser(folder: Path) -> Any:
    import spacy

    return spacy.load(folder, exclude=["ner", "lemmatizer", "senter"])


class Parse:
    """One transcript. Each is parsed alone, so that its company cannot change a close decision."""

    def __init__(self, text: str, parser: Path, lexicon: Mapping[str, float]):
        text = without_markup(text)
        if not any(character.isalnum() for character in text):
            raise Unusable("the transcript has no words")
        if len(text) > LONGEST_TEXT:
            raise Unusable(f"too long to parse: the limit is {LONGEST_TEXT:,} characters; cut it with start and end")
        self.words = written_words(text)
        self.lexicon = lexicon
        self.document = _parser(parser)(text.lower() if text.isupper() else text)  # capitals ruin the tags
        self.tags = Counter(token.pos_ for token in self.document)
        self.relations = Counter(token.dep_ for token in self.document)

    def long_distinct_words(self) -> int:
        return len({word for word in self.words if len(word.replace("'", "")) > 3})

    def depth(self) -> int:
        return max((1 + sum(1 for _ in token.ancestors) for token in self.document if not token.is_punct), default=1)

    def tense(self) -> str | None:
        for sentence in self.document.sents:
            auxiliaries = [child for child in sentence.root.children if child.dep_ in ("aux", "auxpass")]
            for verb in sorted([sentence.root, *auxiliaries], key=lambda token: token.i):
                if verb.tag_ in _TENSES or verb.tag_ == "MD":  # a modal is finite, but neither past nor present
                    return _TENSES.get(verb.tag_)
        return None


def _tagged(*tags: str) -> Callable[[Parse], int]:
    return lambda parse: sum(parse.tags[tag] for tag in tags)


def _related(*relations: str) -> Callable[[Parse], int]:
    return lambda parse: sum(parse.relations[relation] for relation in relations)


TEXT = Family("text", 2, "transcript", Parse, libraries=("spacy", "wordfreq"))
_add = functools.partial(TEXT.add, group="semantic")
_add("unique_word_count", "count", "distinct words of over three letters", Parse.long_distinct_words, group="surface")
_add(
    "word_complexity",
    "1-6 a word",
    "sum over words; an estimate from frequency and length unless a lexicon rates the word",
    lambda parse: sum(complexity(word, parse.lexicon) for word in parse.words),
    group="surface",
)
_add("total_adjectives", "count", "ADJ", _tagged("ADJ"))
_add("total_adverbs", "count", "ADV", _tagged("ADV"))
_add("total_nouns", "count", "NOUN and PROPN", _tagged("NOUN", "PROPN"))
_add("total_verbs", "count", "VERB and AUX", _tagged("VERB", "AUX"))
_add("total_pronouns", "count", "PRON", _tagged("PRON"))
_add("total_conjunctions", "count", "CCONJ and SCONJ", _tagged("CCONJ", "SCONJ"))
_add("total_determiners", "count", "DET", _tagged("DET"))
_add("num_subjects", "count", "nominal and clausal subjects", _related("nsubj", "nsubjpass", "csubj", "csubjpass"))
_add("num_objects", "count", "direct objects", _related("dobj"))
_add("tree_depth", "levels", "of the deepest dependency tree; a lone root is 1", Parse.depth, group="syntax")
_add("tense", "class", "past or present, of the first main clause's finite verb", Parse.tense)
