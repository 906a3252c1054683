"""VoxCeleb 1 and 2: ``speaker/video/clip``, without transcripts. Its "dev" part is the training data."""

import re

from speechprobe.corpus.audio import Audio
from speechprobe.corpus.folder import Folder, read_lines
from speechprobe.corpus.records import SplitName, Utterance
from speechprobe.corpus.tables import read_delimited

_SETS: dict[str, SplitName] = {"dev": "train", "test": "test"}
_IDENTIFICATION_SETS: dict[str, SplitName] = {"1": "train", "2": "validation", "3": "test"}
_ID_COLUMNS = ("voxceleb1 id", "voxceleb2 id")


def read(folder: Folder) -> list[Utterance]:
    clips = [file for file in folder.audio if re.fullmatch(r"id\d{5}", file.parent.parent.name)]
    if not clips:
        return []
    rows = [row.cells for table in folder.named(r"vox[12]_meta\.csv") for row in read_delimited(table, _ID_COLUMNS)]
    about = {next(iter(cells.values())): cells for cells in rows}
    lines = (line.partition(" ") for table in folder.named(r"iden_split\.txt") for line in read_lines(table))
    identification = {path.rpartition(".")[0]: _IDENTIFICATION_SETS.get(part) for part, _, path in lines}
    utterances = []
    for file in clips:
        speaker, video = file.parts[-3:-1]
        name, facts = f"{speaker}/{video}/{file.stem}", about.get(speaker, {})
        part = facts.get("Set") or next((p for p in file.relative_to(folder.root).parts if p in _SETS), "")
        labels = {"video": video} | {key.lower(): facts[key] for key in ("Gender", "Nationality") if key in facts}
        split = identification.get(name) if identification else _SETS.get(part)
        utterances.append(Utterance(name, Audio(file), speaker, split=split, labels=labels))
    return utterances
