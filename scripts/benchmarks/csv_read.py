"""The cost of reading plain CSV with every row check, beside Spark's own typed read."""

import time
from collections.abc import Callable
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

from spe_spark.data.reading import read_ratings
from spe_spark.settings.input import InputSettings

ROUNDS = 3


def measure(spark: SparkSession, ratings: DataFrame, folder: Path) -> dict[str, float]:
    """Seconds for `ours` and `theirs`, from the path to the last row. Each side's best of a few turns."""
    path = str(folder / "ratings-csv")
    plain = ratings.select("user", "item", "rating")
    plain.write.csv(path, mode="overwrite", header=True)
    readers: dict[str, Callable[[], DataFrame]] = {
        "ours": lambda: read_ratings(spark, path, InputSettings()).frame,
        "theirs": lambda: spark.read.csv(path, schema=plain.schema, header=True),
    }
    best = dict.fromkeys(readers, float("inf"))
    for _ in range(ROUNDS):
        for name, read in readers.items():
            start = time.perf_counter()
            read().write.format("noop").mode("overwrite").save()
            best[name] = min(best[name], time.perf_counter() - start)
    return best
