"""A declared encoding, for the head in Python and for the rest in Spark."""

import codecs
from dataclasses import dataclass

from pyspark.sql import Column
from pyspark.sql import functions as F

from spe_spark.errors import InputError

_UNICODE = {
    "utf-8": "UTF-8",
    "utf-8-sig": "UTF-8",
    "utf-16": "UTF-16",
    "utf-16-le": "UTF-16LE",
    "utf-16-be": "UTF-16BE",
    "utf-32": "UTF-32",
}


@dataclass(frozen=True)
class Encoding:
    """Spark knows one one-byte charset, Latin-1. Others are read as that and mapped through `upper_half`."""

    name: str
    charset: str
    upper_half: str = ""

    @classmethod
    def named(cls, name: str) -> "Encoding":
        try:
            name = codecs.lookup(name).name
            characters = bytes(range(256)).decode(name, "replace")
        except (LookupError, UnicodeError):
            raise InputError(f"--encoding {name} is not an encoding. Try utf-8, cp1252 or utf-16.") from None
        if name in _UNICODE:
            return cls(name, _UNICODE[name])
        decoder = codecs.getincrementaldecoder(name)
        if any(not decoder("replace").decode(bytes([byte])) for byte in range(256)) or characters[48] != "0":
            raise InputError(f"Spark cannot read {name}. Convert the file to UTF-8, for example with iconv.")
        return cls(name, "ISO-8859-1", characters[128:])

    @property
    def wide(self) -> bool:
        """Whether a line break takes several bytes, so that Spark cannot cut a file into lines."""
        return self.charset.startswith(("UTF-16", "UTF-32"))

    def decode(self, head: bytes) -> str:
        text = head.decode(self.name, "replace").removeprefix("\ufeff")
        if text[:200].count("\0") > 3 or head.startswith(b"\x1f\x8b"):
            raise InputError(
                f"It is not {self.name} text. For UTF-16 give --encoding utf-16. Save a workbook as CSV, "
                "unpack an archive, end a gzip file's name in .gz, or name the format with --format."
            )
        return text

    def restore(self, value: Column) -> Column:
        if not self.upper_half:
            return value
        return F.translate(value, bytes(range(128, 256)).decode("latin-1"), self.upper_half)
