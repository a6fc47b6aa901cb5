"""The contract that every exchange keeps."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import oracles
import pytest
from pyspark.sql import functions as F
from threadpoolctl import ThreadpoolController

from spe_spark import DebiasedMF, DebiasedMFModel
from spe_spark.blocks.block import Part, Side
from spe_spark.blocks.chunks import Chunk
from spe_spark.data.ratings import standardise
from spe_spark.errors import TrainingError
from spe_spark.exchange import planner, routing
from spe_spark.exchange.block_cache import BlockCache
from spe_spark.exchange.local import LocalRunner
from spe_spark.exchange.sweep import BlockInput
from spe_spark.settings.columns import ColumnSettings
from spe_spark.settings.model import ModelSettings
from spe_spark.spark import session
from spe_spark.spark.overrides import overriding
from spe_spark.training.side_data import SideData
from spe_spark.training.trainer import open_trainer

BROADCAST = pytest.param("broadcast", marks=pytest.mark.classic)
DISTRIBUTED = pytest.mark.parametrize("exchange", [BROADCAST, "routed"])


def scratch_root(spark):
    (folder,) = spark.sparkContext.parallelize([0], 1).map(lambda _: os.environ["SPARK_LOCAL_DIRS"]).collect()
    return Path(folder)


def scratch_folders(spark):
    return list(scratch_root(spark).glob("spe-spark-*"))


@pytest.mark.classic
@DISTRIBUTED
def test_a_fit_leaves_no_cache_file_or_changed_setting_behind(spark, ratings, exchange):
    ratings.count()
    cached, settings = len(spark.sparkContext._jsc.getPersistentRDDs()), spark.conf.getAll
    DebiasedMF(exchange=exchange, regParam=0.1, maxIter=1).fit(ratings).unpersist()
    assert spark.conf.getAll == settings
    assert len(spark.sparkContext._jsc.getPersistentRDDs()) <= cached
    assert not scratch_folders(spark)


@pytest.mark.classic
@DISTRIBUTED
def test_a_lost_node_cache_is_rebuilt(spark, ratings, world, exchange, tmp_path):
    settings = ModelSettings(exchange=exchange, checkpoint_dir=str(tmp_path))
    with open_trainer(standardise(ratings, ColumnSettings()), settings, SideData()) as trainer:
        (folder,) = scratch_folders(spark)
        for lost in ("item-1-*", "user-0-*"):
            shutil.rmtree(next(folder.glob(lost)))
        totals = trainer.stats(Part.ALL).totals
    assert totals.rows == (world[0]["user"].nunique(), world[0]["item"].nunique())
    assert totals.largest_count[1] == world[0]["item"].value_counts().max()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("exchange", ["local", BROADCAST, "routed"])
def test_blocks_without_ratings_are_harmless(spark, exchange):
    one = spark.createDataFrame([(1, 1, 4.0)], "user int, item int, rating float")
    model = DebiasedMF(exchange=exchange, blocks=3, maxIter=1, regParam=0.1).fit(one)
    assert model.transform(one).first().prediction == 4


@pytest.mark.classic
@pytest.mark.parametrize("params", [{"maxIter": 1}, {"solver": "sgd", "sgdGrid": 3, "maxIter": 1}], ids=str)
@pytest.mark.parametrize("way", ["both sides routed", "users on the driver", "in files", "by DataFrames"])
def test_each_way_to_route_gives_the_local_model(ratings, way, params, monkeypatch, tmp_path):
    if way == "users on the driver":
        ratings = ratings.selectExpr("item as user", "user as item", "rating")
    if way == "by DataFrames" and "solver" not in params:
        params = {"maxIter": 1, "regParam": 0.1, "model": "lfm"}  # Its sweeps are slow.
    estimator = DebiasedMF(rank=2, **params)
    expected = oracles.predictions(estimator.fit(ratings), ratings)
    if way != "users on the driver":
        spark = SimpleNamespace(
            cores=session.cores, driver_allowance=lambda _: 0, is_connect=lambda _: way == "by DataFrames"
        )
        monkeypatch.setattr(planner, "session", spark)
    if way == "in files":
        estimator.setCheckpointDir(str(tmp_path))
    found = oracles.predictions(estimator.setExchange("routed").fit(ratings), ratings)
    assert found == pytest.approx(expected, abs=2e-4)


def test_a_block_that_is_sent_too_few_rows_stops_the_work():
    block = SimpleNamespace(touched=np.arange(3))
    pieces = [Chunk(0, "from 0", {"(packed)": np.zeros((2, 4), np.uint8)})]
    with pytest.raises(TrainingError, match="only some"):
        routing.touched_rows({"vector": np.empty(0, np.float32)}, block, pieces)["vector"]


def test_auto_routes_when_the_vectors_would_overrun_the_driver(ratings, monkeypatch):
    for allowance, expected in ((2**30, "local"), (1000, "routed")):
        monkeypatch.setattr(session, "driver_allowance", lambda _, given=allowance: given)
        with open_trainer(standardise(ratings, ColumnSettings()), ModelSettings(), SideData()) as trainer:
            assert trainer.exchange.name == expected


@pytest.mark.classic
def test_the_workers_of_these_tests_cannot_import_the_drivers_libraries(spark):
    with pytest.raises(Exception, match="executors must not import this"):
        spark.sparkContext.parallelize([0], 1).foreach(lambda _: __import__("pydantic"))


def count_items(trainer):
    return trainer.exchange.sweep(Side.ITEM, lambda block, *_: ({}, {"rows": len(block.keys)})).sums["rows"]


@pytest.mark.classic
@DISTRIBUTED
def test_an_input_that_changes_when_read_again_stops_the_work(spark, exchange, tmp_path):
    stars = tmp_path / "stars"
    stars.write_text("3")
    rating = F.udf(lambda row: float(stars.read_text()) + row % 2, "float", useArrow=False)
    frame = spark.range(20, numPartitions=1).select(
        "id", (F.col("id") % 4).alias("item"), rating("id").alias("rating")
    )
    standard = standardise(frame, ColumnSettings(user_col="id"))
    scratch = scratch_root(spark)

    def shuffles():
        return {int(file.name.split("_")[1]) for file in scratch.glob("*/shuffle_*.data")}

    cached, shuffled = set(spark._jsc.getPersistentRDDs()), shuffles()

    def lose_everything():
        for folder in scratch_folders(spark):
            shutil.rmtree(folder)
        for each in ours:
            spark._jsc.sc().unpersistRDD(each, True)
        for each in shuffles() - shuffled:
            spark._jsc.sc().cleaner().get().doCleanupShuffle(each, True)

    with open_trainer(standard, ModelSettings(exchange=exchange), SideData()) as trainer:
        ours = set(spark._jsc.getPersistentRDDs()) - cached
        lose_everything()
        assert count_items(trainer) == 4
        stars.write_text("4")
        lose_everything()
        with pytest.raises(TrainingError, match="came out differently"):
            count_items(trainer)


@pytest.mark.classic
@DISTRIBUTED
def test_no_block_is_written_where_spark_encrypts_its_scratch(spark, ratings, world, exchange, monkeypatch):
    get = type(spark.conf).get  # The setting itself is fixed when Spark starts.
    monkeypatch.setattr(
        type(spark.conf),
        "get",
        lambda self, key, *rest: "true" if key == "spark.io.encryption.enabled" else get(self, key, *rest),
    )
    with open_trainer(
        standardise(ratings, ColumnSettings()), ModelSettings(exchange=exchange), SideData()
    ) as trainer:
        assert count_items(trainer) == world[0]["item"].nunique()
        assert not scratch_folders(spark)


@pytest.mark.classic
@DISTRIBUTED
def test_a_failed_layout_and_a_missed_node_leave_no_blocks(spark, ratings, exchange, monkeypatch):
    standard, settings = standardise(ratings, ColumnSettings()), ModelSettings(exchange=exchange)
    with open_trainer(standard, settings, SideData()):
        (missed,) = scratch_folders(spark)
    missed.mkdir()  # As on a node that was too busy to be given a clearing task.
    monkeypatch.setattr(BlockCache, "record", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError), open_trainer(standard, settings, SideData()):
        pass
    assert not scratch_folders(spark)


@pytest.mark.parametrize("exchange", ["local", BROADCAST, "routed"])
def test_large_arrow_types_change_nothing(spark, ratings, exchange, tmp_path):
    named = ratings.withColumn("user", F.col("user").cast("string"))
    estimator = DebiasedMF(rank=2, regParam=0.1, maxIter=1, model="lfm")
    expected = oracles.predictions(estimator.fit(named), named)
    with overriding(spark, {"spark.sql.execution.arrow.useLargeVarTypes": "true"}):
        estimator.setExchange(exchange).fit(named).save(str(tmp_path))
        loaded = DebiasedMFModel.load(str(tmp_path))
        assert oracles.predictions(loaded, named) == pytest.approx(expected, abs=2e-4)
        if exchange == "local":
            assert len(loaded.recommendForAllUsers(2, exclude=named).first().recommendations) == 2


def test_overlapping_local_sweeps_leave_blas_as_it_was(ratings):
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def sweep(entered, awaited):
        def block_function(*_):
            entered.set()
            assert awaited.wait(60)
            return {}, {}

        with LocalRunner(BlockInput(standardise(ratings, ColumnSettings()).frame, {}, 0), 1).exchange(
            0
        ) as exchange:
            exchange.sweep(Side.USER, block_function)

    blas = ThreadpoolController().select(user_api="blas")
    with blas.limit(limits=2), ThreadPoolExecutor(2) as pool:
        first = pool.submit(sweep, first_in, second_in)
        assert first_in.wait(60)
        second = pool.submit(sweep, second_in, first_out)
        first.result()
        first_out.set()
        second.result()
        assert {each["num_threads"] for each in blas.info()} == {2}


@pytest.mark.classic
def test_many_blocks_give_the_local_model_and_leave_sparks_shuffle_setting_alone(spark, ratings):
    estimator = DebiasedMF(rank=2, regParam=0.1, maxIter=1, model="lfm", blocks=16)
    local, routed = (
        oracles.predictions(estimator.setExchange(name).fit(ratings), ratings) for name in ("local", "routed")
    )
    assert routed == pytest.approx(local, abs=2e-4)
    assert not spark.sparkContext._jsc.sc().conf().contains("spark.shuffle.sort.bypassMergeThreshold")


def test_rows_that_travel_in_many_pieces_arrive_in_key_order(monkeypatch):
    monkeypatch.setattr(routing, "_PIECE_BYTES", 8)
    routes = {"rows": np.arange(12), "bounds": np.array([0, 12])}
    pieces = [
        piece
        for sender in (10, 9)
        for piece in routing.send_touched(
            {name: ("routes", name) for name in routes},
            {"value": ("state", "value")},
            [Chunk(sender, "routes", routes), Chunk(sender, "state", {"value": 12 * sender + np.arange(12)})],
        )
    ]
    assert len(pieces) == 24
    block = SimpleNamespace(touched=range(24))
    found = routing.touched_rows({"value": np.empty(0, int)}, block, pieces[::-1])
    assert found["value"].tolist() == [*range(108, 132)]


def test_a_sample_of_ids_gives_the_number_of_rows(spark):
    pairs = spark.range(400_000).selectExpr("concat('u', id % 200000) user", "id % 50000 item")
    assert planner._estimate_rows(pairs) == pytest.approx([200_000, 50_000], rel=0.2)
