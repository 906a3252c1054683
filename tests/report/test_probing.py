import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

import speechprobe
from speechprobe.report import publishing
from speechprobe.report.depth import DepthAxis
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


def test_models_of_different_depth_share_an_axis_by_relative_depth_and_nothing_is_spliced():
    deep, shallow = ["conv1", "conv2", *(f"layer{n}" for n in range(5))], ["layer0", "layer1", "layer2", "latent"]
    axis = DepthAxis.of({"deep": deep[1:], "shallow": shallow}, {"deep": deep})
    assert [axis.places["deep"]["layer2"], axis.places["shallow"]["layer1"]] == [0.5, 0.5]
    assert axis.places["deep"]["conv2"] < 0 < 1 < axis.places["shallow"]["latent"]
    assert axis.stretches("deep", deep[1:]) == [[0], [1, 2, 3, 4, 5]]
    assert DepthAxis.of({"a": deep[:2], "b": deep[1:3]}, dict.fromkeys("ab", deep)).names == deep[:3]


def of_classes(model, seed=0):
    random = np.random.default_rng(seed)
    kind = random.integers(3, size=150)
    layers = {f"layer{n}": np.eye(3)[kind] + random.normal(0, 0.3 * (n + 1), (150, 3)) for n in range(3)}
    targets = pd.DataFrame({"emotion": np.array(list("abc"))[kind], "coin": random.choice(["x", "y"], 150)})
    return speechprobe.probe(layers, targets, groups=np.arange(150) % 10, probe="ridge", model=model)


def test_a_study_of_classes_speaks_of_accuracy_and_uses_the_given_names():
    results = of_classes("m").named({"m": "Model M", "emotion": "Felt emotion"})
    for name, draw in results.figures():
        figure = draw()
        words = " ".join(text.get_text() for text in figure.findobj(Text))
        assert ("accuracy" in words, "R²" in words, "Model M" in words) == (True, False, True), name
    assert np.isfinite(speechprobe.figures.heat_map(results).axes[0].collections[0].get_array()).all()
    sheet = results.tables()[0]
    assert ("held-out accuracy." in sheet.caption, sheet.rows[0][0].text, sheet.data["target"][0]) == (
        True,
        "Felt emotion",
        "emotion",
    )


def test_a_flags_reason_gives_the_numbers_behind_it():
    results = of_classes("m")
    row = results.best_layers.set_index("target").loc["coin"]
    layer = row["reason"].partition(",")[0]
    score = results.table.set_index(["layer", "target"]).at[(layer, "coin"), "accuracy"]
    assert f"scores {score:.3f}" in row["reason"]
    assert ("not clearly smaller" in row["reason"]) == (score > row["baseline_score"])


@pytest.mark.slow
def test_many_targets_and_layers_are_set_in_parts(pdflatex, tmp_path, no_figures):
    random = np.random.default_rng(0)
    targets = pd.DataFrame(random.normal(size=(40, 130))).add_prefix("target")
    results = speechprobe.probe(
        {f"layer{n}": targets.to_numpy()[:, n : n + 2] for n in range(49)},
        targets,
        probe="ridge",
        folds=2,
        controls=False,
    )
    speechprobe.make_report(results, tmp_path / "out")
    assert max(len(picture.maps[0].rows) for name, picture in results.pictures().items() if "heat" in name) <= 60
    lines = (tmp_path / "out/tables/loss_embeddings_label.tex").read_text().splitlines()
    assert max(line.count("&") for line in lines) <= 16
    assert pdflatex(tmp_path / "out/tables") >= 16


@pytest.mark.slow
def test_only_figures_that_changed_are_drawn_again(tmp_path, monkeypatch):
    first, drawn, draw = simulated(["mean_pitch"], "m"), [], publishing.drawn
    speechprobe.make_report(first, tmp_path / "a", jobs=1)
    monkeypatch.setattr(publishing, "drawn", lambda picture, width: drawn.append(picture) or draw(picture, width))
    speechprobe.make_report(first, tmp_path / "b", jobs=1)
    assert (drawn, (tmp_path / "b/figures/overview.pdf").read_bytes()) == (
        [],
        (tmp_path / "a/figures/overview.pdf").read_bytes(),
    )
    speechprobe.make_report([first, simulated(["y"], "m")], tmp_path / "c", jobs=1, names={"y": "why"})
    assert drawn


