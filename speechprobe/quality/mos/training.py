"""Training the attention head, alone or with its encoders. An interrupted training goes on where it was saved."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from speechprobe.errors import SpeechprobeError, is_out_of_memory
from speechprobe.probing.folds import Holdout
from speechprobe.progress import bar
from speechprobe.quality.agreement import STATISTICS, statistics
from speechprobe.quality.mos.predictor import flattened, grouped
from speechprobe.quality.mos.scale import Scale
from speechprobe.storage.shards import SUFFIX, DamagedShard, Entry, read_index, read_tensors, write_shard

SECONDS_BETWEEN_SAVES = 60
_FAIR_CHANCE, _HOPELESS = 2, 1.25  # after this many epochs, a head with this many times its rival's error gives up
Clip = Callable[[int], Tensor]


@dataclass(frozen=True)
class Schedule:
    optimiser: Literal["sgd", "adam"]
    head_rate: float
    encoder_rate: float
    batch: int
    epochs: int
    patience: int
    chosen_by: Literal["srcc", "mse"]


SCHEDULES = {
    "paper": Schedule("sgd", 1e-4, 1e-4, batch=2, epochs=30, patience=20, chosen_by="srcc"),
    "default": Schedule("adam", 1e-4, 1e-5, batch=4, epochs=20, patience=3, chosen_by="mse"),
}


@dataclass
class History:
    """``validation`` has each finished epoch's statistics, and ``gradients`` a step, branch and mean absolute value."""

    step: int = 0
    best_epoch: int = 0
    finished: bool = False
    validation: list[dict[str, float]] = field(default_factory=list)
    gradients: list[tuple[int, str, float]] = field(default_factory=list)


def rate_rows(head: nn.Module, clip: Clip, rows: np.ndarray) -> np.ndarray:
    with torch.no_grad():
        return np.array([float(head.eval()([clip(row)])) for row in rows])


