"""Assembling a block from its chunks. The result does not depend on how the input was partitioned."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spe_spark.blocks.block import PARTS, PER_RATING, Arrays, Side
from spe_spark.blocks.chunks import Chunk, whole
from spe_spark.blocks.ids import locate, text_from_arrays, text_to_arrays
from spe_spark.kernels.grouping import places, scatter

FAULTS = ("rejected", "collisions", "duplicates")


def assemble(chunks: Iterable[Chunk], side: Side, events: bool = False) -> Arrays:
    """The arrays of a `Block`, with a count of each of `FAULTS`.

    Each chunk numbers its rows and columns in its own way. They are renumbered for the whole block, and the
    ratings are sorted into CSR order: by slot (a row's part), and within a slot by column.
    """
    chunks = list(chunks)
    pieces = [chunk.arrays for chunk in chunks if chunk.kind == side.label]
    keys, row_maps = _merge([piece["keys"] for piece in pieces])
    ids, collisions = _merge_ids(pieces, row_maps, len(keys))

    # Chunks of extra ids add rows, but no ratings.
    rated = [(piece, row_map) for piece, row_map in zip(pieces, row_maps, strict=True) if "counts" in piece]
    pieces = [piece for piece, _ in rated]
    touched, column_maps = _merge([piece["touched"] for piece in pieces])
    slots = _join(
        [(row_map * PARTS).repeat(piece["counts"]) + piece.get("part", 0) for piece, row_map in rated],
        np.int32,
    )
    indices = _join(
        [new.take(piece["indices"]) for piece, new in zip(pieces, column_maps, strict=True)], np.int32
    )

    # Two counting sorts: by column and then, stably, by slot. That leaves each slot's indices ascending.
    by_column, column_bounds = places(indices, len(touched))
    slots = scatter(slots, by_column)
    del indices  # Each of these arrays is as long as the block.
    by_slot, indptr = places(slots, len(keys) * PARTS)
    del slots
    indices = scatter(np.repeat(np.arange(len(touched), dtype=np.int32), np.diff(column_bounds)), by_slot)
    values = {"indices": indices} | dict.fromkeys(PER_RATING, np.empty(0, np.float32))
    for name in PER_RATING:
        if pieces and name in pieces[0]:
            values[name] = scatter(
                scatter(np.concatenate([whole(piece[name]) for piece in pieces]), by_column), by_slot
            )
    # Where sources are pooled, one of them may lack a column that another has.
    values["time"][np.isnan(values["time"])] = -np.inf
    values["weight"][np.isnan(values["weight"])] = 1
    values, indptr = _resolve_repeats(values, indptr, events)

    rejected = sum(int(chunk.arrays["count"][0]) for chunk in chunks if chunk.kind == "rejected")
    arrays = values | {"keys": keys, "touched": touched, "indptr": indptr}
    arrays["id_offsets"], arrays["id_bytes"] = text_to_arrays(ids)
    duplicates = len(indices) - indptr[-1]
    arrays["faults"] = np.array([rejected, collisions, duplicates])
    return arrays


def align(keys: np.ndarray, pieces: Iterable[Arrays], shapes: Arrays) -> Arrays:
    """Put the pieces' rows in the order of `keys`. Other rows get zeros, and `known` says which are which.

    `shapes` has an empty array of each field's type and width.
    """
    aligned = {name: np.zeros((len(keys), *like.shape[1:]), like.dtype) for name, like in shapes.items()}
    for cells in (values for values in aligned.values() if values.dtype == object):
        cells[:] = b""
    known = np.zeros(len(keys), bool)
    for piece in pieces:
        rows, found = locate(keys, piece["keys"])
        known[rows] = True
        for name in shapes:
            aligned[name][rows] = piece[name][found]
    return aligned | {"known": known}


def _join(arrays: Sequence[np.ndarray], dtype: type) -> np.ndarray:
    """Concatenate, even if there are no arrays."""
    return np.concatenate([np.empty(0, dtype), *arrays], dtype=dtype)


def _merge(key_sets: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The sorted union, and where each set's keys stand in it."""
    keys, positions = np.unique(_join(key_sets, np.uint64), return_inverse=True)
    ends = np.cumsum([len(key_set) for key_set in key_sets], dtype=int)
    return keys, np.split(positions.astype(np.int32), ends)[:-1]


def _merge_ids(pieces: Sequence[Arrays], row_maps: Sequence[np.ndarray], rows: int) -> tuple[pa.Array, int]:
    """Each row's id, and how many ids differ from another with the same key."""
    texts = [text_from_arrays(piece["id_offsets"], piece["id_bytes"]) for piece in pieces]
    text = pa.concat_arrays([pa.array([], pa.large_string()), *texts])
    positions = _join(row_maps, np.int32)
    source = np.empty(rows, np.int64)
    source[positions] = np.arange(len(positions))  # Any one occurrence of a key gives its row's id.
    ids = text.take(source)
    return ids, pc.not_equal(ids.take(positions), text).true_count


def _resolve_repeats(values: Arrays, indptr: np.ndarray, events: bool) -> tuple[Arrays, np.ndarray]:
    """Within a part, a pair keeps the mean of its latest ratings, or the sum of its `events`."""
    indices = values["indices"]
    # Repeats are adjacent. A new pair starts wherever the column changes or a slot begins.
    starts_pair = np.ones(len(indices) + 1, bool)
    starts_pair[1:-1] = indices[1:] != indices[:-1]
    starts_pair[indptr] = True
    if starts_pair.all():
        return values, indptr
    firsts = np.flatnonzero(starts_pair[:-1])
    latest = np.ones(len(indices))  # 1 for the ratings that count, 0 for those that a later one replaces.
    merged, time = values | {"indices": indices[firsts]}, values["time"]
    if len(time):
        merged["time"] = (np.minimum if events else np.maximum).reduceat(time, firsts)
        if not events:
            latest *= time == np.repeat(merged["time"], np.diff(firsts, append=len(time)))
    for name in ("rating", "logged", "weight"):
        if len(values[name]):
            total, most = np.add.reduceat(values[name] * latest, firsts), np.finfo(np.float32).max
            divisor = 1 if events and name == "rating" else np.add.reduceat(latest, firsts)
            merged[name] = (total / divisor).clip(-most, most).astype(np.float32)
    return merged, np.searchsorted(firsts, indptr)
