"""CMU ARCTIC and L2-ARCTIC: a folder for each speaker, all reading the same sentences."""

import re

from speechprobe.corpus.audio import Audio
from speechprobe.corpus.folder import Folder, read_text, read_transcript
from speechprobe.corpus.records import Utterance

_L2_SPEAKERS = {  # two men, then two women
    "Arabic": "ABA YBAA SKA ZHAA",
    "Mandarin": "BWC TXHC LXC NCC",
    "Hindi": "ASI RRBI SVBI TNI",
    "Korean": "HKK YKWK HJK YDCK",
    "Spanish": "EBVS ERMS MBMPS NJS",
    "Vietnamese": "HQTV TLV PNV THV",
}
_L2_LABELS = {
    speaker: {"first_language": language, "gender": gender}
    for language, speakers in _L2_SPEAKERS.items()
    for speaker, gender in zip(speakers.split(), "MMFF", strict=True)
}


def read_cmu(folder: Folder) -> list[Utterance]:
    utterances = []
    for prompts in folder.named(r"txt\.done\.data"):
        home = prompts.parent.parent
        speaker = re.sub("^cmu_us_|_arctic$", "", home.absolute().name)
        for name, text in re.findall(r'^\(\s*(\S+)\s+"(.*)"\s*\)', read_text(prompts), re.MULTILINE):
            audio = Audio(home / "wav" / f"{name}.wav")
            utterances.append(Utterance(f"{speaker}/{name}", audio, speaker, text.replace('\\"', '"')))
    return utterances


def read_l2(folder: Folder) -> list[Utterance]:
    """The read speech; or the spontaneous "suitcase" stories, if the folder holds nothing else."""
    files = [file for file in folder.audio if file.parent.name == "wav"]
    sentences = [file for file in files if file.stem.startswith("arctic_")]
    utterances = []
    for file in sentences or [file for file in files if file.stem.upper() in _L2_LABELS]:
        home = file.parent.parent
        speaker = home.absolute().name if sentences else file.stem.upper()
        text = read_transcript(folder.existing(home / "transcript" / f"{file.stem}.txt"))
        # Only 150 sentences a speaker have hand-corrected annotations, and a run must not mix the two kinds.
        grid = folder.existing(home / ("textgrid" if sentences else "annotation") / f"{file.stem}.TextGrid")
        labels = _L2_LABELS.get(speaker, {})
        utterances.append(Utterance(f"{speaker}/{file.stem}", Audio(file), speaker, text, None, "en", grid, labels))
    return utterances if any(utterance.text for utterance in utterances) else []
