"""The command line's own duties."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run nowhere --model MODEL --out out", "nowhere does not exist"),
        ("run CORPUS --model wav2vec --out out", "Unknown model 'wav2vec'. Did you mean 'wav2vec2'?"),
        ("run CORPUS --model ./gone --out out", "./gone does not exist"),
        ("run CORPUS --model MODEL --out out --targets mean_pich", "Did you mean 'mean_pitch'?"),
        ("run CORPUS --model MODEL --out out --targets text", "no transcripts"),
        ("run CORPUS --model MODEL --out out --layers 7", "such as layer7"),
        ("run CORPUS --model MODEL --out out --group town", "Unknown column 'town'"),
        ("run CORPUS --model MODEL --out out --pooling max", "Unknown pooling"),
        ("run CORPUS --model MODEL --out out --controls magic", "Unknown control"),
        ("run CORPUS --model MODEL --out out --device abacus", "not available"),
        ("run CORPUS --model MODEL --out out --alignments nowhere", "does not exist"),
        ("run CORPUS --model MODEL --out out --limit 5", "at least 10"),
        ("run CORPUS --model MODEL --out out --folds many", "loso or a number"),
        ("run CORPUS --model MODEL --out out --folds 9", "more than the 8"),
        ("run CORPUS --model MODEL --out out --folds 3 --holdout 5", "cannot go with"),
        ("run CORPUS --model MODEL --out out --by town", "Unknown column 'town'"),
        ("run CORPUS --model MODEL --out out --shard 0/2", "I from 1 to N"),
        ("run CORPUS --model MODEL --out CORPUS", "not a folder"),
        ("run CORPUS --model MODEL", "required: --out"),
        ("select CORPUS --model MODEL --out out --label hight", "Did you mean 'height'?"),
        ("features CORPUS --out CORPUS", "did not write it"),
        ("align CORPUS --out out", "no transcripts"),
        ("predict . CORPUS --out p.csv", "predictor.json"),
        ("report . --out out", "not a folder written by"),
    ],
)
def test_a_mistake_gets_one_line_before_any_long_work(arguments, message, manifest, model, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("speechprobe.corpus.recordings.contents_of", None)
    status, _, errors = cli(*({"CORPUS": manifest, "MODEL": model}.get(word, word) for word in arguments.split()))
    assert (status, errors.count("\n")) == (2, 1)
    assert message in errors
    assert not list(tmp_path.iterdir())


def test_help_imports_nothing_heavy():
    code = "import sys, speechprobe.cli.main as m; m.build_parser().format_help(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "speechprobe.cli.parser" in loaded
    assert not {"numpy", "pandas", "torch"} & set(loaded)
