import pytest
from pyspark.sql import functions as F

from spe_spark.data.ratings import check_rating_range, id_column, standardise
from spe_spark.errors import InputError
from spe_spark.settings.columns import ColumnSettings


@pytest.fixture(params=["true", "false"])
def _ansi(spark, request):
    before = spark.conf.get("spark.sql.ansi.enabled")
    spark.conf.set("spark.sql.ansi.enabled", request.param)
    yield
    spark.conf.set("spark.sql.ansi.enabled", before)


@pytest.mark.usefixtures("_ansi")
def test_bad_values_become_rejects_not_exceptions(spark):
    frame = spark.sql(
        """select * from values (7d, 'a', '0', '1'), (7.5d, 'a', '1', '1'),
        (1e30d, 'a', '1', '1'), (double('nan'), 'a', '1', '1'), (1d, ' ', '1', '1'),
        (1d, string(x'e9'), '1', '1'), (1d, 'a', 'x', '1'), (1d, 'a', 'inf', '1'),
        (1d, 'a', null, '1'), (1d, 'a', '1', '2020-13-45') as t(user, item, rating, at)"""
    )
    ratings = standardise(frame, ColumnSettings(timestamp_col="at"))
    assert [tuple(row) for row in ratings.frame.dropna().collect()] == [(7, "a", 0.0, 1.0)]
    with pytest.raises(InputError, match="9 of 10 rows") as failure:
        ratings.check_rejects()
    assert "--max-bad-share" not in str(failure.value)


def test_a_callers_names_do_not_collide_with_ours(spark):
    frame = spark.sql("select 1 `a.b`, 2 `c d`, 0.1d user, 'x' rating, timestamp_seconds(60) item")
    columns = ColumnSettings(
        user_col="a.b", item_col="c d", rating_col="user", timestamp_col="item", max_rating=0.1
    )
    row = standardise(frame, columns, keep={"raw_user": F.col("rating")}).frame.first()
    assert row.asDict() == {"user": 1, "item": 2, "rating": pytest.approx(0.1), "time": 60, "raw_user": "x"}


def test_ids_keep_every_digit_or_are_refused(spark):
    frame = spark.sql("select 12345678901234567890.00 wide, 7.0 narrow, 7f float, current_date() day")
    ids = frame.select(*(id_column(frame, name) for name in ("wide", "narrow", "float"))).first()
    assert tuple(ids) == ("12345678901234567890", 7, 7)
    with pytest.raises(InputError, match="'day' holds date"):
        id_column(frame, "day")


def test_a_wide_range_needs_a_declared_scale():
    check_rating_range(-10, 100)
    check_rating_range(1, 5000, ColumnSettings(max_rating=5000))
    with pytest.raises(InputError, match="from 1 to 5000, so they look like ids"):
        check_rating_range(1, 5000)
