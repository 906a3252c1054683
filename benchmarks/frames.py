"""Frame probes and units against plain scripts on transformers, Praat and scikit-learn. Both sides load the model."""

import importlib.util
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import parselmouth
import soundfile
import torch
from praatio import textgrid
from scipy.stats import entropy
from sklearn.cluster import MiniBatchKMeans
from sklearn.linear_model import RidgeCV
from sklearn.metrics import mutual_info_score, r2_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import speechprobe
from benchmarks.extraction import WAV2VEC2
from benchmarks.harness import compare, measure, with_empty_cache
from speechprobe.probing.abx import AbxTask, Limits, abx_error, abx_items
from tests import reference

LAYERS = [f"layer{number}" for number in range(13)]
UTTERANCES = 40


def _frame_times(count):
    return 0.0125 + 0.02 * np.arange(count)


def _agreement(name, plain, ours):
    curves = "\n".join(f"    {side}: {np.round(list(curve), 2)}" for side, curve in (("plain", plain), ("ours", ours)))
    return f"{name} differs by at most {np.abs(np.subtract(plain, ours)).max():.3f}\n{curves}"


def pitch(data):
    """The script draws as many frames as we do, and has as many folds."""
    corpus = speechprobe.read_corpus(data / "LibriSpeech", limit=UTTERANCES)

    def plain():
        states, random, rows, values, speakers = reference.publisher(WAV2VEC2), np.random.default_rng(0), [], [], []
        for utterance in corpus:
            samples = utterance.audio.load(16000)
            layers, track = states(samples), parselmouth.Sound(samples.astype(float), 16000).to_pitch()
            drawn = random.permutation(len(layers["layer0"]))[: 10_000 // UTTERANCES]
            hertz = np.array([track.get_value_at_time(time) for time in _frame_times(len(layers["layer0"]))[drawn]])
            rows.append(np.stack([layers[name][drawn[hertz > 0]] for name in LAYERS]))
            values += list(np.log2(hertz[hertz > 0]))
            speakers += [utterance.speaker] * (hertz > 0).sum()
        probe = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-1, 7, 17)))
        predict = partial(cross_val_predict, probe, y=values, groups=speakers, cv=GroupKFold(5))
        return [r2_score(values, predict(layer)) for layer in np.concatenate(rows, 1)]

    options = {"pooling": "frame", "targets": "f0", "probe": "ridge", "layers": LAYERS}
    baseline = measure(plain)
    ours = with_empty_cache(lambda cache: speechprobe.run(corpus, WAV2VEC2, cache=cache, **options))
    curve = ours.value.table.set_index("layer").loc[LAYERS, "r2"]
    compare(f"F0 by frame, {UTTERANCES} utterances", baseline, ours, _agreement("R²", baseline.value, curve))


def _phones(grid):
    entries = textgrid.openTextgrid(str(grid), includeEmptyIntervals=False).getTier("phones").entries
    return [(start, end, label.rstrip("012")) for start, end, label in entries]


def _aligned(data, folder):
    """A manifest whose clips have TextGrids in the folder, with half of the speakers for testing."""
    corpus = speechprobe.read_corpus(data / "LibriSpeech", limit=UTTERANCES)
    aligned, tested = speechprobe.align(corpus, folder), sorted(set(corpus.column("speaker")))[::2]
    rows = [(u.id, str(u.audio.source), u.speaker, "test" if u.speaker in tested else "train") for u in corpus]
    return pd.DataFrame([row for row in rows if row[0] in aligned], columns=["id", "path", "speaker", "split"])


def units(data):
    """The script has fairseq's k-means and PNMI. It is spared ABX, MFCC and intervals."""
    with tempfile.TemporaryDirectory() as folder:
        clips = _aligned(data, folder)

        def plain():
            states, sides, phones = reference.publisher(WAV2VEC2), {"train": [], "test": []}, []
            for clip in clips.itertuples():
                layers = states(soundfile.read(clip.path, dtype="float32")[0])
                sides[clip.split].append(np.stack([layers[name] for name in LAYERS]))
                if clip.split == "test":
                    spans = _phones(Path(folder, f"{clip.id}.TextGrid"))
                    for time in _frame_times(len(layers["layer0"])):
                        phones.append(next((label for start, end, label in spans if start <= time < end), "sil"))
            options = {"batch_size": 10_000, "n_init": 20, "max_no_improvement": 100, "reassignment_ratio": 0}
            k_means, curve = MiniBatchKMeans(100, random_state=0, **options), []
            for train, test in zip(*(np.concatenate(side, 1) for side in sides.values()), strict=True):
                information = mutual_info_score(phones, k_means.fit(train).predict(test))
                curve.append(information / entropy(pd.Series(phones).value_counts()))
            return curve

        baseline = measure(plain)
        ours = with_empty_cache(partial(_units, clips, WAV2VEC2, folder, LAYERS))
    curve = ours.value.table.set_index("layer").loc[LAYERS, "pnmi"]
    compare(f"units, {len(clips)} utterances", baseline, ours, _agreement("PNMI", baseline.value, curve))


