"""`compare`."""

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.slow


def test_compare_covers_every_pair_of_layers(manifest, model, checkpoint, cli, tmp_path):
    assert cli("compare", manifest, "--model", model, "--model", checkpoint("mockingjay"), "--out", tmp_path)[0] == 0
    table = pd.read_csv(tmp_path / "similarity.csv")
    assert len(table) == 11 * 11 + 11 * 3 + 3 * 3
    same = (table["model_a"] == table["model_b"]) & (table["layer_a"] == table["layer_b"])
    assert np.allclose(table.loc[same, ["cka", "pwcca"]], 1, atol=1e-4)
    assert table.loc[table["model_a"] != table["model_b"], "cka"].between(0, 0.99).all()
    assert (tmp_path / "figures/similarity_pwcca.pdf").exists()
