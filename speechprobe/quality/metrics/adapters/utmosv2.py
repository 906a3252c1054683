"""UTMOSv2's first fold, as the mean of five seeded draws of its random crops. It has an environment of its own."""

from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import timm
import utmosv2
from transformers import AutoConfig, AutoFeatureExtractor, AutoModel

_DRAWS = 5


def load(files: Mapping[str, Path], device: str) -> Callable[[np.ndarray, int], np.ndarray]:
    # Its parts would each download weights that the checkpoint then replaces.
    folder, create = files["config.json"].parent, timm.create_model
    with (
        patch("timm.create_model", lambda name, **options: create(name, **options | {"pretrained": False})),
        patch.multiple(
            "utmosv2.model.ssl",
            AutoModel=SimpleNamespace(
                from_pretrained=lambda _: AutoModel.from_config(AutoConfig.from_pretrained(folder))
            ),
            AutoFeatureExtractor=SimpleNamespace(
                from_pretrained=lambda _: AutoFeatureExtractor.from_pretrained(folder)
            ),
        ),
    ):
        model = utmosv2.create_model(checkpoint_path=files["fold0_s42_best_model.pth"], device=device)

    def score(samples: np.ndarray, rate: int) -> np.ndarray:
        np.random.seed(0)
        return model.predict(
            data=samples, sr=rate, device=device, num_repetitions=_DRAWS, remove_silent_section=False, verbose=False
        )

    return score
