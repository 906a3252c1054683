"""Damage to the cache is found and repaired."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import speechprobe
from speechprobe.storage.shards import DamagedShard, Entry, read_tensors, write_shard
from tests.builders import write_text


def assert_same(found, expected):
    assert all(np.array_equal(found[layer], expected[layer]) for layer in expected)


@given(position=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7), cut=st.booleans())
def test_any_flipped_bit_or_truncation_is_detected(tmp_path_factory, position, bit, cut):
    entries = {"a": Entry({"x": 1}, {"v": np.ones((2, 3), np.float32)}), "b": Entry(failure="why")}
    shard = write_shard(tmp_path_factory.mktemp("shard"), entries)
    content = bytearray(shard.read_bytes())
    content[int(position * len(content))] ^= 1 << bit
    shard.write_bytes(content[: int(position * len(content))] if cut else content)
    with pytest.raises(DamagedShard):
        read_tensors(shard)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:-900] + bytes(99) + data[-801:],
        lambda data: data[:40000] + b"\x55" + data[40001:],
    ],
)
@pytest.mark.slow
def test_a_damaged_cache_is_recomputed(manifest, model, tmp_path, spoil):
    clean = dict(speechprobe.embed(manifest, model, cache=tmp_path))
    for shard in tmp_path.rglob("*.safetensors"):
        shard.write_bytes(spoil(shard.read_bytes()))
    assert_same(speechprobe.embed(manifest, model, cache=tmp_path), clean)


def test_cache_list_verify_and_remove(manifest, model, tmp_path, cli):
    speechprobe.embed(manifest, model, cache=tmp_path)
    assert speechprobe.cache_list(tmp_path).set_index("step").at["Extracting small-wav2vec2", "entries"] == 48
    shard = next(tmp_path.glob("v1/vectors-*/*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:-1])
    foreign = write_text(shard.with_name("notes.txt"), "mine")
    assert "\n1 of " in cli("cache", "verify", "--cache", tmp_path)[1]
    assert cli("cache", "remove", "nothing", "--cache", tmp_path)[0] == 2
    assert cli("cache", "remove", "all", "--cache", tmp_path)[0] == 0
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [foreign]
