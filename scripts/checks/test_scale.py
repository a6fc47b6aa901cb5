"""Sizes at which a careless design would fail. Run nothing else meanwhile."""

import time

import numpy as np
import pandas as pd
import pytest

FIXED = ("--reg-param", 0.05, "--tol", 0)


def test_ten_times_the_ratings_take_at_most_twelve_times_as_long(jobs, tmp_path):
    seconds = []
    for users, items, ratings in ((70_000, 10_700, 10**7), (700_000, 30_000, 10**8)):
        shape = ("--users", users, "--items", items, "--ratings", ratings, "--rating-bias", 0.7)
        jobs.run("simulate", "--output", tmp_path / f"{ratings}", *shape, "--random-ratings", 10**6)
        source = tmp_path / f"{ratings}/ratings"
        began = time.perf_counter()
        jobs.run("train", "--input", source, "--output", tmp_path / "runs", *FIXED, "--max-iter", 10)
        seconds.append(time.perf_counter() - began)
        found = jobs.metrics(tmp_path / "runs")
        print(
            f"\n{found['data']['ratings']:,} ratings on {found['training']['exchange']}: {seconds[-1]:.0f} s",
            found["seconds"],
        )
    assert seconds[1] <= 12 * seconds[0]


def test_five_million_users_at_rank_64_need_only_small_heaps(jobs, tmp_path):
    rng, users = np.random.default_rng(0), np.arange(5_000_000).repeat(2)
    ratings = pd.DataFrame({"user": users, "item": rng.integers(0, 500_000, len(users))})
    ratings["rating"] = 1 + ratings["user"] % 3 + ratings["item"] % 2
    ratings.to_parquet(source := tmp_path / "ratings.parquet", row_group_size=10**6)
    ratings.sample(10**6, random_state=0).to_parquet(pairs := tmp_path / "pairs.parquet")
    spark = ["--master", "local-cluster[2,1,5120]", "--driver-memory", "1g"]
    spark += ["--conf", "spark.driver.maxResultSize=1g", "--conf", "spark.executor.memory=1g"]
    flags = ("--input", source, "--test", pairs, "--rank", 64, *FIXED, "--max-iter", 1)
    jobs.run("train", *flags, "--output", tmp_path / "runs", spark=spark)
    found = jobs.metrics(tmp_path / "runs")
    print("\n", found["seconds"])
    assert found["training"]["exchange"] == "routed"
    assert (found["data"]["users"], found["data"]["items"]) == (5_000_000, 500_000)
    flags = ("--model-dir", tmp_path / "runs", "--input", pairs, "--output", tmp_path / "scores")
    jobs.run("predict", *flags, spark=spark)
    scores = pd.read_parquet(tmp_path / "scores")
    assert len(scores) == 10**6
    assert (scores["prediction"] - scores["rating"]).std() == pytest.approx(found["test"]["rmse"], rel=0.02)
