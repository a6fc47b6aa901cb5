"""Sparse vectors over items: a user's history, or an item's neighbours.

A link is a uint64: the top 48 bits of an item's key, then a positive weight as a bfloat16. So it needs no
numbering of the catalogue. A row's links are one `bytes` value, its *cell*, which arrays and tables can hold.
"""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from spe_spark.kernels.compiling import compiled, inlined
from spe_spark.kernels.grouping import places, scatter
from spe_spark.kernels.sparse import SparseRows, floats, gather

_WEIGHT_BITS = np.uint64(16)


def short_keys(keys: np.ndarray) -> np.ndarray:
    """The part of a key that a link keeps."""
    return keys >> _WEIGHT_BITS


class Links(NamedTuple):
    """Cells as a CSR matrix. `items` has each column's short key, ascending. A column of -1 is passed over."""

    indptr: np.ndarray
    columns: np.ndarray
    weights: np.ndarray
    items: np.ndarray

    @classmethod
    def none(cls, rows: int) -> Self:
        return cls(np.zeros(rows + 1, np.int64), *(np.empty(0, each) for each in ("i4", "f4", "u8")))

    @classmethod
    def of(cls, cells: np.ndarray, factors: np.ndarray | None = None) -> Self:
        """With each row's weights multiplied by its factor."""
        links, counts = np.frombuffer(b"".join(cells), "<u8"), np.fromiter(map(len, cells), np.int64) // 8
        columns, weights, met = _decode(links)
        if factors is not None:
            weights *= np.repeat(floats(factors), counts)
        items, ranks = np.unique(met, return_inverse=True)
        return cls(np.append(0, counts.cumsum()), gather(ranks.astype(np.int32), columns), weights, items)

    def over(self, items: np.ndarray) -> "Links":
        """With the columns of another matrix, whose `items` these are."""
        if not len(items):
            return Links.none(len(self.indptr) - 1)
        found = np.searchsorted(items, self.items).clip(max=len(items) - 1)
        columns = np.where(items[found] == self.items, found, -1).astype(np.int32)
        return self._replace(columns=gather(columns, self.columns), items=items)

    def transposed(self) -> "Links":
        """A row for each of `items`, whose columns are this matrix's rows."""
        rows = np.repeat(np.arange(len(self.indptr) - 1, dtype=np.int32), np.diff(self.indptr))
        targets, indptr = places(self.columns, len(self.items))
        return Links(indptr, scatter(rows, targets), scatter(self.weights, targets), self.items)


