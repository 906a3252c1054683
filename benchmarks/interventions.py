"""`lens` and `erase` against plain transformers scripts. Both sides load the model."""

import re
from functools import partial

import jiwer
import numpy as np
import pandas as pd
import parselmouth
import torch
import transformers as hf
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers.modeling_outputs import BaseModelOutput

import speechprobe
from benchmarks.extraction import WAV2VEC2
from benchmarks.harness import compare, measure, with_empty_cache
from speechprobe.probing.erasure import LeaceFitter, concept_of

WHISPER = "openai/whisper-tiny"
ERASED, RANDOMS = (6, 9), 3


@torch.inference_mode()
def _plain_lens(name, corpus):
    """Whisper's early layers get the same limit on their length as ours do."""
    processor, is_whisper = hf.AutoProcessor.from_pretrained(name), name == WHISPER
    model, texts = (hf.AutoModelForSpeechSeq2Seq if is_whisper else hf.AutoModelForCTC).from_pretrained(name), []
    encoder = model.model.encoder if is_whisper else model.wav2vec2
    for utterance in corpus:
        samples = utterance.audio.load(16000)
        inputs = processor(samples, sampling_rate=16000, return_tensors="pt")
        for states in encoder(**inputs, output_hidden_states=True, tie_last_hidden_states=False).hidden_states:
            if is_whisper:
                heard, most = BaseModelOutput(encoder.layer_norm(states)), round(20 + len(samples) / 1600)
                tokens = model.generate(encoder_outputs=heard, language="en", task="transcribe", max_new_tokens=most)
            else:
                tokens = model.lm_head(states).argmax(2)
            texts.append(
                re.sub("<[^<>]*>", "", processor.decode(tokens[0], clean_up_tokenization_spaces=False)).strip()
            )
    return np.reshape(texts, (len(corpus), -1)).T.ravel()


def lens(data):
    for name, limit in ((WAV2VEC2, 20), (WHISPER, 8)):
        corpus = speechprobe.read_corpus(data / "LibriSpeech", limit=limit)
        baseline = measure(partial(_plain_lens, name, corpus))
        ours = with_empty_cache(lambda cache: speechprobe.lens(corpus, name, cache=cache))  # noqa: B023
        same = (ours.value.transcripts["transcript"].str.strip() == baseline.value).mean()
        compare(f"lens, {name}, {limit} utterances", baseline, ours, f"{same:.0%} of the transcripts are the same")


@torch.inference_mode()
def _plain_erasure(corpus):
    """A hook for each erasure and a whole pass for each, and ridge probes of the later layers before and after."""
    processor, model = hf.AutoProcessor.from_pretrained(WAV2VEC2), hf.AutoModelForCTC.from_pretrained(WAV2VEC2)
    speakers = sorted(set(corpus.column("speaker")))
    fitted, tested = corpus.of_speakers(speakers[::2]), corpus.of_speakers(speakers[1::2])

    def listen(side):
        """Each layer's voiced frames, their pitch and speaker, and the word error rate."""
        frames, rows, texts = [], [], []
        for utterance in side:
            samples = utterance.audio.load(16000)
            output = model(**processor(samples, sampling_rate=16000, return_tensors="pt"), output_hidden_states=True)
            if utterance.id not in pitches:
                track, times = (
                    parselmouth.Sound(samples.astype(float), 16000).to_pitch(),
                    np.arange(output.logits.shape[1]),
                )
                pitches[utterance.id] = np.log2([track.get_value_at_time(0.0125 + 0.02 * time) for time in times])
            voiced = np.isfinite(pitches[utterance.id])
            frames.append(torch.cat(output.hidden_states)[:, voiced])
            rows += [(value, utterance.speaker) for value in pitches[utterance.id][voiced]]
            texts.append(processor.decode(output.logits[0].argmax(1)))
        return (
            torch.cat(frames, 1),
            pd.DataFrame(rows, columns=["f0", "speaker"]),
            jiwer.wer(side.column("text"), texts),
        )

    def probe(frames, rows, _):
        ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-1, 7, 17)))
        for layer in frames[:, :8000].numpy():
            cross_val_predict(ridge, layer, rows["f0"][:8000], groups=rows["speaker"][:8000], cv=GroupKFold(5))

    pitches, rates = {}, {}
    (states, rows, _), (frames, *before) = listen(fitted), listen(tested)
    probe(frames[ERASED[0] :], *before)
    for depth in ERASED:
        options = {"shrinkage": False, "constrain_cov_trace": False, "svd_tol": 1e-10}
        eraser = LeaceFitter.fit(states[depth].double(), torch.from_numpy(concept_of(rows["f0"])), **options).eraser
        axes = [torch.linalg.qr(torch.randn(768, 8)).Q for _ in range(RANDOMS)]
        edits = [lambda x, e=eraser: e(x.double()).float(), *(lambda x, a=a: x - x @ a @ a.T for a in axes)]
        for number, edit in enumerate(edits):
            block = model.wav2vec2.encoder.layers[depth - 1]
            with block.register_forward_hook(lambda m, i, output, edit=edit: edit(output), prepend=True):
                frames, *after = listen(tested)
            if not number:
                probe(frames[depth:], *after)
                rates[depth] = after[1] - before[1]
    return list(rates.values())


def erase(data):
    corpus = speechprobe.read_corpus(data / "LibriSpeech", limit=20)
    baseline, layers = measure(partial(_plain_erasure, corpus)), [f"layer{depth}" for depth in ERASED]
    ours = with_empty_cache(lambda cache: speechprobe.erase(corpus, WAV2VEC2, "f0", layers=layers, cache=cache))
    rises = f"WER rises by {np.round(baseline.value, 3)} and {ours.value.table['rise'].round(3).to_numpy()}"
    compare(f"erasing F0 from {' and '.join(layers)}, 20 utterances", baseline, ours, rises)
