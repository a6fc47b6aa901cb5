"""An opened source, whatever its format."""

from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame

from spe_spark.data.reading.dialect import Dialect
from spe_spark.data.rejects import Rule


@dataclass(frozen=True)
class Source:
    """`columns` are the source's own. `frame` may have more, on which `rules` find broken rows.

    `head` holds the first values of each column of a text file, and is None for a typed source.
    """

    frame: DataFrame
    columns: list[str]
    description: str
    from_files: bool = False
    head: dict[str, list[str]] | None = None
    dialect: Dialect | None = None
    rules: Sequence[Rule] = ()

    @property
    def headerless(self) -> bool:
        return self.dialect is not None and self.dialect.header is None
