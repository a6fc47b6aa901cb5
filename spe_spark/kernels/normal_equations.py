"""Forming one row's normal equations, A x = b. Solving them is left to the caller.

The row has ratings r with weights w, and the other side's vectors y have variances v. With Y as y with
its bias replaced by 1, and the target t as r less the offset and y's bias:

    A = sum w (Y Y' + diag(v)) + diag(penalty)
    b = sum w t Y + penalty * mean

The rows [Y, t], scaled by sqrt(w), are gathered into a buffer whose Gram matrix holds A and b together.
"""

from typing import NamedTuple

import numpy as np

from spe_spark.kernels.compiling import borrowing, compiled, inlined
from spe_spark.kernels.simd import LANES, load, load_some, load_splat, prefetch, root, splat, store
from spe_spark.kernels.sparse import SparseRows
from spe_spark.kernels.tiles import TILE, aligned, product, thin_product, wide_product, wide_thin_product

NOTHING = np.empty((0, 0), np.float32)
_RUN = 64  # Ratings in the buffer at a time: it stays in the first-level cache.
_LEAST_RIDGE = 1e-5  # As a share of the diagonal. Keeps a float32 solve finite when the penalty is 0.


class Regression(NamedTuple):
    """The data of a half-step. `vectors` follow `VectorLayout`, and `variances` may be `NOTHING`."""

    pairs: SparseRows
    ratings: np.ndarray
    weights: np.ndarray
    vectors: np.ndarray
    variances: np.ndarray
    rank: int
    offset: float


class Ridge(NamedTuple):
    """Coordinate k of row r is drawn to `mean[r, k]` by `penalty[k] * scale[r]`.

    `shared` times `shared_scale[r]` is added to row r's A, and `pull[r]` to its b. `NOTHING` means zeros, and an
    empty `shared_scale` ones.
    """

    penalty: np.ndarray
    scale: np.ndarray
    mean: np.ndarray = NOTHING
    shared: np.ndarray = NOTHING
    pull: np.ndarray = NOTHING
    shared_scale: np.ndarray = np.empty(0, np.float32)


class Equations(NamedTuple):
    """`matrix` has A's lower triangle and then b, in rows that are `stride` apart. The rest is scratch."""

    matrix: np.ndarray
    stride: int
    buffer: np.ndarray
    variance_sums: np.ndarray
    root_weights: np.ndarray


@compiled
def empty_equations(width: int) -> Equations:
    stride = (width + LANES) // LANES * LANES
    return Equations(aligned(stride * stride), stride, aligned(_RUN * stride), aligned(stride), aligned(_RUN))


@borrowing
def _add_gram(buffer: np.ndarray, count: int, size: int, stride: int, gram: np.ndarray, keep: bool) -> None:
    """The lower triangle of buffer' buffer, added to `gram` if `keep`, else replacing it."""
    for i in range(0, size, TILE):
        is_thin = size - i <= 2  # At a round rank, only the bias and the target are left.
        for k in range(0, i + TILE, 2 * LANES):
            left, right, result = (buffer, i, stride), (buffer, k, stride), (gram, i * stride + k, stride)
            if k + LANES < i + TILE:
                if is_thin:
                    wide_thin_product(left, right, count, result, keep)
                else:
                    wide_product(left, right, count, result, keep)
            elif is_thin:
                thin_product(left, right, count, result, keep)
            else:
                product(left, right, count, result, keep)


@inlined
def form(data: Regression, ridge: Ridge, row: int, into: Equations, terms: np.ndarray, slot: int) -> float:
    """Returns the weighted sum of squared targets. `terms[slot]` gets what `explained` needs later."""
    (start, stop, indices), ratings, weights, other, variances, rank, offset = data
    gram, stride, buffer, variance_sums, roots = into
    width = other.shape[1]
    uncertain, biased = variances.shape[1] > 0, width > rank

    for k in range(0, stride, LANES):
        store(variance_sums, k, splat(0.0))
    for first in range(start[row], max(stop[row], start[row] + 1), _RUN):  # An empty run clears the matrix.
        count = min(_RUN, stop[row] - first)
        for j in range(0, count, LANES):
            store(roots, j, root(load_some(weights, first + j, count - j)))
        for k in range(0, width, LANES):
            total = splat(0.0)
            for j in range(count):
                at = indices[np.uint64(first + j)] * width + k
                store(buffer, j * stride + k, load_splat(roots, j) * load_some(other, at, width - k))
                if uncertain:
                    total += load_splat(weights, first + j) * load_some(variances, at, width - k)
            store(variance_sums, k, load(variance_sums, k) + total)
        for j in range(count):
            target = roots[j] * (ratings[np.uint64(first + j)] - np.float32(offset))
            if biased:
                target -= buffer[np.uint64(j * stride + rank)]
                buffer[np.uint64(j * stride + rank)] = roots[j]
            buffer[np.uint64(j * stride + width)] = target
            ahead = indices[np.uint64(min(first + j + _RUN, len(indices) - 1))] * width
            for k in range(0, width, LANES):
                prefetch(other, ahead + k)
        _add_gram(buffer, count, width + 1, stride, gram, first > start[row])

    for k in range(ridge.pull.shape[1]):
        gram[width * stride + k] += ridge.pull[row, k]
    shared_scale = ridge.shared_scale[row] if len(ridge.shared_scale) else np.float32(1)
    for k in range(len(ridge.shared)):
        for j in range(k + 1):
            gram[np.uint64(k * stride + j)] += shared_scale * ridge.shared[k, j]
    for k in range(width):
        entry = gram[k * stride + k] + (variance_sums[k] if k < rank else np.float32(0))
        penalty = max(ridge.penalty[k] * ridge.scale[row], _LEAST_RIDGE * entry, 1e-20)
        mean = ridge.mean[row, k] if len(ridge.mean) else np.float32(0)
        terms[slot, 0, k], terms[slot, 1, k] = gram[width * stride + k] - penalty * mean, penalty
        gram[k * stride + k] = entry + penalty
        gram[width * stride + k] += penalty * mean
    # The variance of the other side's bias belongs to the target, not to the constant 1.
    return gram[width * stride + width] + (variance_sums[rank] if biased else 0.0)


@inlined
def explained(vectors: np.ndarray, row: int, terms: np.ndarray, slot: int) -> float:
    """By how much a row's solution x lowers its weighted squared error.

    That is 2 x'c - x'Gx for the data's own matrix G and right-hand side c, and the normal equations
    give Gx = c - penalty (x - mean).
    """
    total = 0.0
    for k in range(vectors.shape[1]):
        total += vectors[row, k] * (terms[slot, 0, k] + terms[slot, 1, k] * vectors[row, k])
    return total
