"""Timestamps of any type as seconds since 1970."""

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spe_spark.data.columns import TEXT
from spe_spark.errors import InputError


def seconds(value: Column, kind: T.DataType, date_format: str | None = None) -> Column:
    """Null where a value is no time. A missing one is minus infinity: older than any other.

    Text is a number or an ISO time, unless `date_format` is given. Times without a zone are in the session's.
    """
    missing = value.isNull()
    if isinstance(kind, (T.DateType, T.TimestampType, T.TimestampNTZType)):
        known = value.cast("timestamp").cast("double")
    elif not isinstance(kind, (T.NumericType, *TEXT)):
        raise InputError(f"The timestamp column holds {kind.simpleString()}, not times. Name another column.")
    elif date_format:
        known = F.try_to_timestamp(value.cast("string"), F.lit(date_format)).cast("double")
    elif isinstance(kind, TEXT):
        # A cast that fails is slow, so each value is sent to the one that suits it.
        iso = F.substring(value, 5, 1) == "-"
        known = F.when(iso, value.try_cast("timestamp").cast("double")).otherwise(value.try_cast("double"))
    else:
        known = value.cast("double")
    if isinstance(kind, TEXT):
        missing |= value == ""
    return F.when(missing, float("-inf")).otherwise(known)


def in_seconds(time: Column) -> Column:
    """Milli-, micro- and nanoseconds scaled down. As seconds they would lie beyond the year 5000."""
    size = F.abs(time)
    scaled = F.when((size < 1e11) | (time == float("-inf")), time)
    return scaled.when(size < 1e14, time / 1e3).when(size < 1e17, time / 1e6).when(size < 1e20, time / 1e9)
