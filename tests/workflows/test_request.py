"""Options from Python, and the run record."""

import argparse
import inspect
import json
import typing
from dataclasses import replace

import pandas as pd
import pytest

import speechprobe
from speechprobe.cli.parser import build_parser
from speechprobe.engine import stage

FUNCTIONS = {
    "select": "select_layer",
    "extract": "embed",
    "features": "compute_features",
    "report": "make_report",
    "mos train": "train_mos",
    "mos predict": "predict_mos",
    "mos score": "score_mos",
    "list": "list_metrics",
}


def commands(parser):
    nested = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    return [leaf for inner in nested[0].choices.values() for leaf in commands(inner)] if nested else [parser]


@pytest.mark.parametrize("parser", commands(build_parser()), ids=lambda parser: parser.get_default("command"))
def test_a_function_takes_every_option_of_its_command(parser):
    command = parser.get_default("command")
    parameters = inspect.signature(getattr(speechprobe, FUNCTIONS.get(command, command.replace(" ", "_")))).parameters
    taken = set(parameters)
    for rest in (parameter for parameter in parameters.values() if parameter.kind == parameter.VAR_KEYWORD):
        taken |= set(typing.get_args(rest.annotation)[0].__annotations__)
    assert {action.dest for action in parser._actions} - {"help", "quiet", "what"} <= taken


def test_reading_options_and_thresholds_take_effect(manifest, model):
    table = speechprobe.compute_features(manifest, "speaker,mean_pitch", speakers="0001,0005", limit=8, pitch_floor=300)
    assert table["speaker"].value_counts().to_dict() == {"0001": 4, "0005": 4}
    assert not (table["mean_pitch"] < 300).any()
    assert len(speechprobe.embed(manifest, model, limit=3, language="en").ids) == 3
    with pytest.raises(TypeError, match="unexpected keyword argument 'limits'"):
        speechprobe.embed(manifest, model, limits=3)


@pytest.mark.slow
def test_a_run_can_be_repeated_from_its_record(manifest, model, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("speechprobe.report.publishing.write_figures", lambda *_: None)
    monkeypatch.chdir(manifest.parent)
    options = "--limit", 24, "--speakers", "0000,0001,0002,0003,0004", "--holdout", 6, "--seed", 3, "--probe", "ridge"
    arguments = "--model", model, "--targets", "register:class,mean_pitch", "--layers", "conv2", "--pitch-floor", 60
    assert cli("run", manifest.name, *arguments, *options, "--out", tmp_path / "first")[0] == 0
    record = json.loads((tmp_path / "first/run.json").read_text())
    assert record["request"]["corpus"] == str(manifest)
    assert record["splits"][0].startswith("6 utterances of the same speakers held out")
    monkeypatch.chdir(tmp_path)
    again = speechprobe.run(**record["request"] | {"out": "second", "cache": "empty"})
    assert again.run["conditions"] == record["conditions"]
    pd.testing.assert_frame_equal(*(pd.read_csv(f"{name}/results.csv") for name in ("first", "second")))


def test_a_corpus_that_was_read_beforehand_is_recorded_with_its_source(manifest):
    corpus = speechprobe.read_corpus(manifest, speakers=["0001", "0002"], language="en").sample(5, seed=2)
    recorded = speechprobe.compute_features(corpus, "height").attrs["run"]["request"]["corpus"]
    again = recorded["source"]
    for options in recorded["readings"]:
        again = speechprobe.read_corpus(again, **options)
    assert again == corpus
    edited = corpus.having(corpus.utterances[:2])
    assert speechprobe.compute_features(edited, "height").attrs["run"]["request"]["corpus"] == {"in_memory": "Corpus"}


def test_the_record_names_the_device_that_filled_the_cache(manifest, model, tmp_path, monkeypatch):
    with monkeypatch.context() as elsewhere:
        attempt = stage._attempt

        def on_a_gpu(*arguments):
            return [(key, replace(entry, device="cuda"), lasting) for key, entry, lasting in attempt(*arguments)]

        elsewhere.setattr("speechprobe.engine.stage._attempt", on_a_gpu)
        speechprobe.embed(manifest, model, limit=2, cache=tmp_path)
    assert speechprobe.embed(manifest, model, limit=2, cache=tmp_path, device="cpu").run["device"] == "cuda"
    assert speechprobe.embed(manifest, model, limit=3, cache=tmp_path, device="cpu").run["device"] == "cpu, cuda"


def test_a_threshold_recomputes_only_the_family_that_uses_it(manifest, tmp_path):
    def stores(**thresholds):
        speechprobe.compute_features(manifest, "mean_pitch", limit=2, cache=tmp_path, **thresholds)
        return len(list(tmp_path.glob("v1/targets-*")))

    assert [stores(), stores(silence=0.2), stores(pitch_floor=60)] == [1, 1, 2]
