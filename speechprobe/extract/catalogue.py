"""The families that can be loaded, and the models that have short names."""

from typing import NamedTuple


class Family(NamedTuple):
    """``loader`` is ``module:function`` under `families`. ``model_types`` are the values in a config.json."""

    loader: str
    model_types: tuple[str, ...] = ()


FAMILIES = {
    "waveform": Family("waveform:load", ("wav2vec2", "hubert", "wavlm", "data2vec-audio")),
    "w2v-bert": Family("w2v_bert:load", ("wav2vec2-bert",)),
    "whisper": Family("whisper:load", ("whisper",)),
    "whisper:unpadded": Family("whisper:load_unpadded"),
    "whisper:decoder": Family("whisper_decoder:load"),
    "speech-lm": Family("speech_lm:load", ("qwen2_audio", "voxtral", "granite_speech")),
    "generic": Family("generic:load"),
    "mockingjay": Family("mockingjay:load"),
    "encodec": Family("codecs:load_encodec", ("encodec",)),
    "dac": Family("codecs:load_dac", ("dac",)),
    "mimi": Family("codecs:load_mimi", ("mimi",)),
    "xcodec": Family("codecs:load_xcodec", ("xcodec",)),
    "speechtokenizer": Family("speech_tokenizer:load"),
    "text": Family("text:load", ("bert", "roberta", "xlm-roberta", "distilbert", "albert", "electra", "modernbert")),
    "log-mel": Family("log_mel:load"),
    "mfcc": Family("mfcc:load"),
}


class Known(NamedTuple):
    """``part`` is a file or folder inside the repository. ``real_weights``: run with the published weights."""

    repository: str
    family: str
    part: str = ""
    real_weights: bool = False
    note: str = ""


SHORT_NAMES = {
    "wav2vec2": Known("facebook/wav2vec2-base-960h", "waveform", real_weights=True, note="fine-tuned for recognition"),
    "wav2vec2-base-960h": Known("facebook/wav2vec2-base-960h", "waveform", real_weights=True),
    "wav2vec2-base": Known("facebook/wav2vec2-base", "waveform", note="pretrained only"),
    "wav2vec2-large": Known("facebook/wav2vec2-large-lv60", "waveform"),
    "xls-r": Known("facebook/wav2vec2-xls-r-300m", "waveform"),
    "mms": Known("facebook/mms-300m", "waveform"),
    "hubert": Known("facebook/hubert-base-ls960", "waveform"),
    "hubert-large": Known("facebook/hubert-large-ll60k", "waveform"),
    "wavlm": Known("microsoft/wavlm-base", "waveform"),
    "wavlm-base-plus": Known("microsoft/wavlm-base-plus", "waveform"),
    "wavlm-large": Known("microsoft/wavlm-large", "waveform"),
    "data2vec": Known("facebook/data2vec-audio-base", "waveform"),
    "mockingjay": Known(
        "s3prl/mockingjay",
        "mockingjay",
        "mockingjay_logMelLinearLarge_T_AdamW_b32_500k_360hr_drop1/states-500000.ckpt",
        note="12 layers; the closest available to the probing paper's, not the same",
    ),
    "tera": Known("s3prl/tera", "mockingjay", "tera_logMelBase_T_F_M_AdamW_b32_1m_960hr_drop1/states-1000000.ckpt"),
    "audio-albert": Known(
        "s3prl/audio_albert",
        "mockingjay",
        "audio_albert_logMelBase_T_share_AdamW_b32_1m_960hr_drop1/states-1000000.ckpt",
    ),
    "w2v-bert": Known("facebook/w2v-bert-2.0", "w2v-bert"),
    "whisper-tiny": Known("openai/whisper-tiny", "whisper", real_weights=True),
    "whisper-base": Known("openai/whisper-base", "whisper", real_weights=True),
    "whisper-small": Known("openai/whisper-small", "whisper", real_weights=True),
    "whisper-large": Known("openai/whisper-large-v3", "whisper"),
    "encodec": Known("facebook/encodec_24khz", "encodec"),
    "dac": Known("descript/dac_16khz", "dac"),
    "xcodec-hubert": Known("hf-audio/xcodec-hubert-librispeech", "xcodec"),
    "xcodec-wavlm": Known("hf-audio/xcodec-wavlm-mls", "xcodec"),
    "speechtokenizer": Known("fnlp/SpeechTokenizer", "speechtokenizer", "speechtokenizer_hubert_avg"),
    "mimi": Known("kyutai/mimi", "mimi", real_weights=True),
    "qwen2-audio": Known("Qwen/Qwen2-Audio-7B-Instruct", "speech-lm"),
    "voxtral": Known("mistralai/Voxtral-Mini-3B-2507", "speech-lm"),
    "granite-speech": Known("ibm-granite/granite-speech-3.3-2b", "speech-lm"),
    "bert": Known("google-bert/bert-base-uncased", "text", real_weights=True),
    "roberta": Known("FacebookAI/roberta-base", "text"),
}
PLUGIN_GROUP = "speechprobe.encoders"
UNTUNED_FAMILIES = (
    "speech-lm",
    "generic",
)  # they run on their publishers' own kernels, and large ones in their own precision
