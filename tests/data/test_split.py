from collections import Counter

import pytest

from spe_spark.data.split import split
from spe_spark.errors import InputError
from spe_spark.settings.split import SplitSettings


def parts(frame, seed=0, **flags):
    rows = split(frame, SplitSettings(**flags), seed).collect()
    return sorted((str(row.user), str(row.item), row.part) for row in rows)


@pytest.fixture
def timed(spark):
    # User 1 rated a twice; user 2 has one item; the last row broke a rule.
    return spark.sql(
        """select * from values (1, 'a', 1f, 10d), (1, 'b', 1f, 20d), (1, 'c', 1f, 30d), (1, 'a', 1f, 40d),
        (2, 'a', 1f, 35d), (1, 'z', null, 99d) as t(user, item, rating, time)"""
    )


def test_a_random_split_depends_on_the_pair_and_the_seed_alone(spark):
    frame = spark.range(10_000).selectExpr("id % 50 user", "id % 5000 div 50 item", "1f rating")
    found = parts(frame)
    assert found == parts(frame.repartition(3).selectExpr("string(user) user", "item", "rating"))
    assert found != parts(frame, seed=1)
    assert len(set(found)) == 5000
    counts = Counter(part for _, _, part in found)
    assert [counts[part] for part in range(3)] == pytest.approx([8000, 1000, 1000], abs=150)
    result = split(frame, SplitSettings(), 0)
    assert result.dtypes[-1] == ("part", "tinyint")
    assert "Exchange" not in result._jdf.queryExecution().executedPlan().toString()


def test_a_time_cut_dates_a_pair_by_its_latest_rating(timed):
    found = parts(timed, split="time", validation_from="30", test_from="1970-01-01T00:00:36Z")
    assert found == [("1", "a", 2), ("1", "a", 2), ("1", "b", 0), ("1", "c", 1), ("1", "z", 0), ("2", "a", 1)]


def test_a_time_cut_follows_the_shares(spark):
    frame = spark.range(100).selectExpr("id user", "1 item", "1f rating", "double(id * id) time")
    found = parts(frame, split="time", test_share=0.2)
    assert {int(user): part for user, _, part in found} == {n: (n >= 70) + (n >= 80) for n in range(100)}


def test_each_users_last_items_are_held_out_but_never_the_only_one(timed):
    found = parts(timed, split="last")
    assert found == [("1", "a", 2), ("1", "a", 2), ("1", "b", 0), ("1", "c", 1), ("1", "z", 0), ("2", "a", 0)]


def test_a_split_that_time_cannot_give_is_refused(timed):
    with pytest.raises(InputError, match="--timestamp-col"):
        parts(timed.drop("time"), split="last")
    with pytest.raises(InputError, match="run from 1970-01-01 00:00:10 to 1970-01-01 00:00:40"):
        parts(timed, split="time", test_from="2024-01-01")
    with pytest.raises(InputError, match="nothing to train on"):
        SplitSettings.checked({"validation_share": 0.5, "test_share": 0.5})
