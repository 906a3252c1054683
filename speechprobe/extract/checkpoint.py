"""From a model's name to its files and their digest, without loading it: a cached run needs no more."""

import fnmatch
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import entry_points, version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from speechprobe.errors import InputError, listed, unknown
from speechprobe.extract.catalogue import FAMILIES, PLUGIN_GROUP, SHORT_NAMES, UNTUNED_FAMILIES
from speechprobe.extract.series import has_preprocessor, settings_file
from speechprobe.storage.digest import digest, file_digest
from speechprobe.storage.hub import file_names, snapshot

if TYPE_CHECKING:
    from speechprobe.extract.encoder import Encoder

_VARIANT = re.compile(r"(.+):(unpadded|decoder)(@.+)?")
_SETTINGS = ("*.json", "*.txt", "*.model", "*.jinja")
_ADAPTER = ("adapter_model.safetensors", "adapter_model.bin")
_LARGE = 4e9  # bytes of 16-bit weights; in float32, more would not fit on a usual GPU
_DECISIVE_SETTINGS = ("config.json", "preprocessor_config.json", "processor_config.json", "tokenizer_config.json")
_WEIGHTS = (("model.safetensors", "model-*.safetensors"), ("pytorch_model.bin", "pytorch_model-*.bin"), ("*.pt",))


@dataclass(frozen=True)
class Checkpoint:
    """``spec`` finds the model again. ``built`` is an encoder that was made in memory and has no files of ours.

    ``digest`` covers all that could change its states on this machine; ``weights`` is the part that holds anywhere.
    With an ``adapter``, the folder of a LoRA, ``path`` is that of the model that it adapts.
    """

    name: str
    family: str
    digest: str
    weights: str
    spec: str = ""
    revision: str | None = None
    path: Path | None = None
    untrained_seed: int | None = None
    adapter: Path | None = None
    built: "Encoder | None" = field(default=None, compare=False, repr=False)

    @property
    def reads_text(self) -> bool:
        return self.family == "text"

    @property
    def kind(self) -> str:
        """The ``model_type`` of its config.json, or else its family."""
        if self.path is None or not (self.path / "config.json").is_file():
            return self.family
        return json.loads((self.path / "config.json").read_bytes()).get("model_type", self.family)

    @property
    def precision(self) -> str:
        """The type that its weights are loaded in."""
        return stored_precision(self.path) if self.path and self.family in UNTUNED_FAMILIES else "float32"

    @property
    def shareable(self) -> bool:
        """Whether several threads may run it at once."""
        return self.built is None or self.built.shareable

    def settings(self) -> dict[str, str | None]:
        """A digest of each file beside the weights that says how the model hears and computes, or None if it is absent."""
        if self.path is None or not self.path.is_dir():
            return {}
        files = (settings_file(self.path, name) for name in _DECISIVE_SETTINGS)
        return {file.name: _settings_digest(file) if file.is_file() else None for file in files}

    def identity(self) -> dict[str, Any]:
        """Everything about the model that its states depend on. Libraries have changed states between releases."""
        libraries = {name: version(name).partition("+")[0] for name in ("torch", "transformers")}
        return {"family": self.family, "files": self.digest, "untrained_seed": self.untrained_seed} | libraries


ModelLike = Union[str, os.PathLike[str], "Encoder", Checkpoint]
LOG_MEL = Checkpoint("log-mel", "log-mel", digest="", weights="")
MFCC = Checkpoint("mfcc", "mfcc", digest="", weights="")


def find_model(model: ModelLike) -> Checkpoint:
    """A local checkpoint, a short name, a plug-in, ``s3prl:NAME``, or a hub id. ``@revision`` pins a hub model.

    A suffix such as ``:unpadded`` names a variant of the model's family.
    """
    if isinstance(model, Checkpoint):
        return model
    if not isinstance(model, str | os.PathLike):
        return _built(model, getattr(model, "name", type(model).__name__))
    spec = os.fspath(model)
    if (variant := _VARIANT.fullmatch(spec)) and not os.path.exists(spec):
        return variant_of(find_model(variant[1] + (variant[3] or "")), variant[2])
    name, _, revision = spec.partition("@")
    path = Path(spec).expanduser()
    # A folder of results that happens to be named like a model does not hide it.
    if path.exists() and not (name in SHORT_NAMES and not (path / "config.json").exists()):
        path = Path(os.path.abspath(path))
        return _local(path, path.stem if path.is_file() else path.name, str(path))
    if spec.startswith("s3prl:"):
        from speechprobe.extract.families import s3prl_upstream

        return _built(s3prl_upstream.load(spec.removeprefix("s3prl:")), spec.partition("=")[0], spec)
    known = SHORT_NAMES.get(name) or next((k for k in SHORT_NAMES.values() if k.repository == name), None)
    if known:
        return _from_hub(spec, known.repository, revision or None, known.part)
    plugins = entry_points(group=PLUGIN_GROUP)
    if name in plugins.names:
        return _built(plugins[name].load()(), name, name)
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not path.parent.is_dir():
        return _from_hub(spec, name, revision or None)
    if os.sep in spec or path.suffix in (".ckpt", ".pt", ".pth", ".bin", ".safetensors"):
        raise InputError(f"The model {spec} does not exist.")
    advice = "Give a name from `speechprobe list models`, a Hugging Face id (owner/name) or a local checkpoint."
    raise unknown("model", name, [*SHORT_NAMES, *plugins.names], advice)


