"""Keeping credentials out of logs, errors and stored settings."""

import re


def redacted(text: str) -> str:
    """`text` without the parts of its URLs that can hold credentials."""
    text = re.sub(r"(jdbc:\w+:).+", r"\1***", text)  # To the line's end: these URLs may hold blanks.
    text = re.sub(r"(?<=://)[^\s/:]*:\S*@", "***@", text)
    return re.sub(r"(://[^\s?]*\?)\S*=\S*", r"\1***", text)
