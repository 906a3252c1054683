"""`export`: a predictor with its encoder, as a PyTorch module and as ONNX, checked against speechprobe's own results."""

import runpy
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from speechprobe.corpus.reading import read_corpus
from speechprobe.engine.job import PathLike
from speechprobe.errors import InputError, SpeechprobeError, check_known
from speechprobe.exporting import building
from speechprobe.extract.checkpoint import ModelLike
from speechprobe.extract.encoder import Encoder
from speechprobe.extract.loading import load
from speechprobe.progress import log
from speechprobe.quality.mos.predictor import MosPredictor
from speechprobe.quality.mos.saved import SavedPredictor
from speechprobe.report.base import write_record
from speechprobe.report.sheet import as_markdown
from speechprobe.workflows.extract import embed
from speechprobe.workflows.request import Request
from speechprobe.workflows.saved import SavedProbe, holds_mos_predictor

FILES = {"torch": ("model.py", "model.json", "model.safetensors"), "onnx": ("model.onnx",)}
TOLERANCE = 1e-3
_SECONDS = (0.53, 2.9, 7.01)  # and one clip a little longer than the model's window
Outputs = list[tuple[np.ndarray, np.ndarray]]  # each clip's features and prediction
_USAGE = {
    "torch": """With torch and transformers, from the folder that holds `model.py`:

```python
import torch
from model import load

model = load()  # an nn.Module, which can be trained further
audio, lengths = torch.randn(2, {rate}) / 10, torch.tensor([{rate}, {half}])  # a padded batch
features, prediction = model(audio, lengths)
```""",
    "onnx": """With ONNX Runtime alone, one clip at a time:

```python
import numpy, onnxruntime

session = onnxruntime.InferenceSession("model.onnx")
audio = numpy.random.default_rng(0).normal(0, 0.1, (1, {rate})).astype("float32")
features, prediction = session.run(["features", "prediction"], {{"audio": audio}})
```""",
}


