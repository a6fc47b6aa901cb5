"""Writing a job's rows so that earlier output is replaced only by whole new output, and only if it is ours."""

import json
import re
from contextlib import AbstractContextManager
from typing import Any

from pyspark.sql import Column, DataFrame, Observation, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spe_spark.data.ratings import column
from spe_spark.errors import InputError
from spe_spark.runtime import catalog
from spe_spark.runtime.files import Files
from spe_spark.settings.jobs import ResultSettings

_RECORD = "_spe_spark.json"
_OURS = re.compile(r"\.?(part-.+|_SUCCESS|_spe_spark\.json|_(started|committed)_.+|DS_Store)(\.crc)?")
_FORMULA = r"^(?![+-]\d+(\.\d+)?$)(\s*[=+@-]|[\t\r])"
_ENDINGS = {".csv": "csv", ".jsonl": "jsonl"}


class Destination:
    """Making one checks the output, so do that before the expensive work."""

    def __init__(self, spark: SparkSession, settings: ResultSettings) -> None:
        self._files, self._path = Files(spark), settings.output.rstrip("/")
        self._chosen = settings.output_format
        by_ending = next((kind for end, kind in _ENDINGS.items() if self._path.lower().endswith(end)), None)
        self._format = self._chosen or by_ending or "parquet"
        self._one_file = self._format == "spreadsheet" or (
            by_ending is not None and self._format != "parquet"
        )
        self._record = self._path + (".run.json" if self._one_file else "/" + _RECORD)
        self._table = self._path.removeprefix("table:") if self._path.startswith("table:") else None
        if self._table is None:
            self._check_path()
        else:
            catalog.check_replaceable(spark, self._table)

    def write(self, frame: DataFrame, record: dict[str, Any]) -> int:
        """Returns the number of rows. `record` says which run made them, and is kept beside them."""
        if self._format in ("csv", "spreadsheet") and not self._table:
            frame = self._flattened(frame)
        texts = [
            column(frame, field.name) for field in frame.schema if isinstance(field.dataType, T.StringType)
        ]
        risky = F.array([F.lit(False), *(text.rlike(_FORMULA) for text in texts if self._format == "csv")])
        seen = Observation()
        frame = frame.observe(
            seen, F.count("*").alias("rows"), F.count_if(F.array_contains(risky, True)).alias("risky")
        )
        if self._table:
            catalog.replace_table(self._table, frame, record["run_id"])
            return seen.get["rows"]
        with self._draft() as draft:
            written = self._write_files(frame, f"{draft}/new")
            if seen.get["risky"] and not self._chosen:
                raise InputError(
                    "Some text starts with =, +, - or @, which a spreadsheet would run as a formula. Give "
                    "--output-format spreadsheet to keep it as text there, or csv to keep it exact for a program."
                )
            if self._one_file:
                record = record | {"bytes": self._files.size(written)}
            else:
                self._files.write(f"{written}/{_RECORD}", json.dumps(record) + "\n")
            self._files.replace(written, self._path, f"{draft}/replaced")
            if self._one_file:
                self._files.write(self._record, json.dumps(record) + "\n")
        return seen.get["rows"]

    def _draft(self) -> AbstractContextManager[str]:
        parent, _, name = self._files.absolute(self._path).rpartition("/")
        return self._files.scratch(f"{parent}/.{name}.")

    def _check_path(self) -> None:
        if (names := self._files.names(self._path)) and not self._wrote(names):
            raise InputError(
                f"{self._path} holds something that is not this command's output. Name a new --output."
            )
        with self._draft():
            pass

    def _wrote(self, names: list[str]) -> bool:
        """Whether the output is just as an earlier job left it."""
        files = self._files
        if not files.exists(self._record) or files.is_folder(self._path) == self._one_file:
            return False
        if self._one_file:
            return json.loads(files.read_text(self._record)).get("bytes") == files.size(self._path)
        return all(map(_OURS.fullmatch, names))

    def _write_files(self, frame: DataFrame, folder: str) -> str:
        writer = (frame.repartition(1) if self._one_file else frame).write
        if self._one_file and "rank" in frame.columns:
            writer = frame.repartition(1).sortWithinPartitions(column(frame, frame.columns[0]), "rank").write
        if self._format == "parquet":
            writer.parquet(folder)
        elif self._format == "jsonl":
            writer.json(folder, ignoreNullFields=False)
        else:
            writer.csv(
                folder, header=True, escape='"', ignoreLeadingWhiteSpace=False, ignoreTrailingWhiteSpace=False
            )
        if not self._one_file:
            return folder
        return f"{folder}/{next(name for name in self._files.names(folder) if name.startswith('part-'))}"

    def _flattened(self, frame: DataFrame) -> DataFrame:
        def cell(field: T.StructField) -> Column:
            value = column(frame, field.name)
            if isinstance(field.dataType, T.ArrayType | T.MapType | T.StructType):
                return F.to_json(value)
            if self._format == "spreadsheet" and isinstance(field.dataType, T.StringType):
                return F.when(value.rlike(_FORMULA), F.concat(F.lit("'"), value)).otherwise(value)
            return value

        guard = "'" * (self._format == "spreadsheet")
        return frame.select(
            *(
                cell(field).alias(guard * bool(re.match(_FORMULA, field.name)) + field.name)
                for field in frame.schema
            )
        )
