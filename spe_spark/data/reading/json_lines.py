"""JSON Lines: an object a line."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pyspark.sql import types as T

from spe_spark.data.columns import column
from spe_spark.data.reading.cells import SAMPLE_ROWS
from spe_spark.data.reading.encoding import Encoding
from spe_spark.data.reading.listing import Head, Listing
from spe_spark.data.reading.source import Source
from spe_spark.data.rejects import Rule
from spe_spark.errors import InputError

_CORRUPT = "spe_spark corrupt line"


def is_json(heads: Sequence[Head]) -> bool:
    start = "".join("".join(head.text[:200] for head in heads).split())
    return start.startswith(('{"', '[{"', "{}", "[]"))


def _objects(text: str) -> list[dict[str, Any]]:
    objects = []
    for line in re.split(r"[\r\n]+", text)[:SAMPLE_ROWS]:
        # Spark will count the lines that are broken.
        with suppress(ValueError):
            value = json.loads(line, parse_int=str, parse_float=str)
            objects += [
                each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)
            ]
    return objects


def open_json(listing: Listing, heads: Sequence[Head], encoding: Encoding, typed: bool) -> Source:
    """Every value as text, under the keys in the heads; or `typed` by Spark, which takes a pass."""
    objects = [each for head in heads for each in _objects(head.text)]
    columns = list(dict.fromkeys(key for each in objects for key in each))
    if not columns:
        raise InputError("It is empty, or not JSON Lines: no line holds a whole JSON object.")
    if encoding.wide:
        raise InputError(f"JSON Lines cannot be read as {encoding.name}. Convert it to UTF-8.")
    reader = listing.reader(text=True, encoding=encoding.charset, columnNameOfCorruptRecord=_CORRUPT)
    fields = [T.StructField(name, T.StringType()) for name in columns + listing.partitions]
    if typed:
        inferred = {
            field.name: field for field in reader.json(listing.roots).schema if field.name != _CORRUPT
        }
        fields = list(({field.name: field for field in fields} | inferred).values())
    frame = reader.schema(T.StructType([*fields, T.StructField(_CORRUPT, T.StringType())])).json(
        listing.roots
    )
    texts = [field.name for field in frame.schema if isinstance(field.dataType, T.StringType)]
    if encoding.upper_half:
        frame = frame.withColumns({name: encoding.restore(column(frame, name)) for name in texts})
    head = {name: [str(each[name]) for each in objects if each.get(name) is not None] for name in columns}
    remedy = "Put one whole object on each line, in UTF-8 unless --encoding names another."
    rule = Rule(column(frame, _CORRUPT).isNotNull(), "text that is not JSON or does not decode", remedy)
    return Source(frame, [field.name for field in fields], "JSON Lines", True, head, rules=[rule])
