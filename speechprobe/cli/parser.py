"""The commands and their options. Nothing heavy is imported, so that ``--help`` is instant."""

import argparse
import sys
from typing import Any, NoReturn

from speechprobe.cli.options import OPTIONS, READING, RESOURCES, SPLITTING, STATES, THRESHOLDS

_MODELS = {"action": "append", "dest": "models", "help": "short name, hub id or local checkpoint; repeat to compare"}
_CSV = {"metavar": "FILE.csv", "help": "file to write"}
_PREDICTOR = {"metavar": "DIR", "help": "the folder that select or mos train wrote"}
_MOVED_MODEL = {"required": False, "help": "where the predictor's model is now, if it has moved"}


class _Once(argparse.Action):
    """Given twice, an option would otherwise lose its first value without a word."""

    def __call__(self, parser: argparse.ArgumentParser, found: Any, value: Any, option: str | None = None) -> None:
        if getattr(found, self.dest, value) != value:
            parser.error(f"{option} takes one value here, and was given twice")
        setattr(found, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any):
        super().__init__(argument_default=argparse.SUPPRESS, allow_abbrev=False, **settings)
        self.register("action", None, _Once)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """argparse would take the value in ``--offsets -200:300`` for an option."""
        words = list(sys.argv[1:] if args is None else args)
        if "--offsets" in words[:-1]:
            place = words.index("--offsets")
            words[place : place + 2] = [f"--offsets={words[place + 1]}"]
        return super().parse_known_args(words, namespace)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def _command(commands: Any, name: str, summary: str, options: str = "", /, **changes: dict[str, Any]) -> Any:
    """``changes`` alters a shared option for this command, or defines one of its own."""
    parser = commands.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
    parser.set_defaults(command=parser.prog.partition(" ")[2])
    if name != "download" and {"--out", "--export"} & set(options.split()):
        options += " --overwrite"
    for option in options.split():
        parser.add_argument(option, **OPTIONS.get(option, {}) | changes.get(option.lstrip("-").replace("-", "_"), {}))
    return parser


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="speechprobe", description="What does each layer of a speech model know, and which should I use?"
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(metavar="COMMAND")
    training = "--probe --protocol --seeds"
    _command(commands, "demo", "run the whole study on synthetic speech", f"--out {RESOURCES}", out={"required": False})
    _command(
        commands,
        "run",
        "probe every layer of models for targets",
        f"corpus --model --out --targets {training} --controls --by {SPLITTING} {STATES} --frames --spans --offsets "
        f"--min-confidence --lexicon {THRESHOLDS} --formant-ceiling --name {READING} {RESOURCES} --weights --shard",
        model=_MODELS,
    )
    _command(
        commands,
        "select",
        "find the best layer for your own label, and save a predictor",
        f"corpus --model --label --out {training} --by {SPLITTING} {STATES} --frames --spans "
        f"--within --min-confidence --name {READING} {RESOURCES}",
        model=_MODELS | {"dest": "model"},
        label={"action": "append", "help": "what to predict; repeat it for one layer that several labels share"},
        within={"type": float, "metavar": "MARGIN", "help": "save the cheapest layer within this margin of the best"},
    )
    _command(
        commands,
        "predict",
        "apply what select saved",
        f"predictor corpus --out --model --alignments --spans {READING} {RESOURCES}",
        predictor={"metavar": "DIR", "help": "the folder that select wrote"},
        out=_CSV,
        model=_MOVED_MODEL,
    )
    _command(
        commands,
        "score",
        "score a saved predictor on other labelled speech, beside the baselines",
        f"predictor corpus --out --label --model --group --alignments --spans --name {READING} {RESOURCES}",
        predictor=_PREDICTOR,
        label={"required": False, "action": "append", "help": "the column for each label, if it has another name"},
        model=_MOVED_MODEL | {"action": "append"},
    )
    _command(
        commands,
        "export",
        "write a predictor with its encoder, for use without speechprobe",
        "predictor --out --format --model --quiet",
        predictor=_PREDICTOR,
        format={"choices": ["torch", "onnx"], "help": "write only this one (both)"},
        model=_MOVED_MODEL,
    )
    _command(
        commands,
        "compare",
        "how alike layers are to each other and to phones and words; their rank and dimension",
        f"corpus --model --out {STATES} --name {READING} {RESOURCES}",
        model=_MODELS,
    )
    _add_units(commands)
    _add_interventions(commands)
    _command(
        commands,
        "rerun",
        "repeat the command that wrote a folder, or add a model to it",
        f"folder --out --model --corpus --moved --allow-commands {RESOURCES} --weights",
        folder={"metavar": "DIR", "help": "a folder of results"},
        model=_MODELS | {"required": False, "help": "a model to add, on the same utterances and splits"},
        corpus={"metavar": "PATH", "help": "where the corpus is now, if it has moved"},
        moved={"action": "append", "metavar": "OLD=NEW", "help": "any other file or folder that has moved"},
    )
    _command(
        commands,
        "report",
        "merge saved runs, and draw their tables, figures and page",
        "runs --out --name --cache --jobs --quiet",
        runs={"nargs": "+", "metavar": "DIR", "help": "folders of results; those of run, select and compare merge"},
    )
    _command(
        commands,
        "extract",
        "cache each layer's vectors, and export them",
        f"corpus --model --export {STATES} --frames --spans --min-confidence {READING} {RESOURCES} --shard",
        export={"metavar": "FILE.npz", "help": "write ids and an array for each layer"},
    )
    _command(
        commands,
        "features",
        "compute the targets alone",
        f"corpus --out --targets --alignments --min-confidence --lexicon {THRESHOLDS} {READING} {RESOURCES} --weights --shard",
        out=_CSV | {"required": False, "help": "file to write; needed unless --shard is given"},
    )
    _command(
        commands, "align", "write word and phone TextGrids", f"corpus --out --min-confidence {READING} {RESOURCES}"
    )
    _command(
        commands,
        "synthesize",
        "speak your own sentences into a corpus",
        "sentences --out --voices --every-voice --no-vary --seed --quiet",
        sentences={"metavar": "FILE", "help": "a sentence on each line"},
        voices={"metavar": "A,B", "help": "Piper voice names or .onnx files"},
        every_voice={"action": "store_true", "help": "each voice speaks every sentence"},
        no_vary={"action": "store_false", "dest": "vary", "help": "keep the voices' own tempo and pitch"},
    )
    _command(
        commands,
        "download",
        "get a LibriSpeech part, a model or the parser",
        "name --out --mirror --cache --quiet",
        name={"help": "such as test-clean, wav2vec2 or spacy"},
        out={"required": False, "help": "where LibriSpeech/ goes (here)"},
        mirror={"metavar": "URL", "help": "another OpenSLR resources address"},
    )
    _add_mos(
        _command(commands, "mos", "train, apply and score MOS predictors").add_subparsers(
            required=True, metavar="ACTION"
        )
    )
    _add_evaluate(commands)
    cache = _command(commands, "cache", "list, verify or remove what is cached").add_subparsers(
        required=True, metavar="ACTION"
    )
    _command(cache, "list", "show what the cache holds", "--cache")
    _command(cache, "verify", "check every byte, and drop what is damaged", "--cache")
    _command(
        cache,
        "remove",
        "delete stores",
        "names --cache",
        names={"nargs": "+", "help": "names from the list, a model, or all"},
    )
    _command(
        commands,
        "list",
        "show the models, targets or metrics",
        "what --weights --cache",
        what={"choices": ["models", "targets", "metrics"]},
    )
    return parser


