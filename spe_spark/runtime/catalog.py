"""Writing a catalog table so that an earlier one is replaced only by a whole one, and only if it is ours."""

import re
import uuid

from pyspark.sql import DataFrame, SparkSession

from spe_spark.errors import InputError

_PROPERTY = "spe_spark.run"


def check_replaceable(spark: SparkSession, name: str) -> None:
    if not re.fullmatch(r"\w+(\.\w+){0,2}", name, re.ASCII):
        raise InputError(f"{name!r} is not a table name. Use letters, digits and _, with dots between parts.")
    if (database := name.rpartition(".")[0]) and not spark.catalog.databaseExists(database):
        raise InputError(f"There is no database {database}. Create it, or name a table in another.")
    if spark.catalog.tableExists(name):
        properties = [row["key"] for row in spark.sql(f"SHOW TBLPROPERTIES {name}").collect()]
        if _PROPERTY not in properties:
            raise InputError(f"The table {name} exists and is not this command's output. Name a new one.")


def replace_table(name: str, frame: DataFrame, run_id: str) -> None:
    """Overwriting a table drops it first, so the rows go to another, and the two then swap names."""
    spark = frame.sparkSession
    draft, aside = (f"{name}_{uuid.uuid4().hex[:8]}" for _ in range(2))

    def rename(old: str, new: str) -> None:
        spark.sql(f"ALTER TABLE {old} RENAME TO {'.'.join(new.split('.')[-2:])}")  # It takes no catalog.

    try:
        frame.writeTo(draft).using("parquet").tableProperty(_PROPERTY, run_id).create()
        if spark.catalog.tableExists(name):
            rename(name, aside)
        rename(draft, name)
    finally:
        if spark.catalog.tableExists(aside) and not spark.catalog.tableExists(name):
            rename(aside, name)
        for table in (draft, aside):
            spark.sql(f"DROP TABLE IF EXISTS {table}")
