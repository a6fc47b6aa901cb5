"""A table with a row for each user or item, held by the driver or by the cluster."""

import atexit
import uuid
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import ArrayType, BinaryType, StringType, StructType

from spe_spark.spark import session
from spe_spark.spark.files import Files
from spe_spark.spark.lineage import INCOMPRESSIBLE, explaining_loss, read_parquet
from spe_spark.spark.overrides import ARROW_BATCHES, SHARED_WORKERS, overriding

_BATCH_BYTES, _GROUP_ROWS = 2**19, 50_000
# Caches whose table is gone. They wait here, since a finaliser could interrupt another call to the JVM.
_dropped: deque[DataFrame] = deque()


class RowTable:
    """`id` and some numbers, bytes or lists of numbers. One held by the driver reaches Spark only when asked."""

    def __init__(self, spark: SparkSession, rows: pa.Table | DataFrame) -> None:
        self._spark, self._rows = spark, rows
        self._saved_in: str | None = None
        self._pinned = False
        self._releases: list[Callable[[], object]] = []
        self._sent: dict[tuple[str, ...], DataFrame] = {}

    @classmethod
    def read(cls, spark: SparkSession, folder: str, schema: StructType) -> "RowTable":
        """What `write` wrote. Lazy."""
        table = cls(spark, read_parquet(spark, folder, schema))
        table._saved_in = folder
        return table

    @property
    def frame(self) -> DataFrame:
        return self.select(*self.schema.names)

    def select(self, *columns: str) -> DataFrame:
        """Only these columns leave the driver."""
        if self._pinned:  # The result is lazy, and would fail later in Spark's words, without the remedy.
            with explaining_loss():
                self._rows.count()
        if isinstance(self._rows, DataFrame):
            return self._rows.select(*columns)
        if columns not in self._sent:
            self._sent[columns] = self._send(self._rows.select(columns))
        return self._sent[columns]

    def _send(self, rows: pa.Table) -> DataFrame:
        if not len(rows):  # Spark cannot take an Arrow table that has no batches.
            return self._spark.createDataFrame([], from_arrow_schema(rows.schema))
        batch_rows = max(1, _BATCH_BYTES * len(rows) // max(rows.nbytes, 1))
        batches = pa.Table.from_batches(rows.to_batches(batch_rows), rows.schema)
        with overriding(self._spark, ARROW_BATCHES):
            return self._spark.createDataFrame(batches, from_arrow_schema(rows.schema))

    @property
    def schema(self) -> StructType:
        return (
            self._rows.schema if isinstance(self._rows, DataFrame) else from_arrow_schema(self._rows.schema)
        )

    def write(self, folder: str) -> None:
        """As Parquet, in a folder that does not exist yet."""
        held = not (isinstance(self._rows, DataFrame) or session.is_connect(self._spark))
        if held and (local := Files(self._spark).local_path(folder)):  # Many times faster than through Spark.
            local.mkdir(parents=True)
            options = {"use_dictionary": False, "compression": "none", "row_group_size": _GROUP_ROWS}
            pq.write_table(self._rows, local / "part-0.parquet", **options)
        else:
            with explaining_loss(), overriding(self._spark, SHARED_WORKERS):
                self.frame.write.options(**INCOMPRESSIBLE).parquet(folder)

    def to_arrow(self, columns: list[str]) -> pa.Table:
        if isinstance(self._rows, DataFrame):
            with explaining_loss():
                return self.select(*columns).toArrow()
        return self._rows.select(columns)

    def detached(self, checkpoint_dir: str | None = None) -> "RowTable":
        """A copy that outlives its source and the executors. Starts Spark jobs.

        The driver holds it if it fits. A larger one needs files: its saved ones, or new ones in the shared
        folder. With neither, it is pinned to the executors, and says so when one of them is lost.
        """
        if not isinstance(self._rows, DataFrame):
            return self
        spark, folder = self._spark, session.shared_folder(self._spark, checkpoint_dir)
        # Over Connect, a later save empties the saved files, and Spark would then empty their cache.
        saved_in = None if session.is_connect(spark) else self._saved_in
        # The driver's heap cannot spill, so it is asked for less where files can take the table.
        room = session.driver_allowance(spark) // (4 if saved_in or folder else 1)
        with explaining_loss(), overriding(spark, SHARED_WORKERS):
            if self._bytes() <= room:
                return RowTable(spark, self.to_arrow(self.schema.names))
            if saved_in:
                copy = RowTable(spark, self._rows)
                copy._cache(saved_in)
            elif folder:
                copy = self._checkpointed(f"{folder}/table-{uuid.uuid4().hex}")
            else:
                copy = RowTable(spark, session.pin(self.frame))
                copy._pinned = True
                copy._releases.append(partial(session.unpin, copy._rows))
        return copy

    def follow_save(self, folder: str) -> None:
        """If the files that it was loaded from are gone, rely on those that `write` has put in `folder`."""
        if self._saved_in and self._releases and not Files(self._spark).exists(self._saved_in):
            self._cache(folder)

    def release(self) -> None:
        while self._releases:
            self._releases.pop()()

    def _bytes(self) -> int:
        """As Arrow, where the numbers in a list take 4 bytes and others at most 8."""
        lists = [field.name for field in self.schema if isinstance(field.dataType, ArrayType)]
        texts = [field.name for field in self.schema if isinstance(field.dataType, StringType | BinaryType)]
        row = sum(
            [*(4 * F.size(name) for name in lists), *map(F.octet_length, texts)], F.lit(8 * len(self.schema))
        )
        return self.frame.agg(F.sum(row)).collect()[0][0] or 0

    def _cache(self, folder: str) -> None:
        """The cache outlives the files, and the files outlive an executor."""
        while _dropped:
            _dropped.pop().unpersist()
        # Spark shares a cache between equal plans, so the tag keeps one model from freeing another's.
        rows = read_parquet(self._spark, folder, self.schema).where(F.lit(uuid.uuid4().hex).isNotNull())
        self._rows, self._saved_in = rows.persist(), folder
        self._releases.append(rows.unpersist)
        weakref.finalize(self, _dropped.append, rows)
        rows.count()

    def _checkpointed(self, folder: str) -> "RowTable":
        """Lazy results may outlive the table, so its files stay until `release` or the program's end."""
        delete = partial(Files(self._spark).delete, folder)
        atexit.register(delete)
        self.write(folder)
        copy = RowTable(self._spark, read_parquet(self._spark, folder, self.schema))
        copy._releases += [partial(atexit.unregister, delete), delete]
        return copy