def _add_units(commands: Any) -> None:
    _command(
        commands,
        "units",
        "cluster each layer, score the units against phones, and name the layer to tokenise",
        f"corpus --model --clusters --out --abx --layers --test --test-limit --group --alignments --min-confidence "
        f"--name {READING} {RESOURCES}",
        model=_MODELS,
        clusters={"type": int, "metavar": "N", "help": "the number of units (100)"},
        abx={"choices": ["triphone", "phone", "any"], "help": "triphones (default), phones, or phones in any context"},
    )
    _command(
        commands,
        "tokenize",
        "turn speech into the units that `units` found",
        f"folder corpus --out --layer --model {READING} {RESOURCES}",
        folder={"metavar": "DIR", "help": "the folder that units wrote"},
        out=_CSV,
        layer={"metavar": "NAME", "help": "(the layer that units named)"},
        model={"required": False, "help": "one of the study's models, or where it is now (the best)"},
    )


def _add_interventions(commands: Any) -> None:
    _command(
        commands,
        "lens",
        "transcribe from every layer with the model's own head",
        f"corpus --model --out --layers --group --name {READING} {RESOURCES}",
        model=_MODELS,
        group={"help": "what intervals resample (speaker)"},
    )
    _command(
        commands,
        "erase",
        "remove a target from a layer, and see what the model does without it",
        "corpus --model --label --layers --out --randoms --no-wer --probe --test --test-limit --group --alignments "
        f"--min-confidence --pitch-floor --pitch-ceiling --formant-ceiling --name {READING} {RESOURCES}",
        label={"metavar": "TARGET", "help": "such as f0, phone, tier:NAME or a column"},
        layers={"help": "the layers to erase from, one at a time (four blocks, evenly spread)"},
        randoms={"type": int, "metavar": "N", "help": "random erasures of the same rank, as controls (3)"},
        no_wer={"action": "store_false", "dest": "wer", "help": "only probe; needs no head and no transcripts"},
        probe={"help": "ridge (default), or a network, which may still read what is erased"},
    )


