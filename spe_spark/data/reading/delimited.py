"""Delimited text as columns of strings, read by Spark's CSV parser."""

import operator
import re
from collections.abc import Sequence
from functools import reduce

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from spe_spark.data.columns import quoted
from spe_spark.data.reading import cells, names
from spe_spark.data.reading.encoding import Encoding
from spe_spark.data.reading.layout import Layout, inspect
from spe_spark.data.reading.listing import Head, Listing
from spe_spark.data.reading.source import Source
from spe_spark.data.rejects import Rule
from spe_spark.errors import InputError
from spe_spark.settings.input import InputSettings

MAX_COLUMNS = 10_000
_SURPLUS = "spe_spark surplus cell"
_ONE_LAYOUT = "Read files of one layout, with a glob such as 'ratings*.csv'."
# These options would change the rows behind the back of the inspection.
_OWN_FLAGS = {"sep": "delimiter", "delimiter": "delimiter", "header": "header", "multiline": "multiline"}
_OWN_FLAGS |= {"encoding": "encoding", "charset": "encoding", "mode": "max-bad-share"}


def open_delimited(
    listing: Listing, heads: Sequence[Head], encoding: Encoding, settings: InputSettings
) -> Source:
    for key in settings.options:
        if key.lower() in _OWN_FLAGS:
            raise InputError(f"Use --{_OWN_FLAGS[key.lower()]} in place of the read option {key}.")
    layout = common_layout(heads, settings)
    header = layout.header or [""] * layout.width
    columns = names.distinct([header[0].lstrip("# "), *header[1:]])
    frame, values = _scan(listing, layout, encoding)
    above = [*layout.titles, *([layout.header] if layout.header else [])]
    # Rows are matched by content, so the file can be cut anywhere, and joined files may repeat the header.
    skipped = reduce(operator.or_, [_equals(values, row) for row in [(), *above]])
    frame = frame.where(~skipped).select(
        *(value.alias(name) for name, value in zip([*columns, _SURPLUS], values, strict=True)),
        *(F.col(quoted(name)) for name in listing.partitions),
    )
    head = {
        name: [row[place] for row in layout.rows if place < len(row)] for place, name in enumerate(columns)
    }
    rules = _rules(columns, layout, layout.multiline or encoding.wide, len(listing.files) > len(heads))
    return Source(frame, columns + listing.partitions, layout.describe(), True, head, layout, rules)


def common_layout(heads: Sequence[Head], settings: InputSettings) -> Layout:
    found = [(head.name, layout) for head in heads if (layout := inspect(head.text, head.whole, settings))]
    if not found or not any(layout.rows for _, layout in found):
        raise InputError("It is empty: there are no rows of data.")
    first, common = found[0]
    for name, layout in found[1:]:
        if (merged := common.merged(layout)) is None:
            starts = [" ".join(each.header or each.rows[0])[:80] for each in (common, layout)]
            raise InputError(
                f"Its files differ: {first} starts {starts[0]!r}, {name} {starts[1]!r}. {_ONE_LAYOUT}"
            )
        common = merged
    if common.width > MAX_COLUMNS:
        raise InputError(f"It has {common.width:,} columns, and the limit is {MAX_COLUMNS:,}.")
    return common


def _scan(listing: Listing, layout: Layout, encoding: Encoding) -> tuple[DataFrame, list[Column]]:
    """The files, and their cells with one more than the table has."""
    by_blanks = layout.delimiter == cells.BLANKS
    whole_files = layout.multiline or encoding.wide
    # With a column that is never selected, Spark pads short rows without the cost of an exception.
    fields = [f"_c{place}" for place in range(2 if by_blanks else layout.width + 2)]
    reader = listing.reader(
        text=True,
        sep="\x1f" if by_blanks else layout.delimiter,
        quote="" if by_blanks else layout.quote,
        escape=layout.escape,
        multiLine=whole_files,
        encoding=encoding.charset,
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
    )
    schema = T.StructType([T.StructField(name, T.StringType()) for name in fields + listing.partitions])
    frame = reader.schema(schema).csv(listing.roots)
    values = [encoding.restore(F.col(name)) for name in fields[:-1]]
    if whole_files:
        # Only the line reader drops a byte-order mark, which also hides a quote behind it.
        values[0] = F.regexp_replace(values[0], '^\ufeff *(?:"(.*)"$)?', "$1")
    if by_blanks:
        words = F.regexp_extract_all(values[0], F.lit(cells.WORD), 0)
        values = [F.btrim(F.get(words, place), F.lit('"')) for place in range(layout.width + 1)]
    return frame, values


def _equals(values: list[Column], row: cells.Row) -> Column:
    """Whether a row starts as `row` does. Four cells tell a header from data; a blank row needs them all."""
    padded = [*row, *[""] * len(values)]
    pairs = zip(values[:4] if row else values[:64], padded, strict=False)
    return reduce(operator.and_, [F.coalesce(value, F.lit("")) == cell for value, cell in pairs])


def _rules(columns: list[str], layout: Layout, whole_files: bool, unseen_files: bool) -> list[Rule]:
    remedy = "Quote values that hold the delimiter, decimal commas too, or check --delimiter."
    rules = [Rule(F.col(_SURPLUS) != "", f"more than {layout.width} values", remedy)]
    if layout.header and unseen_files:
        lowered = [name.lower() for name in layout.header if name]
        repeats = [F.lower(F.col(quoted(name))).isin(lowered).cast("int") for name in columns[:8]]
        other = reduce(operator.add, [F.coalesce(repeat, F.lit(0)) for repeat in repeats]) > 1
        rules.insert(0, Rule(other, "a header that differs from the first file's", _ONE_LAYOUT, fatal=True))
    return [_swallowed_rows(columns, layout), *rules] if whole_files else rules


def _swallowed_rows(columns: list[str], layout: Layout) -> Rule:
    """A value with a line that looks like a row: delimiters enough, and numbers where rows have them."""
    edge = re.escape(layout.delimiter)
    numeric = [cells.mostly_numbers(values) for values in zip(*layout.rows[:100], strict=False)][:8]
    shape = [r' *"?[-+\d.,]+"? *' if number else f"(?:(?!{edge}).)*" for number in numeric]
    row = "[\r\n]" + edge.join(shape) + f"(?:{edge}|[\r\n]|$)"
    return Rule(
        F.concat_ws("\x1f", *(F.col(quoted(name)) for name in [*columns, _SURPLUS])).rlike(row),
        "a quote that is not closed and swallows the rows after it",
        "Close the quote, or give --no-multiline to take each line as a row.",
        fatal=True,
    )