def export(
    predictor: PathLike,
    out: PathLike,
    *,
    format: str | None = None,
    model: ModelLike | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write a predictor with its encoder, cut at its layer, for use without speechprobe.

    What was written is run on clips of several lengths, and must agree with speechprobe's own results to 1e-3.

    Parameters
    ----------
    predictor : path
        The folder that `select_layer` or `train_mos` wrote.
    out : path
        The folder to write. Its README.md shows how to use the files.
    format : {"torch", "onnx"}, optional
        By default both.
    model : str, path or Encoder, optional
        Where the same weights are now, if they have moved or were built in memory.
    overwrite : bool
        Replace another export in ``out``.

    Returns
    -------
    dict
        The run record, with each format's worst error under ``errors``.

    Examples
    --------
    >>> _ = speechprobe.select_layer("ratings.csv", "wav2vec2", "register", "chosen", layers="conv2")
    >>> speechprobe.export("chosen", "exported", format="torch")["columns"]
    ['register_probability_high', 'register_probability_low']
    """
    request = Request("export", locals())
    formats = [format] if format else list(FILES)
    check_known("format", formats, FILES)
    folder = request.output_folder(
        out, ["README.md", *(file for name in formats for file in FILES[name])], with_report=False
    )
    assert folder is not None
    encoder, heads, about, reference = (_of_mos if holds_mos_predictor(predictor) else _of_probe)(predictor, model)
    module, settings = building.build(encoder, heads)
    seconds = [*_SECONDS, encoder.window_seconds + 1.37]
    clips = [_speech_like(length, settings["sample_rate"]) for length in seconds]
    log.info("Running the predictor on %d test clips, to check the export against", len(clips))
    expected, errors = reference(clips), {}
    with folder.publishing() as target:
        for name in formats:
            log.info("Writing and checking the %s form", name)
            (building.write_torch if name == "torch" else building.write_onnx)(module, settings, target)
            errors[name] = _worst_error((_run_torch if name == "torch" else _run_onnx)(target, clips), expected)
            if not errors[name] <= TOLERANCE:
                raise SpeechprobeError(
                    f"The {name} form differs from the predictor by {errors[name]:.1e}, so nothing was exported."
                )
        (target / "README.md").write_text(_readme(settings, formats), "utf-8")
        labels = {"labels": about["labels"], "layers": settings["layers"], "columns": settings["columns"]}
        record = request.record(None, models=[about["model"]], **labels, errors=errors, checked_seconds=seconds)
        write_record(record, target)
    return record


def _of_probe(
    folder: PathLike, model: ModelLike | None
) -> tuple[Encoder, building.Heads, dict[str, Any], Callable[..., Outputs]]:
    saved = SavedProbe(folder, model)
    building.check_exportable([saved.checkpoint])
    if saved.pooling.by_span:
        raise InputError(
            f"This predictor reads single {saved.pooling.unit}s, and only one of whole clips can be exported."
        )
    predictor, encoder = saved.predictor, load(saved.checkpoint, tuned=False)

    def reference(clips: Sequence[np.ndarray]) -> Outputs:
        with tempfile.TemporaryDirectory() as cache:
            corpus = read_corpus(clips, sample_rate=encoder.rate)
            features = predictor.features(
                embed(corpus, saved.checkpoint, pooling=saved.pooling.name, cache=cache, device="cpu")
            )
        return list(zip(features.numpy(), np.hstack([head.outputs(features) for head in predictor.heads]), strict=True))

    about = {"labels": saved.labels, "model": saved.about["model"]}
    return encoder, building.heads_of_probe(predictor, saved.pooling.deviation), about, reference


def _of_mos(
    folder: PathLike, model: ModelLike | None
) -> tuple[Encoder, building.Heads, dict[str, Any], Callable[..., Outputs]]:
    saved = SavedPredictor(folder, model or ())
    building.check_exportable(saved.checkpoints)
    predictor = MosPredictor.load(saved.folder)
    encoder = load(saved.checkpoints[0], tuned=False, weights=next(iter(predictor.tuned), None))

    def reference(clips: Sequence[np.ndarray]) -> Outputs:
        read = predictor.layer_mixes[0].statistics if predictor.kind == "ridge" else predictor.layer_mixes[0].frames
        with torch.no_grad():
            return [
                ((states := read(encoder, clip)).mean(0).numpy(), predictor.head([states]).numpy()) for clip in clips
            ]

    about = {"labels": [saved.about["label"]], "model": saved.about["models"][0]}
    return encoder, building.heads_of_mos(predictor), about, reference


def _speech_like(seconds: float, rate: int) -> np.ndarray:
    """A gliding buzz that swells and fades, over a little noise."""
    time = np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * np.cumsum(150 + 40 * np.sin(3 * time + seconds)) / rate
    buzz = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 16)) * np.sin(8 * time).clip(0)
    return (0.15 * buzz + np.random.default_rng(0).normal(0, 0.01, len(time))).astype(np.float32)


def _run_torch(folder: Path, clips: Sequence[np.ndarray]) -> Outputs:
    """From the files as they were written. The short clips go in one padded batch, and the long one alone."""
    module, outputs = runpy.run_path(str(folder / "model.py"))["load"](), Outputs()
    for batch in (clips[:-1], clips[-1:]):
        with torch.no_grad():
            found = module(
                pad_sequence(list(map(torch.from_numpy, batch)), batch_first=True), torch.tensor(list(map(len, batch)))
            )
        outputs += zip(*(part.numpy() for part in found), strict=True)
    return outputs


def _run_onnx(folder: Path, clips: Sequence[np.ndarray]) -> Outputs:
    import onnxruntime

    session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
    found = (session.run(["features", "prediction"], {"audio": clip[None]}) for clip in clips)
    return [(features[0], prediction[0]) for features, prediction in found]


def _worst_error(found: Outputs, expected: Outputs) -> float:
    """Of a clip's features, relative to their length; and of its prediction, relative to its size or to 1."""
    errors = []
    for (features, prediction), (true_features, true_prediction) in zip(found, expected, strict=True):
        errors.append(np.linalg.norm(features - true_features) / np.linalg.norm(true_features))
        errors.append(np.max(np.abs(prediction - true_prediction) / np.maximum(np.abs(true_prediction), 1)))
    return float(np.max(errors))


def _readme(settings: dict[str, Any], formats: Sequence[str]) -> str:
    rate, layers = settings["sample_rate"], settings["layers"]
    reads = layers[0] if len(layers) == 1 else f"{layers[0]} to {layers[-1]}"
    shortest = f", at least {settings['shortest']} samples long" if "shortest" in settings else ""
    columns = "\n".join(f"{number}. {as_markdown(name)}" for number, name in enumerate(settings["columns"]))
    parts = [
        "# An exported predictor",
        f"It takes mono float32 audio at {rate} Hz{shortest}. It reads {reads} of its encoder, and needs no download.",
        *(_USAGE[name].format(rate=rate, half=rate // 2) for name in formats),
        f"`features` is the pooled vector. `prediction` has these columns:\n\n{columns}",
        "The encoder's weights keep their makers' licence.",
    ]
    return "\n\n".join(parts) + "\n"