def test_the_latex_compiles(folder, pdflatex):
    assert pdflatex(folder / "tables") >= 7


def test_the_page_works_offline_in_a_browser_and_text_stays_text(folder, browse):
    page = browse(folder / "report.html")
    assert page.locator("h2").first.inner_text() == "Findings"
    assert page.locator("td", has_text=HOSTILE[2]).count() == 3
    page.select_option("#target", HOSTILE[2])
    assert page.locator("#curve figcaption").text_content() == HOSTILE[2]
    assert page.locator("#curve .legendtext").all_text_contents()[:2] == ["<i>one</i>", "_two$"]
    page.select_option("#model", "_two$")
    page.select_option("#family", "acoustic")
    page.select_option("#metric", "mse")
    expected = pd.read_csv(folder / "results.csv").query("model == '_two$' and target == 'mean_pitch'")["mse"]
    assert page.evaluate("curve.querySelector('.js-plotly-plot').data[0].y") == pytest.approx(
        expected.tolist(), abs=1e-5
    )
    page.select_option("#family", "label")
    assert page.locator("#maps .heatmaplayer image").count() == 1
    assert page.locator("img").count() == 0


def test_the_page_explains_itself_links_its_files_and_works_on_a_phone_and_by_keyboard(folder, browse):
    page = browse(folder / "report.html")
    explained = page.locator("dt").all_text_contents()
    assert {"R²", "tied", "random baseline", "mean_pitch"} <= set(explained)
    assert "(Hz)" in page.locator("dt:text-is('mean_pitch') + dd").inner_text()
    assert page.locator("a:text-is('LaTeX')").count() == page.locator("table").count() + 1  # and the methods
    assert page.locator("a:text-is('PDF')").count() == page.locator(".js-plotly-plot").count() == 3
    assert all(
        (folder / link.get_attribute("href")).is_file()
        for link in page.locator("a[href^=tables], a[href^=figures]").all()
    )
    titles = [button.get_attribute("data-title") for button in page.locator(".modebar-btn").all()]
    assert titles
    assert not [title for title in titles if "hare" in title or "loud" in title]
    page.set_viewport_size({"width": 360, "height": 700})
    page.reload()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#curve .nsewdrag").bounding_box()["width"] > 240
    assert page.locator("text=This table scrolls sideways").first.is_visible()
    page.focus("#metric")
    while page.evaluate("document.activeElement.textContent") != "Values in this chart":
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert "layer0" in page.locator("#curve table").inner_text()


@pytest.mark.parametrize(("layers", "targets"), [(4, 1), (1, 3), (1, 1)])
def test_a_heat_map_of_one_row_or_column_is_coloured(layers, targets):
    vectors = np.random.default_rng(0).normal(size=(60, 5))
    inputs = {f"layer{number}": vectors for number in range(layers)}
    figure = speechprobe.figures.heat_map(speechprobe.probe(inputs, pd.DataFrame(vectors[:, :targets]), probe="ridge"))
    (canvas := FigureCanvasAgg(figure)).draw()
    x, y = figure.axes[0].transAxes.transform((0.9, 0.1)).astype(int)
    assert np.asarray(canvas.buffer_rgba())[-y, x, :3].tolist() == pytest.approx([253, 231, 37], abs=10)  # R² of 1


def test_a_corpus_is_shown_under_its_given_name(tmp_path, no_figures):
    results = of_classes("m")
    speechprobe.make_report(results, tmp_path, names={results.run["corpus"]: "Acted speech"})
    captions = " ".join(file.read_text() for file in tmp_path.glob("tables/*.md"))
    assert ("in Acted speech" in captions, f" {results.run['corpus']}" in captions) == (True, False)