class Trainer:
    """Each step's clips and dropout follow from the seed and the step's number, so resuming changes nothing.

    ``encoders`` are the modules to fine-tune, which ``clip`` runs. They stay in evaluation mode, since layerdrop
    would skip the layers that are read. ``folder`` holds the saved state and must be this training's alone.
    """

    def __init__(self, head: nn.Module, encoders: Sequence[nn.Module], schedule: Schedule, seed: int, folder: Path):
        self.head, self.schedule, self.seed, self.folder = head, schedule, seed, folder
        self.network = nn.ModuleList([head, *encoders])
        self.history = History()
        self._best: dict[str, Tensor] = {}
        self._saved_at, self._clip_by_clip = time.monotonic(), False
        groups = [{"params": list(head.parameters()), "lr": schedule.head_rate}]
        groups += [{"params": list(encoder.parameters()), "lr": schedule.encoder_rate} for encoder in encoders]
        is_sgd = schedule.optimiser == "sgd"
        self._optimiser = (
            torch.optim.SGD(groups, momentum=0.9, fused=True) if is_sgd else torch.optim.Adam(groups, fused=True)
        )
        for module in self.network.modules():
            if isinstance(module, nn.RNNBase):
                module.train()  # cuDNN gives recurrent layers gradients only in this mode

    def train(
        self,
        clip: Clip,
        ratings: np.ndarray,
        holdout: Holdout,
        scale: Scale,
        rival_mse: float = math.inf,
        watched: Mapping[str, nn.Module] | None = None,
        watch_every: int = 0,
    ) -> History:
        """Leave the network at its best epoch. The ``watched`` modules' gradients are logged every so many steps."""
        self._restore()
        history, schedule = self.history, self.schedule
        steps = math.ceil(len(holdout.train) / schedule.batch)
        with bar("Training", steps * schedule.epochs, initial=history.step, leave=False) as progress:
            while not history.finished:
                epoch, position = divmod(history.step, steps)
                order = np.random.default_rng([self.seed, epoch]).permutation(holdout.train)
                self._step(clip, ratings, order[position * schedule.batch : (position + 1) * schedule.batch], scale)
                if watch_every and history.step % watch_every == 0:
                    history.gradients += [
                        (history.step, name, _gradient_size(part)) for name, part in (watched or {}).items()
                    ]
                history.step += 1
                progress.update()
                if history.step % steps == 0:
                    self._validate(
                        ratings[holdout.validation], rate_rows(self.head, clip, holdout.validation), rival_mse
                    )
                fine_tuned_an_epoch = history.step % steps == 0 and len(self.network) > 1
                if history.finished or fine_tuned_an_epoch or time.monotonic() - self._saved_at > SECONDS_BETWEEN_SAVES:
                    self._save()
        self.network.load_state_dict(self._best)
        self._optimiser.zero_grad()
        self.head.eval()
        return history

    def _step(self, clip: Clip, ratings: np.ndarray, rows: np.ndarray, scale: Scale) -> None:
        """A batch that does not fit in the device's memory is taken a clip at a time, from then on."""
        try:
            self._gather_gradients(clip, ratings, rows, scale)
        except RuntimeError as error:
            if self._clip_by_clip or not is_out_of_memory(error):
                raise
            self._clip_by_clip = True
        else:
            self._optimiser.step()
            return
        self._step(clip, ratings, rows, scale)

    def _gather_gradients(self, clip: Clip, ratings: np.ndarray, rows: np.ndarray, scale: Scale) -> None:
        torch.manual_seed(self.seed * 1_000_003 + self.history.step)
        self._optimiser.zero_grad()
        for part in rows[:, None] if self._clip_by_clip else [rows]:
            predicted = self.head.train()([clip(row) for row in part])
            # In the units of a 1-5 scale, for which the learning rates are meant.
            errors = (predicted - predicted.new_tensor(ratings[part])) * 4 / (scale[1] - scale[0])
            if not (loss := errors.square().sum() / len(rows)).isfinite():
                raise SpeechprobeError(f"Training diverged at step {self.history.step}. Try another layer or protocol.")
            loss.backward()

    def _validate(self, truth: np.ndarray, predicted: np.ndarray, rival_mse: float) -> None:
        history, schedule = self.history, self.schedule
        history.validation.append(dict(zip(STATISTICS, statistics(truth, predicted).tolist(), strict=True)))
        merits = [
            np.nan_to_num(v["srcc"], nan=-1) if schedule.chosen_by == "srcc" else -v["mse"] for v in history.validation
        ]
        epochs, history.best_epoch = len(merits), int(np.argmax(merits)) + 1
        if history.best_epoch == epochs:
            self._best = {
                name: tensor.detach().to("cpu", copy=True) for name, tensor in self.network.state_dict().items()
            }
        hopeless = epochs >= _FAIR_CHANCE and min(v["mse"] for v in history.validation) > _HOPELESS * rival_mse
        history.finished = bool(hopeless) or epochs >= min(schedule.epochs, history.best_epoch + schedule.patience)

    def _save(self) -> None:
        """As a cache shard, for its checksums and its atomic write."""
        groups = {"best": self._best}
        if not self.history.finished:
            groups["now"] = self.network.state_dict()
            groups |= {f"optimiser{number}": state for number, state in self._optimiser.state_dict()["state"].items()}
        tensors = flattened(groups)
        record = {
            "history": asdict(self.history),
            "shapes": {name: list(tensor.shape) for name, tensor in tensors.items()},
        }
        arrays = {name: tensor.detach().cpu().numpy().reshape(1, -1) for name, tensor in tensors.items()}
        newest = write_shard(self.folder, {"state": Entry(record, arrays)})
        for older in set(self.folder.glob(f"*{SUFFIX}")) - {newest}:
            older.unlink(missing_ok=True)
        self._saved_at = time.monotonic()

    def _restore(self) -> None:
        for shard in sorted(self.folder.glob(f"*{SUFFIX}"), key=lambda path: -path.stat().st_mtime_ns):
            with suppress(DamagedShard):
                record = read_index(shard)[0][1]
                shapes = record["shapes"]
                arrays = read_tensors(shard, [f"values/{name}" for name in shapes])
                groups = grouped(
                    {name: torch.tensor(a).view(shapes[name]) for name, a in zip(shapes, arrays, strict=True)}
                )
                self.history, self._best = History(**record["history"]), groups.pop("best", {})
                if "now" in groups:
                    self.network.load_state_dict(groups.pop("now"))
                    state = {int(name.removeprefix("optimiser")): tensors for name, tensors in groups.items()}
                    self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": state})
                return


def _gradient_size(module: nn.Module) -> float:
    gradients = [parameter.grad for parameter in module.parameters() if parameter.grad is not None]
    return sum(float(gradient.abs().sum()) for gradient in gradients) / max(1, sum(map(torch.numel, gradients)))
