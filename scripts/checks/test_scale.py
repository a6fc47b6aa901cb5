"""Sizes at which a careless design would fail. Run nothing else meanwhile."""

import time

import pytest

FIXED = ("--reg-param", 0.05, "--tol", 0)


def simulated(jobs, folder, users, items, ratings, *flags):
    jobs.run(
        "simulate",
        "--output",
        folder,
        "--users",
        users,
        "--items",
        items,
        "--ratings",
        ratings,
        "--random-ratings",
        10**6,
        *flags,
    )
    return folder / "ratings"


def test_ten_times_the_ratings_take_at_most_twelve_times_as_long(jobs, tmp_path):
    seconds = []
    for users, items, ratings in ((70_000, 10_700, 10**7), (700_000, 30_000, 10**8)):
        source = simulated(jobs, tmp_path / f"{ratings}", users, items, ratings, "--rating-bias", 0.7)
        began = time.perf_counter()
        jobs.run("train", "--input", source, "--output", tmp_path / "runs", *FIXED, "--max-iter", 10)
        seconds.append(time.perf_counter() - began)
        found = jobs.metrics(tmp_path / "runs")
        print(
            f"\n{found['data']['ratings']:,} ratings on {found['training']['exchange']}: {seconds[-1]:.0f} s",
            found["seconds"],
        )
    assert seconds[1] <= 12 * seconds[0]


def test_five_million_users_at_rank_64_need_only_a_small_driver(jobs, tmp_path):
    source = simulated(
        jobs,
        tmp_path,
        5_000_000,
        500_000,
        3 * 10**7,
        "--rating-bias",
        1,
        "--user-skew",
        0.3,
        "--item-skew",
        1,
    )
    spark = (
        "--master",
        "local-cluster[2,1,5120]",
        "--driver-memory",
        "1g",
        "--executor-memory",
        "4g",
        "--conf",
        "spark.driver.maxResultSize=1g",
    )
    flags = (
        "--input",
        source,
        "--test",
        source.with_name("random"),
        "--rank",
        64,
        *FIXED,
        "--max-iter",
        2,
        "--no-gate",
    )
    jobs.run("train", *flags, "--output", tmp_path / "runs", spark=spark)
    found = jobs.metrics(tmp_path / "runs")
    print(f"\n{found['data']['users']:,} users, {found['data']['items']:,} items", found["seconds"])
    assert found["training"]["exchange"] == "routed"
    assert found["data"]["users"] == pytest.approx(5_000_000, rel=0.02)
    scored = jobs.run(
        "predict",
        "--model-dir",
        tmp_path / "runs",
        "--input",
        source.with_name("random"),
        "--output",
        tmp_path / "scores",
        spark=spark,
    )
    assert f"Wrote {found['test']['count']:,} predictions" in scored
