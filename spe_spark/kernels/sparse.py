"""Sums and products over the rated pairs of a block."""

from typing import NamedTuple

import numpy as np

from spe_spark.kernels.compiling import compiled
from spe_spark.kernels.simd import LANES, load, load_some, prefetch, splat, store

_RUN = 32  # Short runs stay in cache between lanes, and keep float32 sums accurate.
_CACHED_FLOATS = 2**20  # Prefetching fewer costs more than it saves.


class SparseRows(NamedTuple):
    """Row r is paired with `indices[start[r]:stop[r]]`.

    Per-rating arrays line up with `indices`, so picking the training or the held-out ratings of a
    block changes `start` and `stop` and copies nothing.
    """

    start: np.ndarray
    stop: np.ndarray
    indices: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        return self.stop - self.start

    @property
    def rows(self) -> np.ndarray:
        """The row of each pair."""
        return np.repeat(np.arange(len(self.start), dtype=np.int32), self.counts)

    @property
    def positions(self) -> np.ndarray | slice:
        """Where each pair stands in the per-rating arrays."""
        counts = self.counts
        if counts.sum() == len(self.indices):
            return slice(None)
        return np.repeat(self.stop - counts.cumsum(), counts) + np.arange(counts.sum())

    def only(self, rows: np.ndarray) -> "SparseRows":
        """Some ascending rows, with indices of their own."""
        some = SparseRows(self.start[rows], self.stop[rows], self.indices)
        ends = some.counts.cumsum()
        return SparseRows(ends - some.counts, ends, self.indices[some.positions])


@compiled
def _multiply(pairs: SparseRows, values: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    width = vectors.shape[1]
    product = np.empty((len(pairs.start), width), np.float32)
    total, indices = np.empty(width + LANES, np.float32), pairs.indices
    is_far = vectors.size > _CACHED_FLOATS
    for row in range(len(pairs.start)):
        for k in range(0, width, LANES):
            store(total, k, splat(0.0))
        for first in range(pairs.start[row], pairs.stop[row], _RUN):
            for k in range(0, width, LANES):
                run = splat(0.0)
                for j in range(first, min(first + _RUN, pairs.stop[row])):
                    if is_far:
                        prefetch(vectors, indices[np.uint64(min(j + _RUN, len(indices) - 1))] * width + k)
                    lanes = load_some(vectors, indices[np.uint64(j)] * width + k, width - k)
                    run += splat(values[np.uint64(j)]) * lanes if len(values) else lanes
                store(total, k, load(total, k) + run)
        for k in range(width):
            product[row, k] = total[k]
    return product


def multiply(pairs: SparseRows, vectors: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
    """For each row, the sum over its pairs of value x `vectors[column]`. Values default to 1."""
    return _multiply(pairs, floats(np.empty(0) if values is None else values), floats(vectors))


@compiled
def _row_sums(pairs: SparseRows, values: np.ndarray) -> np.ndarray:
    sums = np.empty(len(pairs.start))
    for row in range(len(sums)):
        total = 0.0
        for value in values[pairs.start[row] : pairs.stop[row]]:
            total += value
        sums[row] = total
    return sums


def row_sums(pairs: SparseRows, values: np.ndarray) -> np.ndarray:
    """Each row's float64 sum of a per-rating array."""
    return _row_sums(pairs, floats(values))


@compiled
def _dots(pairs: SparseRows, own: np.ndarray, other: np.ndarray, rank: int) -> np.ndarray:
    dots = np.zeros(len(pairs.indices), np.float32)
    for row in range(len(pairs.start)):
        for j in range(pairs.start[row], pairs.stop[row]):
            column = np.uint32(pairs.indices[j])
            total = np.float32(0)
            for k in range(rank):
                total += own[row, k] * other[column, k]
            for k in range(rank, own.shape[1]):
                total += own[row, k] + other[column, k]
            dots[j] = total
    return dots


def interactions(pairs: SparseRows, own: np.ndarray, other: np.ndarray, rank: int) -> np.ndarray:
    """Per rating: the dot product of the first `rank` coordinates, plus both biases if they follow."""
    return _dots(pairs, floats(own), floats(other), rank)


def floats(values: np.ndarray) -> np.ndarray:
    """The one array type that kernels are compiled for."""
    return np.require(values, np.float32, ["C", "W", "E"])


@compiled
def _gather(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    found = np.empty(len(indices), values.dtype)
    for j in range(len(indices)):
        found[j] = values[np.uint32(indices[j])]
    return found


def gather(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """`values[indices]` for indices known to be in range. NumPy would first copy them to 64 bits."""
    return _gather(np.require(values, requirements=["C", "W", "E"]), indices)