def variant_of(whole: Checkpoint, variant: str) -> Checkpoint:
    if (family := f"{whole.family}:{variant}") not in FAMILIES:
        raise InputError(f"Only Whisper has the variant :{variant}, and {whole.name} is not a Whisper model.")
    return replace(whole, name=f"{whole.name}:{variant}", family=family, spec=f"{whole.spec}:{variant}")


def same_model(recorded: Mapping[str, Any], model: ModelLike | None) -> Checkpoint:
    """The model that a predictor was trained on. Any other weights would give meaningless predictions."""
    if model is None and not recorded["source"]:
        raise InputError(
            f"The predictor was trained on {recorded['name']}, which was built in memory. Pass it as model."
        )
    spec = recorded["source"] + (f"@{recorded['revision']}" if recorded["revision"] else "")
    try:
        checkpoint = find_model(spec if model is None else model)
    except InputError as error:
        raise InputError(f"{error} If the predictor's model has moved, name it with --model.") from error
    if checkpoint.built and checkpoint.weights != recorded["weights"]:
        checkpoint = _origin_of(checkpoint)
    if checkpoint.weights != recorded["weights"]:
        raise InputError(f"{checkpoint.name} does not have the weights that the predictor was trained on.")
    if checkpoint.built:  # it has no files of settings
        return checkpoint
    if (variant := _VARIANT.fullmatch(recorded["source"])) and ":" not in checkpoint.family:
        checkpoint = variant_of(checkpoint, variant[2])
    changed = [name for name, then in recorded.get("settings", {}).items() if checkpoint.settings().get(name) != then]
    if changed:
        raise InputError(f"The {listed(changed)} of {checkpoint.name} changed after the predictor was trained on it.")
    return checkpoint


def _origin_of(built: Checkpoint) -> Checkpoint:
    """The files that `load_encoder` read an encoder from, if its weights are still the ones that it was loaded with."""
    origin, weights_then = getattr(built.built, "origin", None) or (built, "")
    return origin if weights_then == built.weights else built


def _from_hub(spec: str, repository: str, revision: str | None, part: str = "") -> Checkpoint:
    folder = snapshot(repository, [part, f"{part}/*"] if part else _SETTINGS, revision)
    if not part and (folder / "adapter_config.json").exists():
        snapshot(repository, _ADAPTER[:1], folder.name)
    if not part and ((folder / "config.json").exists() or not (folder / "adapter_config.json").exists()):
        _family(folder, spec)  # before gigabytes of weights are fetched
        if not any(_files(folder, patterns) for patterns in _WEIGHTS[:2]) or _lacks_shards(folder):
            offered = file_names(repository, folder.name)
            kinds = (kind for kind in _WEIGHTS[:2] if any(fnmatch.filter(offered, pattern) for pattern in kind))
            if patterns := next(kinds, None):
                snapshot(repository, patterns, folder.name)
    return _local(folder / part, spec, repository, folder.name)


def _lacks_shards(folder: Path) -> bool:
    """Whether a download of weights that come in several files stopped halfway."""
    shards = [file.name for patterns in _WEIGHTS[:2] for file in _files(folder, patterns[1:])]
    return bool(shards) and len(shards) < int(re.findall(r"\d+", shards[0])[-1])


