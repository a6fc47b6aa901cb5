"""Cutting lineage, as the `routed` exchange must after every sweep."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from pyspark import RDD, StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from spe_spark.errors import TrainingError
from spe_spark.spark import rdds, session
from spe_spark.spark.files import Files, literal

INCOMPRESSIBLE = {"compression": "none", "parquet.enable.dictionary": "false"}
"""Parquet options for vectors, on which compression only wastes time."""
# Spark would fill the heap with cached state, and leave tasks no room to copy theirs. The page cache is as quick.
_OFF_THE_HEAP = StorageLevel.DISK_ONLY
_LOST = (
    "An executor was lost, and with it rows that no other place held. Run again. To survive that, name a "
    "folder that every executor reaches, in checkpointDir or in the Spark setting spark.checkpoint.dir."
)


@contextmanager
def explaining_loss() -> Iterator[None]:
    """Around jobs that read pinned rows."""
    try:
        yield
    except Exception as error:
        if "CHECKPOINT_RDD_BLOCK_ID_NOT_FOUND" not in str(error):
            raise
        raise TrainingError(_LOST) from error


def read_parquet(spark: SparkSession, folder: str, schema: StructType) -> DataFrame:
    """Our own files. One that is missing must never pass for fewer rows, whatever the session allows."""
    reader = spark.read.schema(schema).options(ignoreMissingFiles=False, ignoreCorruptFiles=False)
    return reader.parquet(literal(folder))


class Lineage:
    """Files in the shared folder, which outlive an executor; without one, the executors' own storage."""

    def __init__(self, spark: SparkSession, checkpoint_dir: str | None) -> None:
        self._spark, folder = spark, session.shared_folder(spark, checkpoint_dir)
        self._folder = folder and f"{folder}/sweeps-{uuid.uuid4().hex}"
        self._is_empty = True

    def keep(self, rdd: RDD[Any], own: Callable[[Callable[[], object]], None]) -> RDD[Any]:
        """The same elements and partitioning with no lineage, computed now. `own` is given the way to release them.

        `rdd` must not be a Python RDD or a union, as those never let go of their functions and broadcasts.
        """
        context, spark = rdd.context, self._spark
        if not self._folder:
            rdd.persist(_OFF_THE_HEAP).localCheckpoint()
            own(partial(context._jsc.sc().unpersistRDD, rdd.id(), False))
            rdd._jrdd.count()
            return rdd
        if self._is_empty:
            Files(spark).delete_abandoned(self._folder.rpartition("-")[0] + "-")
        self._is_empty, java = False, rdd._jrdd.rdd()
        path = f"{self._folder}/{rdd.id()}"
        own(partial(Files(spark).delete, path))
        # `RDD.checkpoint` would need the whole application's checkpoint folder changed, and a second job.
        writer = rdds.jvm(context).org.apache.spark.rdd.ReliableCheckpointRDD
        written = writer.writeRDDToCheckpointDirectory(java, path, -1, java.elementClassTag())
        return rdds.wrapped(written.toJavaRDD(), context)  # Not cached, since most state is read only once.

    def close(self) -> None:
        if self._folder and not self._is_empty:
            Files(self._spark).delete(self._folder)
