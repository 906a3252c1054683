"""Slow, plain ways to get what the product computes quickly. Nothing here imports speechprobe.

The tests hold the product to these, and the benchmarks time it against them.
"""

import copy
import functools
import json
import math
from pathlib import Path

import numpy as np
import parselmouth
import torch
import transformers as hf
from parselmouth.praat import call
from torch import nn


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def numbered(states, prefix=""):
    return {f"{prefix}layer{number}": state[0] for number, state in enumerate(states)}


def publisher(path):
    """A function from a signal to each layer's (frames, width) states, by the publisher's own code."""
    if str(path).endswith(".ckpt"):
        states = _s3prl(path)
    elif (Path(path) / "SpeechTokenizer.pt").exists():
        states = _speech_tokenizer(Path(path))
    else:
        model = hf.AutoModel.from_pretrained(path, dtype=torch.float32).eval()
        kind = model.config.model_type
        is_waveform = hasattr(model, "feature_extractor")
        states = (_waveform if is_waveform else _OTHER_TYPES.get(kind, _text))(model, path)
    return torch.inference_mode()(states)


def means(states):
    return {name: frames.mean(0).numpy() for name, frames in states.items()}


def _waveform(model, path):
    preprocessor = hf.AutoFeatureExtractor.from_pretrained(path)
    seen = {}
    for number, layer in enumerate(model.feature_extractor.conv_layers, 1):
        layer.register_forward_hook(lambda m, i, output, name=f"conv{number}": seen.update({name: output[0].T}))
    model.feature_projection.projection.register_forward_hook(lambda m, i, output: seen.update(projection=output[0]))

    def states(samples):
        inputs = preprocessor(samples, sampling_rate=16000, return_tensors="pt").input_values
        hidden = model(inputs, output_hidden_states=True, tie_last_hidden_states=False).hidden_states
        return seen | numbered(hidden)

    return states


def _whisper(model, path):
    preprocessor = hf.AutoFeatureExtractor.from_pretrained(path)

    def states(samples):
        features = preprocessor(samples, sampling_rate=16000, return_tensors="pt").input_features
        hidden = model.encoder(features, output_hidden_states=True, tie_last_hidden_states=False).hidden_states
        return numbered(state[:, : math.ceil(len(samples) / 320)] for state in hidden)

    return states


def _w2v_bert(model, path):
    preprocessor = hf.AutoFeatureExtractor.from_pretrained(path)

    def states(samples):
        inputs = preprocessor(samples, sampling_rate=16000, return_tensors="pt")
        hidden = model(**inputs, output_hidden_states=True).hidden_states
        return numbered(state[:, inputs.attention_mask[0].bool()] for state in hidden)

    return states


def _text(model, path):
    tokenizer = hf.AutoTokenizer.from_pretrained(path)

    def states(text):
        tokens = tokenizer(text, return_tensors="pt").input_ids
        return numbered(model(tokens, output_hidden_states=True, tie_last_hidden_states=False).hidden_states)

    return states


def _stages(layers, states, names):
    found = {}
    for number, layer in enumerate(layers):
        states = layer(states)
        if number in names:
            found[names[number]] = states[0].T
    return found


_SEANET = {0: "stem", 3: "stage1", 6: "stage2", 9: "stage3", 12: "stage4"}
_WITH_LSTM = _SEANET | {13: "lstm", 15: "latent"}


def _encodec(model, path):
    given = []
    model.encoder.register_forward_pre_hook(lambda module, inputs: given.append(inputs[0]))

    def states(samples):
        model.encode(torch.tensor(samples).repeat(1, model.config.audio_channels, 1))
        return _stages(model.encoder.layers, given.pop(), _WITH_LSTM)

    return states


def _dac_stages(encoder, waveform, prefix, last):
    names = {number: prefix + name for number, name in enumerate(_SEANET.values())}
    return _stages([encoder.conv1, *encoder.block], waveform, names) | {last: encoder(waveform)[0].T}


def _dac(model, path):
    return lambda samples: _dac_stages(model.encoder, torch.tensor(samples)[None, None], "", "latent")


def _mimi(model, path):
    def states(samples):
        waveform = torch.tensor(samples)[None, None]
        output = model.encoder(waveform, output_hidden_states=True)
        stages = _stages(model.encoder.encoder_seanet.layers, waveform, _SEANET)
        return stages | numbered(output.hidden_states) | {"latent": output.latents[0].T}

    return states


def _xcodec(model, path):
    seen = {}
    model.acoustic_encoder.register_forward_pre_hook(lambda m, inputs: seen.update(waveform=inputs[0]))
    for name in ("semantic_model", "encoder_semantic", "fc"):
        getattr(model, name).register_forward_hook(lambda m, i, output, name=name: seen.update({name: output}))

    def states(samples):
        model.encode(torch.tensor(samples)[None, None])
        acoustic = _dac_stages(model.acoustic_encoder, seen["waveform"], "acoustic_", "acoustic")
        semantic = numbered(seen["semantic_model"].hidden_states, "semantic_")
        return acoustic | semantic | {"semantic": seen["encoder_semantic"][0].T, "latent": seen["fc"][0]}

    return states


def _speech_tokenizer(folder):
    from speechtokenizer import SpeechTokenizer

    model = SpeechTokenizer(json.loads((folder / "config.json").read_text())).eval()
    model.load_state_dict(torch.load(folder / "SpeechTokenizer.pt"))
    return lambda samples: _stages(model.encoder.model, torch.tensor(samples)[None, None], _WITH_LSTM)


