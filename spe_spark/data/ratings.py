"""Ratings in the one shape that the rest of the package reads."""

from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spe_spark.errors import InputError
from spe_spark.settings.columns import ColumnSettings


@dataclass(frozen=True)
class Ratings:
    """`frame` has `user` and `item` (integers or text), `rating` (float), and where they were asked for
    `time` (double, seconds) and `logged` (float, a propensity).

    A row that breaks a rule has a null id or rating. Laying the ratings out counts such rows at no
    extra cost, and only then is `check_rejects` asked about them.

    `id_types` are the types in which ids go back to the user. None stands for ids from a text file,
    which become integers if every one of them survives the round trip.
    """

    frame: DataFrame
    id_types: tuple[T.DataType | None, T.DataType | None]

    def check_rejects(self) -> None:
        """Raises `InputError` if any row breaks a rule. Starts a Spark job."""
        count = self.frame.where("user is null or item is null or rating is null").count()
        if count:
            raise InputError(f"{count:,} rows have a missing id or a bad rating.")


def column(frame: DataFrame, name: str) -> Column:
    """A column by its literal name, dots and all. Raises `InputError` if it is missing."""
    if name not in frame.columns:
        raise InputError(f"There is no column {name!r}. The columns are {', '.join(frame.columns)}.")
    return frame["`" + name.replace("`", "``") + "`"]


def id_column(frame: DataFrame, name: str) -> Column:
    """A column of ids as integers or text, so that casting it to text gives each id's canonical form."""
    return column(frame, name)


def standardise(
    frame: DataFrame, columns: ColumnSettings, logged: bool = False, keep: dict[str, Column] | None = None
) -> Ratings:
    """A caller's DataFrame as `Ratings`, with `logged` propensities and the `keep` columns if asked. Lazy."""
    names = columns.user_col or "user", columns.item_col or "item"
    rating = column(frame, columns.rating_col or "rating").try_cast("float")
    selected = {
        "user": id_column(frame, names[0]),
        "item": id_column(frame, names[1]),
        "rating": F.when(F.abs(rating) < float("inf"), rating),
    }
    if columns.timestamp_col:
        selected["time"] = column(frame, columns.timestamp_col).try_cast("double")
    if logged:
        selected["logged"] = column(frame, columns.propensity_col or "propensity").try_cast("float")
    standard = frame.select(*(value.alias(name) for name, value in (selected | (keep or {})).items()))
    return Ratings(standard, (frame.schema[names[0]].dataType, frame.schema[names[1]].dataType))