@compiled
def _decode(links: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each link's column and weight, and the columns' short keys in the order in which they were met."""
    columns, bits, size = np.empty(len(links), np.int32), np.empty(len(links), np.uint32), 2**13
    while True:  # Keys are hashes already, so their low bits index a table. It starts again if it fills.
        table, met, count = np.full(size, -1, np.int32), np.empty(size // 4, np.uint64), 0
        for j in range(len(links)):
            key = links[j] >> _WEIGHT_BITS
            at = key & np.uint64(size - 1)
            while table[at] >= 0 and met[np.uint32(table[at])] != key:
                at = (at + np.uint64(1)) & np.uint64(size - 1)
            if table[at] < 0:
                if count == len(met):
                    break
                table[at], met[count] = count, key
                count += 1
            columns[j], bits[j] = table[at], links[j] << _WEIGHT_BITS
        else:
            return columns, bits.view(np.float32), met[:count]
        size *= 8


@inlined
def add_row(links: Links, row: int, factor: float, dense: np.ndarray) -> None:
    for j in range(links.indptr[row], links.indptr[row + 1]):
        if links.columns[j] >= 0:
            dense[np.uint32(links.columns[j])] += factor * links.weights[j]


def strongest(pairs: SparseRows, keys: np.ndarray, weights: np.ndarray, most: int) -> np.ndarray:
    """Cells of each row's `most` heaviest pairs. `keys` are the columns'."""
    return _cells(*_strongest(pairs, short_keys(keys), floats(weights), most))


def strongest_sums(
    pairs: SparseRows,
    weights: np.ndarray,
    links: Links,
    priorities: np.ndarray,
    own: np.ndarray,
    most_pairs: int,
    most: int,
) -> np.ndarray:
    """Cells of `most` entries in each row of the product of the weighted pairs and `links`.

    Those are kept that are heaviest when multiplied by their column's priority. A row with more than
    `most_pairs` pairs is estimated from an even sample. None links to its `own` key.
    """
    return _cells(
        *_strongest_sums(pairs, floats(weights), links, floats(priorities), short_keys(own), most_pairs, most)
    )


def _cells(indptr: np.ndarray, links: np.ndarray) -> np.ndarray:
    data, cells = links[: indptr[-1]].astype("<u8", copy=False).tobytes(), np.empty(len(indptr) - 1, object)
    cells[:] = [data[start:stop] for start, stop in pairwise((8 * indptr).tolist())]
    return cells


@compiled
def _append_best(
    merits: np.ndarray,
    weights: np.ndarray,
    columns: np.ndarray,
    items: np.ndarray,
    most: int,
    links: np.ndarray,
) -> int:
    """Write the links with the `most` largest positive merits, and return how many there are."""
    bits, weight_bits, least, at = merits.view(np.int32), weights.view(np.int32), np.int32(0), 0
    # Positive floats order as their bits do, so the least merit to keep is found one bit at a time.
    for place in range(30 if len(bits) > most else 0, 15, -1):
        higher, count = np.int32(least | (1 << place)), np.int32(0)
        for j in range(len(bits)):
            count += bits[j] >= higher
        least = higher if count >= most else least
    ties, above = most, least + (1 << 16)
    for j in range(len(bits)):
        ties -= bits[j] >= above
    for j in range(len(bits)):
        if bits[j] >= max(least, 1 << 16) and (bits[j] >= above or ties > 0):
            ties -= bits[j] < above
            links[at] = (items[columns[j]] << _WEIGHT_BITS) | np.uint64(weight_bits[j] >> 16)
            at += 1
    return at


@compiled
def _strongest(
    pairs: SparseRows, items: np.ndarray, weights: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    indptr, links = np.zeros(len(pairs.start) + 1, np.int64), np.empty(len(weights), np.uint64)
    for row in range(len(pairs.start)):
        start, stop = pairs.start[row], pairs.stop[row]
        some, free = weights[start:stop], links[indptr[row] :]
        indptr[row + 1] = indptr[row] + _append_best(some, some, pairs.indices[start:stop], items, most, free)
    return indptr, links


@compiled
def _strongest_sums(
    pairs: SparseRows,
    weights: np.ndarray,
    other: Links,
    priorities: np.ndarray,
    own: np.ndarray,
    most_pairs: int,
    most: int,
) -> tuple[np.ndarray, np.ndarray]:
    rows, width = len(own), len(other.items)
    indptr, links = np.zeros(rows + 1, np.int64), np.empty(rows * most, np.uint64)
    sums, met = np.zeros(width, np.float32), np.empty(width + 1, np.int32)
    found, merits = np.empty(width, np.float32), np.empty(width, np.float32)
    for row in range(rows):
        pair_count, count = pairs.stop[row] - pairs.start[row], 0
        sampled = min(pair_count, most_pairs)
        for draw in range(sampled):
            pair = pairs.start[row] + draw * pair_count // sampled
            partner, weight = pairs.indices[pair], np.float32(weights[pair] * pair_count / sampled)
            for j in range(other.indptr[partner], other.indptr[partner + 1] if weight > 0 else 0):
                column = np.uint32(other.columns[j])
                met[count] = column
                before = sums[column]
                sums[column] = after = before + weight * other.weights[j]
                count += (before == 0) & (after != 0)  # Without a branch, which would be unpredictable.
        for j in range(count):
            column = np.uint32(met[j])
            found[j], sums[column] = sums[column], 0
            merits[j] = 0 if other.items[column] == own[row] else found[j] * priorities[column]
        free = links[indptr[row] :]
        indptr[row + 1] = indptr[row] + _append_best(merits[:count], found, met, other.items, most, free)
    return indptr, links


def products(queries: Links, candidates: Links, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The dot product of query `rows[k]` and candidate `others[k]`. It is quickest if equal rows are adjacent."""
    return _products(queries.over(candidates.items), candidates, rows, others)[0]


def largest_terms(queries: Links, candidates: Links, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The short keys of the two items that add most to each of those products, or 0 where there are fewer."""
    columns = _products(queries.over(candidates.items), candidates, rows, others)[1]
    return np.append(candidates.items, np.uint64(0))[columns]


@compiled
def _products(
    queries: Links, candidates: Links, rows: np.ndarray, others: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    totals, largest = np.zeros(len(rows), np.float32), np.full((len(rows), 2), -1, np.int32)
    dense = np.zeros(len(candidates.items), np.float32)
    for k in range(len(rows)):
        if k == 0 or rows[k] != rows[k - 1]:
            if k:
                add_row(queries, rows[k - 1], -1.0, dense)
            add_row(queries, rows[k], 1.0, dense)
        first = second = np.float32(0)
        for j in range(candidates.indptr[others[k]], candidates.indptr[others[k] + 1]):
            column = candidates.columns[j]
            term = dense[column] * candidates.weights[j]
            totals[k] += term
            if term > first:
                first, second, largest[k, 1] = term, first, largest[k, 0]
                largest[k, 0] = column
            elif term > second:
                second, largest[k, 1] = term, column
    return totals, largest
