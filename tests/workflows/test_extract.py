"""`extract`."""

import numpy as np


def test_extract_exports_ids_and_an_array_for_each_layer(manifest, model, cli, tmp_path):
    assert cli("extract", manifest, "--model", model, "--export", tmp_path / "v.npz")[0] == 0
    arrays = np.load(tmp_path / "v.npz")
    assert list(arrays) == ["ids", *(f"conv{n}" for n in range(1, 8)), "projection", "layer0", "layer1", "layer2"]
    assert (arrays["ids"][1], arrays["layer2"].shape, arrays["layer2"].dtype) == ("u1", (48, 64), np.float32)
