"""TIMIT: ``split/dialect/speaker/sentence``, in upper or lower case, with word and phone labels."""

from speechprobe.corpus.audio import Audio
from speechprobe.corpus.folder import Folder, read_transcript
from speechprobe.corpus.records import Utterance


def read(folder: Folder) -> list[Utterance]:
    utterances = []
    for phones in folder.named(r"s[aix]\d+\.phn"):
        home = phones.parent.absolute()
        speaker, sound = home.name.upper(), phones.with_suffix(".wav")
        line = read_transcript(folder.existing(phones.with_suffix(".txt")))
        utterances.append(
            Utterance(
                f"{speaker}/{phones.stem.upper()}",
                Audio(folder.existing(sound, phones.with_suffix(".wav.wav")) or sound),
                speaker,
                line.split(maxsplit=2)[-1] if line else None,  # after the first and last sample
                folder.split_of(phones.parent),
                "en",
                phones,
                {"dialect": home.parent.name.upper(), "gender": speaker[0]},
            )
        )
    return utterances
