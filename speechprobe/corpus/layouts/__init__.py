"""One reader for each way of laying out a corpus. A reader gives nothing for a folder that is not its kind."""

from collections.abc import Callable

from speechprobe.corpus.folder import Folder
from speechprobe.corpus.layouts import (
    arctic,
    common_voice,
    kaldi,
    lhotse,
    librispeech,
    ljspeech,
    manifests,
    multilingual,
    parquet,
    plain,
    rated,
    timit,
    vctk,
    voxceleb,
)
from speechprobe.corpus.records import Utterance

# Tried in order, the most distinctive first.
LAYOUTS: dict[str, Callable[[Folder], list[Utterance]]] = {
    "LibriSpeech": librispeech.read,
    "LibriTTS": librispeech.read_libritts,
    "LJSpeech": ljspeech.read,
    "Multilingual LibriSpeech": multilingual.read_mls,
    "FLEURS": multilingual.read_fleurs,
    "Common Voice": common_voice.read,
    "Common Voice Spontaneous Speech": common_voice.read_spontaneous,
    "CMU ARCTIC": arctic.read_cmu,
    "L2-ARCTIC": arctic.read_l2,
    "VCTK": vctk.read,
    "TIMIT": timit.read,
    "VoxCeleb": voxceleb.read,
    "VoiceMOS": rated.read,
    "Kaldi": kaldi.read,
    "Lhotse": lhotse.read,
    "Hugging Face audio folder": manifests.read_audio_folder,
    "Parquet": parquet.read,
    "manifest": manifests.read,
    "audio folder": plain.read,
}
