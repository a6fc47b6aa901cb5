"""Which of a source's columns play which role, and the rules for ids that came from text."""

import re
from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spe_spark.data.columns import column, quoted
from spe_spark.data.reading import names
from spe_spark.data.reading.cells import mostly_numbers
from spe_spark.data.reading.source import Source
from spe_spark.data.reading.spelling import look_like_times
from spe_spark.data.rejects import Rule
from spe_spark.data.rules import MEND
from spe_spark.errors import InputError
from spe_spark.settings.input import InputSettings

_POSITIONS = {"user": 1, "item": 2, "rating": 3, "timestamp": 4}
_WHOLE_FLOAT = r"^(-?\d{1,15})[.,]0+$"
_NULLS = ["NULL", "null", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "None", "<NA>", "-"]


def find_roles(source: Source, settings: InputSettings, roles: Sequence[str]) -> dict[str, str]:
    """By name, or without a header by position: user, item, rating, timestamp."""
    if source.dialect is None:
        return names.find(source.columns, settings, roles)
    try:
        return names.find(
            source.columns, _positioned(source, settings, roles) if source.headerless else settings, roles
        )
    except InputError as error:
        advice = "if that is wrong, give --delimiter, --header or --no-header"
        raise InputError(f"{error} It was taken for {source.description}; {advice}.") from None


def _positioned(source: Source, settings: InputSettings, roles: Sequence[str]) -> InputSettings:
    assert source.head is not None
    taken = {names.named(source.columns, name) for role in roles if (name := names.given(settings, role))}
    places = {}
    for role in roles:
        name = f"column{_POSITIONS.get(role)}"
        free = name in source.head and name not in taken and not names.given(settings, role)
        if free and (role != "timestamp" or look_like_times(source.head[name])):
            places[f"{role}_col"] = name
    return settings.model_copy(update=places)


def with_clean_ids(source: Source, ids: Sequence[str]) -> DataFrame:
    """The source's frame without what exports add to ids in text: padding, or a point and a zero."""
    cleaned = {}
    for name in ids:
        if source.head is None or source.frame.schema[name].dataType != T.StringType():
            continue
        value, seen = column(source.frame, name), [cell for cell in source.head.get(name, []) if cell]
        if seen and all(re.fullmatch(_WHOLE_FLOAT, cell) for cell in seen):
            cleaned[name] = F.regexp_replace(value, _WHOLE_FLOAT, "$1")
        else:
            # Trimming a set of characters is slow, so it is kept for the ids that need it.
            padded = value.startswith("\t") | value.endswith("\t")
            padded |= value.startswith("\xa0") | value.endswith("\xa0")
            cleaned[name] = F.when(padded, F.btrim(value, F.lit(" \t\xa0"))).otherwise(value)
    return source.frame.withColumns(cleaned) if cleaned else source.frame


def text_id_rules(source: Source, side: str, name: str) -> list[Rule]:
    """What exports leave among numeric ids. Among ids that are words, NA may be a real one."""
    if source.head is None or source.frame.schema[name].dataType != T.StringType():
        return []
    value, numeric = F.col(quoted(name)), mostly_numbers(source.head.get(name, []))
    return [
        Rule(
            value.contains("E+") & value.rlike(r"^\d([.,]\d+)?E\+\d+$"),
            f"the {side} id rounded by a spreadsheet",
            "Export the ids again as text.",
        ),
        Rule(value.isin("\\N", *(_NULLS if numeric else [])), f"no {side} id", MEND),
    ]