def _add_evaluate(commands: Any) -> None:
    several = {"nargs": "+", "action": "extend", "metavar": "NAME"}
    _command(
        commands,
        "evaluate",
        "score and compare synthetic or restored speech",
        "corpus --out --metrics --natural --texts --prompt --label --baseline --drift --model --asr --group --name "
        f"{READING} {RESOURCES} --weights",
        corpus={"help": "a manifest, or a folder with a folder for each system"},
        metrics=several | {"help": "metrics, panels (default, tts, restoration), mos:DIR or columns of scores"},
        natural={"metavar": "SYSTEM|DIR", "help": "the natural recordings"},
        texts={"metavar": "FILE|DIR", "help": "each sentence's text, by file name"},
        prompt={"metavar": "FILE", "help": "the voice that the systems should have"},
        label={"required": False, "help": "a column of listeners' ratings, to correlate the metrics with"},
        baseline={"metavar": "SYSTEM", "help": "tabulate each system's difference from this one"},
        drift=several | {"help": "the metrics to follow through long clips, or none"},
        model=_MODELS | {"required": False, "help": "measure the distance to natural speech in its layers"},
        asr={"metavar": "M", "help": "the Whisper for WER and CER (whisper-small)"},
        group={"help": "what intervals resample (speaker, or sentence)"},
        limit={"help": "a sample of N sentences"},
    )


def _add_mos(actions: Any) -> None:
    label = {"required": False, "help": "the column of ratings (mos)"}
    moved = _MODELS | _MOVED_MODEL
    _command(
        actions,
        "train",
        "train a predictor on rated speech",
        "corpus --model --label --out --layer --head --finetune --protocol --scale --epochs --seeds --log-gradients "
        f"{SPLITTING} --name {READING} {RESOURCES}",
        model=_MODELS | {"help": "short name, hub id or local checkpoint; repeat to join encoders"},
        label=label,
        layer={
            "action": "append",
            "metavar": "NAME",
            "help": "a layer, or all (default), best, mix, average, last or paper",
        },
        head={"choices": ["ridge", "attention"], "help": "by default ridge; on a large corpus, the better of the two"},
        finetune={"action": "store_true", "help": "train the encoder too"},
        scale={"nargs": 2, "type": float, "metavar": ("LOW", "HIGH"), "help": "(1 5, or the usual scale that fits)"},
        epochs={"type": int, "metavar": "N", "help": "most epochs of the attention head"},
        log_gradients={"type": int, "metavar": "STEPS", "help": "log each branch's gradient size this often"},
    )
    _command(
        actions,
        "predict",
        "rate new speech",
        f"predictor corpus --out --model {READING} {RESOURCES}",
        predictor={"metavar": "DIR", "help": "the folder that mos train wrote"},
        out=_CSV,
        model=moved,
    )
    _command(
        actions,
        "score",
        "measure agreement with listeners on other corpora",
        f"predictors corpora --label --out --model {READING} {RESOURCES}",
        predictors={"metavar": "DIR", "help": "a predictor's folder, or a folder of them"},
        corpora={"nargs": "+", "metavar": "CORPUS", "help": "rated corpora"},
        label=label,
        out={"required": False, "help": "folder for tables and figures"},
        model=moved,
    )
