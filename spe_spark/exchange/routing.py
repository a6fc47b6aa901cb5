"""The workers' part of routed state: which rows go to which block, and putting them together.

A sender knows from its own ratings which rows each block of the other side needs. Both keep rows in key order,
so no index travels with them.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import pairwise

import numpy as np

from spe_spark.blocks.block import Arrays, Block, Part
from spe_spark.blocks.chunks import Chunk
from spe_spark.blocks.ids import block_of
from spe_spark.errors import TrainingError
from spe_spark.exchange.sweep import LazyRowState, RowState
from spe_spark.kernels.grouping import group

Names = Mapping[str, tuple[str, str]]
"""For each name that a block function reads, where the array is stored: (bundle name, field name)."""

_WHOLE, _FROM = "whole block", "from "  # Kinds of chunk. The second is followed by a place in key order.
_PACKED = "(packed)"  # The brackets keep it apart from any field's name.
_PIECE_BYTES = 400_000  # The JVM's collector treats arrays of half a megabyte as a special, slow case.


def find_routes(blocks: int, block: Block, _: list[Chunk]) -> Arrays:
    """Block b of the other side needs the rows `rows[bounds[b]:bounds[b + 1]]`."""
    pairs = block.pairs(Part.ALL)
    receivers = block_of(block.touched, blocks)[pairs.indices]
    order, bounds = group(receivers, blocks)
    rows = pairs.rows[order]
    # Within a receiver the rows ascend, so repeats are adjacent.
    first = np.append(True, rows[1:] != rows[:-1])[: len(rows)]
    first[bounds[bounds < len(rows)]] = True
    kept = np.flatnonzero(first)
    return {
        "rows": rows[kept].astype(np.min_scalar_type(len(block.keys))),
        "bounds": np.searchsorted(kept, bounds),
    }


def own_rows(names: Names, _: object, chunks: list[Chunk]) -> Arrays:
    stored = {chunk.kind: chunk.arrays for chunk in chunks}
    return {name: stored[bundle][field] for name, (bundle, field) in names.items()}


def send_whole(names: Names, shift: int, blocks: int, chunks: list[Chunk]) -> Iterator[Chunk]:
    yield Chunk((chunks[0].block - shift) % blocks, _WHOLE, own_rows(names, None, chunks))


def whole_rows(_: Block, chunks: list[Chunk]) -> Arrays:
    return next(chunk.arrays for chunk in chunks if chunk.kind == _WHOLE)


def send_touched(routes: Names, names: Names, chunks: list[Chunk]) -> Iterator[Chunk]:
    """There are some blocks x blocks pieces, so each has all its numbers in one array, as bytes."""
    (rows, bounds), state = own_rows(routes, None, chunks).values(), own_rows(names, None, chunks)
    if not len(rows):
        return
    sent = {name: values for name, values in state.items() if values.dtype == object}
    numbers = [
        np.ascontiguousarray(values).reshape(len(values), -1)
        for name, values in state.items()
        if name not in sent
    ]
    if numbers:
        sent[_PACKED] = np.hstack([values.view(np.uint8) for values in numbers])
    step = max(1, _PIECE_BYTES * len(next(iter(sent.values()))) // sum(map(_bytes, sent.values())))
    for receiver, (first, past) in enumerate(pairwise(bounds.tolist())):
        for start in range(first, past, step):
            needed = rows[start : min(start + step, past)]
            piece = {name: values.take(needed, axis=0) for name, values in sent.items()}
            yield Chunk(receiver, f"{_FROM}{chunks[0].block:06}-{start:012}", piece)


def _bytes(values: np.ndarray) -> int:
    return 1 + values.nbytes + (sum(map(len, values)) if values.dtype == object else 0)


def touched_rows(shapes: Arrays, block: Block, chunks: list[Chunk]) -> RowState:
    """Blocks own ascending ranges of keys, so sender order is key order."""
    pieces = {each.kind: each.arrays for each in chunks if each.kind.startswith(_FROM)}
    widths = {
        name: (like.dtype != object) * like.itemsize * math.prod(like.shape[1:])
        for name, like in shapes.items()
    }
    ends = dict(zip(widths, np.cumsum([*widths.values()]), strict=True))

    @cache
    def joined(name: str) -> np.ndarray:
        parts = [pieces[sender][name] for sender in sorted(pieces)]
        if sum(map(len, parts)) != len(block.touched):  # Kernels do not check their indices.
            raise TrainingError("A block was sent only some of the vectors that it needs. Run again.")
        return np.concatenate(parts)

    def unpack(name: str) -> np.ndarray:
        like = shapes[name]
        if not len(block.touched):
            return like
        if like.dtype == object:
            return joined(name)
        values = np.ascontiguousarray(joined(_PACKED)[:, ends[name] - widths[name] : ends[name]])
        return values.view(like.dtype).reshape(len(values), *like.shape[1:])

    return LazyRowState({name: name for name in shapes}, unpack)
