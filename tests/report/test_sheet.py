import pandas as pd

from speechprobe.report.sheet import Cell, Sheet


def test_an_empty_cell_of_a_bold_row_stays_empty_in_markdown():
    sheet = Sheet("layers", "Layers.", ["layer", "tied"], [[Cell("layer3", True), Cell("", True)]], pd.DataFrame())
    assert sheet.markdown().splitlines()[-1] == "| **layer3** |  |"
