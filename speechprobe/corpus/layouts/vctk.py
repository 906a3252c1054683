"""VCTK 0.80 (``wav48/``) and 0.92 (``wav48_silence_trimmed/``, two microphones)."""

from pathlib import Path

from speechprobe.corpus.audio import Audio
from speechprobe.corpus.folder import Folder, read_lines, read_transcript
from speechprobe.corpus.records import Utterance


def read(folder: Folder) -> list[Utterance]:
    recordings: dict[str, Path] = {}
    for file in folder.audio:
        if file.parent.parent.name in ("wav48", "wav48_silence_trimmed"):
            # One recording for each utterance. Microphone 1 sorts first, and is the one that every speaker has.
            recordings.setdefault(file.stem.removesuffix("_mic1").removesuffix("_mic2"), file)
    tables = folder.named(r"speaker-info\.txt") if recordings else []
    rows = [line.split() for table in tables for line in read_lines(table)]
    about = {row[0].lstrip("p"): dict(zip(("age", "gender", "accent"), row[1:], strict=False)) for row in rows}
    utterances = []
    for name, file in recordings.items():
        speaker = file.parent.name
        text = read_transcript(folder.existing(file.parents[2] / "txt" / speaker / f"{name}.txt"))
        labels = about.get(speaker.lstrip("p"), {})
        utterances.append(Utterance(name, Audio(file), speaker, text, None, "en", labels=labels))
    return utterances
