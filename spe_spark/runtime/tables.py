"""A table with a row for each user or item, held by the driver or by the cluster."""

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from spe_spark.runtime import session
from spe_spark.runtime.files import Files
from spe_spark.runtime.overrides import ARROW_BATCHES, overriding

INCOMPRESSIBLE = {"compression": "none", "parquet.enable.dictionary": "false"}
"""Parquet options for vectors, on which compression only wastes time."""
_BATCH_BYTES, _GROUP_ROWS = 2**19, 50_000


class RowTable:
    """`id` and some numbers or lists of numbers. One held by the driver reaches Spark only when asked."""

    def __init__(self, spark: SparkSession, rows: pa.Table | DataFrame) -> None:
        self._spark, self._rows = spark, rows
        self._detached = False
        self._sent: dict[tuple[str, ...], DataFrame] = {}

    @property
    def frame(self) -> DataFrame:
        return self.select(*self.schema.names)

    def select(self, *columns: str) -> DataFrame:
        """Only these columns leave the driver."""
        if isinstance(self._rows, DataFrame):
            return self._rows.select(*columns)
        if columns not in self._sent:
            self._sent[columns] = self._send(self._rows.select(columns))
        return self._sent[columns]

    def _send(self, rows: pa.Table) -> DataFrame:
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
        if held and (local := Files(self._spark).local_path(folder)):  # Many times sooner than through Spark.
            local.mkdir(parents=True)
            options = {"use_dictionary": False, "compression": "none", "row_group_size": _GROUP_ROWS}
            pq.write_table(self._rows, local / "part-0.parquet", **options)
        else:
            self.frame.write.options(**INCOMPRESSIBLE).parquet(folder)

    def to_arrow(self, columns: list[str]) -> pa.Table:
        if isinstance(self._rows, DataFrame):
            return self._rows.select(*columns).toArrow()
        return self._rows.select(columns)

    def detached(self) -> "RowTable":
        """A copy that no longer depends on files or an exchange. Spark frees it once nothing uses it."""
        if not isinstance(self._rows, DataFrame):
            return self
        copy = RowTable(self._spark, session.pin(self._rows))
        copy._detached = True
        return copy

    def release(self) -> None:
        if self._detached:
            session.unpin(self._rows)
