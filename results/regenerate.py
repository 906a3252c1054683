"""python -m results.regenerate DATA [probing] [selection] [mos]: rebuild what this folder shows.

DATA holds LibriSpeech/, speechocean762/ and codec_mushra/. With probing-tables.csv beside it in ``../papers``, or
named by PROBING_TABLES, the comparison with the paper is rebuilt too.
"""

import os
import shutil
import sys
import tempfile
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import loky
import pandas as pd

import speechprobe
from results import against_paper
from speechprobe.report.mos import MosResults
from speechprobe.report.sheet import write_sheets
from speechprobe.storage.sheets import write_csv
from speechprobe.workflows.demonstration import SENTENCES

HERE = Path(__file__).parent


def keep(source, name, patterns):
    """Only what is worth its bytes: the rest is redrawn from the CSV files by `speechprobe report`."""
    shutil.rmtree(HERE / name, ignore_errors=True)
    for file in (file for pattern in patterns for file in source.glob(pattern) if "_1col" not in file.name):
        (target := HERE / name / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target)


def probing(data, scratch):
    speech = speechprobe.synthesize(SENTENCES, scratch / "speech")
    corpora = {
        "LibriSpeech": data / "LibriSpeech",
        "speechocean762": data / "speechocean762/scores.csv",
        "synthetic": speech,
    }
    runs = []
    for name, path in corpora.items():
        models = ["wav2vec2", "whisper-base", "bert"] if name == "LibriSpeech" else ["wav2vec2", "bert"]
        runs.append(speechprobe.run(replace(speechprobe.read_corpus(path), name=name), models, scratch / name))
        figures = ["figures/curves_*.png"] * (name == "LibriSpeech") + [
            "figures/overview.png",
            "figures/heat_map_wav2vec2.png",
        ]
        keep(scratch / name, name, ["best_layers.csv", "skipped.csv", "run.json", "tables/*.md", *figures])
    speechprobe.make_report([run.only(models="wav2vec2") for run in runs], scratch / "overlaid")
    speechprobe.make_report(runs, scratch / "all")
    keep(scratch / "overlaid", "corpora", ["figures/overview.png", "figures/convolutions.png"])
    shutil.copy(scratch / "all/tables/against_text_model.md", HERE / "corpora")
    speechprobe.compare(data / "LibriSpeech", ["wav2vec2", "whisper-base"], scratch / "similarity")
    keep(scratch / "similarity", "similarity", ["figures/*.png"])
    tables = Path(os.environ.get("PROBING_TABLES", data.parent / "papers/probing-tables.csv"))
    if tables.exists():
        against_paper.write(pd.read_csv(tables), runs[:2], HERE / "corpora")


def selection(data, scratch):
    librispeech = speechprobe.read_corpus(data / "LibriSpeech")
    fluency = replace(speechprobe.read_corpus(data / "speechocean762/scores.csv"), name="speechocean762")
    runs = [
        speechprobe.select_layer(fluency, "wav2vec2", "fluency"),
        speechprobe.select_layer(librispeech, "wav2vec2", "speaker", probe="deep"),
        speechprobe.select_layer(librispeech.sample(60), "wav2vec2", "phone", probe="deep", layers="layer*"),
    ]
    speechprobe.make_report(runs, scratch / "selection")
    keep(scratch / "selection", "selection", ["layers.csv", "run.json", "tables/*.md", "figures/*.png"])


def _mos_case(corpus, model, protocol, group):
    found = speechprobe.train_mos(corpus, model, "mushra", group=group, protocol=protocol, seeds=1, jobs=1)
    print(found, flush=True)
    for figure, draw in found.figures() if (group, protocol) == ("speaker", "default") else ():
        draw(width="one").savefig(HERE / "mos" / f"{figure}_{model}.png")
    name = f"{model}, {'default' if protocol == 'default' else 'last layer, paper recipe'}"
    split = {"speaker": "speakers held out", "system": "codecs held out"}[group]
    return found.scores.replace({"predictor": {model: name}}).assign(corpus=split), found.choices.assign(
        split=split, predictor=name
    )


def mos(data, scratch):
    corpus = replace(speechprobe.read_corpus(data / "codec_mushra/ratings.csv"), name="codec_mushra")
    (folder := HERE / "mos").mkdir(exist_ok=True)
    cases = list(product(("wav2vec2", "whisper-tiny"), ("default", "paper"), ("speaker", "system")))
    with loky.ProcessPoolExecutor(env={"OMP_NUM_THREADS": "1"}) as pool:
        scores, choices = zip(*pool.map(partial(_mos_case, corpus), *zip(*cases, strict=True)), strict=True)
    table = pd.concat(scores).drop_duplicates(["corpus", "predictor", "level"])
    table = table.sort_values(["corpus", "level"], ascending=False, kind="stable")
    write_sheets(MosResults({}, table, pd.DataFrame(), pd.DataFrame()).tables()[:1], scratch)
    shutil.copy(scratch / "mos_scores.md", folder)
    write_csv(pd.concat(choices), folder / "choices.csv", digits=4)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (probing, selection, mos)}
    if len(sys.argv) < 2 or set(sys.argv[2:]) - parts.keys():
        sys.exit(__doc__)
    for part in sys.argv[2:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(sys.argv[1]).absolute(), Path(scratch))
