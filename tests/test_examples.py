"""Every public function explains its parameters, and the example in its docstring runs."""

import doctest
import inspect
import re

import pandas as pd
import pytest
import soundfile

import speechprobe
from speechprobe.workflows import demo
from tests.builders import voice, voiced_corpus, write_audio, write_grid, write_text

PUBLIC = {name: getattr(speechprobe, name) for name in speechprobe.__all__}
FUNCTIONS = {name: value for name, value in PUBLIC.items() if inspect.isfunction(value)}
FUNCTIONS |= {name: PUBLIC[name] for name in ("TorchEncoder", "LayerVectors")}
for module in ("figures", "tables"):
    FUNCTIONS |= {f"{module}.{name}": getattr(PUBLIC[module], name) for name in PUBLIC[module].__all__}


@pytest.fixture(scope="module")
def examples_folder(tmp_path_factory):
    """The files that the examples name."""
    folder = tmp_path_factory.mktemp("examples")
    for name, each in (("ratings", 4), ("other-ratings", 2)):
        clips = pd.read_csv(voiced_corpus(folder / name, 6, each), dtype={"speaker": str})
        clips = clips.assign(path=f"{name}/" + clips["path"], mos=1 + (clips["height"] - 100) / 40)
        clips[["path", "speaker", "mos", "register"]].to_csv(folder / f"{name}.csv", index=False)
    for number in range(24):
        seconds = soundfile.info(folder / f"ratings/u{number}.wav").duration
        phones = [(n / 10, (n + 1) / 10, ["AA", "S", "M"][(n + number) % 3]) for n in range(5)]
        write_grid(folder / f"grids/u{number}.TextGrid", seconds, phones=phones)
    for number in range(12):
        write_audio(folder / f"other-ratings/u{number}.wav", voice(0.6, 110 + 12 * number))
    for pitch in (115, 240):
        write_audio(folder / f"new-audio/{pitch}.wav", voice(0.7, pitch))
    for number in range(4):
        write_audio(folder / f"outputs/loud/{number}.wav", voice(seed=number))
        write_audio(folder / f"outputs/quiet/{number}.wav", voice(seed=number) / 4)
    write_text(folder / "sentences.txt", "\n".join(demo.SENTENCES.read_text().splitlines()[:12]))
    return folder


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_parameter_is_explained(name):
    explained = re.findall(r"^\*{0,2}(\w+)(?: : .*)?$", inspect.getdoc(FUNCTIONS[name]), re.MULTILINE)
    assert set(inspect.signature(FUNCTIONS[name]).parameters) <= set(explained)
    assert "Examples" in explained


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_example_runs(name, examples_folder, model, monkeypatch):
    monkeypatch.chdir(examples_folder)
    # The demo is cut down to a few sentences, one voice and a small model, and other tests draw the figures.
    monkeypatch.setattr(demo, "SENTENCES", examples_folder / "sentences.txt")
    monkeypatch.setattr(demo, "MODELS", [model])
    monkeypatch.setattr("speechprobe.workflows.synthesize.VOICES", ["en_US-john-medium"])
    monkeypatch.setattr("speechprobe.report.publishing.write_figures", lambda *_: None)
    text = inspect.getdoc(FUNCTIONS[name])
    example = doctest.DocTestParser().get_doctest(text, {"speechprobe": speechprobe}, name, None, 0)
    outcome = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example)
    assert (outcome.failed, outcome.attempted > 0) == (0, True)
