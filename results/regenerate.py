"""python -m results.regenerate DATA [PART...]: rebuild what this folder shows.

The parts are probing, frames, interventions, selection, mos and evaluation.

DATA holds LibriSpeech/, speechocean762/ and codec_mushra/. With probing-tables.csv beside it in ``../papers``, or
named by PROBING_TABLES, the comparison with the paper is rebuilt too.
"""

import json
import os
import shutil
import sys
import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

import pandas as pd

import speechprobe
from results import against_paper
from speechprobe.corpus.voices import SYNTHESIS_RATE, load_voice, speak, voice_file
from speechprobe.report.mos import MosResults
from speechprobe.report.sheet import write_sheets
from speechprobe.storage.atomic import write_json
from speechprobe.storage.sheets import write_csv
from speechprobe.workflows.demo import SENTENCES

HERE = Path(__file__).parent
VOICES = ("en_US-ljspeech-medium", "en_US-john-medium", "en_GB-cori-high")
SHORT_TEXTS = (
    "Good morning.",
    "Turn left at the bridge.",
    "Is anybody home?",
    "The kettle has boiled.",
    "Thank you for waiting.",
)


def keep(source, name, patterns):
    """Only what is worth its bytes: the rest is redrawn from the CSV files by `speechprobe report`."""
    shutil.rmtree(HERE / name, ignore_errors=True)
    for file in (file for pattern in patterns for file in source.glob(pattern) if "_1col" not in file.name):
        (target := HERE / name / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target)
        if file.name == "run.json":
            write_json(target, without_paths(json.loads(file.read_bytes())))


def without_paths(record):
    """These name the folders of the machine that ran the study."""
    record = {key: value for key, value in record.items() if key not in ("request", "working_folder", "report")}
    return record | ({"runs": list(map(without_paths, record["runs"]))} if "runs" in record else {})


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


def frames(data, scratch):
    corpus, models = speechprobe.read_corpus(data / "LibriSpeech", limit=100), ["wav2vec2", "whisper-base", "mimi"]
    options = {"pooling": "frame", "targets": "f0_centred,intensity_centred,f1,f2,phone,manner", "probe": "ridge"}
    print(speechprobe.run(corpus, models, scratch / "frames", layers="layer*", **options))
    keep(scratch / "frames", "frames", ["best_layers.csv", "run.json", "tables/models.md", "figures/curves_*.png"])
    print(speechprobe.units(corpus, models, scratch / "units", layers="layer*,latent"))
    keep(scratch / "units", "units", ["units.csv", "run.json", "tables/*.md", "figures/*.png"])


def interventions(data, scratch):
    corpus = speechprobe.read_corpus(data / "LibriSpeech", limit=60)
    print(speechprobe.lens(corpus, ["wav2vec2", "whisper-tiny"], scratch / "lens"))
    keep(scratch / "lens", "lens", ["lens.csv", "run.json", "tables/lens.md", "figures/*.png"])
    for label in ("f0", "phone"):
        print(speechprobe.erase(corpus, "wav2vec2", label, scratch / label, layers="layer3,layer9"))
        keep(scratch / label, f"erasure/{label}", ["erasure.csv", "run.json", "tables/*.md", "figures/recovery.png"])


def selection(data, scratch):
    librispeech = speechprobe.read_corpus(data / "LibriSpeech")
    fluency = replace(speechprobe.read_corpus(data / "speechocean762/scores.csv"), name="speechocean762")
    runs = [
        speechprobe.select_layer(fluency, "wav2vec2", "fluency"),
        speechprobe.select_layer(librispeech, "wav2vec2", "speaker", probe="deep"),
        speechprobe.select_layer(
            replace(librispeech.sample(60), name="LibriSpeech (60 clips)"),
            "wav2vec2",
            "phone",
            probe="deep",
            layers="layer*",
        ),
    ]
    speechprobe.make_report(runs, scratch / "selection")
    keep(scratch / "selection", "selection", ["layers.csv", "run.json", "tables/*.md", "figures/*.png"])


def _mos_case(corpus, model, layer, group):
    found = speechprobe.train_mos(corpus, model, "mushra", group=group, layer=layer)
    print(found, flush=True)
    for figure, draw in found.figures() if (group, layer) == ("speaker", "all") else ():
        draw(width="one").savefig(HERE / "mos" / f"{figure}_{model}.png")
    name = f"{model}, {'default' if layer == 'all' else 'last layer'}"
    split = {"speaker": "speakers held out", "system": "codecs held out"}[group]
    scores = found.scores.replace({"predictor": {model: name}}).assign(corpus=split)
    return scores, found.choices.assign(split=split, predictor=name)


def mos(data, scratch):
    corpus = replace(speechprobe.read_corpus(data / "codec_mushra/ratings.csv"), name="codec_mushra")
    (folder := HERE / "mos").mkdir(exist_ok=True)
    cases = product(("wav2vec2", "whisper-tiny"), ("all", "last"), ("speaker", "system"))
    scores, choices = zip(*(_mos_case(corpus, *case) for case in cases), strict=True)
    table = pd.concat(scores).drop_duplicates(["corpus", "predictor", "level"])
    table = table.sort_values(["corpus", "level"], ascending=False, kind="stable")
    write_sheets(MosResults([], table).tables()[:1], scratch)
    shutil.copy(scratch / "mos_scores.md", folder)
    write_csv(pd.concat(choices), folder / "choices.csv", digits=4)


def evaluation(data, scratch):
    """DNSMOS Pro and NISQA download their weights, unless SPEECHPROBE_WEIGHTS names a folder that has them."""
    kept = ["systems.csv", "run.json", "tables/[dls]*.md", "tables/winners.md", "figures/*.png"]
    codecs = replace(speechprobe.read_corpus(data / "codec_mushra/ratings.csv"), name="codec_mushra")
    metrics = "dnsmos,dnsmos_pro,nisqa,distillmos,audiobox,whisqa,resemblyzer,lufs,sibilance"
    print(speechprobe.evaluate(codecs, metrics, scratch / "codecs", label="mushra", models="wav2vec2", drift="none"))
    keep(scratch / "codecs", "codecs", kept)

    # LJSpeech's reader is the natural anchor and the voice to match: Piper's ljspeech voice was trained on her.
    natural = speechprobe.read_corpus(data / "LJSpeech-1.1")
    texts = {u.id: u.text for u in natural} | {f"short{n}": t for n, t in enumerate(SHORT_TEXTS)}
    texts |= {f"long{n}": " ".join(SENTENCES.read_text().splitlines()[4 * n : 4 * n + 4]) for n in range(3)}
    outputs = [speechprobe.time_system(piper_voice(name), texts, name.split("-")[1]) for name in VOICES]
    voices = replace(speechprobe.read_corpus(pd.concat(outputs, ignore_index=True)), name="Piper voices")
    print(
        speechprobe.evaluate(
            voices, "default", scratch / "voices", natural=natural, prompt=natural.utterances[0].audio.source
        )
    )
    keep(scratch / "voices", "voices", kept)


def piper_voice(name):
    voice = load_voice(voice_file(name), seed=0)
    return lambda text: (speak(voice, text, tempo=1, semitones=0), SYNTHESIS_RATE)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (probing, frames, interventions, selection, mos, evaluation)}
    if len(sys.argv) < 2 or set(sys.argv[2:]) - parts.keys():
        sys.exit(__doc__)
    for part in sys.argv[2:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(sys.argv[1]).absolute(), Path(scratch))
