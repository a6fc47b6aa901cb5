"""Solving each row's normal equations exactly, by sixteen Cholesky factorisations at once, one a SIMD lane."""

from typing import NamedTuple

import numpy as np

from spe_spark.kernels.compiling import borrowing, compiled
from spe_spark.kernels.normal_equations import Equations, Regression, Ridge, empty_equations, explained, form
from spe_spark.kernels.simd import LANES, load, root, splat, store
from spe_spark.kernels.tiles import aligned

_ABREAST = 4  # Rows of a Cholesky factor that are summed together, so that no sum waits for the last.


class Solution(NamedTuple):
    """Per row: x, diag(A^-1) if the regression had variances, and the minimised weighted squared error."""

    vectors: np.ndarray
    inverse_diagonal: np.ndarray
    squared_error: np.ndarray


@borrowing
def _factorise(systems: np.ndarray, width: int) -> None:
    """Cholesky in every lane, in place, with 1 / L[k, k] on the diagonal.

    Row `width` is the right-hand side b, and becomes L^-1 b. `_ABREAST` - 1 rows of zeros follow it.
    """
    stride = (width + 1) * LANES
    for k in range(width):
        pivot = splat(0.0)
        for i in range(k, width + 1, _ABREAST):
            at = i * stride
            s0 = s1 = s2 = s3 = splat(0.0)
            for j in range(0, k * LANES, LANES):
                shared = load(systems, k * stride + j)
                s0 += load(systems, at + j) * shared
                s1 += load(systems, at + stride + j) * shared
                s2 += load(systems, at + 2 * stride + j) * shared
                s3 += load(systems, at + 3 * stride + j) * shared
            for total in (s0, s1, s2, s3):
                entry = load(systems, at + k * LANES) - total
                if at == k * stride:
                    pivot = splat(1.0) / root(entry)
                store(systems, at + k * LANES, pivot if at == k * stride else entry * pivot)
                at += stride


@borrowing
def _substitute(systems: np.ndarray, width: int, solutions: np.ndarray) -> None:
    stride = (width + 1) * LANES
    for k in range(width - 1, -1, -1):
        total = load(systems, width * stride + k * LANES)
        for j in range(width - 1, k, -1):
            total -= load(systems, j * stride + k * LANES) * load(solutions, j * LANES)
        store(solutions, k * LANES, total * load(systems, k * stride + k * LANES))


@borrowing
def _invert_diagonal(systems: np.ndarray, width: int, column: np.ndarray, diagonal: np.ndarray) -> None:
    """diag(A^-1): the squared length of each column of L^-1."""
    stride = (width + 1) * LANES
    for k in range(width):
        length = splat(0.0)
        for i in range(k, width):
            total = splat(1.0 if i == k else 0.0)
            for j in range(k, i):
                total -= load(systems, i * stride + j * LANES) * load(column, j * LANES)
            total = total * load(systems, i * stride + i * LANES)
            store(column, i * LANES, total)
            length += total * total
        store(diagonal, k * LANES, length)


@compiled
def solve_rows(data: Regression, ridge: Ridge) -> Solution:
    """Solve every row of a block. All arrays of reals are C-contiguous float32."""
    rows, width = len(data.pairs.start), data.vectors.shape[1]
    size, uncertain_rows = width + 1, rows if data.variances.shape[1] else 0
    solution = Solution(
        np.empty((rows, width), np.float32), np.empty((uncertain_rows, width), np.float32), np.empty(rows)
    )
    columns = aligned(size * LANES), aligned(size * LANES), aligned(size * LANES)
    systems, terms = aligned((size + _ABREAST) * size * LANES), np.zeros((LANES, 2, width))
    _solve_rows(data, ridge, solution, empty_equations(width), systems, terms, columns)
    return solution


@borrowing
def _solve_rows(
    data: Regression,
    ridge: Ridge,
    solution: Solution,
    equations: Equations,
    systems: np.ndarray,
    terms: np.ndarray,
    columns: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """The arguments after `solution` are scratch."""
    vectors, inverse_diagonal, squared_error = solution
    solutions, column_scratch, diagonal = columns
    (rows, width), uncertain = vectors.shape, len(inverse_diagonal) > 0
    size, matrix, stride = width + 1, equations.matrix, equations.stride

    for first_row in range(0, rows, LANES):
        lanes = min(LANES, rows - first_row)
        for lane in range(lanes):
            squared_error[first_row + lane] = form(data, ridge, first_row + lane, equations, terms, lane)
            for k in range(size):
                for j in range(min(k + 1, width)):
                    systems[np.uint64((k * size + j) * LANES + lane)] = matrix[np.uint64(k * stride + j)]

        _factorise(systems, width)
        _substitute(systems, width, solutions)
        if uncertain:
            _invert_diagonal(systems, width, column_scratch, diagonal)

        for lane in range(lanes):
            row = first_row + lane
            for k in range(width):
                vectors[row, k] = solutions[k * LANES + lane]
                if uncertain:
                    inverse_diagonal[row, k] = diagonal[k * LANES + lane]
            squared_error[row] = max(squared_error[row] - explained(vectors, row, terms, lane), 0.0)
