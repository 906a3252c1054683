"""The sentences that most methods have: on the speech, the models, the alignments and the software."""

from collections.abc import Mapping
from typing import Any

from speechprobe.errors import plural
from speechprobe.report.prose import Methods, Piece, cite, enumerated
from speechprobe.report.summary import corpus_names

# The work to cite for a model: by a word in its source if one fits, and else by its kind.
_BY_SOURCE = {"xls-r": "xlsr", "/mms-": "mms", "s3prl/tera": "tera", "s3prl/audio_albert": "audioalbert"}
_BY_KIND = {
    "data2vec-audio": "data2vec",
    "wav2vec2-bert": "w2vbert",
    "qwen2_audio": "qwen2audio",
    "granite_speech": "granitespeech",
}
_MOST_NAMED = 8


class Record(dict[str, Any]):
    """A run record. What it lacks is None."""

    def __missing__(self, key: str) -> None:
        return None

    def name_of(self, name: str) -> str:
        return (self["names"] or {}).get(name, name)


def counted(count: int, noun: str) -> str:
    return plural(count, noun).replace(str(count), f"{count:,}", 1)


def length_of(seconds: float) -> str:
    if seconds >= 2 * 3600:
        return f"{seconds / 3600:.1f} hours"
    return f"{seconds / 60:.0f} minutes" if seconds >= 120 else f"{seconds:.0f} seconds"


def speech(methods: Methods, run: Record) -> None:
    speakers = f" by {counted(run['speakers'], 'speaker')}" if run["speakers"] else ""
    length = f" ({length_of(run['seconds'])})" if run["seconds"] else ""
    source = cite("librispeech") if run["layouts"] and "LibriSpeech" in run["layouts"] else cite()
    methods.say(f"We used {counted(run['utterances'], 'utterance')}{speakers}{length} from {corpus_names(run)}", source)


def model_names(run: Record, with_layers: bool = True) -> list[Piece]:
    models = run["models"]
    if len(models) > _MOST_NAMED:
        return [
            f"{len(models)} models, from ",
            *_model(run, models[0], with_layers),
            " to ",
            *_model(run, models[-1], with_layers),
        ]
    return enumerated(_model(run, model, with_layers) for model in models)


def _model(run: Record, model: Mapping[str, Any], with_layers: bool) -> list[Piece]:
    """A local model's path is left out, since it means nothing to a reader."""
    name, source, layers = run.name_of(model["name"]), model.get("source") or "", model.get("layers", ())
    details = [f"{source}, revision {model['revision'][:7]}"] if model.get("revision") else []
    if with_layers and layers:
        details.append(f"{len(layers)} layers, {layers[0]} to {layers[-1]}" if len(layers) > 1 else layers[0])
    details += [f"in {model['dtype']}"] if model.get("dtype", "float32") != "float32" else []
    kind = model.get("kind", "")
    work = next((work for word, work in _BY_SOURCE.items() if word in source), _BY_KIND.get(kind, kind))
    adapted: list[Piece] = [" with a merged LoRA adapter", cite("lora")] if model.get("adapter") else []
    return [name, cite(work), *adapted, f" ({'; '.join(details)})" if details else ""]


def alignments(methods: Methods, run: Record) -> None:
    if not run["aligner"]:
        return
    aligned = counted(run["aligned"], "utterance")
    if run["aligner"].startswith("pocketsphinx"):
        aligner = run["aligner"].replace("pocketsphinx", "PocketSphinx")
        methods.say(f"Words and phones were aligned automatically in {aligned} with {aligner}", cite("pocketsphinx"))
    else:
        methods.say(f"Word and phone times of {aligned} were taken from the given alignments")


def splits(methods: Methods, run: Record) -> None:
    methods.say("The data were divided as follows: ", "; and ".join(run["splits"]))


def software(methods: Methods, run: Record) -> None:
    versions = run["versions"] or {}
    uses_torch = bool(run["models"]) or run["command"] in ("mos score", "score", "export")
    libraries: list[list[Piece]] = [[f"PyTorch {versions.get('torch', '').partition('+')[0]}", cite("pytorch")]]
    if run["command"] != "probe":
        libraries.append([f"Transformers {versions.get('transformers', '')}", cite("transformers")])
    tool = f"All of this was done with speechprobe {versions.get('speechprobe', '')}"
    methods.say(tool, *([", on ", *enumerated(libraries)] if uses_torch else []))
