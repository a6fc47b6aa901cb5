"""Cutting rows into chunks: compact pieces, each bound for one block.

Spark then shuffles a few large values in place of a record for every rating.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spe_spark.blocks.block import Arrays, Side
from spe_spark.blocks.ids import as_text, block_of, keys_of, text_to_arrays
from spe_spark.kernels.grouping import group, places, renumber, scatter

_ROWS_AT_ONCE = 1_000_000  # Enough to make chunks large, and few enough for a worker's memory.


class Chunk(NamedTuple):
    block: int
    kind: str
    arrays: Arrays


class _Encoded(NamedTuple):
    """A column of ids as codes into its distinct ids, which stand in key order."""

    codes: np.ndarray
    keys: np.ndarray
    text: pa.LargeStringArray


def tables(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Join Spark's small batches into tables of a size that suits both NumPy and memory."""
    pending: list[pa.RecordBatch] = []
    rows = 0
    for batch in batches:
        pending.append(batch)
        rows += len(batch)
        if rows >= _ROWS_AT_ONCE:
            yield pa.Table.from_batches(pending)
            pending, rows = [], 0
    if rows:
        yield pa.Table.from_batches(pending)


def cut_ratings(table: pa.Table, blocks: int, seed: int, sides: Iterable[Side] = Side) -> Iterator[Chunk]:
    """Chunks for each side's blocks, from columns `user`, `item` and any per-rating numbers.

    Rows with a null id or rating are left out, and counted in a chunk of the kind "rejected".
    """
    required = [table[name] for name in ("user", "item", "rating") if name in table.column_names]
    if any(column.null_count for column in required):
        valid = np.logical_and.reduce([column.is_valid().to_numpy() for column in required])
        yield Chunk(0, "rejected", {"count": np.array([len(valid) - valid.sum()])})
        table = table.filter(valid)
    if not len(table):
        return
    encoded = [_encode(table[side.label], seed) for side in Side]
    values = {
        name: np.require(table[name].to_numpy(), requirements="W")  # Numba would compile again for read-only.
        for name in table.drop_columns(["user", "item"]).column_names
    }
    if "rating" in values:
        values["rating"] = _halved(values["rating"])
    for side in sides:
        own, other = encoded[side], encoded[side.other]
        # Codes follow keys, so sorting by row also sorts by block.
        targets, starts = places(own.codes, len(own.keys))
        partners = scatter(other.codes, targets)
        by_row = {name: scatter(column, targets) for name, column in values.items()}
        first_rows = np.searchsorted(block_of(own.keys, blocks), np.arange(blocks + 1))
        scratch = np.full(len(other.keys), -1, np.int32)
        for block in np.flatnonzero(np.diff(first_rows)).tolist():
            first, past = first_rows[block : block + 2].tolist()
            chosen = slice(starts[first], starts[past])
            columns, used = renumber(partners[chosen], scratch)
            arrays = {name: column[chosen] for name, column in by_row.items()}
            arrays["id_offsets"], arrays["id_bytes"] = text_to_arrays(own.text[first:past])
            arrays["keys"], arrays["counts"] = (
                own.keys[first:past],
                _narrow(np.diff(starts[first : past + 1])),
            )
            arrays["touched"], arrays["indices"] = other.keys[used], _narrow(columns)
            yield Chunk(block, side.label, arrays)


def cut_rows(table: pa.Table, kind: str, blocks: int, seed: int) -> Iterator[Chunk]:
    """Chunks from a table with an `id` column and numbers, bytes, or lists of numbers of one length."""
    text = as_text(table["id"])
    keys, values = keys_of(text, seed), columns_of(table)
    order, bounds = group(block_of(keys, blocks), blocks)
    for block in np.flatnonzero(np.diff(bounds)):
        chosen = order[bounds[block] : bounds[block + 1]]
        arrays = {name: column[chosen] for name, column in values.items()} | {"keys": keys[chosen]}
        arrays["id_offsets"], arrays["id_bytes"] = text_to_arrays(text.take(chosen))
        yield Chunk(int(block), kind, arrays)


def columns_of(table: pa.Table) -> Arrays:
    """Every column but `id` as an array, with a list column as a matrix."""
    arrays = {}
    for name in table.drop_columns("id").column_names:
        column = table[name]
        if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
            width = len(column[0]) if len(column) else 0
            arrays[name] = pc.list_flatten(column).to_numpy().reshape(len(column), width)
        else:
            arrays[name] = column.to_numpy()
    return arrays


def table_of(ids: pa.Array, arrays: Arrays) -> pa.Table:
    """The inverse of `columns_of`."""
    return pa.table({"id": ids} | {name: arrow_column(values) for name, values in arrays.items()})


def arrow_column(values: np.ndarray) -> pa.Array:
    if values.ndim == 1:
        return pa.array(values, pa.binary() if values.dtype == object else None)
    offsets = np.arange(len(values) + 1) * values.shape[1]
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values.ravel())


def _encode(ids: pa.ChunkedArray, seed: int) -> _Encoded:
    encoded = pc.dictionary_encode(ids).combine_chunks()
    text = as_text(encoded.dictionary)
    keys = keys_of(text, seed)
    order = np.argsort(keys)
    ranks = np.empty(len(keys), np.int32)
    ranks[order] = np.arange(len(keys))
    return _Encoded(ranks[encoded.indices.to_numpy()], keys[order], text.take(order))


def _narrow(codes: np.ndarray) -> np.ndarray:
    """Fewer bytes to shuffle, if the codes fit in 16 bits."""
    return codes.astype(np.uint16 if codes.max() < 2**16 else np.int32, copy=False)


def _halved(ratings: np.ndarray) -> np.ndarray:
    """Only the top 16 bits of each float32 if the others are all 0, as for stars and small counts."""
    bits = ratings.astype(np.float32, copy=False).view(np.uint32)
    return ratings if np.bitwise_or.reduce(bits) & 0xFFFF else (bits >> 16).astype(np.uint16)


def whole(values: np.ndarray) -> np.ndarray:
    """A chunk's numbers for each rating, as they were before `_halved`."""
    return (
        np.left_shift(values, 16, dtype=np.uint32).view(np.float32) if values.dtype == np.uint16 else values
    )
