"""Each metric through its makers' own package, one file at a time. The adapters are tested and timed against these."""

import librosa
import numpy as np
import torch


def _at_16k(samples, rate):
    return librosa.resample(samples, orig_sr=rate, target_sr=16000)


def _dnsmos():
    from speechmos import dnsmos

    def score(samples, rate):
        found = dnsmos.run(_at_16k(samples, rate).clip(-1, 1), 16000)
        return [found[f"{part}_mos"] for part in ("ovrl", "sig", "bak", "p808")]

    return score


def _distillmos():
    import distillmos

    model = distillmos.ConvTransformerSQAModel().eval()
    return torch.no_grad()(lambda samples, rate: model(torch.tensor(_at_16k(samples, rate))[None]).item())


def _audiobox():
    from audiobox_aesthetics.infer import initialize_predictor

    model = initialize_predictor()
    return lambda samples, rate: model.forward(
        [{"path": torch.tensor(_at_16k(samples, rate))[None], "sample_rate": 16000}]
    )[0]["PQ"]


def _whisqa():
    import whisqa

    model = whisqa.load_model("single")
    return lambda samples, rate: whisqa.predict(_at_16k(samples, rate), sample_rate=16000, model=model)["mos"]


def _resemblyzer():
    from speechprobe.quality.metrics.adapters.resemblyzer import package

    encoder = package().VoiceEncoder(verbose=False)
    return lambda samples, rate: encoder.embed_utterance(package().preprocess_wav(samples, rate))


def _lufs():
    import pyloudnorm

    return lambda samples, rate: pyloudnorm.Meter(rate).integrated_loudness(samples)


def _sibilance():
    def ratio(samples, rate):
        hertz, power = np.fft.rfftfreq(len(samples), 1 / rate), abs(np.fft.rfft(samples)) ** 2
        low, high = np.histogram(hertz, [300, 4000, 10000], weights=power.astype(float))[0]
        return high / low

    return ratio


def _transcript(model="openai/whisper-small"):
    from transformers import pipeline

    recognise, greedy = pipeline("automatic-speech-recognition", model), {"language": "en", "num_beams": 1}
    return lambda samples, rate: recognise(_at_16k(samples, rate), generate_kwargs=greedy)["text"].strip()


def load(name, *arguments):
    return globals()[f"_{name}"](*arguments)
