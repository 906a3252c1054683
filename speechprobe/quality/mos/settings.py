"""How a MOS predictor is to be trained: which layers it reads, and with which head."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from speechprobe.errors import InputError, check_known
from speechprobe.extract.extraction import SEQUENCE, Pooling
from speechprobe.extract.layers import mixable
from speechprobe.extract.models import Model
from speechprobe.quality.mos.heads import HEADS
from speechprobe.quality.mos.scale import OPINION, Scale
from speechprobe.quality.mos.training import SCHEDULES, Schedule

LAYER_RULES = ("all", "best", "mix", "average", "last", "paper")
ENOUGH_FOR_ATTENTION = 2000  # training clips. The head has 15.7 million weights, and its paper trained it on 4,974


@dataclass(frozen=True)
class MosSettings:
    """``layers`` has a layer's name or one of `LAYER_RULES` for each model. Without ``head``, the data decide."""

    protocol: str = "default"
    head: str | None = None
    finetune: bool = False
    epochs: int | None = None
    watch_every: int = 0
    layers: Sequence[str] = ()
    scale: Scale = OPINION

    def __post_init__(self) -> None:
        check_known("protocol", [self.protocol], SCHEDULES)
        check_known("head", [self.head] if self.head else [], HEADS)
        if (self.finetune and self.head == "ridge") or (self.watch_every and not self.finetune):
            raise InputError("--finetune trains the attention head, and --log-gradients needs --finetune.")
        if (self.epochs is not None and self.epochs < 1) or self.watch_every < 0:
            raise InputError("--epochs must be 1 or more, and --log-gradients 0 or more.")

    @property
    def is_paper(self) -> bool:
        return self.protocol == "paper"

    @property
    def schedule(self) -> Schedule:
        schedule = SCHEDULES[self.protocol]
        return replace(schedule, epochs=self.epochs or schedule.epochs)

    @property
    def only_attention(self) -> bool:
        return self.head == "attention" or (self.head is None and (self.finetune or self.is_paper))

    @property
    def needs_statistics(self) -> bool:
        """Whether each layer's mean and deviation are needed, for the ridge head or to choose layers."""
        return not self.only_attention or bool({"best", "mix"} & set(self.layers))

    def heads(self, training_clips: int, folds: int) -> list[str]:
        """The attention head competes only with enough clips to win, and only where it need not be trained many times."""
        if self.only_attention:
            return ["attention"]
        if self.head is None and training_clips >= ENOUGH_FOR_ATTENTION and folds == 1:
            return ["ridge", "attention"]
        return ["ridge"]

    def with_layers(self, models: Sequence[Model], given: Sequence[str]) -> "MosSettings":
        """``given`` has one rule or name for all the models, one for each, or none for the default."""
        default = "paper" if self.is_paper else "best" if self.only_attention else "all"
        rules = list(given) or [default]
        if len(rules) == 1:
            rules *= len(models)
        if len(rules) != len(models):
            raise InputError(f"Give one --layer for all models, or one for each of the {len(models)}.")
        if "all" in rules and self.only_attention:
            raise InputError("The attention head cannot read all layers side by side. Use --layer mix or average.")
        for model, rule in zip(models, rules, strict=True):
            if model.checkpoint.reads_text:
                raise InputError(f"{model.name} reads text, and cannot hear quality.")
            check_known(f"layer of {model.name}", [rule], [*LAYER_RULES, *(layer.name for layer in model.wanted)])
        return replace(self, layers=rules)

    def frames_of(self, layers: Sequence[str], evenly: bool = True) -> Pooling:
        """A plain average is taken during extraction, so that one array is stored rather than one for each layer."""
        return Pooling(SEQUENCE, averaged=len(layers) > 1 and evenly and self.is_paper)


def fixed_layers(model: Model, rule: str) -> list[str]:
    """The layers that a rule other than "best" reads. "paper" is Table 1 of Lan et al."""
    names = [layer.name for layer in model.wanted]
    if rule == "paper":
        rule = "average" if _is_wavlm(model) else "last"
    if rule in ("mix", "average"):
        return mixable(model.wanted, as_frames=True)
    if rule == "all":
        return names
    return [names[-1] if rule == "last" else rule]


def _is_wavlm(model: Model) -> bool:
    folder = model.checkpoint.path
    if model.checkpoint.family != "waveform" or folder is None:
        return False
    return json.loads((folder / "config.json").read_bytes())["model_type"] == "wavlm"
