"""ABX against its definition, and against fastabx where Python is new enough for that."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from speechprobe.probing.abx import AbxTask, Limits, abx_error, abx_items

UNLIMITED = Limits(10**6, 10**6, 10**6, 10**9)


def simulated(as_units, count=150):
    """Three speakers' strings of phones, with (frames, width) states or (frames,) units at 50 frames a second."""
    random, rows, frames = np.random.default_rng(0), [], []
    centres = random.normal(size=(3, 5))
    for number in range(count):
        label, length, speaker = random.integers(3), random.integers(1, 5), f"s{number * 3 // count}"
        rows.append((speaker, len(frames) / 50, (len(frames) + length) / 50, "abc"[label], speaker))
        frames += list(centres[label] + random.normal(0, 1.5, (length, 5)))
    states = np.array(frames, np.float32)
    return pd.DataFrame(rows, columns=["id", "start", "end", "label", "speaker"]), states.argmax(
        1
    ) if as_units else states


def ours(items, frames):
    task = AbxTask(items, limits=UNLIMITED)
    ranges = (task.items[["start", "end"]].to_numpy() * 50).round().astype(int)
    return {name: abx_error(errors) for name, errors in task.errors(frames, ranges).items()}


def warped(first, second):
    unit = [part / np.linalg.norm(part, axis=1, keepdims=True) for part in (first, second)]
    distances, best = np.arccos((unit[0] @ unit[1].T).clip(-1, 1)) / np.pi, {(-1, -1): (0, 0)}
    for row, column in product(range(len(first)), range(len(second))):
        cost, steps = min(
            best.get(cell, (np.inf, 0)) for cell in ((row - 1, column - 1), (row, column - 1), (row - 1, column))
        )
        best[row, column] = cost + distances[row, column], steps + 1
    return np.divide(*best[len(first) - 1, len(second) - 1])


@pytest.mark.parametrize("kind", ["triphone", "phone"])
def test_abx_follows_its_definition(kind):
    phones, states = simulated(as_units=False)
    items = abx_items(phones, kind)
    tokens = [(item, states[round(item.start * 50) : round(item.end * 50)]) for item in items.itertuples()]
    triplets = [
        (
            x.speaker != a.speaker,
            a.label + b.label,
            a.speaker,
            (a.context, x.speaker),
            warped(of_x, of_b) < warped(of_x, of_a),
        )
        for (a, of_a), (x, of_x) in product(tokens, tokens)
        if (a.label, a.context) == (x.label, x.context) and a is not x
        for b, of_b in tokens
        if (b.speaker, b.context) == (a.speaker, a.context) and b.label != a.label
    ]
    means = pd.DataFrame(triplets, columns=["across", "pair", "speaker", "cell", "error"])
    for keys in (["across", "pair", "speaker", "cell"], ["across", "pair", "speaker"], ["across", "pair"], ["across"]):
        means = means.groupby(keys, as_index=False)["error"].mean()
    assert list(ours(items, states).values()) == pytest.approx(means["error"].tolist(), abs=1e-9)


def test_groups_and_speakers_are_capped_and_a_pause_ends_a_context():
    phones, _ = simulated(as_units=False, count=600)
    task = AbxTask(abx_items(phones, "any"), limits=Limits(group=4, speakers=2))
    assert task.items.groupby(["speaker", "label"]).size().tolist() == [4] * 6
    assert len(abx_items(phones[:9], "phone")) - len(abx_items(phones[:9].drop(4), "phone")) == 3


@pytest.mark.parametrize("as_units", [False, True])
@pytest.mark.parametrize("kind", ["triphone", "phone", "any"])
def test_abx_is_fastabxs(kind, as_units, tmp_path):
    fastabx = pytest.importorskip("fastabx", reason="fastabx needs Python 3.12")
    import torch

    phones, frames = simulated(as_units, 300)
    items = abx_items(phones, kind)
    torch.save(torch.from_numpy(frames[:, None] if as_units else frames), tmp_path / "all.pt")
    contexts = items["context"].replace("", "x x").str.split(expand=True)
    columns = {"#file": "all", "onset": items["start"], "offset": items["end"], "#phone": items["label"]}
    columns |= {"prev-phone": contexts[0], "next-phone": contexts[1], "speaker": items["speaker"]}
    pd.DataFrame(columns).to_csv(tmp_path / "all.item", sep=" ", index=False, float_format="%.2f")
    options = {"max_size_group": None, "max_x_across": None, "distance": "identical" if as_units else "angular"}
    options["context"] = "any" if kind == "any" else "within"
    theirs = {
        name: fastabx.zerospeech_abx(tmp_path / "all.item", tmp_path, speaker=name, **options)
        for name in ("within", "across")
    }
    assert ours(items, frames) == pytest.approx(theirs, abs=1e-5)
