"""Cutting the lineage of the `routed` exchange's state after every sweep."""

import itertools
from collections.abc import Callable

from pyspark.sql import DataFrame, Row, SparkSession

from spe_spark.errors import TrainingError
from spe_spark.runtime import session
from spe_spark.runtime.files import Files
from spe_spark.runtime.overrides import SPENT_SHUFFLES, overriding
from spe_spark.runtime.tables import INCOMPRESSIBLE


class Lineage:
    """Files under `folder`, which outlive an executor; without a folder, the executors' own storage."""

    def __init__(self, spark: SparkSession, folder: str | None, token: str) -> None:
        self._spark = spark
        self._folder = folder and f"{folder}/sweeps-{token}"
        self._numbers = itertools.count()
        if folder:
            Files(spark).delete_abandoned(f"{folder}/sweeps-")

    def keep(self, frame: DataFrame) -> tuple[DataFrame, Callable[[], object]]:
        """The same rows with no lineage, and the way to release them. `collect` must follow."""
        if not self._folder:
            pinned = session.pin(frame, eager=False)
            return pinned, lambda: session.unpin(pinned)
        path = f"{self._folder}/{next(self._numbers)}"
        with overriding(self._spark, SPENT_SHUFFLES):
            frame.write.options(**INCOMPRESSIBLE).parquet(path)
        return self._spark.read.schema(frame.schema).parquet(path), lambda: Files(self._spark).delete(path)

    def collect(self, frame: DataFrame) -> list[Row]:
        try:
            return frame.collect()
        except Exception as error:
            if "CHECKPOINT_RDD_BLOCK_ID_NOT_FOUND" not in str(error):
                raise
            raise TrainingError(
                "An executor was lost, and its state with it. Run again. A fit survives that if "
                "checkpointDir is a folder that every executor can reach."
            ) from error

    def close(self) -> None:
        if self._folder:
            Files(self._spark).delete(self._folder)
