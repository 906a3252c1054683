"""Our wav2vec2 curves beside those of Shah et al., over the twelve blocks that they report."""

import pandas as pd
from scipy.stats import spearmanr

from speechprobe.report.sheet import Cell, Sheet, number
from speechprobe.report.style import legend_below, line_style, panels, styled

# Their names, where they differ from ours by more than letter case and spaces.
NAMES = dict(
    pair.split("=")
    for pair in """
    duration=total_duration localjitter=local_jitter localshimmer=local_shimmer silencerate1=silence_rate_1
    silencerate2=silence_rate_2 longpfreq=long_pause_freq averagesyllablesinwords=avg_syllables_in_words
    totalpronoun=total_pronouns totalconjunction=total_conjunctions noofsubj=num_subjects noofobj=num_objects
    """.split()
)
CORPORA = {"LibriSpeech": "Librispeech", "speechocean762": "L2 Arctic"}


def _squeezed(name):
    return "".join(filter(str.isalnum, name.lower()))


def paired(paper, run):
    corpus = run.runs[0]["corpus"]
    ours = run.table[(run.table["model"] == "wav2vec2") & run.table["mse"].notna()]
    names = {_squeezed(target): target for target in ours["target"]} | NAMES
    theirs = paper[(paper["corpus"] == CORPORA[corpus]) & (paper["model"] == "wav2vec2.0")]
    theirs = theirs.assign(
        target=theirs["feature"].map(_squeezed).map(names), layer="layer" + theirs["layer"].astype(str)
    )
    both = ours.merge(theirs[["target", "layer", "mse"]], on=["target", "layer"], suffixes=("", "_paper"))
    return both.assign(block=both["layer"].str.removeprefix("layer").astype(int))


@styled
def figure(rows):
    groups = list(rows.groupby(["corpus", "family"], sort=False))
    drawn, grid = panels(len(groups), 4, "two", 1.45, 0.2)
    handles = {}
    for axes, ((corpus, family), own) in zip(grid, groups, strict=True):
        for position, (label, column) in enumerate({"speechprobe": "mse", "Shah et al.": "mse_paper"}.items()):
            relative = (own[column] / own.groupby("target")[column].transform("mean")).groupby(own["block"]).mean()
            (handles[label],) = axes.plot(relative, **line_style(position))
        axes.set(title=f"{family}\n{corpus} / {CORPORA[corpus]}", xticks=[1, 4, 8, 12], xlabel="block")
    for axes in grid[::4]:
        axes.set_ylabel("loss over its mean")
    legend_below(drawn, handles)
    return drawn


def write(paper, runs, folder):
    rows = pd.concat([paired(paper, run) for run in runs], ignore_index=True)
    figure(rows).savefig(folder / "against_paper.png")
    body = [
        [
            *map(Cell, names),
            *(Cell(str(own.loc[own[column].idxmin(), "block"])) for column in ("mse", "mse_paper")),
            Cell(number(spearmanr(own["mse"], own["mse_paper"])[0])),
        ]
        for names, own in rows.groupby(["corpus", "family", "target"], sort=False)
    ]
    caption = "The block with the least loss here and in Shah et al., and the rank correlation of the two curves."
    sheet = Sheet("against_paper", caption, ["corpus", "family", "target", "ours", "theirs", "Spearman"], body, rows, 3)
    (folder / "against_paper.md").write_text(sheet.markdown(), "utf-8")
