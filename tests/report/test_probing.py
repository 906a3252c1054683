import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import speechprobe
from speechprobe.report.probing.data import layer_order
from speechprobe.report.probing.tables import text_model_table

HOSTILE = [
    "=SUM(A1)",
    r"[a]_50% & $x^$ \input{x} ~#|<é>",
    "</script><img src=x onerror=document.title=1><b>x</b>",
    "音高",
]


def simulated(targets, model, depth=3, noise=1.0):
    random = np.random.default_rng(0)
    values = random.normal(size=(120, len(targets)))
    layers = {
        f"layer{n}": values @ random.normal(size=(len(targets), 12))
        + noise * (1 + 3 * abs(n - 1)) * random.normal(size=(120, 12))
        for n in range(depth)
    }
    return speechprobe.probe(
        layers, pd.DataFrame(values, columns=targets), groups=np.arange(120) % 10, probe="ridge", model=model
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    speechprobe.make_report(
        [simulated([*HOSTILE, "mean_pitch"], "<i>one</i>"), simulated([*HOSTILE, "mean_pitch"], "_two$", 5)], out
    )
    return out


@pytest.mark.slow
def test_a_saved_report_reads_back_and_redraws(folder):
    results = speechprobe.load_results(folder)
    assert results.table["target"].unique().tolist() == [*HOSTILE, "mean_pitch"]
    assert (results.table["model"] == "baseline:mean").sum() == 5
    assert "\n'=SUM(A1)," in (folder / "tables/loss__two-_label.csv").read_text()
    for width, inches in (("one", 3.3), ("two", 6.9)):
        figure = speechprobe.figures.curves(results, "label", width=width)
        assert (isinstance(figure, Figure), figure.get_figwidth(), len(figure.axes)) == (True, inches, 4)
    drawn = figure.axes[0].lines[0].get_ydata()
    assert drawn.tolist() == results.table.query("model == '<i>one</i>' and target == '=SUM(A1)'")["r2"].tolist()
    assert "<img" not in results._repr_html_()


@pytest.mark.slow
def test_the_best_cell_is_marked(folder):
    table = pd.read_csv(folder / "tables/loss__two-_acoustic.csv").iloc[0]
    assert table["best"] == table["chosen"] == "layer1"
    assert f"**{table['layer1']:.5f}†**" in (folder / "tables/loss__two-_acoustic.md").read_text()
    assert rf"\textbf{{{table['layer1']:.5f}\dag{{}}}}" in (folder / "tables/loss__two-_acoustic.tex").read_text()


@pytest.mark.slow
def test_runs_under_other_conditions_are_not_merged_as_one(tmp_path):
    first, second, deeper = simulated(["y"], "m"), simulated(["y"], "m", noise=5), simulated(["y"], "m", 4)
    merged = speechprobe.make_report([first, second, deeper, first], tmp_path)
    assert merged.best_layers["corpus"].tolist() == ["arrays", "arrays (run 2)", "arrays (run 3)"]


@pytest.mark.slow
def test_losses_relative_to_the_text_model(tmp_path):
    speech, text = (
        simulated(["tree_depth", "total_nouns", "total_verbs"], *model) for model in (("speech", 3, 2), ("text", 4, 1))
    )
    text.runs[0]["models"][0]["reads_text"] = True
    table = text_model_table(speechprobe.make_report([speech, text], tmp_path)).data.set_index("group")
    best = speech.best_layers["mse"] / text.best_layers["mse"]
    last = (
        speech.table.query("layer == 'layer2'")["mse"].to_numpy()
        / text.table.query("layer == 'layer3'")["mse"].to_numpy()
    )
    assert table.at["syntax", "best"] == pytest.approx(100 * (best[0] - 1))
    assert table.at["semantic", "last"] == pytest.approx(100 * (last[1:].mean() - 1))


def test_models_of_different_shapes_share_one_axis():
    order = layer_order([["layer0", "layer1"], ["conv1", "layer0", "layer1", "layer2"], ["stem", "latent"]])
    assert order == ["conv1", "layer0", "layer1", "layer2", "stem", "latent"]


def test_the_latex_compiles(folder, pdflatex):
    assert pdflatex(folder / "tables") == 4


def test_the_page_works_offline_in_a_browser_and_text_stays_text(folder, browse):
    page = browse(folder / "report.html")
    assert page.locator("h2").first.inner_text() == "Findings"
    assert page.locator("td", has_text=HOSTILE[2]).count() == 2
    page.select_option("#target", HOSTILE[2])
    assert page.locator("#curve .gtitle").text_content() == HOSTILE[2]
    assert page.locator("#curve .legendtext").all_text_contents()[:2] == ["<i>one</i>", "_two$"]
    page.select_option("#model", "_two$")
    page.select_option("#family", "acoustic")
    page.select_option("#metric", "mse")
    expected = pd.read_csv(folder / "results.csv").query("model == '_two$' and target == 'mean_pitch'")["mse"]
    assert page.evaluate("curve.data[0].y") == pytest.approx(expected.tolist(), abs=1e-5)
    assert page.locator("#maps .heatmaplayer image").count() == 1
    assert page.locator("img").count() == 0
