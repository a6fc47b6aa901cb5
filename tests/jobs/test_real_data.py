"""Accuracy on public ratings, whose fixed splits are in SPE_SPARK_DATA."""

import oracles
import pytest

from spe_spark import DebiasedMF


@pytest.mark.parametrize(
    ("name", "default", "fixed"),
    [
        ("ml-100k", 0.880, 0.917),
        ("ml-latest-small", 0.814, 0.857),
        ("ml-1m", 0.832, 0.864),
        ("movietweetings-100k", 1.502, None),
    ],
)
def test_test_rmse_is_within_its_bound(spark, real_data, name, default, fixed):
    training, test = (
        spark.read.parquet(str(real_data / name / f"split/{part}.parquet")) for part in ("train", "test")
    )
    assert oracles.rmse(DebiasedMF().fit(training), test) <= default
    if fixed:
        assert oracles.rmse(DebiasedMF(regParam=0.1).fit(training), test) <= fixed


@pytest.mark.parametrize(
    ("file", "sizes"),
    [
        ("ml-100k/u.data", [100_000, 943, 1682]),
        ("ml-latest-small/ratings.csv", [100_836, 610, 9724]),
        ("ml-1m/ratings.dat.gz", [1_000_209, 6040, 3706]),
    ],
)
def test_raw_movielens_files_train_with_no_format_flags(train, real_data, tmp_path, file, sizes):
    _, metrics = train(real_data / file, tmp_path, "--max-iter", 2)
    assert [metrics["data"][name] for name in ("ratings", "users", "items")] == sizes


def test_logged_propensities_debias_coat(train, real_data, tmp_path):
    flags = (
        "--test",
        real_data / "coat/test.csv",
        "--propensity",
        "column",
        "--propensity-col",
        "propensity",
    )
    _, metrics = train(real_data / "coat/train.csv", tmp_path, *flags)
    assert metrics["test"]["rmse"] ** 2 <= 1.02
    assert metrics["data"]["shared_pairs"] == 366
