"""The default answers beside those that a careful researcher would get with scikit-learn, on the same vectors."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr
from sklearn.metrics import r2_score

import speechprobe
from speechprobe.probing.ridge import PENALTIES
from tests import reference

MODELS = ("wav2vec2", "whisper-tiny", "mimi")


def _report(name, theirs, ours, remark=""):
    print(f"{name:52} reference {theirs:.3f}  ours {ours:.3f}  difference {ours - theirs:+.3f}  {remark}", flush=True)


def classes(data):
    """Mean accuracy over the layers, against logistic regression with one speaker left out."""
    studies = (("EmoDB.csv", "emotion"), ("codec_mushra/ratings.csv", "system"), ("speechocean762/train", "gender"))
    for path, label in studies:
        corpus = speechprobe.read_corpus(data / path)
        truth, speakers = np.array(corpus.column(label)), corpus.column("speaker")
        for model in MODELS:
            layers = speechprobe.embed(corpus, model).values()
            theirs = [np.mean(reference.logistic_regression(layer, truth, speakers) == truth) for layer in layers]
            results = speechprobe.run(corpus, model, targets=label)
            ours = results.table.loc[results.table["model"] == model, "accuracy"]
            _report(
                f"{path}, {label}, {model}",
                np.mean(theirs),
                ours.mean(),
                f"headline {results.best_layers['score'].item():.3f}",
            )


def numbers(data):
    """Mean headline R² over the targets, against nested ridge. Both get the utterances that have every target."""
    studies = (("LibriSpeech", "all"), ("speechocean762/scores.csv", "acoustic,accuracy,column:fluency,prosodic,total"))
    for path, names in studies:
        corpus = speechprobe.read_corpus(data / path)
        table = speechprobe.compute_features(corpus, names).set_index("id").select_dtypes("number")
        table = table.loc[:, (table.notna().mean() > 0.97) & (table.nunique() > 3)].dropna()
        corpus = corpus.having(utterance for utterance in corpus if utterance.id in table.index)
        speakers, texts = np.array(corpus.column("speaker")), corpus.column("text")
        for model in MODELS:
            layers = dict(speechprobe.embed(corpus, model))
            theirs = reference.nested_ridge(list(layers.values()), table.to_numpy(), speakers, PENALTIES)
            ours = speechprobe.probe(layers, table, groups=speakers, sentences=texts, controls=False).best_layers
            _report(f"{path}, {table.shape[1]} targets, {model}", r2_score(table, theirs), ours["score"].mean())


def mos(data):
    """Predictors are trained without two of the eight conditions, saved, and then rate those two. SRCC is pooled."""
    clips = pd.read_csv(data / "codec_mushra/ratings.csv")
    clips["path"] = [data / "codec_mushra" / path for path in clips["path"]]
    ratings, speakers = clips[["mushra"]].to_numpy(), clips["speaker"].to_numpy()
    part = pd.factorize(clips["system"])[0] % 4
    for model in MODELS:
        joined = np.hstack(list(speechprobe.embed(clips, model, pooling="mean+std").values()))
        theirs, ours = np.empty(len(clips)), np.empty(len(clips))
        for unseen in (part == number for number in range(4)):
            seen = ~unseen
            theirs[unseen] = reference.tuned_ridge(
                joined[seen], ratings[seen], speakers[seen], joined[unseen], PENALTIES
            )[0][:, 0]
            with tempfile.TemporaryDirectory() as folder:
                speechprobe.train_mos(clips[seen], model, "mushra", Path(folder), scale=(0, 100))
                ours[unseen] = speechprobe.predict_mos(folder, clips[unseen])["mos"]
        _report(f"codec_mushra, unseen conditions, {model}", *(spearmanr(x, ratings)[0] for x in (theirs, ours)))
