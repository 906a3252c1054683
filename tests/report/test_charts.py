"""The page's charts."""

import json

import numpy as np
import pandas as pd
import pytest

from speechprobe.report.charts import plain


@pytest.mark.parametrize("holder", [list, np.array, pd.Series])
@pytest.mark.parametrize("kind", [int, float, np.int64, np.float32, np.float64])
def test_numbers_of_any_type_become_json(holder, kind):
    """A saved column whose values are all whole is read back as integers."""
    assert json.loads(json.dumps(plain(holder([kind(0), kind(1)])))) == [0, 1]


def test_what_is_not_finite_is_missing_and_text_stays():
    assert plain([np.float32("nan"), np.inf, "layer1", None]) == [None, None, "layer1", None]