def _s3prl(path):
    from s3prl.upstream.mockingjay.expert import UpstreamExpert

    expert = UpstreamExpert(str(path)).eval()
    return lambda samples: numbered(expert([torch.tensor(samples)])["hidden_states"])


_OTHER_TYPES = {
    "whisper": _whisper,
    "wav2vec2-bert": _w2v_bert,
    "encodec": _encodec,
    "dac": _dac,
    "mimi": _mimi,
    "xcodec": _xcodec,
}


def acoustic_targets(samples):
    """pyAudioAnalysis, and a separate Praat analysis for each measure."""
    from pyAudioAnalysis.ShortTermFeatures import feature_extraction

    values, names = feature_extraction(samples.astype(float) * 32768, 16000, 800, 400, deltas=False)
    frames = dict(zip(names, values, strict=True))
    sound = parselmouth.Sound(samples.astype(float), 16000)
    pitch = call(sound, "To Pitch", 0.0, 75, 600)
    pulses = call(sound, "To PointProcess (periodic, cc)", 75, 600)
    voiced = call(pitch, "Count voiced frames")
    return {
        "total_duration": sound.duration,
        "stdev_energy": frames["energy"].std(),
        "zero_crossing_rate": frames["zcr"].mean(),
        "energy_entropy": frames["energy_entropy"].mean(),
        "spectral_centroid": frames["spectral_centroid"].mean(),
        "mean_pitch": call(pitch, "Get mean", 0, 0, "Hertz"),
        "local_jitter": call(pulses, "Get jitter (local)", 0, 0, 0.0001, 0.02, 1.3),
        "local_shimmer": call([sound, pulses], "Get shimmer (local)", 0, 0, 0.0001, 0.02, 1.3, 1.6),
        "voiced_to_unvoiced_ratio": voiced / (pitch.n_frames - voiced),
    }


def single_probe(vectors, target, train, validation, test, seed=0):
    """The probing paper's network for one target: Adam 1e-4, batches of 32, patience 10. Gives test predictions."""
    torch.manual_seed(seed)
    train, validation = (rows[np.isfinite(target[rows])] for rows in (train, validation))
    inputs = torch.tensor((vectors - vectors[train].mean(0)) / (vectors[train].std(0) + 1e-8))
    centre, spread = target[train].mean(), target[train].std()
    wanted = torch.tensor((target - centre) / spread, dtype=torch.float32)[:, None]
    network = nn.Sequential(nn.Linear(vectors.shape[1], 128), nn.ReLU(), nn.Dropout(0.1), nn.Linear(128, 1))
    optimiser = torch.optim.Adam(network.parameters(), 1e-4)
    least, best, waited = math.inf, None, 0
    while waited < 10:
        network.train()
        for batch in torch.tensor(train)[torch.randperm(len(train))].split(32):
            optimiser.zero_grad()
            nn.functional.mse_loss(network(inputs[batch]), wanted[batch]).backward()
            optimiser.step()
        with torch.no_grad():
            loss = nn.functional.mse_loss(network.eval()(inputs[validation]), wanted[validation]).item()
        least, best, waited = (loss, copy.deepcopy(network), 0) if loss < least else (least, best, waited + 1)
    with torch.no_grad():
        return best(inputs[test])[:, 0].numpy() * spread + centre


def ridge_probes(vectors, targets, train, validation, test, penalties):
    """scikit-learn's multi-output ridge, with each target's penalty chosen on the validation rows."""
    from sklearn.linear_model import Ridge
    from sklearn.preprocessing import StandardScaler

    inputs = StandardScaler().fit(vectors[train]).transform(vectors)
    models = [Ridge(penalty).fit(inputs[train], targets[train]) for penalty in penalties]
    predict = functools.partial(np.reshape, shape=(-1, targets.shape[1]))
    errors = [((predict(model.predict(inputs[validation])) - targets[validation]) ** 2).mean(0) for model in models]
    best = np.argmin(errors, 0)
    predictions = {choice: predict(models[choice].predict(inputs[test])) for choice in set(best)}
    return np.stack([predictions[choice][:, column] for column, choice in enumerate(best)], 1)


def logistic_regression(vectors, classes, speakers):
    """Held-out classes from standardised logistic regression, with one speaker left out."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
    return cross_val_predict(model, vectors, classes, groups=speakers, cv=LeaveOneGroupOut())


def tuned_ridge(vectors, targets, groups, new_vectors, penalties):
    """Ridge with each target's penalty chosen in five folds by group. Gives the new rows' values and the inner error."""
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GroupKFold, cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    # Every target with every penalty, as one problem with many outputs.
    count, tiled = targets.shape[1], np.tile(targets, len(penalties))
    model = make_pipeline(StandardScaler(), Ridge(np.repeat(penalties, count), solver="svd"))
    inner = cross_val_predict(model, vectors, tiled, groups=groups, cv=GroupKFold(min(5, len(set(groups)))))
    errors = ((inner - tiled) ** 2).mean(0).reshape(len(penalties), count)
    best = errors.argmin(0) * count + np.arange(count)
    return model.fit(vectors, tiled).predict(new_vectors)[:, best], errors.min(0)


def nested_ridge(layers, targets, groups, penalties):
    """Held-out values in ten folds by group, with the penalty and the layer chosen inside each fold."""
    from sklearn.model_selection import GroupKFold

    predictions = np.empty(targets.shape)
    for train, test in GroupKFold(min(10, len(set(groups)))).split(targets, groups=groups):
        fits = [tuned_ridge(layer[train], targets[train], groups[train], layer[test], penalties) for layer in layers]
        for column, layer in enumerate(np.argmin([error for _, error in fits], 0)):
            predictions[test, column] = fits[layer][0][:, column]
    return predictions
