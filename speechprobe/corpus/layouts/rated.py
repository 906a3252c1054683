"""Listening tests in the VoiceMOS layout: BVCC, its out-of-domain track BC2019, and SOMOS (clean)."""

from pathlib import Path

from speechprobe.corpus.audio import Audio
from speechprobe.corpus.folder import Folder, read_lines, split_named_in
from speechprobe.corpus.records import Utterance

_LISTS = r"(train|val|valid|test)_mos_list\.txt"


def read(folder: Folder) -> list[Utterance]:
    """The lists of mean ratings give the column ``mos``, and the file names give ``system``."""
    lists = folder.named(_LISTS)
    # SOMOS also has unfiltered lists, and a VoiceMOS download may hold both tracks.
    for preferred in ("clean", "split1", "main"):
        lists = [file for file in lists if preferred in file.relative_to(folder.root).parts] or lists
    audio = {file.stem: file for file in folder.audio} if lists else {}
    utterances = []
    for file in lists:
        for line in read_lines(file):
            name, _, rating = line.partition(",")
            stem = name.strip().removesuffix(".wav")
            if stem != "utteranceId":
                # BVCC's Blizzard audio is gathered separately, so a listed file may be missing.
                sound = Audio(audio.get(stem, Path(file.parent.parent, "wav", f"{stem}.wav")))
                system = stem.partition("-")[0] if stem.startswith("sys") else stem.rpartition("_")[2]
                labels = {"mos": rating.strip(), "system": system}
                utterances.append(Utterance(stem, sound, split=split_named_in([file.name]), labels=labels))
    return utterances
