"""How a delimited file is laid out, judged from its head. Needs no Spark."""

import csv
import re
from dataclasses import dataclass, replace

from spe_spark.data.reading import cells
from spe_spark.data.reading.cells import Row, is_number, mostly_numbers
from spe_spark.data.reading.names import count_known
from spe_spark.errors import InputError
from spe_spark.settings.input import InputSettings

MAX_TITLE_ROWS = 100


@dataclass(frozen=True)
class Layout:
    """`titles` are the rows above the table, and `rows` the first of those in it.

    `quoted` says that there are more quotes than a header alone would have.
    """

    delimiter: str
    quote: str
    escape: str
    quoted: bool
    multiline: bool
    titles: tuple[Row, ...]
    header: Row | None
    width: int
    rows: tuple[Row, ...]

    def describe(self) -> str:
        delimiter = "runs of blanks" if self.delimiter == cells.BLANKS else repr(self.delimiter)
        parts = [f"text delimited by {delimiter}", "a header" if self.header else "no header"]
        if self.titles:
            parts.append(f"title rows skipped: {len(self.titles)}")
        if self.multiline:
            parts.append("line breaks allowed in quotes")
        return ", ".join(parts)

    @property
    def advice(self) -> str:
        """What to try when rows are broken."""
        return "" if self.multiline else "If quoted text holds line breaks, give --multiline."

    def merged(self, other: "Layout") -> "Layout | None":
        """The layout of this file and another, or None if they differ. Later files may lack the header."""
        if (self.delimiter, self.width) != (other.delimiter, other.width):
            return None
        if other.header and _folded(other.header) != _folded(self.header or ()):
            return None
        respelled = (other.header,) if other.header and other.header != self.header else ()
        return replace(
            self,
            escape=other.escape if self.escape == self.quote else self.escape,
            quoted=self.quoted or other.quoted,
            multiline=self.multiline or other.multiline,
            titles=tuple(dict.fromkeys(self.titles + other.titles + respelled)),
            rows=self.rows + other.rows[:100],
        )


def _folded(header: Row) -> list[str]:
    return [name.casefold() for name in header]


def inspect(text: str, whole: bool, settings: InputSettings) -> Layout | None:
    """The layout of a file that starts with `text`, or is `whole`ly that. None if it has only blanks."""
    text = re.sub(r"\r\n?", "\n", text)
    quote = settings.options.get("quote", '"')
    # Spark's own writer escapes a quote with a backslash; most others double it.
    backslashed = re.search(r'\\"[^,;\t|:\n"]|\\""(?:[,;\t|\n]|$)', text) and not re.search(
        r'\w""\w| ""\w', text
    )
    escape = settings.options.get("escape", "\\" if backslashed else quote)
    if len(quote) > 1 or len(escape) > 1:
        raise InputError("The read options quote and escape take one character each.")
    if quote and escape:
        text = text.replace(escape + quote, quote * 2)
    try:
        delimiter = cells.choose_delimiter(text, settings, quote)
        breaks = settings.multiline is not False and cells.has_quoted_breaks(text, delimiter, quote)
        rows = cells.parse(text, delimiter, quote, breaks)
    except csv.Error:
        raise InputError(
            f"A value is over {csv.field_size_limit():,} characters long. Is it delimited text?"
        ) from None
    if not rows:
        return None
    start, has_header = _find_table(rows, settings)
    header = rows[start] if has_header else None
    body = tuple(row for row in rows[start + has_header :] if row != header)
    width = len(header) if header else cells.usual_width(body)
    if settings.header is None and not header:
        _check_headerless(body, width, delimiter)
    multiline = settings.multiline
    if multiline is None:
        multiline = breaks or (not whole and delimiter not in (cells.BLANKS, "::") and _has_prose(body))
    quoted = text.count(quote) > 2 * width
    return Layout(delimiter, quote, escape, quoted, multiline, tuple(rows[:start]), header, width, body)


def _check_headerless(rows: tuple[Row, ...], width: int, delimiter: str) -> None:
    """Refuses the two layouts that would pass for rows of ratings and give wrong ones."""
    numbered = rows[0] == tuple(map(str, range(width)))
    # User 0 may well have given item 1 a 2, unless the other ids are words.
    if (
        numbered
        and width > 2
        and (
            width > 3
            or not all(mostly_numbers(row[place] for row in rows[:100] if len(row) > 1) for place in (0, 1))
        )
    ):
        raise InputError(
            "The first row counts from 0, as pandas names columns. Give --header or --no-header."
        )
    fractions = [row[3] for row in rows if len(row) == 4]
    if (
        delimiter == ","
        and width == 4
        and 3 in map(len, rows)
        and all(cell.isdigit() and len(cell) < 3 for cell in fractions)
    ):
        raise InputError(
            "Rows have 3 or 4 values, as if commas also marked decimals. Write ratings with a point, "
            "or give --no-header to confirm that the fourth value is a column."
        )


def _has_prose(rows: tuple[Row, ...]) -> bool:
    """Whether a line break may well come later. Ids and times are not prose."""
    return any(re.search(r"[^\W\d]{2} [^\W\d]", cell) for row in rows for cell in row[2:] or row[1:])


def _find_table(rows: list[Row], settings: InputSettings) -> tuple[int, bool]:
    """The row at which the table starts, and whether that is a header."""
    width = cells.usual_width(rows)
    if settings.header is not False:
        for place, row in enumerate(rows[:MAX_TITLE_ROWS]):
            comment = row[0].startswith("#")
            if count_known(row, settings) > 1 and not (comment and len(row) != width):
                later = rows[place + 1 : place + 2]
                if not any(count_known(below, settings) > count_known(row, settings) for below in later):
                    return place, _is_header(row, [], settings) or not any(map(is_number, row[:3]))
            elif len(row) >= width and is_number(row[min(2, width - 1)]) and not comment:
                break
    start = next((place for place, row in enumerate(rows[:MAX_TITLE_ROWS]) if not _is_title(row, width)), 0)
    return start, _is_header(rows[start], rows[start + 1 : start + 100], settings)


def _is_title(row: Row, width: int) -> bool:
    if row[0].startswith("#"):
        return len(row) != width or row[0] == "#" or row[0].startswith("# ")
    if any(map(is_number, row[:1])) or row[0].startswith("sep="):
        return row[0].startswith("sep=")
    return width > 1 and not any(row[1:]) and (width > 2 or len(row) == 1)


def _is_header(row: Row, below: list[Row], settings: InputSettings) -> bool:
    if settings.header is not None:
        return settings.header
    if any(map(is_number, row)):
        return bool(count_known(row[:1], settings)) and mostly_numbers(other[0] for other in below)
    if count_known(row, settings):
        return True
    # Over a single column, an unknown word is as likely to be an id as a name.
    return len(row) > 1 and any(map(mostly_numbers, zip(*below, strict=False)))
