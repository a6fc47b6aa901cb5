"""What an id, a rating and a logged propensity may be."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from spe_spark.data.rejects import Rule
from spe_spark.errors import InputError
from spe_spark.settings.columns import ColumnSettings

MAX_ID_BYTES = 1024
# Usual scales end at 5, 10 or 100.
MAX_UNDECLARED_RATING = 1000
MEND = "Mend or remove those rows."


def decodes(side: str, value: Column) -> Rule:
    """Spark's text readers put U+FFFD in place of bad bytes, which would merge different ids."""
    return Rule(
        value.contains("\ufffd") | ~F.is_valid_utf8(value),
        f"bytes in the {side} id that do not decode",
        "Save the data as UTF-8, or name its encoding, as in --encoding cp1252.",
    )


def id_rules(side: str, value: Column, text: bool) -> list[Rule]:
    if not text:
        return [Rule(value.isNull(), f"a missing or inexact {side} id", MEND)]
    return [
        Rule(value.isNull() | ((value < "!") & ~value.rlike(r"\S")), f"no {side} id", MEND),
        Rule(F.octet_length(value) > MAX_ID_BYTES, f"over {MAX_ID_BYTES} bytes in the {side} id", MEND),
        decodes(side, value),
    ]


def _not_finite(value: Column) -> Column:
    # Spark orders NaN above infinity.
    return value.isNull() | (F.abs(value) >= float("inf"))


def rating_rules(rating: Column, columns: ColumnSettings, remedy: str) -> list[Rule]:
    rules = [Rule(_not_finite(rating), "a rating that is missing, not a number or infinite", remedy)]
    widen = "Mend those rows, or widen the declared scale."
    # Bounds are rounded as the ratings were, or 0.1 would lie above a scale that ends at 0.1.
    if (low := columns.min_rating) is not None:
        rules.append(Rule(rating < F.lit(low).cast("float"), f"a rating below the minimum of {low:g}", widen))
    if (high := columns.max_rating) is not None:
        rules.append(
            Rule(rating > F.lit(high).cast("float"), f"a rating above the maximum of {high:g}", widen)
        )
    return rules


def propensity_rule(logged: Column) -> Rule:
    return Rule(_not_finite(logged) | (logged <= 0), "a propensity that is missing or not positive", MEND)


def check_rating_range(low: float, high: float, columns: ColumnSettings | None = None) -> None:
    """Raises `InputError` if ratings from `low` to `high` are plainly ids or times, not a declared scale."""
    columns = columns or ColumnSettings()
    too_high = columns.max_rating is None and high > MAX_UNDECLARED_RATING
    if too_high or (columns.min_rating is None and low < -MAX_UNDECLARED_RATING):
        raise not_ratings(f"run from {low:.10g} to {high:.10g}", "timestamps" if low > 1e8 else "ids")


def not_ratings(evidence: str, kind: str) -> InputError:
    return InputError(
        f"The values in the rating column {evidence}, so they look like {kind}, not ratings. Name the right "
        "column with --rating-col (ratingCol), or declare such a scale with --min-rating and --max-rating "
        "(minRating, maxRating)."
    )
