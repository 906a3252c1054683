"""`units`, `tokenize`, and what `compare` says of single layers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import entropy
from sklearn.cluster import KMeans
from sklearn.metrics import mutual_info_score
from sklearn.metrics.cluster import contingency_matrix
from torchaudio.compliance import kaldi
from torchaudio.functional import compute_deltas

import speechprobe
from speechprobe import InputError
from speechprobe.corpus.alignment.tiers import read_grid
from speechprobe.probing.geometry import effective_rank, intrinsic_dimension
from tests import reference


@pytest.mark.slow
def test_units_are_scored_as_by_hand_on_other_speakers_and_their_centroids_can_be_applied(
    spoken, model, cli, browse, tmp_path
):
    corpus = speechprobe.read_corpus(spoken)
    manifest = pd.DataFrame([(str(u.audio.source), u.speaker) for u in corpus], columns=["path", "speaker"])
    manifest.assign(split=np.where(manifest["speaker"] < "s2", "train", "test")).to_csv(tmp_path / "m.csv", index=False)
    arguments = "--clusters", 12, "--abx", "any", "--layers", "conv5..conv7", "--out", tmp_path / "out"
    status, output, _ = cli("units", tmp_path / "m.csv", "--model", model, *arguments)
    table = pd.read_csv(tmp_path / "out/units.csv").set_index("layer")
    assert (status, list(table.index)) == (0, ["conv6", "conv7", "mfcc", "shuffled"])
    assert f"tokenise {table['training_pnmi'][:2].idxmax()}," in output
    centroids, phones, units = np.load(tmp_path / "out/centroids/small-wav2vec2.npz")["conv7"], [], {}
    for utterance in corpus.of_speakers(["s2", "s3"]):
        states = np.asarray(reference.publisher(model)(utterance.audio.load(16000))["conv7"])
        units[utterance.id] = np.square(states[:, None] - centroids).sum(2).argmin(1)
        tier = read_grid(utterance.alignment).tiers["phones"]
        for time in np.arange(140) / 100 + 0.005:
            frame = np.clip(round((time - 0.0125) / 0.02), 0, len(states) - 1)
            phones.append((next((p.label for p in tier if p.start <= time < p.end), "sil"), units[utterance.id][frame]))
    counts = contingency_matrix(*zip(*phones, strict=True))
    symbols = np.bincount(np.concatenate(list(units.values())))
    by_hand = {
        "pnmi": mutual_info_score(None, None, contingency=counts) / entropy(counts.sum(1)),
        "phone_purity": counts.max(0).sum() / counts.sum(),
        "cluster_purity": counts.max(1).sum() / counts.sum(),
        "bitrate": symbols.sum() * entropy(symbols, base=2) / (8 * 1.4),
    }
    assert table.loc["conv7", list(by_hand)].to_dict() == pytest.approx(by_hand, rel=2e-3)
    assert table.at["mfcc", "pnmi"] > 0.6 > 0.1 > table.at["shuffled", "pnmi"]
    assert table.loc["mfcc", ["abx_within", "abx_across"]].max() < 0.1
    applied = speechprobe.tokenize(tmp_path / "out", corpus.of_speakers(["s2"]), layer="conv7").iloc[0]
    assert applied["units"] == " ".join(map(str, units[applied["id"]]))
    assert "PNMI" in browse(tmp_path / "out/report.html").locator("dt").all_inner_texts()
    assert repr(speechprobe.load_results(tmp_path / "out")) in output


def test_a_codec_gets_a_row_for_each_of_its_codebooks(spoken, checkpoint):
    table = speechprobe.units(spoken, checkpoint("dac"), clusters=4, layers="latent").table
    assert table["layer"].tolist() == ["latent", "codebook1", "codebook2", "mfcc", "shuffled"]


def test_mfcc_units_have_the_pnmi_of_huberts_own_recipe(data, model):
    """Hsu et al. (2021) give 0.25, with other alignments and with noisier speech too. Their recipe gives more here."""
    corpus = speechprobe.read_corpus(data / "LibriSpeech", limit=40)
    aligned, tested = speechprobe.align(corpus), sorted(set(corpus.column("speaker")))[::2]
    corpus = corpus.having(
        replace(u, split="test" if u.speaker in tested else "train") for u in corpus if u.id in aligned
    )
    frames, phones = {"train": [], "test": []}, []
    for utterance in corpus:
        orders = [kaldi.mfcc(torch.tensor(utterance.audio.load(16000))[None], use_energy=False).T]
        for _ in range(2):
            orders.append(compute_deltas(orders[-1]))
        frames[utterance.split].append(torch.cat(orders).T.numpy())
        for time in 0.0125 + np.arange(orders[0].shape[1] if utterance.split == "test" else 0) / 100:
            phones.append(
                next((p.label.rstrip("012") for p in aligned[utterance.id].phones if p.start <= time < p.end), "")
            )
    units = KMeans(100, random_state=0).fit(np.concatenate(frames["train"])).predict(np.concatenate(frames["test"]))
    by_hand = mutual_info_score(phones, units) / entropy(pd.Series(phones).value_counts())
    found = speechprobe.units(corpus, model, layers="conv7").table.set_index("layer").at["mfcc", "pnmi"]
    assert found == pytest.approx(by_hand, abs=0.02)
    assert 0.25 < found < 0.4


def test_mistakes_get_one_line(spoken, manifest, model):
    with pytest.raises(InputError, match="frames to fit 5000 clusters"):
        speechprobe.units(spoken, model, clusters=5000)
    with pytest.raises(InputError, match="needs alignments, but the corpus has no transcripts"):
        speechprobe.units(manifest, model)


def test_rank_and_dimension_are_those_of_known_shapes():
    random = np.random.default_rng(0)
    flat = random.uniform(size=(3000, 4))
    assert effective_rank(
        random.normal(size=(3000, 7)) @ np.linalg.qr(random.normal(size=(40, 7)))[0].T
    ) == pytest.approx(7, abs=0.02)
    curved = np.sin(flat @ random.normal(size=(4, 40))).astype(np.float32)
    assert intrinsic_dimension(np.concatenate([curved, curved[:500]]) + 100) == pytest.approx(4, abs=0.4)


def test_compare_sets_each_layer_against_bands_phones_and_words(spoken, model, checkpoint):
    results = speechprobe.compare(spoken, [model, checkpoint("bert")], layers="conv7,layer1")
    table = results.layer_statistics.set_index(["model", "layer"])
    heard, read = table.loc["small-wav2vec2", "conv7"], table.loc["small-bert", "layer1"]
    assert heard[["cca_phone", "cca_word"]].min() > 0.4
    assert 0.1 < heard["cca_mel"] < 1 < heard["intrinsic_dimension"] < heard["effective_rank"] < 128
    assert (read["effective_rank"] > 1, read[["cca_mel", "cca_phone"]].isna().all()) == (True, True)