def _units(clips, model, grids, layers, cache):
    return speechprobe.units(clips, model, alignments=grids, layers=layers, cache=cache)


def abx(data):
    """Triphones of ten speakers, on simulated states of width 768, with every triplet scored on both sides."""
    if not importlib.util.find_spec("fastabx"):
        print("ABX: fastabx, which needs Python 3.12, is not installed")
        return
    import fastabx

    random, count = np.random.default_rng(0), 4000
    labels, lengths = random.integers(6, size=count), random.integers(2, 7, count)
    states = random.normal(size=(6, 768))[labels.repeat(lengths)] + random.normal(0, 7, (lengths.sum(), 768))
    speakers, ends = [f"s{number}" for number in np.arange(count) * 10 // count], lengths.cumsum() / 50
    phones = pd.DataFrame({"id": speakers, "start": ends - lengths / 50, "end": ends, "speaker": speakers})
    items, states = abx_items(phones.assign(label=np.array(list("abcdef"))[labels]), "triphone"), states.astype("f4")

    def ours():
        task = AbxTask(items, limits=Limits(*[10**9] * 4))
        ranges = (task.items[["start", "end"]].to_numpy() * 50).round().astype(int)
        return [abx_error(errors) for errors in task.errors(states, ranges).values()]

    with tempfile.TemporaryDirectory() as folder:
        torch.save(torch.from_numpy(states), f"{folder}/all.pt")
        columns = {"#file": "all", "onset": items["start"], "offset": items["end"], "#phone": items["label"]}
        columns |= {
            "prev-phone": items["context"].str[0],
            "next-phone": items["context"].str[2],
            "speaker": items["speaker"],
        }
        pd.DataFrame(columns).to_csv(f"{folder}/all.item", sep=" ", index=False, float_format="%.2f")
        theirs = partial(fastabx.zerospeech_abx, f"{folder}/all.item", folder, max_size_group=None, max_x_across=None)
        baseline = measure(lambda: [theirs(speaker=condition) for condition in ("within", "across")])
    found = measure(ours)
    compare(f"ABX, {len(items)} items", baseline, found, _agreement("The error", baseline.value, found.value))


def ten_hours(data):
    """Time and memory of all but the encoder. Its stand-in has 13 layers of wav2vec2's width and frame rate."""
    torch.manual_seed(0)
    front = nn.Unflatten(1, (1, -1)), nn.Conv1d(1, 768, 400, stride=320)
    module = nn.Sequential(*front, *(nn.PReLU(init=-0.5) for _ in LAYERS[1:]))
    paths = {name: str(number) for number, name in enumerate(LAYERS, 1)}
    encoder = speechprobe.TorchEncoder(module, paths, channels_first=LAYERS, min_samples=400)
    with tempfile.TemporaryDirectory() as folder:
        clips, random, rows, seconds = _aligned(data, folder), np.random.default_rng(0), [], 0
        for hours in (2.5, 10):
            while seconds < 3600 * hours:
                clip, name = clips.iloc[len(rows) % len(clips)], f"copy{len(rows)}"
                samples = soundfile.read(clip["path"])[0]
                soundfile.write(f"{folder}/{name}.wav", samples + random.normal(0, 0.002, len(samples)), 16000)
                shutil.copy(f"{folder}/{clip['id']}.TextGrid", f"{folder}/{name}.TextGrid")
                rows.append({**clip, "id": name, "path": f"{folder}/{name}.wav"})
                seconds += len(samples) / 16000
            corpus = pd.DataFrame(rows)
            probes = partial(speechprobe.run, corpus, encoder, pooling="frame", targets="f0,phone", probe="ridge")
            for name, found in (
                ("frame probes", with_empty_cache(lambda cache: probes(cache=cache))),  # noqa: B023
                ("units", with_empty_cache(partial(_units, corpus, encoder, folder, LAYERS))),
            ):
                print(f"{name}, {hours} hours: {found.seconds:.0f} s, peak {found.gigabytes:.1f} GB", flush=True)
