import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyspark.sql import functions as F

from spe_spark.blocks.assembly import assemble
from spe_spark.blocks.block import Block, Part, Side
from spe_spark.blocks.chunks import cut_ratings
from spe_spark.blocks.ids import block_of, keys_of
from spe_spark.blocks.shuffle import partition_keys
from spe_spark.blocks.worker import NodeCache
from spe_spark.errors import TrainingError
from spe_spark.exchange import block_cache as block_cache

IDS = st.sampled_from(["7", "007", "", "é", "a long id of more than eight bytes", "-1", "x"])


def laid_out(frame, blocks, partitions, side):
    tables = [
        pa.Table.from_pandas(frame.iloc[k::partitions], preserve_index=False) for k in range(partitions)
    ]
    chunks = [chunk for table in tables for chunk in cut_ratings(table, blocks, 0)]
    return [
        Block(side, k, assemble([each for each in chunks if each.block == k], side), None)
        for k in range(blocks)
    ]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(IDS, IDS, st.integers(-3, 5), st.integers(0, 2)), min_size=1),
    st.integers(1, 5),
    st.integers(1, 3),
    st.booleans(),
)
def test_blocks_hold_each_pair_once_with_the_mean_of_its_latest_ratings(rows, blocks, partitions, timed):
    frame = pd.DataFrame(rows, columns=["user", "item", "rating", "time"]).astype(
        {"rating": "float32", "time": float}
    )
    latest = (
        frame[frame["time"] == frame.groupby(["user", "item"])["time"].transform("max")] if timed else frame
    )
    for side in Side:
        others = frame[side.other.label].unique()
        names = dict(zip(keys_of(pa.array(others), 0), others, strict=True))
        found = [
            ((block.ids[row].as_py(), names[block.touched[column]]), rating)
            for block in laid_out(frame if timed else frame.drop(columns="time"), blocks, partitions, side)
            for row, column, rating in zip(
                block.pairs(Part.ALL).rows, block.pairs(Part.ALL).indices, block.ratings, strict=True
            )
        ]
        expected = latest.groupby([side.label, side.other.label])["rating"].mean().to_dict()
        assert len(found) == len(expected)
        assert dict(found) == pytest.approx(expected)


def test_a_block_built_from_a_cut_off_input_is_never_taken_for_the_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_DIRS", str(tmp_path))
    monkeypatch.setattr(block_cache, "tune_worker", lambda: None)
    chunks = list(cut_ratings(pa.table({"user": [1], "item": [2], "rating": np.float32([3])}), 1, 0))
    home = block_cache.BlockCache(on_disk=True)
    whole = block_cache.BlockCache(on_disk=False).build(Side.ITEM, 0, chunks)
    home.record(Side.ITEM, [block_cache.checksum(whole)])
    home.build(Side.ITEM, 0, chunks[:1])
    assert home.find(Side.ITEM, 0) is None
    home.build(Side.ITEM, 0, chunks)
    assert home.find(Side.ITEM, 0).ratings.tolist() == [3]


@pytest.mark.parametrize(
    "change",
    [
        {"user": [1, 3, 2]},
        {"item": [8, 8, 7]},
        {"rating": [1, 3, 2]},
        {"part": [0, 0, 1]},
        {"logged": [1, 1, 0.5]},
    ],
    ids=str,
)
def test_sides_that_were_built_from_different_ratings_are_refused(monkeypatch, change):
    monkeypatch.setattr(block_cache, "tune_worker", lambda: None)
    home = block_cache.BlockCache(on_disk=False)
    rows = pd.DataFrame({"user": [1, 2, 2], "item": [7, 8, 7], "rating": [1, 2, 3], "part": 0, "logged": 1})

    def record(side, frame):
        table = pa.Table.from_pandas(
            frame.astype({"rating": "float32", "logged": "float32", "part": "int8"}), preserve_index=False
        )
        chunks = list(cut_ratings(table, 2, 0))
        blocks = [home.build(side, k, [each for each in chunks if each.block == k]) for k in range(2)]
        home.record(side, [block_cache.checksum(block) for block in blocks])

    record(Side.USER, rows)
    record(Side.ITEM, rows[::-1])
    with pytest.raises(TrainingError, match="came out differently"):
        record(Side.ITEM, rows.assign(**change))


def test_a_number_and_its_text_are_one_id():
    assert (
        keys_of(pa.array([7, 2**63 - 1]), 0).tolist() == keys_of(pa.array(["7", str(2**63 - 1)]), 0).tolist()
    )
    assert keys_of(pa.array([7]), 0) != keys_of(pa.array(["007"]), 0)


def test_blocks_are_balanced_when_ids_are_multiples_of_ten():
    sizes = np.bincount(block_of(keys_of(pa.array(np.arange(100_000) * 10), 0), 10))
    assert sizes == pytest.approx(np.full(10, 10_000), rel=0.04)


@pytest.mark.parametrize("blocks", [1, 2, 37])
def test_each_partition_key_hashes_to_its_own_partition(spark, blocks):
    hashed = spark.range(1).select(
        *(F.pmod(F.hash(F.lit(each)), blocks) for each in partition_keys(blocks).tolist())
    )
    assert list(hashed.first()) == list(range(blocks))


@pytest.mark.parametrize("odd", [-2.5, 3.3, 257.0])
def test_ratings_keep_every_bit_whether_or_not_their_chunk_can_halve_them(odd):
    given = np.array([1, 4.5, 256, odd], np.float32)
    tables = [pa.table({"user": [n, n + 1], "item": [0, 0], "rating": given[n : n + 2]}) for n in (0, 2)]
    block = assemble([chunk for table in tables for chunk in cut_ratings(table, 1, 0)], Side.ITEM)
    assert sorted(block["rating"]) == sorted(given)


def test_a_node_gives_back_the_latest_version_of_arrays_of_any_shape(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_DIRS", str(tmp_path))
    arrays = {
        "odd": np.arange(3, dtype=np.uint8),
        "matrix": np.eye(3).T[:2],
        "last": np.empty((0, 4), np.float32),
    }
    cache = NodeCache("token")
    cache("slot", "old", lambda: {"odd": np.zeros(1)})
    cache("slot", "new", lambda: arrays)
    assert cache.find("slot", "old") is None
    for name, found in cache("slot", "new", lambda: 1 / 0).items():
        np.testing.assert_array_equal(found, arrays[name], strict=True)
        assert found.flags.writeable
