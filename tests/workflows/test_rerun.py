"""`rerun`, and the methods and references of every folder."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import speechprobe
from speechprobe import InputError
from tests.builders import voice, write_audio

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def study(manifest, model, cli, tmp_path, monkeypatch):
    """A run with relative paths, and then another working folder."""
    shutil.copytree(manifest.parent, tmp_path / "home/corpus")
    shutil.copytree(model, tmp_path / "home/mine")
    monkeypatch.chdir(tmp_path / "home")
    options = "--targets height --probe ridge --layers conv2,layer1 --limit 32 --seed 3 --folds 4 --name mine=Mine"
    assert cli("run", "corpus/manifest.csv", "--model", "mine", *options.split(), "--out", "first")[0] == 0
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home/first"


def results_in(folder):
    return (Path(folder) / "results.csv").read_text()


def test_a_rerun_is_exact_from_another_folder_although_the_corpus_has_grown(study, cli, tmp_path):
    write_audio(study.parent / "corpus/new.wav")
    with (study.parent / "corpus/manifest.csv").open("a") as manifest:
        manifest.write("new.wav,0009,150,low\n")
    status, output, _ = cli("rerun", study, "--out", "again", "--cache", tmp_path / "empty")
    assert (status, results_in("again"), "inputs are as they were" in output) == (0, results_in(study), True)
    assert speechprobe.rerun("again", "third").run["changes"] == []


def test_a_model_is_added_on_the_same_utterances_and_splits(study, checkpoint):
    before, after = speechprobe.load_results(study), speechprobe.rerun(study, "more", models=checkpoint("whisper"))
    folds = [results.predictions.drop_duplicates("id").set_index("id")["fold"] for results in (before, after)]
    pd.testing.assert_series_equal(*folds)
    assert after.table.query("model == 'mine'")["r2"].tolist() == pytest.approx(
        before.table.query("model == 'mine'")["r2"].tolist()
    )
    assert after.comparisons["against"].item() == "small-whisper"


def test_a_model_that_cannot_take_all_the_utterances_is_not_added(study):
    from torch import nn

    needy = speechprobe.TorchEncoder(
        nn.Sequential(nn.Unflatten(1, (1, -1)), nn.Conv1d(1, 2, 400, 320)), {"conv2": "1"}, min_samples=10000
    )
    with pytest.raises(InputError, match="its splits would change"):
        speechprobe.rerun(study, "more", models=needy)


def test_changed_audio_labels_and_weights_are_named(study, checkpoint, cli):
    first, second = pd.read_csv(study / "inputs.csv")["id"][:2]
    write_audio(study.parent / f"corpus/{first}.wav", voice(0.8, 333))
    table = pd.read_csv(study.parent / "corpus/manifest.csv", dtype=str)
    table.assign(height=table["height"].mask(table["path"] == f"{second}.wav", "123")).to_csv(
        study.parent / "corpus/manifest.csv", index=False
    )
    shutil.copy(Path(checkpoint("hubert"), "model.safetensors"), study.parent / "mine")
    shutil.copy(Path(checkpoint("hubert"), "config.json"), study.parent / "mine")
    output = cli("rerun", study, "--out", "again")[1]
    for change in (f"The audio of 1 utterance ({first})", f"label of 1 utterance ({second})", "The weights of mine"):
        assert change in output
        assert change in Path("again/report.html").read_text()


def test_a_corpus_that_has_moved_is_found(study, tmp_path):
    (tmp_path / "home").rename(tmp_path / "house")
    speechprobe.rerun("house/first", "with-the-results")
    (tmp_path / "house/corpus").rename(tmp_path / "elsewhere")
    with pytest.raises(InputError, match=r"no longer there. Say where it is with --corpus"):
        speechprobe.rerun("house/first", "lost")
    assert speechprobe.rerun("house/first", "told", corpus="elsewhere/manifest.csv").run["changes"] == []
    scores = [
        pd.read_csv(Path(folder, "results.csv"))["r2"].tolist()
        for folder in ("house/first", "with-the-results", "told")
    ]
    assert scores[0] == scores[1] == scores[2]


def test_a_run_from_before_the_full_record_says_what_is_missing(tmp_path):
    with pytest.raises(InputError, match=r"the corpus's path, its reading options .* are missing"):
        speechprobe.rerun(Path(__file__).parents[1] / "format_1/run", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["select", "compare", "units", "mos train", "evaluate", "report"])
def test_every_command_is_repeated_and_writes_its_methods(command, spoken, manifest, model, cli, tmp_path):
    of_model = "--model", model, "--layers", "conv7"
    arguments = {
        "select": [manifest, *of_model, "--label", "register", "--probe", "ridge"],
        "compare": [spoken, *of_model],
        "units": [spoken, *of_model, "--clusters", 5],
        "mos train": [manifest, "--model", model, "--label", "height", "--layer", "conv3", "--scale", 0, 300],
        "evaluate": [tmp_path / "systems.csv", "--metrics", "lufs"],
        "report": [Path(__file__).parents[1] / "format_1/run"],
    }[command]
    clips = pd.read_csv(manifest)
    clips = clips.assign(path=f"{manifest.parent}/" + clips["path"], sentence=clips.index // 2, system=["a", "b"] * 24)
    clips.to_csv(tmp_path / "systems.csv", index=False)
    assert cli(*command.split(), *arguments, "--out", tmp_path / "a")[0] == 0
    assert cli("rerun", tmp_path / "a", "--out", tmp_path / "b")[0] == 0
    for file in (*(tmp_path / "a").glob("*.csv"), tmp_path / "a/methods.md"):
        assert file.read_bytes() == (tmp_path / "b" / file.name).read_bytes(), file.name
    methods = (tmp_path / "a/methods.md").read_text()
    assert set(re.findall(r"@(\w+)", methods)) == set(
        re.findall(r"@\w+\{(\w+),", (tmp_path / "a/references.bib").read_text())
    )
    assert "None" not in methods


def test_the_methods_state_what_was_done_and_compile_with_their_references(study, pdflatex, tmp_path):
    methods, record = (study / "methods.md").read_text(), json.loads((study / "run.json").read_text())
    for fact in (
        "32 utterances by 8 speakers",
        "Mine [@baevski2020wav2vec2] (2 layers, conv2 to layer1)",
        "a ridge probe",
        *record["splits"],
    ):
        assert fact in methods
    assert str(tmp_path) not in methods
    body = r"\input{methods}\nocite{*}\bibliographystyle{plain}\bibliography{references}"
    document = r"\documentclass{article}\begin{document}" + body + r"\end{document}"
    (study / "all.tex").write_text(document)
    shutil.copy(Path(speechprobe.__file__).parent / "report/templates/references.bib", study)
    assert pdflatex(study) == 1
    assert (
        "arning"
        not in subprocess.run(
            ["bibtex", "all"], cwd=tmp_path / "compiled", capture_output=True, text=True, check=True
        ).stdout
    )