def _local(path: Path, name: str, spec: str, revision: str | None = None, as_base: bool = False) -> Checkpoint:
    named = path
    if path.is_file() and path.suffix != ".ckpt" and (path.parent / "config.json").exists():
        path = path.parent
    if path.is_file():
        family, settings, weights = "mockingjay", [], [path]
    else:
        if (path / "adapter_config.json").exists() and not as_base:
            return _adapted(path, name, spec, revision)
        family = _family(path, name)
        weights = next(filter(None, (_files(path, patterns) for patterns in _WEIGHTS)), [])
        if not weights:
            raise InputError(f"{name} has no weights: {path} needs model.safetensors or pytorch_model.bin.")
        inherited = {settings_file(path, name) for name in _DECISIVE_SETTINGS}
        settings = _files(path, _SETTINGS) + sorted(file for file in inherited if file.parent != path)
        if named not in (path, *settings, *weights):
            raise InputError(
                f"{path} would load {weights[0].name}, not {named.name}. Give each checkpoint its own folder."
            )
    of_weights, of_settings = (digest([file_digest(file) for file in files]) for files in (weights, settings))
    return Checkpoint(name, family, digest(of_weights, of_settings), of_weights, spec, revision, path)


def _adapted(folder: Path, name: str, spec: str, revision: str | None) -> Checkpoint:
    """A LoRA adapter, on the weights beside it or else on the model that its settings name."""
    try:
        settings = json.loads((folder / "adapter_config.json").read_bytes())
    except ValueError as error:
        raise InputError(f"{folder / 'adapter_config.json'} is not valid JSON.") from error
    weights = _files(folder, _ADAPTER[:1]) or _files(folder, _ADAPTER[1:])
    if settings.get("peft_type") != "LORA" or not weights:
        raise InputError(f"{name} is not a LoRA adapter with its {_ADAPTER[0]}. Merge any other kind with peft first.")
    if any(_files(folder, patterns) for patterns in _WEIGHTS[:2]):
        base = _local(folder, name, spec, revision, as_base=True)
    else:
        source = settings.get("base_model_name_or_path") or ""
        places = [
            place
            for place in (Path(source), folder / source, folder.parent / source)
            if (place / "config.json").exists()
        ]
        try:
            base = find_model(
                places[0]
                if places and source
                else source + (f"@{settings['revision']}" if settings.get("revision") else "")
            )
        except InputError as error:
            advice = "Set base_model_name_or_path in its adapter_config.json to where that model is."
            raise InputError(f"{name} adapts {source!r}, which was not found. {advice} {error}") from error
    if base.adapter or base.path is None or not (base.path / "config.json").exists():
        raise InputError(f"{name} adapts {base.name}, which is not a plain transformers model.")
    of_weights = digest(base.weights, file_digest(weights[0]))
    of_settings = digest([file_digest(file) for file in _files(folder, _SETTINGS)])
    return Checkpoint(
        name,
        base.family,
        digest(base.digest, of_weights, of_settings),
        of_weights,
        spec,
        revision,
        base.path,
        adapter=folder,
    )


def stored_precision(folder: Path) -> str:
    """A large model's own 16-bit type, and else float32."""
    config = json.loads((folder / "config.json").read_bytes())
    stored = config.get("dtype") or config.get("torch_dtype")
    weights = next(filter(None, (_files(folder, patterns) for patterns in _WEIGHTS)), [])
    is_large = sum(file.stat().st_size for file in weights) > _LARGE
    return stored if is_large and stored in ("bfloat16", "float16") else "float32"


def _settings_digest(file: Path) -> str:
    """The same after the file has only been saved again."""
    try:
        settings = json.loads(file.read_bytes())
    except ValueError as error:
        raise InputError(f"{file} is not valid JSON.") from error
    return digest(
        {name: value for name, value in settings.items() if name not in ("transformers_version", "_name_or_path")}
    )


def _files(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return sorted(file for pattern in patterns for file in folder.glob(pattern) if file.is_file())


def _family(folder: Path, name: str) -> str:
    try:
        config = json.loads((folder / "config.json").read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{name} is not a model: {folder} has no readable config.json.") from error
    if "semantic_dimension" in config and "n_filters" in config:
        return "speechtokenizer"
    supported = {kind: family for family, entry in FAMILIES.items() for kind in entry.model_types}
    if config.get("model_type") in supported:
        return supported[config["model_type"]]
    if not has_preprocessor(folder):
        raise InputError(
            f"{name} is a {config.get('model_type')!r} model, which is not supported: it has no preprocessor of audio, "
            f"and is none of {listed(supported, 40)}. Any other PyTorch model works through speechprobe.TorchEncoder."
        )
    return "generic"


def _built(encoder: Any, name: str, spec: str = "") -> Checkpoint:
    from speechprobe.extract.encoder import fingerprint

    return Checkpoint(
        name, "custom" if getattr(encoder, "rate", 1) else "text", *fingerprint(encoder), spec, built=encoder
    )
