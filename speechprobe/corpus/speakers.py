"""Who speaks each utterance, or what else must not cross splits. A study never guesses that it has no speakers."""

import unicodedata
from typing import NamedTuple

from speechprobe.corpus.records import Corpus
from speechprobe.engine.job import Job
from speechprobe.errors import InputError, listed

ONE_SPEAKER, INDEPENDENT, BY_FILE = "one-speaker", "none", "file"
_MOST_UNKNOWN = 0.05  # the share of utterances without a group that is left out, rather than refused
_REMEDY = (
    f"Add a speaker column, or name the column with --group COLUMN. If one person speaks all, give --group "
    f"{ONE_SPEAKER}; if each recording is another person's, --group {BY_FILE}; and if the clips are independent, "
    f"--group {INDEPENDENT}."
)


class Groups(NamedTuple):
    """``values`` is None if the clips are independent, or if nothing is known of them."""

    name: str
    values: list[str | None] | None


def groups_of(corpus: Corpus, group: str | None) -> Groups:
    """``group`` is what ``--group`` was given: a column, or one of the words above."""
    if column := corpus.find_column(group or "speaker"):
        return Groups(column, [cell and _folded(cell) for cell in corpus.column(column)])
    if group == ONE_SPEAKER:
        return Groups("speaker", [ONE_SPEAKER] * len(corpus))
    if group == BY_FILE:
        numbers: dict[object, str] = {}
        return Groups("recording", [numbers.setdefault(u.audio.source, str(len(numbers))) for u in corpus])
    if group in (None, INDEPENDENT):
        return Groups("speaker", None)
    return Groups(group or "", corpus.column(group or ""))  # raises the error for an unknown column


def with_known_groups(job: Job, corpus: Corpus, group: str | None) -> Corpus:
    """Refuse a study in which speakers could cross splits unnoticed, or leave out the few utterances that could."""
    name, values = groups_of(corpus, group)
    if values is None:
        is_listening_test = corpus.layout == "VoiceMOS" and corpus.utterances[0].split  # split by its makers
        if group is None and not is_listening_test:
            columns = f" Its columns are {listed(corpus.columns, 12)}." if corpus.columns else ""
            raise InputError(f"{corpus.name} names no speakers, so they could cross splits.{columns} {_REMEDY}")
        return corpus
    if group is None and corpus.layout == "audio folder":
        folders = listed(dict.fromkeys(filter(None, corpus.column("speaker"))), 4)
        job.note(f"The speakers are taken to be {folders}. If those are not speakers, list the files in a manifest.")
    unknown = [utterance for utterance, value in zip(corpus, values, strict=True) if value is None]
    is_whole_test_set = {u.id for u in unknown} == {u.id for u in corpus if u.split == "test"}
    if len(unknown) > _MOST_UNKNOWN * len(corpus) or (unknown and is_whole_test_set):
        raise InputError(
            f"{len(unknown)} of {len(corpus)} utterances have no {name}, such as {listed((u.id for u in unknown), 3)}. "
            f"Write the {name} on every row, also where a spreadsheet had merged cells, or give --group {INDEPENDENT} "
            "if the clips are independent."
        )
    for utterance in unknown:
        job.skip(utterance.id, "split", f"it has no {name}, so it could belong to any")
    return corpus.having(u for u, value in zip(corpus, values, strict=True) if value) if unknown else corpus


def check_label_is_not_folder(corpus: Corpus, label: str, group: str | None) -> None:
    """In a folder of folders, each one is a speaker or a class. It cannot be both."""
    from_folders = corpus.layout == "audio folder" and label == "label" and group in (None, "speaker")
    if from_folders and corpus.find_column("speaker") and corpus.column("label") == corpus.column("speaker"):
        raise InputError(
            f"The folders of {corpus.name} are its classes, so nothing names the speakers, who could cross splits. "
            "List the files in a manifest with the columns path, speaker and label, or arrange them as SPEAKER/CLASS/. "
            f"If the clips are independent, give --group {INDEPENDENT}. If the folders are speakers, predict `speaker`."
        )


def _folded(name: str) -> str:
    """``Anna`` and ``anna`` are one person."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())
