"""The contract that every exchange keeps."""

import os
import shutil
from pathlib import Path

import oracles
import pytest

from spe_spark import DebiasedMF
from spe_spark.data.ratings import standardise
from spe_spark.ml.training import Extras, open_trainer
from spe_spark.runtime import session
from spe_spark.runtime.block import Part
from spe_spark.settings.columns import ColumnSettings
from spe_spark.settings.model import ModelSettings

BROADCAST = pytest.param("broadcast", marks=pytest.mark.classic)
DISTRIBUTED = pytest.mark.parametrize("exchange", [BROADCAST, "routed"])
METHODS = {
    "learned priors": {},
    "als": {"regParam": 0.1, "model": "lfm", "propensity": "column"},
    "sgd": {"solver": "sgd", "sgdGrid": 2},
    "mrdr": {"objective": "mrdr", "propensity": "logistic"},
}


def scratch_folders(spark):
    (folder,) = spark.sparkContext.parallelize([0], 1).map(lambda _: os.environ["SPARK_LOCAL_DIRS"]).collect()
    return list(Path(folder).glob("spe-spark-*"))


@DISTRIBUTED
@pytest.mark.parametrize("method", METHODS)
def test_predictions_depend_on_neither_exchange_nor_partitioning(ratings, exchange, method):
    estimator = DebiasedMF(rank=3, maxIter=2, tol=0, **METHODS[method])
    expected = oracles.predictions(
        estimator.setParams(exchange="local", blocks=5).fit(ratings.coalesce(1)), ratings
    )

    model = estimator.setParams(exchange=exchange, blocks=2).fit(ratings.repartition(3))

    assert oracles.predictions(model, ratings) == pytest.approx(expected, abs=2e-4)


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
    with open_trainer(standardise(ratings, ColumnSettings()), settings, Extras()) as trainer:
        (folder,) = scratch_folders(spark)
        shutil.rmtree(next(folder.glob("item-1-*")))
        totals = trainer.census(Part.ALL).totals
    assert totals.rows == (world[0]["user"].nunique(), world[0]["item"].nunique())
    assert totals.largest_count[1] == world[0]["item"].value_counts().max()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("exchange", ["local", BROADCAST, "routed"])
def test_blocks_without_ratings_are_harmless(spark, exchange):
    one = spark.createDataFrame([(1, 1, 4.0)], "user int, item int, rating float")
    model = DebiasedMF(exchange=exchange, blocks=3, maxIter=1, regParam=0.1).fit(one)
    assert model.transform(one).first().prediction == 4


def test_auto_routes_when_the_vectors_would_overrun_the_driver(ratings, monkeypatch):
    for allowance, expected in ((2**30, "local"), (1000, "routed")):
        monkeypatch.setattr(session, "driver_allowance", lambda _, given=allowance: given)
        with open_trainer(standardise(ratings, ColumnSettings()), ModelSettings(), Extras()) as trainer:
            assert trainer.exchange.name == expected


@pytest.mark.classic
def test_the_workers_of_these_tests_cannot_import_the_drivers_libraries(spark):
    with pytest.raises(Exception, match="executors must not import this"):
        spark.sparkContext.parallelize([0], 1).foreach(lambda _: __import__("pydantic"))
